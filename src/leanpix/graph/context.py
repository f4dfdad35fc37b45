"""The model being rewritten, the edits that keep it consistent, and the record of what was done."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from leanpix.graph.options import Options
from leanpix.graph.shapes import Shapes
from leanpix.graph.values import all_graphs, all_nodes, is_op, is_used, subgraphs


class Context:
    """What every pass is given.

    Between passes the nodes are in order, none is dead, names are unique, constants are initializers,
    and each value carries its type and as much of its shape as can be known. The edits here keep all that true.
    """

    def __init__(self, model: ir.Model, options: Options) -> None:
        self.model = model
        self.options = options
        self.shapes = Shapes(model)
        self.interface = {
            value.name: (value.type, value.shape) for value in (*model.graph.inputs, *model.graph.outputs)
        }
        """The declared type and shape of each input and output, to be written back at the end."""
        self.turned: list[str] = []
        """The inputs and outputs that were channels-last, and are channels-first now."""
        self.done: Counter[str] = Counter()
        self.reasons: dict[ir.Node, str] = {}
        self.notes: list[str] = []
        self.touched: dict[ir.Node, None] = {}
        self._room = 2**19 + sum(tensor.nbytes for tensor in model.graph.initializers.tensors()) // 2
        self._names: set[str | None] = set()
        self._repeats: Counter[str] = Counter()
        for graph in all_graphs(model.graph):
            self._names.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._names.update((node.name, *(value.name for value in node.outputs)))

    @property
    def graph(self) -> ir.Graph:
        """The main graph."""
        return self.model.graph

    @property
    def opset(self) -> int:
        """The version of the standard operators that new nodes must be written in."""
        return self.model.opset_imports[""]

    def nodes(self, *op_types: str) -> list[ir.Node]:
        """The nodes of these standard types, or all nodes, in order and with those of subgraphs."""
        return [node for node in all_nodes(self.graph) if not op_types or is_op(node, *op_types)]

    def did(self, what: str, count: int = 1) -> bool:
        """Count a rewrite for the report. Returns True, so that a rule can end with it."""
        self.done[what] += count
        return True

    def left(self, node: ir.Node, why: str) -> bool:
        """Say why `node` stays; the last reason is reported if it does. Returns False, for a rule to end with."""
        self.reasons[node] = why
        return False

    def note(self, sentence: str) -> None:
        """Tell the user something about the model as a whole."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def may_grow(self, size: int) -> bool:
        """Ask to add `size` bytes of weights. In all, the file may grow by a half, plus half a megabyte."""
        if size > self._room:
            return False
        self._room -= size
        return True

    def fresh_name(self, stem: str) -> str:
        """A name that no node or value has."""
        name = stem
        while name in self._names:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._names.add(name)
        return name

    def constant(self, array: np.ndarray | np.generic, stem: str = "constant") -> ir.Value:
        """A new initializer of the main graph, which subgraphs see too."""
        name = self.fresh_name(stem)
        tensor = ir.Tensor(np.asarray(array, order="C"), name=name)
        value = ir.Value(name=name, shape=tensor.shape.copy(), type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.graph.initializers[name] = value
        return value

    def set_input(self, node: ir.Node, index: int, value: ir.Value | np.ndarray | None) -> None:
        """Feed `node` another value or a new constant. The shapes of its outputs must stay as they are."""
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        old = node.inputs[index]
        if isinstance(value, np.ndarray | np.generic):
            value = self.constant(value, old.name if old is not None and old.name else f"{node.op_type}_constant")
        node.replace_input_with(index, value)
        self.touched[node] = None
        self.prune([old])

    def set_attribute(self, node: ir.Node, name: str, value: object) -> None:
        """Set an attribute, or drop it if `value` is None. The shapes of the outputs must stay as they are."""
        node.attributes.pop(name, None)
        for setting in ir.convenience.convert_attributes({name: value}):  # type: ignore[dict-item]
            node.attributes[name] = setting
        self.touched[node] = None

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Use `new` wherever `old` was used, then drop what that leaves dead. A graph output keeps its name.

        `new` must hold the same numbers in the same shape, and must not be computed from `old`.
        """
        if old is new:
            return
        self.shapes.share(old, new)
        for node, index in old.uses():
            node.replace_input_with(index, new)
            self.touched[node] = None
        if old.is_graph_output():
            self.replace_output(old, new)
        if (maker := new.producer()) is not None:
            self.touched[maker] = None
        self.prune([old])

    def replace_output(self, old: ir.Value, new: ir.Value) -> None:
        """Make `new` the graph output that `old` is, under the same name."""
        graph = old.graph
        assert graph is not None
        if new.producer() is None or new.graph is not graph or new.is_graph_output():
            copy = ir.node("Identity", [new], name=self.fresh_name("Identity"))
            new = copy.outputs[0]
            new.name = self.fresh_name("copy")
            graph.append(copy)
            self.shapes.infer(copy)
        name = old.name
        old.name = self.fresh_name(f"{name}_replaced")
        new.name = name
        for index, output in enumerate(graph.outputs):
            if output is old:
                graph.outputs[index] = new

    def prune(self, values: Iterable[ir.Value | None]) -> None:
        """Remove whichever of `values` nothing uses, and whatever only they needed."""
        pending = [value for value in values if value is not None]
        while pending:
            value = pending.pop()
            node = value.producer()
            if node is None:
                if _is_large_weight(value) and not is_used(value):
                    del value.graph.initializers[value.name]  # type: ignore[union-attr,arg-type]
            elif node.graph is not None and any(map(is_used, node.outputs)):
                self.touched[node] = None
            elif node.graph is not None:
                pending.extend(_detach(node))
                node.graph.remove(node)


def _is_large_weight(value: ir.Value) -> bool:
    """Small ones wait until the end: thousands of nodes may share one, and asking for its uses lists them all."""
    tensor = value.const_value
    return tensor is not None and tensor.size > 4096 and value.is_initializer() and not value.is_graph_input()


def _detach(node: ir.Node) -> list[ir.Value]:
    """Let go of everything that `node` and its subgraphs read, and return it."""
    read = [value for value in node.inputs if value is not None]
    node.resize_inputs(0)
    for graph in subgraphs(node):
        for inner in list(graph):
            read.extend(_detach(inner))
            graph.remove(inner)
    return read
