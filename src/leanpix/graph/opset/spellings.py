"""Newer operators, and newer uses of old ones, spelt in operators that every opset has.

They follow the patterns that PyTorch exported before these operators existed, which compilers know and join again.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, Builder, integers
from leanpix.graph.lowering.forms import (
    Declined,
    Lowering,
    data,
    known_argument,
    known_rank,
    known_shape,
    lowering,
    need,
)
from leanpix.graph.opset.changes import REDUCTIONS, SOFTMAXES
from leanpix.graph.opset.einsum import einsum
from leanpix.graph.values import attribute, dims, fixed_dims, is_used, numpy_type, operand


def _number(like: ir.Value, value: float | np.ndarray) -> np.ndarray:
    need(numpy_type(like) is not None, "the type of its input is unknown")
    return np.asarray(value, numpy_type(like))


def _shaped_like(builder: Builder, y: ir.Value, x: ir.Value) -> ir.Value:
    shape = fixed_dims(x)
    return builder.op("Reshape", y, builder.op("Shape", x) if shape is None else integers(shape))


@lowering("HardSwish", into="HardSigmoid + Mul")
def hard_swish(builder: Builder, node: ir.Node) -> ir.Value:
    """x * HardSigmoid(x)"""
    return builder.op("Mul", data(node), builder.op("HardSigmoid", data(node), alpha=1 / 6, beta=0.5))


@lowering("Swish", into="Sigmoid + Mul")
def swish(builder: Builder, node: ir.Node) -> ir.Value:
    """x * Sigmoid(alpha x)"""
    x, alpha = data(node), attribute(node, "alpha", 1.0)
    return builder.op("Mul", x, builder.op("Sigmoid", x if alpha == 1 else builder.op("Mul", x, _number(x, alpha))))


@lowering("Mish", into="Softplus, Tanh and Mul")
def mish(builder: Builder, node: ir.Node) -> ir.Value:
    """x * Tanh(Softplus(x))"""
    return builder.op("Mul", data(node), builder.op("Tanh", builder.op("Softplus", data(node))))


@lowering("Celu", into="Elu")
def celu(builder: Builder, node: ir.Node) -> ir.Value:
    """alpha * Elu(x / alpha)"""
    alpha = _number(data(node), attribute(node, "alpha", 1.0))
    need(alpha > 0, "its alpha is not positive")
    return builder.op("Mul", builder.op("Elu", builder.op("Div", data(node), alpha)), alpha)


@lowering("Gelu", into="its formula")
def gelu(builder: Builder, node: ir.Node) -> ir.Value:
    """x (1 + Erf(x / sqrt 2)) / 2, or the same with Tanh(sqrt(2 / pi) (x + 0.044715 x^3))."""
    x, op = data(node), builder.op
    if attribute(node, "approximate") == "tanh":
        cubic = op("Add", x, op("Mul", op("Mul", op("Mul", x, x), x), _number(x, 0.044715)))
        curve = op("Tanh", op("Mul", cubic, _number(x, math.sqrt(2 / math.pi))))
    else:
        curve = op("Erf", op("Div", x, _number(x, math.sqrt(2))))
    return op("Mul", op("Mul", x, op("Add", curve, _number(x, 1))), _number(x, 0.5))


@lowering("ThresholdedRelu", into="Greater + Mul")
def thresholded_relu(builder: Builder, node: ir.Node) -> ir.Value:
    """x * (x > alpha)"""
    x = data(node)
    above = builder.op("Greater", x, _number(x, attribute(node, "alpha", 1.0)))
    return builder.op("Mul", x, builder.op("Cast", above, to=x.dtype))


@lowering("LayerNormalization", "RMSNormalization", into="means and arithmetic")
def layer_normalization(builder: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias. Half precision is widened, since squares outgrow it."""
    x, op = data(node), builder.op
    narrow = x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    first = attribute(node, "axis", -1)
    axes = range(first, 0 if first < 0 else known_rank(x))
    centred = op("Cast", x, to=ir.DataType.FLOAT) if narrow else x
    statistics = []
    if node.op_type == "LayerNormalization":
        statistics.append(builder.reduce("ReduceMean", centred, axes))
        centred = op("Sub", centred, statistics[0])
    variance = builder.reduce("ReduceMean", op("Pow", centred, _number(centred, 2)), axes)
    deviation = op("Sqrt", op("Add", variance, _number(centred, attribute(node, "epsilon", 1e-5))))
    y = op("Div", centred, deviation)
    y = op("Mul", op("Cast", y, to=x.dtype) if narrow else y, data(node, 1))
    if operand(node, 2) is not None:
        y = op("Add", y, data(node, 2))
    return [y, *statistics, op("Reciprocal", deviation)] if any(map(is_used, node.outputs[1:])) else [y]


@lowering("GroupNormalization", into="InstanceNormalization")
def group_normalization(builder: Builder, node: ir.Node) -> ir.Value:
    """Each group is one channel of a reshaped tensor. Before opset 21, scale and bias are per group."""
    x, groups = data(node), attribute(node, "num_groups")
    per_channel, spatial_axes = builder.opset >= 21, range(1, known_rank(x) - 1)
    own = (_number(x, np.ones(groups)), _number(x, np.zeros(groups))) if per_channel else node.inputs[1:]
    epsilon = attribute(node, "epsilon", 1e-5)
    y = builder.op("InstanceNormalization", builder.reshape(x, [0, groups, -1]), *own, epsilon=epsilon)
    y = _shaped_like(builder, y, x)
    for op_type, vector in zip(("Mul", "Add"), node.inputs[1:], strict=True) if per_channel else ():
        y = builder.op(op_type, y, builder.op("Reshape", vector, integers([-1, *(1 for _ in spatial_axes)])))
    return y


@lowering(*SOFTMAXES, into="one over the last axis")
def softmax_on_last_axis(builder: Builder, node: ir.Node) -> ir.Value:
    """There both meanings of `axis` agree."""
    x = data(node)
    if builder.opset < 13:
        rows = builder.op("Flatten", x, axis=attribute(node, "axis", 1))
        return _shaped_like(builder, builder.op(node.op_type, rows, axis=1), x)
    order = list(range(known_rank(x)))
    axis = attribute(node, "axis", -1)
    order[axis], order[-1] = order[-1], order[axis]
    return builder.transpose(builder.op(node.op_type, builder.transpose(x, order), axis=len(order) - 1), order)


@lowering("GreaterOrEqual", "LessOrEqual", into="a strict comparison")
def strict_comparison(builder: Builder, node: ir.Node) -> ir.Value:
    """Not(a < b) would be true of NaN, so floats ask for equality."""
    a, b, greater = data(node), data(node, 1), node.op_type == "GreaterOrEqual"
    if a.dtype is not None and a.dtype.is_integer():
        return builder.op("Not", builder.op("Less" if greater else "Greater", a, b))
    return builder.op("Or", builder.op("Greater" if greater else "Less", a, b), builder.op("Equal", a, b))


@lowering("Max", "Min", "Clip", "Relu", into="Where")
def integer_limits(builder: Builder, node: ir.Node) -> ir.Value:
    """These took only floats before opset 12 or 14, and exporters use them on shapes."""
    x = data(node)
    need(x.dtype is not None and x.dtype.is_integer(), "it does not work on integers")
    limits: list[tuple[str, ir.Value | np.ndarray | None]]
    if node.op_type == "Clip":
        limits = [("Less", operand(node, 1)), ("Greater", operand(node, 2))]
    else:
        others = [_number(x, 0)] if node.op_type == "Relu" else node.inputs[1:]
        limits = [("Greater" if node.op_type == "Min" else "Less", other) for other in others]
    for beyond, limit in limits:
        x = x if limit is None else builder.op("Where", builder.op(beyond, x, limit), limit, x)
    return x


@lowering("CastLike", into="Cast")
def cast_like(builder: Builder, node: ir.Node) -> ir.Value:
    """The type is known before the run."""
    need(data(node, 1).dtype, "the type to cast to is unknown")
    return builder.op("Cast", data(node), to=data(node, 1).dtype)


@lowering("Shape", into="Shape + Slice")
def part_of_shape(builder: Builder, node: ir.Node) -> ir.Value:
    """`start` and `end` came with opset 15."""
    need(node.attributes, "it reads the whole shape")
    return builder.slice(
        builder.op("Shape", data(node)), [attribute(node, "start", 0)], [attribute(node, "end", END)], [0]
    )


@lowering(*REDUCTIONS, into="nothing")
def reduction_over_no_axis(builder: Builder, node: ir.Node) -> ir.Value:
    """The same reduction over a new axis of size 1."""
    need(attribute(node, "noop_with_empty_axes") and not known_argument(node, "axes", 1), "it has axes")
    return builder.reduce(node.op_type, builder.unsqueeze(data(node), [0]), [0], keepdims=False)


@lowering("Trilu", into="Where")
def triangle(builder: Builder, node: ir.Node) -> ir.Value:
    """A constant mask."""
    x, offset = data(node), int(np.ravel(known_argument(node, "k", 1, 0))[0])
    everywhere = np.ones(known_shape(x)[-2:], bool)
    return builder.op(
        "Where", (np.triu if attribute(node, "upper", 1) else np.tril)(everywhere, offset), x, _number(x, 0)
    )


@lowering("DepthToSpace", into="Gather + DepthToSpace")
def depth_to_space_in_the_first_order(builder: Builder, node: ir.Node) -> ir.Value:
    """Before opset 11 there is only DCR."""
    x, block = data(node), attribute(node, "blocksize")
    channels = (dims(x) or ("", ""))[1]
    if attribute(node, "mode") != "CRD" or not isinstance(channels, int):
        raise Declined("its number of channels is free")
    order = np.arange(channels).reshape(-1, block**2).T.ravel()
    return builder.op("DepthToSpace", builder.op("Gather", x, integers(order), axis=1), blocksize=block)


@lowering("Pow", into="Cast + Pow")
def power_of_one_type(builder: Builder, node: ir.Node) -> ir.Value:
    """Before opset 12 the exponent has the type of the base."""
    x, exponent = data(node), data(node, 1)
    need(x.dtype is not None and x.dtype.is_floating_point() and exponent.dtype != x.dtype, "its base is no float")
    return builder.op("Pow", x, builder.op("Cast", exponent, to=x.dtype))


_FORMS = [einsum, *(form for form in globals().values() if isinstance(form, Lowering))]
SPELLINGS = {op_type: form for form in _FORMS for op_type in form.op_types}
