"""The layout pass: search, then write each node that moves in its new layout."""

from collections.abc import Hashable

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.options import TO_NCHW, TO_NHWC
from leanpix.graph.passes.layout.movers import Mover, Perm, compose, identity, invert
from leanpix.graph.passes.layout.nets import Nets
from leanpix.graph.passes.layout.operators import BROADCASTING, UNARY
from leanpix.graph.passes.layout.search import Search
from leanpix.graph.passes.reshapes import permutation
from leanpix.graph.rules import whole_graph
from leanpix.graph.values import all_graphs, constant, is_op, is_used, nominal_elements, rank

_LETS_ANY_LAYOUT_THROUGH = (
    *UNARY,
    *BROADCASTING,
    "Concat",
    "DequantizeLinear",
    "Pad",
    "QuantizeLinear",
    "Slice",
    "Split",
)
_LOOK_AROUND = 40
_LONG_SUM = 4096


@whole_graph
def choose_layouts(context: Context) -> bool:
    """Give every tensor the layout in which the whole graph transposes the fewest bytes.

    Transposes that meet are left side by side, for `merge_transposes` to cancel.
    """
    return _choose(context, held=_long_sums(context))


@whole_graph
def choose_layouts_through_sums(context: Context) -> bool:
    """The same, with long sums free to move too.

    Adding thousands of floats in another order rounds them differently, by enough to fail verification on a few
    models. As a pass of its own, this is then all that such a model loses.
    """
    return bool(_long_sums(context)) and _choose(context, held=set())


def _long_sums(context: Context) -> set[ir.Node]:
    sums = context.nodes("GlobalAveragePool", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare")
    return {node for node in sums if nominal_elements(node.inputs[0]) >= _LONG_SUM * nominal_elements(node.outputs[0])}


def _choose(context: Context, held: set[ir.Node]) -> bool:
    moved = 0
    for graph in all_graphs(context.graph):
        nets = Nets(context, graph, held)
        copies = [node.outputs[0] for node in graph if is_op(node, "Transpose") and rank(node.outputs[0])]
        states = Search(nets, "Transpose" in context.options.avoid).run(nets.of(value)[0] for value in copies)
        by_node = {mover.node: mover for mover in states}
        writer = _Writer(context, nets)
        for node in [node for node in graph if node in by_node]:
            if node.graph is not None:
                writer.move(by_node[node], states[by_node[node]])
        moved += len(states)
    return moved > 0 and context.did("nodes moved to another layout", moved)


class _Writer:
    def __init__(self, context: Context, nets: Nets) -> None:
        self._context = context
        self._nets = nets
        self._copies: dict[tuple[ir.Value, Perm], ir.Value] = {}

    def move(self, mover: Mover, state: Hashable) -> None:
        """f(x) -> T(back)(f'(T(x))). Movers must come in the graph's order."""
        node, builder = mover.node, Builder(self._context, mover.node)
        inputs = list(node.inputs)
        for port in mover.ports:
            if not port.is_output:
                inputs[port.place] = self._turned(builder, mover.value(port), mover.perm(port, state))
        results = list(mover.build(builder, inputs, state))
        if (maker := results[0].producer()) is not None and maker.op_type == node.op_type:
            maker.name, maker.doc_string = node.name, node.doc_string
            maker.metadata_props.update(node.metadata_props)
        for port in mover.ports:
            if port.is_output and is_used(mover.value(port)):
                results[port.place] = builder.transpose(results[port.place], invert(mover.perm(port, state)))
        for old, new in [(old, new) for old, new in zip(node.outputs, results, strict=True) if is_used(old)]:
            self._context.replace(old, new)

    def _turned(self, builder: Builder, value: ir.Value, perm: Perm) -> ir.Value:
        if perm == identity(len(perm)):
            return value
        root, layout = self._nets.strip(value, len(perm))
        key = root, compose(layout, perm)
        copy = self._copies.get(key)
        if copy is None or copy.graph is None or ((maker := copy.producer()) is not None and maker.graph is None):
            array = constant(root)
            if array is None:
                copy = builder.transpose(*key)
            else:
                copy = self._context.constant(array.transpose(key[1]), root.name or "constant")
            self._copies[key] = copy
        return copy


@whole_graph
def explain_transposes(context: Context) -> bool:
    """Say of each Transpose that stays what holds the layout on either side of it."""
    for node in context.nodes("Transpose"):
        if node not in context.reasons and (perm := permutation(node)):
            ends = _maker(node.inputs[0]), _reader(node.outputs[0])
            at_the_edge = (ends[0], perm) == ("an input", TO_NCHW) or (ends[1], perm) == ("an output", TO_NHWC)
            hint = "; see --io nchw" if at_the_edge and not context.options.io else ""
            context.left(node, f"{ends[0]} and {ends[1]} need different layouts{hint}")
    return False


def _maker(value: ir.Value | None) -> str:
    for _ in range(_LOOK_AROUND):
        node = None if value is None else value.producer()
        if node is None:
            return "an input"
        if not is_op(node, *_LETS_ANY_LAYOUT_THROUGH):
            return node.op_type
        value = next((value for value in node.inputs if value is not None and value.const_value is None), None)
    return "what comes before"


def _reader(value: ir.Value) -> str:
    for _ in range(_LOOK_AROUND):
        if value.is_graph_output() or not value.uses():
            return "an output"
        node = value.consumers()[0]
        if not is_op(node, *_LETS_ANY_LAYOUT_THROUGH):
            return node.op_type
        value = node.outputs[0]
    return "what comes after"
