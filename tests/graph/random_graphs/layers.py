"""Moves that compute: each takes a tensor and returns another."""

import math
from dataclasses import replace

import numpy as np
from onnx import helper

from tests.graph.random_graphs.draft import (
    Size,
    Tensor,
    attempt,
    channel_count,
    channels_first,
    fixed,
    move,
    need,
    per_axis,
    spatial,
)


def windows(draft, x, kernel, strides, dilations, largest_pad):
    """Padding attributes for a sliding window, and the sizes that they give."""
    extents = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    style = draft.pick(("same", "same", "none", "any", "auto"))
    if style == "auto" and max(dilations) == 1 and all(map(int.__ge__, kernel, strides)):
        sizes = {2 + i: x.sizes[2 + i].map(lambda n, s=s: -(-n // s), f"ceil/{s}") for i, s in enumerate(strides)}
        return {"auto_pad": draft.pick(("SAME_UPPER", "SAME_LOWER"))}, sizes
    pads = [[(extent - 1 + side) // 2 * (style == "same") for extent in extents] for side in (0, 1)]
    if style == "any":
        pads = [[draft.number(0, most) for most in largest_pad] for _ in range(2)]
    sizes = {}
    for axis, (extent, stride, before, after) in enumerate(zip(extents, strides, *pads, strict=True), 2):
        growth = before + after - extent
        sizes[axis] = x.sizes[axis].map(lambda n, g=growth, s=stride: (n + g) // s + 1, f"{growth:+}/{stride}")
    return {"pads": pads[0] + pads[1]} if style != "none" else {"auto_pad": draft.pick(("VALID", "NOTSET"))}, sizes


def weighted(draft, op_type, x, shape, outputs, **attributes):
    weight = draft.normal(*shape, spread=(math.prod(shape) / outputs) ** -0.5)
    if draft.chance(0.1):
        weight[(..., slice(draft.number(0, 1), None, 2))] *= weight.shape[-1] == 1
    return draft.op(op_type, x, weight, draft.normal(outputs, spread=0.5) if draft.chance(0.6) else None, **attributes)


def any_convolution(draft, x, outputs=None, strides=None):
    inputs = int(x.sizes[1])
    group = draft.pick([1, 1, 1, inputs, *(count for count in (2, 3) if inputs % count == 0)])
    group = group if outputs is None else math.gcd(group, outputs)
    outputs = outputs or (channel_count(draft) if group == 1 else group * draft.pick((1, 1, 2)))
    kernel, dilations = per_axis(draft, x, (1, 1, 1, 2, 3, 3, 5)), per_axis(draft, x, (1, 1, 1, 1, 2))
    strides = strides or per_axis(draft, x, (1, 1, 1, 1, 2))
    padding, sizes = windows(draft, x, kernel, strides, dilations, [2] * len(kernel))
    shape = (outputs, inputs // group, *kernel)
    name = weighted(draft, "Conv", x, shape, outputs, group=group, strides=strides, dilations=dilations, **padding)
    return x.resized(name, {1: fixed(outputs), **sizes})


convolution = move(12)(channels_first(any_convolution))


@move(2)
@channels_first
def transposed_convolution(draft, x):
    inputs = int(x.sizes[1])
    group, stride, kernel = draft.pick((1, 1, inputs, math.gcd(inputs, 2))), draft.number(1, 2), draft.number(2, 4)
    pad, extra, each = draft.number(0, 1), draft.number(0, stride - 1), draft.number(1, 3)
    count, growth = x.rank - 2, kernel - 2 * pad + extra
    sizes = {i: x.sizes[i].map(lambda n: (n - 1) * stride + growth, f"*{stride}{growth:+}") for i in range(2, x.rank)}
    settings = {
        "group": group,
        "strides": [stride] * count,
        "pads": [pad] * 2 * count,
        "output_padding": [extra] * count,
    }
    name = weighted(draft, "ConvTranspose", x, (inputs, each, *[kernel] * count), each * group, **settings)
    return x.resized(name, {1: fixed(each * group), **sizes})


@move(6)
@channels_first
def batch_normalization(draft, x):
    count = int(x.sizes[1])
    vectors = draft.gains(count), draft.normal(count), draft.normal(count), np.abs(draft.gains(count))
    return draft.same("BatchNormalization", x, *vectors, epsilon=draft.pick((1e-5, 1e-3, 0.1)))


@move(6)
def constant_arithmetic(draft, x):
    axis = x.axes.index("c") if draft.chance(0.7) else draft.number(0, x.rank - 1)
    operand = (
        draft.gains(*[1] * draft.pick((0, 0, 1, x.rank))) if draft.chance(0.3) else draft.along(x, axis, draft.gains)
    )
    if draft.chance(0.1):
        operand = draft.gains(*map(int, x.sizes[draft.number(0, x.rank - 1) :]))
    op_type = draft.pick(("Mul", "Mul", "Add", "Add", "Sub", "Div"))
    return replace(x, name=draft.op(op_type, *(x, operand)[:: draft.pick((1, -1)) if op_type != "Div" else 1]))


def clip(draft, x, low, high):
    if draft.opset < 11:
        return draft.same("Clip", x, min=low, max=high)
    return draft.same("Clip", x, *(None if bound is None else np.float32(bound) for bound in (low, high)))


@move(6)
def activation(draft, x):
    since = {"HardSwish": 14, "Celu": 12, "Mish": 18, "Gelu": 20}
    plain = ("Relu", "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Neg", "Abs", "HardSigmoid", "Identity", "Erf")
    op_type = draft.pick((*plain, *since, "Clip", "Clip", "PRelu", "PRelu", "Where", "Cast", "Dropout"))
    need(draft.opset >= since.get(op_type, 0))
    if op_type == "Clip":
        return clip(draft, x, draft.pick((0.0, -1.0, None)), draft.pick((6.0, 1.0, None)))
    if op_type == "PRelu":
        return draft.same("PRelu", x, draft.along(x, x.axes.index("c"), draft.gains) * np.float32(draft.pick((0.3, 1))))
    if op_type == "Where":
        below = draft.op("Mul", x, draft.along(x, x.axes.index("c"), draft.gains))
        return replace(x, name=draft.op("Where", draft.op("Greater", x, np.float32(0)), x, below))
    settings = {"Cast": {"to": 1}, "Gelu": {"approximate": draft.pick(("none", "tanh"))}}
    return draft.same(op_type, x, **settings.get(op_type, {}))


@move(2)
def spelt_out_activation(draft, x):
    if draft.chance(0.3):
        below = draft.op("Mul", draft.op("Relu", draft.op("Neg", x)), draft.along(x, x.axes.index("c"), draft.gains))
        return replace(x, name=draft.op("Add", draft.op("Relu", x), below))
    gate = clip(draft, draft.same("Add", x, np.float32(3)), 0.0, 6.0)
    op_type, number = draft.pick((("Div", 6), ("Mul", 1 / 6), ("Mul", 0.2)))
    divided = draft.number(0, 2)
    factors = [draft.same(op_type, y, np.float32(number)) if divided == i else y for i, y in enumerate((gate, x))]
    product = draft.same("Mul", *factors)
    return draft.same(op_type, product, np.float32(number)) if divided == 2 else product


def partner(draft, x, fits):
    """An earlier tensor, or a new branch from `x`, in the layout of `x`."""
    candidates = [other for other in draft.tensors if sorted(other.axes) == sorted(x.axes) and fits(other)]
    for _ in range(0 if len(candidates) > 1 and draft.chance(0.5) else 4):
        if fits(other := attempt(draft, x) or x) and other is not x:
            return draft.arranged(other, x.axes)
    return draft.arranged(draft.pick(candidates or [x]), x.axes)


@move(6)
def join(draft, x):
    other = partner(draft, x, lambda y: all(y.size(axis) in (x.size(axis), fixed(1)) for axis in x.axes))
    op_type = draft.pick(("Add", "Add", "Add", "Sub", "Mul", "Max", "Sum"))
    other = draft.same("Sigmoid", other) if op_type in ("Mul", "Max") else other
    return replace(x, name=draft.op(op_type, *(x, other)[:: draft.pick((1, -1))]))


@move(4)
def concat(draft, x):
    letter = "c" if draft.chance(0.75) else draft.pick(x.axes)
    axis, rest = x.axes.index(letter), x.axes.replace(letter, "")
    others = [partner(draft, x, lambda y: all(y.size(a) == x.size(a) for a in rest)) for _ in range(draft.number(1, 2))]
    parts = [x, *others][:: draft.pick((1, -1))]
    sizes = [part.sizes[axis] for part in parts]
    formula = f"sum {len(draft.nodes)}" if any(size.formula for size in sizes) else ""
    joined = Size(tuple(map(sum, zip(*(size.runs for size in sizes), strict=True))), formula)
    return x.resized(draft.op("Concat", *parts, axis=draft.axis(x, axis)), {axis: joined})


@move(3)
@channels_first
def parallel_convolutions(draft, x):
    outputs, strides = draft.pick((int(x.sizes[1]), 4)), per_axis(draft, x, (1, 1, 2))
    branches = [any_convolution(draft, x, outputs, strides) for _ in range(4)] + [x, batch_normalization(draft, x)]
    first, *others = (y for y in branches if (y.axes, y.sizes) == (branches[0].axes, branches[0].sizes))
    if draft.chance(0.3):
        return first.resized(draft.op("Concat", first, *others, axis=1), {1: fixed(outputs * (1 + len(others)))})
    for other in others:
        first = draft.same(draft.pick(("Add", "Add", "Sub")), first, other)
    return first


@move(3)
@channels_first
def pool(draft, x):
    op_type = draft.pick(("MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"))
    if op_type.startswith("Global"):
        return x.resized(draft.op(op_type, x), dict.fromkeys(range(2, x.rank), fixed(1)))
    kernel, strides = per_axis(draft, x, (2, 3)), per_axis(draft, x, (1, 2))
    need(all(min(size.runs) >= 3 for size in x.sizes[2:]))
    settings, sizes = windows(draft, x, kernel, strides, [1] * len(kernel), [size - 1 for size in kernel])
    settings |= {"count_include_pad": draft.number(0, 1)} if op_type == "AveragePool" else {}
    return x.resized(draft.op(op_type, x, kernel_shape=kernel, strides=strides, **settings), sizes)


@move(3)
def reduction(draft, x):
    op_type = draft.pick(("ReduceMean", "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"))
    axes = draft.pick((spatial(x), [x.axes.index("c")], [draft.number(0, x.rank - 1)]))
    keep, since = draft.chance(0.7), 13 if op_type == "ReduceSum" else 18
    name = draft.with_list(op_type, x, "axes", [draft.axis(x, axis) for axis in axes], since, keepdims=int(keep))
    name = name if keep else draft.with_list("Unsqueeze", name, "axes", axes, 13)
    y = x.resized(name, dict.fromkeys(axes, fixed(1)))
    if op_type in ("ReduceSum", "ReduceL2"):
        y = draft.same("Div", y, np.float32(math.prod(x.sizes[axis].runs[0] for axis in axes)))
    return draft.same("Mul", x, draft.same("Sigmoid", y)) if draft.chance(0.7) else y


@move(2)
def softmax(draft, x):
    return draft.same(
        draft.pick(("Softmax", "Softmax", "LogSoftmax")), x, axis=draft.axis(x, draft.number(1, x.rank - 1))
    )


@move(2)
def normalization(draft, x):
    kind = draft.pick(("instance", "layer", "spelt"))
    x = draft.arranged(x, "".join(sorted(x.axes, key=("ncdhw" if kind == "instance" else "ndhwc").index)))
    vectors = draft.gains(int(x.size("c"))), draft.normal(int(x.size("c")))
    if kind == "instance" or (kind == "layer" and draft.opset >= 17):
        return draft.same(f"{kind.title()}Normalization", x, *vectors, epsilon=0.1)
    axes = draft.pick((spatial(x), [x.rank - 1]))
    centred = draft.op("Sub", x, draft.with_list("ReduceMean", x, "axes", axes, 18))
    square = draft.op("Pow", centred, np.float32(2)) if draft.chance(0.5) else draft.op("Mul", centred, centred)
    spread = draft.op("Sqrt", draft.op("Add", draft.with_list("ReduceMean", square, "axes", axes, 18), np.float32(0.1)))
    return replace(x, name=draft.op("Add", draft.op("Mul", draft.op("Div", centred, spread), vectors[0]), vectors[1]))


@move(3)
def dense(draft, x):
    x = draft.arranged(x, x.axes.replace("c", "") + "c") if draft.chance(0.8) else x
    inputs, outputs = int(x.sizes[-1]), channel_count(draft)
    weight, bias = draft.normal(inputs, outputs, spread=inputs**-0.5), draft.normal(outputs)
    if draft.chance(0.6):
        y = x.resized(draft.op("MatMul", x, weight), {x.rank - 1: fixed(outputs)})
        return draft.same("Add", y, bias) if draft.chance(0.6) else y
    sizes, turned = [*map(int, x.sizes[:-1]), outputs], draft.chance(0.5)
    rows = draft.op("Flatten", x, axis=x.rank - 1)
    settings = {"transB": int(turned), "alpha": draft.pick((1.0, 0.5)), "beta": draft.pick((1.0, 2.0))}
    y = Tensor(
        draft.op("Gemm", rows, weight.T if turned else weight, bias, **settings), "nc", (fixed(1), fixed(outputs))
    )
    y = batch_normalization(draft, y) if draft.chance(0.5) else y
    return x.resized(draft.op("Reshape", y, sizes), {x.rank - 1: fixed(outputs)})


@move(1)
def branch(draft, x):
    """An If whose branches read `x` from outside, on a condition that is constant or not."""

    def body():
        outer, start = draft.tensors, len(draft.nodes)
        draft.tensors = [x]
        y = draft.same("Identity", draft.arranged(draft.pick((activation, batch_normalization))(draft, x), x.axes))
        inner, draft.tensors = draft.nodes[start:], outer
        draft.nodes[start:] = [None] * len(inner)
        return helper.make_graph(inner, y.name, [], [helper.make_tensor_value_info(y.name, 1, [None] * x.rank)])

    peak = draft.op("ReduceMax", draft.op("Abs", x), keepdims=0)
    condition = draft.op(draft.pick(("Less", "Greater")), peak, np.float32(1e9)) if draft.chance(0.7) else np.True_
    return replace(x, name=draft.op("If", condition, then_branch=body(), else_branch=body()))


def quantized(draft, x):
    """Fine enough that a tipped rounding stays far below a real fault."""
    need(draft.opset >= 10)
    axis, settings = x.axes.index("c"), {}
    scale, zero = np.float32(0.004), np.uint8(128)
    if draft.opset >= 13 and draft.chance(0.6):
        count, settings = int(x.sizes[axis]), {"axis": draft.axis(x, axis)}
        scale, zero = np.abs(draft.gains(count)) * scale, draft.rng.integers(90, 160, count).astype(np.uint8)
    draft.step = 0.006
    return draft.same(
        "DequantizeLinear", draft.same("QuantizeLinear", x, scale, zero, **settings), scale, zero, **settings
    )
