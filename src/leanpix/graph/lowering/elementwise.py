"""Arithmetic and activations, each in terms of others."""

import functools

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, Operand, integers
from leanpix.graph.lowering.forms import (
    Declined,
    convolve,
    data,
    image_channels,
    known_argument,
    known_array,
    known_rank,
    known_shape,
    lowering,
    need,
    need_floats,
    numbers_like,
    total,
)
from leanpix.graph.passes.arithmetic.affine import read_affine
from leanpix.graph.values import attribute, constant, dims, numpy_type, producer


def negated(builder: Builder, x: ir.Value) -> ir.Value:
    """-x, by a Mul."""
    return builder.op("Mul", x, numbers_like(x, -1))


def _operands(node: ir.Node) -> list[ir.Value]:
    return [data(node, index) for index in range(len(node.inputs))]


def _with_scalar(node: ir.Node) -> tuple[ir.Value, float, bool]:
    """The variable input of a binary operator, its constant number, and whether that comes first."""
    for side in (1, 0) if len(node.inputs) == 2 else ():
        x, number = data(node, 1 - side), constant(data(node, side))
        if number is not None and number.size == 1 and number.ndim <= known_rank(x):
            return x, number.item(), side == 0
    raise Declined("it has no single constant number")


@lowering("Neg", into="Mul")
def negate_by_mul(builder: Builder, node: ir.Node) -> ir.Value:
    """x * -1"""
    return negated(builder, data(node))


@lowering("Sub", into="Mul + Add")
def subtract_by_add(builder: Builder, node: ir.Node) -> ir.Value:
    """a + b * -1"""
    need_floats(data(node))
    fixed = constant(data(node, 1))
    return builder.op("Add", data(node), negated(builder, data(node, 1)) if fixed is None else np.asarray(-fixed))


@lowering("Div", into="Mul by the reciprocal")
def divide_by_mul(builder: Builder, node: ir.Node) -> ir.Value:
    """a * (1 / b)"""
    need_floats(data(node))
    if (fixed := constant(data(node, 1))) is None:
        return builder.op("Mul", data(node), builder.op("Reciprocal", data(node, 1)))
    need((np.abs(fixed) >= np.finfo(fixed.dtype).tiny).all(), "it divides by zero, or nearly")
    return builder.op("Mul", data(node), numbers_like(data(node), 1 / fixed))


@lowering("Reciprocal", into="Div")
def reciprocal_by_div(builder: Builder, node: ir.Node) -> ir.Value:
    """1 / x"""
    return builder.op("Div", numbers_like(data(node), 1), data(node))


@lowering("Sqrt", into="Pow")
def root_by_pow(builder: Builder, node: ir.Node) -> ir.Value:
    """x ^ 0.5"""
    return builder.op("Pow", data(node), numbers_like(data(node), 0.5))


@lowering("Pow", into="Mul or Sqrt")
def power_by_mul(builder: Builder, node: ir.Node) -> ir.Value:
    """For the exponents 0.5 and 1 to 4, and their negatives."""
    x, exponent, swapped = _with_scalar(node)
    need(not swapped and abs(exponent) in (0.5, 1, 2, 3, 4), "its exponent is not a small whole number, nor 0.5")
    need_floats(x)
    factors = [x] * int(abs(exponent)) or [builder.op("Sqrt", x)]
    y = functools.reduce(lambda left, right: builder.op("Mul", left, right), factors)
    return builder.op("Reciprocal", y) if exponent < 0 else y


@lowering("Sum", "Mean", into="Adds")
def sum_by_adds(builder: Builder, node: ir.Node) -> ir.Value:
    """Two at a time."""
    y = total(builder, _operands(node))
    return y if node.op_type == "Sum" else builder.op("Mul", y, numbers_like(y, 1 / len(node.inputs)))


@lowering("Max", "Min", into="Clip")
def extreme_by_clip(builder: Builder, node: ir.Node) -> ir.Value:
    """Against a constant number."""
    x, bound, _ = _with_scalar(node)
    need_floats(x)
    if node.op_type == "Min":
        return builder.clip(x, float(np.finfo(numpy_type(x)).min), bound)
    return builder.op("Relu", x) if bound == 0 else builder.clip(x, bound, None)


@lowering("Max", "Min", into="Max of two")
def extreme_by_pairs(builder: Builder, node: ir.Node) -> ir.Value:
    """min(a, b) = -max(-a, -b)"""
    least = node.op_type == "Min"
    need(least or len(node.inputs) > 2)
    terms = [negated(builder, x) if least else x for x in _operands(node)]
    y = functools.reduce(lambda left, right: builder.op("Max", left, right), terms)
    return negated(builder, y) if least else y


@lowering("Max", into="Relu + Add")
def extreme_by_relu(builder: Builder, node: ir.Node) -> ir.Value:
    """max(a, b) = b + Relu(a - b)"""
    need(len(node.inputs) == 2 and not any(constant(x) is not None for x in node.inputs), "it is no Max of two tensors")
    need_floats(data(node))
    return builder.op("Add", data(node, 1), builder.op("Relu", builder.op("Sub", data(node), data(node, 1))))


@lowering("Clip", into="a Clip around zero between two Adds")
def clip_around_zero(builder: Builder, node: ir.Node) -> ir.Value:
    """Clip(x, low, high) = Clip(x - low, 0, high - low) + low, for a range above zero."""
    x, low, high = data(node), known_argument(node, "min", 1, 0), known_argument(node, "max", 2, np.inf)
    need(np.ndim(low) == np.ndim(high) == 0 and 0 < low < high, "its range does not lie above zero")
    shifted = builder.op("Add", x, numbers_like(x, -low))
    return builder.op("Add", builder.clip(shifted, 0, high - low if high < np.inf else None), numbers_like(x, low))


@lowering("PRelu", "LeakyRelu", "Abs", into="Relu, Mul and Add")
def slope_by_relu(builder: Builder, node: ir.Node) -> ir.Value:
    """Relu(x) - slope * Relu(-x)"""
    x = data(node)
    below = builder.op("Relu", negated(builder, x))
    if node.op_type != "Abs":
        slope = known_array(node, 1) if node.op_type == "PRelu" else attribute(node, "alpha", 0.01)
        below = builder.op("Mul", below, numbers_like(x, -slope))
    return builder.op("Add", builder.op("Relu", x), below)


@lowering("HardSigmoid", into="Mul, Add and Clip")
def hard_sigmoid_by_clip(builder: Builder, node: ir.Node) -> ir.Value:
    """Clip(alpha x + beta, 0, 1)"""
    x = data(node)
    y = builder.op("Mul", x, numbers_like(x, attribute(node, "alpha", 0.2)))
    return builder.clip(builder.op("Add", y, numbers_like(x, attribute(node, "beta", 0.5))), 0, 1)


@lowering("Softsign", into="Abs, Add and Div")
def softsign_by_div(builder: Builder, node: ir.Node) -> ir.Value:
    """x / (1 + |x|)"""
    x = data(node)
    return builder.op("Div", x, builder.op("Add", builder.op("Abs", x), numbers_like(x, 1)))


@lowering("Selu", into="Elu + Mul")
def selu_by_elu(builder: Builder, node: ir.Node) -> ir.Value:
    """gamma * Elu(x)"""
    y = builder.op("Elu", data(node), alpha=attribute(node, "alpha", 1.6732631921768188))
    return builder.op("Mul", y, numbers_like(y, attribute(node, "gamma", 1.0507010221481323)))


def _margin(builder: Builder, node: ir.Node) -> ir.Value:
    """For Cast(a > b) to the type of a, a tensor that is positive just where the comparison holds."""
    comparison = producer(data(node), "Greater", "Less")
    if comparison is None or data(comparison).dtype != node.outputs[0].dtype:
        raise Declined("it does not turn a comparison into a mask")
    larger, smaller = _operands(comparison)[:: 1 if comparison.op_type == "Greater" else -1]
    need_floats(larger)
    zero = constant(smaller)
    if zero is not None and not zero.any() and dims(larger) == dims(node.outputs[0]):
        return larger
    return builder.op("Sub", larger, smaller)


@lowering("Cast", into="Sign + Relu, with its comparison")
def mask_by_sign(builder: Builder, node: ir.Node) -> ir.Value:
    """(x > 0) = Relu(Sign(x))"""
    return builder.op("Relu", builder.op("Sign", _margin(builder, node)))


@lowering("Cast", into="steep HardSigmoids, with its comparison")
def mask_by_ramp(builder: Builder, node: ir.Node) -> ir.Value:
    """Four ramps in a row are a step, for all but margins between 0 and 2^-60.

    One steeper ramp would not do: its slope overflows half precision, and the registers of Rockchip's NPU.
    """
    y = _margin(builder, node)
    for _ in range(4):
        y = builder.op("HardSigmoid", y, alpha=2.0**15, beta=0.0)
    return y


@lowering("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization", into="a depthwise 1x1 Conv")
def affine_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """A scale and a shift for each channel."""
    found = read_affine(node)
    if found is None or found[1].axis not in (None, 1, -3):
        raise Declined("it is no constant scale and shift for each channel")
    x, affine = found
    channels = image_channels(x)
    scale, shift = (np.broadcast_to(vector, channels) for vector in (affine.scale, affine.shift))
    return convolve(builder, x, scale[:, None], shift if shift.any() else None, group=channels)


@lowering("Add", "Sub", "Mul", "Div", "Max", "Min", into="the same on larger operands", variants=[(False,), (True,)])
def broadcast_written_out(builder: Builder, node: ir.Node, plane: bool) -> ir.Value:
    """The smaller operand is expanded first: to the whole shape or, if it is a constant, to one `plane`."""
    shape = known_shape(node.outputs[0])
    need(any(dims(x) != shape for x in node.inputs))

    def whole(x: ir.Value) -> Operand:
        if dims(x) == shape:
            return x
        if (fixed := constant(x)) is None:
            return builder.op("Expand", x, integers(shape))
        wanted = np.broadcast_shapes(fixed.shape, (1, 1, *shape[2:])) if plane and len(shape) == 4 else shape
        need(np.prod(wanted) <= 1 << 20, "its new constants would swell the file")
        return np.broadcast_to(fixed, wanted).copy()

    return builder.op(node.op_type, *map(whole, _operands(node)))
