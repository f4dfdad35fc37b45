"""Questions about values and nodes. Nothing here changes what a graph computes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

Dim = int | str
"""A size, or a symbol for one that is known only at run time. Equal symbols are equal sizes."""

NOMINAL_BATCH = 1
NOMINAL_SIZE = 64
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The array that `value` always holds, or None. It may be shared: never write to it."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    if type(value.const_value) is ir.serde.TensorProtoTensor and value.dtype != ir.DataType.STRING:
        value.const_value = ir.Tensor(value.const_value.numpy(), value.const_value.dtype, name=value.name)
    return value.const_value.numpy()


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input of `node`, or None where it is omitted."""
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute as a plain value; sequences are lists."""
    found = node.attributes.get(name)
    if found is None:
        return default
    return list(found.value) if isinstance(found.value, tuple) else found.value


def attributes(node: ir.Node) -> dict[str, ir.Attr]:
    """All attributes, to pass on to `Builder.op`."""
    return dict(node.attributes)


def argument(node: ir.Node, name: str, index: int, default: Any = ()) -> Any:
    """A setting that is the attribute `name` in early opsets and input `index` in later ones.

    Gives a list or a number, `default` if it is omitted, and None if it is computed at run time.
    """
    if name in node.attributes:
        return attribute(node, name)
    if (value := operand(node, index)) is None:
        return default
    array = constant(value)
    return None if array is None else (array.ravel() if name == "axes" else array).tolist()


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether `node` is one of these standard operators."""
    return node is not None and node.op_type in op_types and node.domain == ""


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of these standard operators."""
    node = value.producer() if value is not None else None
    return node if is_op(node, *op_types) else None


def sole_consumer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that reads `value`, if it is read just once, is no graph output, and is of one of any types given."""
    if value is None or value.is_graph_output() or len(uses := value.uses()) != 1:
        return None
    node = next(iter(uses)).node
    return node if node.graph is value.graph and (not op_types or is_op(node, *op_types)) else None


def is_used(value: ir.Value) -> bool:
    """Whether any node or graph output needs `value`."""
    return value.is_graph_output() or bool(value.uses())


def dims(value: ir.Value | None) -> tuple[Dim, ...] | None:
    """The shape, or None where even the rank is unknown."""
    if value is None or value.shape is None:
        return None
    return tuple(
        size if isinstance(size, int) else size.value or f"?{id(value)}.{axis}"
        for axis, size in enumerate(value.shape.dims)
    )


def fixed_dims(value: ir.Value | None) -> tuple[int, ...] | None:
    """The shape, if every size is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return value.shape.numpy()


def rank(value: ir.Value | None) -> int | None:
    """The number of axes, if known."""
    return None if value is None or value.shape is None else len(value.shape)


def numpy_type(value: ir.Value | None) -> np.dtype | None:
    """The element type, if known."""
    return None if value is None or not value.dtype else value.dtype.numpy()


def nominal_elements(value: ir.Value | None) -> int:
    """A count of elements for weighing costs, with a stand-in for each free size."""
    sizes = dims(value) or ()
    return math.prod(
        size if isinstance(size, int) else NOMINAL_SIZE if axis else NOMINAL_BATCH for axis, size in enumerate(sizes)
    )


def scales_place(resize: ir.Node) -> int:
    """Which input of a Resize or an Upsample holds its scales: `roi` came before them in opset 11."""
    return 1 if len(resize.inputs) <= 2 else 2


def slices_of(node: ir.Node) -> dict[int, slice] | None:
    """What a Slice takes of each axis that it names, if that is known."""
    shape = dims(node.inputs[0])
    starts, ends, axes, steps = (
        argument(node, name, at) for at, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    )
    if not shape or None in (starts, ends, axes, steps):
        return None
    cuts = map(slice, starts, ends, steps or [1] * len(starts))
    return {axis % len(shape): cut for axis, cut in zip(axes or range(len(starts)), cuts, strict=True)}


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The bodies and branches of `node`."""
    found: list[ir.Graph] = []
    for setting in node.attributes.values() if node.domain or node.op_type in _CONTROL_FLOW else ():
        if setting.type == ir.AttributeType.GRAPH:
            found.append(setting.value)
        elif setting.type == ir.AttributeType.GRAPHS:
            found.extend(setting.value)
    return found


def all_nodes(graph: Iterable[ir.Node]) -> list[ir.Node]:
    """The nodes in order, each followed by those of its subgraphs. Several times as fast as `Graph.all_nodes`."""
    nodes = []
    for node in graph:
        nodes.append(node)
        for body in subgraphs(node):
            nodes += all_nodes(body)
    return nodes


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    """`graph` and all the subgraphs within it."""
    return [graph, *(inner for node in graph for body in subgraphs(node) for inner in all_graphs(body))]


def label(node: ir.Node) -> str:
    """What to call `node` in a message: its name, or else its first output's."""
    return node.name or (node.outputs[0].name if node.outputs else None) or node.op_type
