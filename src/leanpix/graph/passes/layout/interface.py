"""`--io nchw`: making channels-last inputs and outputs channels-first."""

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.options import TO_NCHW, TO_NHWC, TURNED_KEY
from leanpix.graph.passes.layout.movers import compose
from leanpix.graph.passes.layout.nets import Nets
from leanpix.graph.values import dims, rank

_MOST_COLOURS = 4


def turn_interface(context: Context) -> None:
    """Put a Transpose after each channels-last input and before each such output, for the layout pass to cancel."""
    graph, nets = context.graph, Nets(context, context.graph)
    inputs, outputs = (
        [value for value in dict.fromkeys(side) if _can_turn(value) and _is_channels_last(nets, value)]
        for side in (graph.inputs, graph.outputs)
    )
    for value in inputs:
        _declare(context, value)
        readers = value.uses()
        assert value.shape is not None
        value.shape = _turned(value.shape)
        copy = Builder(context, graph[0]).transpose(value, TO_NHWC)
        for node, place in readers:
            node.replace_input_with(place, copy)
    for value in outputs:
        _declare(context, value)
        copy = Builder(context, graph[-1], after=True).transpose(value, TO_NCHW)
        context.replace_output(value, copy)
    if not context.turned:
        context.note("No input or output is a channels-last picture, so none was turned round.")
        return
    earlier = graph.metadata_props.get(TURNED_KEY, "").splitlines()
    graph.metadata_props[TURNED_KEY] = "\n".join([*earlier, *context.turned])
    context.note(f"These are channels-first (NCHW) now: {', '.join(context.turned)}.")


def _can_turn(value: ir.Value) -> bool:
    both = value.is_graph_input() and value.is_graph_output()
    return (
        rank(value) == 4 and not value.is_initializer() and not both and (value.is_graph_output() or bool(value.uses()))
    )


def _declare(context: Context, value: ir.Value) -> None:
    kind, declared = context.interface[value.name]
    context.interface[value.name] = kind, _turned(declared) if declared is not None and len(declared) == 4 else None
    context.turned.append(value.name or "")


def _turned(shape: ir.Shape) -> ir.Shape:
    return ir.Shape([shape[axis] for axis in TO_NCHW])


def _is_channels_last(nets: Nets, value: ir.Value) -> bool:
    """Follow the layout to the nearest Conv and see how that takes it. If none tells, go by the sizes."""
    _, reached = nets.flood(*nets.of(value))
    for net, layout in reached.items():
        if net.channels_first is not None and len(layout) == 4:
            first, last = (
                net.in_memory(net.channels_first) == net.in_memory(o) for o in (layout, compose(layout, TO_NCHW))
            )
            if first != last:
                return last
    _, second, _, fourth = dims(value) or ()
    return isinstance(fourth, int) and fourth <= _MOST_COLOURS and (isinstance(second, str) or second > _MOST_COLOURS)
