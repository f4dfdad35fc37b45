"""How each family of operators works in another layout. An operator that is not in the table is a barrier.

In each `write`, `order` is the new order of the node's axes: old axis a has become axis `order.index(a)`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.contrib import operand_places
from leanpix.graph.passes.layout.movers import Framed, Mover, Perm, Port, identity
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.values import NOMINAL_SIZE, argument, attribute, attributes, constant, dims, rank

Handler = Callable[[Context, ir.Node, int], Mover | None]
"""Takes the rank of the node's first input too."""
FIRST, RESULT = Port(False, 0), Port(True, 0)

UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "CastLike", "Ceil", "Celu"),
    *("Clip", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Identity", "IsInf"),
    *("IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid"),
    *("Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
)
"""Each element of the output depends only on the same element of the first input."""
BROADCASTING = (
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater", "GreaterOrEqual"),
    *("Less", "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor"),
)
_MANY_ALONG = ("Concat", "GatherElements", "QLinearConcat", "ScatterElements")
"""They work along one axis of all their operands."""
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# What a mean loses off the last axis, in Transposes of its input.
_UNFUSED_MEAN = 0.75
# Copying in runs of this many elements costs as much again as the copy.
_SHORT_RUN = 16


def again(builder: Builder, node: ir.Node, inputs: Sequence, **changes: Any) -> Sequence[ir.Value]:
    """A copy of `node` on other inputs, with some attributes changed."""
    settings = attributes(node) | changes
    return builder.node(node.op_type, *inputs, outputs=len(node.outputs), domain=node.domain, **settings).outputs


def whole(node: ir.Node, count: int, inputs: Iterable[int] = (0,)) -> dict[Port, Perm]:
    """Ports for these inputs and for all outputs, each with every axis."""
    ports = [Port(False, place) for place in inputs] + [Port(True, place) for place in range(len(node.outputs))]
    return dict.fromkeys(ports, identity(count))


def without(count: int, dropped: Iterable[int]) -> Perm:
    """The axes that remain."""
    gone = {axis % count for axis in dropped}
    return tuple(axis for axis in range(count) if axis not in gone)


def moved(order: Perm, axes: Iterable[int]) -> list[int]:
    """Where these axes are in the new order."""
    return [order.index(axis % len(order)) for axis in axes]


def picked(builder: Builder, values: ir.Value, places: Sequence[int]) -> ir.Value | np.ndarray:
    """A list with an entry for each axis, reordered now or at run time."""
    array = constant(values)
    if array is None:
        return builder.op("Gather", values, integers(places))
    return array[list(places)] if array.size else values


def _cutting(node: ir.Node, axes: Sequence[int]) -> Callable[[Perm], float]:
    """Parts are copied run by run, so cutting an inner axis takes longer than cutting an outer one."""
    sizes = [size if isinstance(size, int) else NOMINAL_SIZE for size in dims(node.outputs[0]) or ()]
    total = sum(map(nominal_bytes, node.outputs))

    def slowness(order: Perm) -> float:
        run = math.prod(sizes[axis] for axis in order[max(moved(order, axes), default=0) :])
        return total * min(1, _SHORT_RUN / max(run, 1))

    return slowness


def _unary(context: Context, node: ir.Node, count: int) -> Mover:
    ports = dict.fromkeys((FIRST, RESULT), identity(count))
    return Framed(node, count, ports, lambda builder, inputs, order: again(builder, node, inputs))


def _broadcasting(context: Context, node: ir.Node, _: int) -> Mover | None:
    count = rank(node.outputs[0])
    shapes = [dims(value) for value in node.inputs]
    if count is None or None in shapes or context.opset < 7:
        return None
    operands = {
        Port(False, place): tuple(range(count - len(sizes), count))
        for place, sizes in enumerate(shapes)
        if sizes and set(sizes) != {1}
    }

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        for port, axes in operands.items():
            inputs[port.place] = line_up(builder, inputs[port.place], axes, order)
        return again(builder, node, inputs)

    return Framed(node, count, {**operands, RESULT: identity(count)}, write)


def line_up(builder: Builder, value: ir.Value, axes: Perm, order: Perm) -> ir.Value | np.ndarray:
    """Give an operand that has only `axes` the axes of size 1 that it needs to broadcast in the new `order`."""
    first = min(moved(order, axes))
    gaps = [place - first for place in range(first, len(order)) if order[place] not in axes]
    array = constant(value)
    return builder.unsqueeze(value, gaps) if array is None or not gaps else np.expand_dims(array, gaps)


def _quantizing(context: Context, node: ir.Node, count: int) -> Mover | None:
    scale = dims(node.inputs[1])
    if scale in ((), (1,)):
        return _unary(context, node, count)
    return None if scale is None or attribute(node, "block_size") else _along(1)(context, node, count)


def _along(default: int) -> Handler:
    """For operators that work along the attribute `axis`."""

    def handler(context: Context, node: ir.Node, count: int) -> Mover:
        axis = attribute(node, "axis", default) % count
        inputs = operand_places(node) if node.op_type in _MANY_ALONG else (0,)

        def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
            return again(builder, node, inputs, axis=order.index(axis))

        slowness = _cutting(node, [axis]) if node.op_type == "Split" else lambda order: 0
        return Framed(node, count, whole(node, count, inputs), write, slowness=slowness)

    return handler


def _cumulative(context: Context, node: ir.Node, count: int) -> Mover | None:
    axis = constant(node.inputs[1])
    if axis is None:
        return None

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        return again(builder, node, [inputs[0], np.array(order.index(axis.item() % count))])

    return Framed(node, count, whole(node, count), write)


def _gather(context: Context, node: ir.Node, count: int) -> Mover | None:
    if rank(node.inputs[1]) not in (0, 1):
        return None
    axis = attribute(node, "axis", 0) % count
    axes = {FIRST: identity(count), RESULT: identity(count) if rank(node.inputs[1]) else without(count, [axis])}
    return Framed(
        node, count, axes, lambda builder, inputs, order: again(builder, node, inputs, axis=order.index(axis))
    )


def _reduction(context: Context, node: ir.Node, count: int) -> Mover | None:
    picks = node.op_type in ("ArgMax", "ArgMin")
    axes = [attribute(node, "axis", 0)] if picks else argument(node, "axes", 1)
    if axes is None or (not axes and attribute(node, "noop_with_empty_axes")):
        return None
    axes = axes or list(range(count))
    keep = bool(attribute(node, "keepdims", 1))

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if picks:
            return again(builder, node, inputs, axis=moved(order, axes)[0])
        return [builder.reduce(node.op_type, inputs[0], sorted(moved(order, axes)), keep)]

    # Runtimes fuse a spelt-out norm of the last axis, and no other.
    x = node.inputs[0]
    fusable = node.op_type == "ReduceMean" and keep and moved(identity(count), axes) == [count - 1]
    loss = _UNFUSED_MEAN * nominal_bytes(x) if x and fusable and not context.options.target else 0
    ports = {FIRST: identity(count), RESULT: identity(count) if keep else without(count, axes)}
    return Framed(node, count, ports, write, slowness=lambda order: loss * (order[-1] != count - 1))


def _global_pool(context: Context, node: ir.Node, count: int) -> Mover | None:
    """Away from channels-first it is a reduction, which is worth it only to save a Transpose."""
    reduction = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        return [builder.reduce(reduction, inputs[0], sorted(moved(order, range(2, count))))]

    if count < 3 or context.options.target or reduction in context.options.avoid:
        return None
    return Framed(node, count, whole(node, count), write, slowness=lambda order: 1024 * (order != identity(count)))


def _squeeze(context: Context, node: ir.Node, count: int) -> Mover | None:
    axes = argument(node, "axes", 1)
    if not axes:
        return None
    grows = node.op_type == "Unsqueeze"
    count += len(axes) * grows
    narrow, wide = (FIRST, RESULT) if grows else (RESULT, FIRST)

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        return [(builder.unsqueeze if grows else builder.squeeze)(inputs[0], sorted(moved(order, axes)))]

    return Framed(node, count, {narrow: without(count, axes), wide: identity(count)}, write)


def _slice(context: Context, node: ir.Node, count: int) -> Mover | None:
    axes = argument(node, "axes", 3)
    if axes == ():
        length = len(attribute(node, "starts")) if "starts" in node.attributes else (dims(node.inputs[1]) or "?")[0]
        axes = range(length) if isinstance(length, int) else None
    if axes is None:
        return None

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if "starts" in node.attributes:
            return again(builder, node, inputs, axes=moved(order, axes))
        kind = inputs[1].dtype.numpy()
        return again(builder, node, [*inputs[:3], np.array(moved(order, axes), kind), *inputs[4:]])

    return Framed(node, count, whole(node, count), write, slowness=_cutting(node, axes))


def _pad(context: Context, node: ir.Node, count: int) -> Mover | None:
    axes = argument(node, "axes", 3)
    if axes is None or "paddings" in node.attributes:
        return None

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        both = [*order, *(count + axis for axis in order)]
        if axes:
            return again(builder, node, [*inputs[:3], integers(moved(order, axes))])
        if "pads" in node.attributes:
            return again(builder, node, inputs, pads=[attribute(node, "pads")[place] for place in both])
        return again(builder, node, [inputs[0], picked(builder, inputs[1], both), *inputs[2:]])

    return Framed(node, count, whole(node, count), write)


def _repeat(context: Context, node: ir.Node, _: int) -> Mover | None:
    """The last input has a number for each axis. Expand alone may have fewer, or a tensor with fewer axes."""
    count, numbers, sizes = rank(node.outputs[0]) or 0, constant(node.inputs[-1]), dims(node.inputs[0]) or ()
    ports = {RESULT: identity(count)} | ({FIRST: identity(count)[-len(sizes) :]} if len(node.inputs) > 1 else {})

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        tensors = [line_up(builder, value, ports[FIRST], order) for value in inputs[:-1]]
        if numbers is None:
            return again(builder, node, [*tensors, picked(builder, inputs[-1], order)])
        return again(builder, node, [*tensors, integers([*[1] * (count - numbers.size), *numbers])[list(order)]])

    return Framed(node, count, ports, write) if numbers is not None or dims(node.inputs[-1]) == (count,) else None


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((*UNARY, "DynamicQuantizeLinear", "QLinearLeakyRelu", "QLinearSigmoid"), _unary),
    **dict.fromkeys((*BROADCASTING, "QLinearAdd", "QLinearMul"), _broadcasting),
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS), _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys((*_MANY_ALONG, "Split"), _along(0)),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantizing),
    **dict.fromkeys(("ConstantOfShape", "Expand", "Tile"), _repeat),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("LpNormalization", "TopK"), _along(-1)),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _squeeze),
    "CumSum": _cumulative,
    "Gather": _gather,
    "Hardmax": lambda context, node, count: _along(-1)(context, node, count) if context.opset >= 13 else None,
    "Pad": _pad,
    "Slice": _slice,
}
