"""Seeded random graphs of the operators that image models and their converters use.

`generate(seed)` gives a model, inputs for it, and options to optimize it with. Every graph is valid and well
conditioned, so a difference in the result is the optimizer's fault. Each move below takes a tensor and returns another.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = (9, 10, 11, 11, 12, 13, 13, 13, 14, 15, 17, 18, 18, 19, 20, 21)
LARGEST = 30_000
END = 2**62
MOVES = []


class Unfit(Exception):
    """The move does not apply to this tensor."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Size:
    """A size in each of two runs. A free one has a `formula`, and equals only one that has the same."""

    runs: tuple
    formula: str = ""

    def map(self, function, step):
        runs = tuple(int(function(size)) for size in self.runs)
        need(min(runs) > 0)
        unchanged = all(function(size) == size for size in (*self.runs, 101, 102))
        return self if unchanged else Size(runs, self.formula and f"{self.formula} {step}")

    def __int__(self):
        need(not self.formula)
        return self.runs[0]


def fixed(size):
    return Size((int(size), int(size)))


@dataclass(frozen=True)
class Tensor:
    """`axes` has a letter for each axis: n, c, and d, h, w as far as there are spatial axes."""

    name: str
    axes: str
    sizes: tuple

    @property
    def rank(self):
        return len(self.axes)

    def size(self, letter):
        return self.sizes[self.axes.index(letter)]

    def resized(self, name, changes):
        return Tensor(name, self.axes, tuple(changes.get(axis, size) for axis, size in enumerate(self.sizes)))


class Draft:
    """The graph so far."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        self.nodes, self.constants, self.tensors = [], [], []
        self.step = 0.0
        """The coarsest quantization step, by which rounding may tip a result."""

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape, spread=1.0):
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def gains(self, *shape):
        signs = self.rng.choice([-1, 1], shape) if self.chance(0.4) else 1
        return np.asarray(self.rng.uniform(0.5, 1.5, shape) * signs, np.float32)

    def axis(self, tensor, axis):
        """An axis as exporters number it: since opset 11, sometimes from the end."""
        return int(axis) - tensor.rank * (self.opset >= 11 and self.chance(0.3))

    def name(self, item):
        if item is None or isinstance(item, str | Tensor):
            return getattr(item, "name", item or "")
        array = np.array(item, np.int64) if isinstance(item, list) else np.asarray(item)
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *inputs, outputs=None, **attributes):
        """Add a node. Lists become int64 constants."""
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs or 1)]
        given = list(map(self.name, inputs))
        while not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(op_type, given, names, **attributes))
        return names if outputs else names[0]

    def same(self, op_type, x, *inputs, **attributes):
        return replace(x, name=self.op(op_type, x, *inputs, **attributes))

    def with_list(self, op_type, x, name, numbers, since, **attributes):
        """A node whose list `name` is an attribute before opset `since`, and an input from then on."""
        if self.opset >= since:
            return self.op(op_type, x, list(numbers), **attributes)
        return self.op(op_type, x, **{name: list(numbers)}, **attributes)

    def arranged(self, x, axes):
        perm = [x.axes.index(letter) for letter in axes]
        if axes == x.axes:
            return x
        return Tensor(self.op("Transpose", x, perm=perm), axes, tuple(x.sizes[axis] for axis in perm))

    def along(self, x, axis, draw):
        """A constant along one axis, with or without leading 1s."""
        shape = [int(x.sizes[axis]), *[1] * (x.rank - axis - 1)]
        return draw(*[1] * (axis * self.chance(0.5)), *shape)


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def channels_first(function):
    """Wrap a move in Transposes, as converters do."""

    def wrapped(draft, x):
        y = function(draft, draft.arranged(x, "".join(sorted(x.axes, key="ncdhw".index))))
        return draft.arranged(y, x.axes) if draft.chance(0.8) else y

    return wrapped


def channel_count(draft):
    return draft.pick((1, 2, 3, 4, 4, 6, 8, 8, 16, 19))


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


def per_axis(draft, x, choices):
    return [draft.pick(choices)] * (x.rank - 2) if draft.chance(0.8) else [draft.pick(choices) for _ in x.axes[2:]]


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


@move(4)
def transpose(draft, x):
    usual = "".join(sorted(x.axes, key=draft.pick(("ncdhw", "ndhwc")).index))
    return draft.arranged(x, usual if draft.chance(0.6) else "".join(draft.rng.permutation(list(x.axes))))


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


def spatial(x):
    return [axis for axis, letter in enumerate(x.axes) if letter in "dhw"]


def resize_settings(draft, mode):
    coordinates = [
        "half_pixel",
        "half_pixel",
        "asymmetric",
        "align_corners",
        "pytorch_half_pixel",
        "tf_crop_and_resize",
    ]
    coordinates += ["half_pixel_symmetric"] * (draft.opset >= 19) + ["tf_half_pixel_for_nn"] * (draft.opset < 13)
    settings = {"mode": mode, "coordinate_transformation_mode": draft.pick(coordinates)}
    if mode == "nearest":
        settings["nearest_mode"] = draft.pick(("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))
    if mode == "cubic":
        settings |= {"cubic_coeff_a": draft.pick((-0.75, -0.5)), "exclude_outside": draft.number(0, 1)}
    if mode != "nearest" and draft.opset >= 18 and draft.chance(0.3):
        settings["antialias"] = 1
    if settings["coordinate_transformation_mode"] == "tf_crop_and_resize":
        settings["extrapolation_value"] = draft.pick((0.0, 0.5))
    return settings


@move(7)
def resize(draft, x):
    mode = draft.pick(("nearest", "nearest", "linear", "linear", "cubic" if draft.opset >= 11 else "linear"))
    usual = {"nearest": (x.axes,), "linear": ("nchw", "nhwc", "ncdhw"), "cubic": ("nchw",)}[mode]
    x = x if x.axes in usual else draft.arranged(x, next((a for a in usual if sorted(a) == sorted(x.axes)), x.axes))
    need(x.axes in usual and (mode != "cubic" or x.rank == 4))
    factors = (2, 2, 2, 2, 3, 4, 1, 1.5, 2.5, 1.3) + (0.5, 0.5, 0.75, 0.4) * (draft.opset >= 10)
    scales = np.ones(x.rank, np.float32)
    scales[spatial(x)] = per_axis(draft, x, factors)
    sizes = {i: x.sizes[i].map(lambda n, i=i: int(np.float32(n) * scales[i]), f"*{scales[i]}") for i in spatial(x)}
    # ONNX's inference multiplies in float64 and onnxruntime in float32: a graph on which they differ is not valid.
    need(all(tuple(int(n * float(scales[i])) for n in x.sizes[i].runs) == sizes[i].runs for i in sizes))
    # onnxruntime copies a tensor so small that its scales leave its shape as it is, unlike one of any larger size.
    if any(size.formula and size != x.sizes[i] for i, size in sizes.items()):
        need(all(any(size.runs[run] != x.sizes[i].runs[run] for i, size in sizes.items()) for run in (0, 1)))
    if draft.opset < 11:
        return x.resized(draft.op("Upsample" if draft.opset == 9 else "Resize", x, scales, mode=mode), sizes)
    settings, axes = resize_settings(draft, mode), list(range(x.rank))
    if draft.opset >= 18 and draft.chance(0.3):
        axes = settings["axes"] = spatial(x)[:: draft.pick((1, -1))]
    roi = absent = np.zeros(0, np.float32) if draft.opset < 13 else None
    if "extrapolation_value" in settings:
        need(all(scales[spatial(x)] != 1) and not any(size.formula for size in sizes.values()))
        need(all(sizes[axis] != x.sizes[axis] for axis in sizes))
        ends = (draft.pick((0, 0.21, -0.13)), draft.pick((0.83, 1.17)))
        roi = np.array([ends[side] if axis in sizes else side for side in (0, 1) for axis in axes], np.float32)
    if draft.chance(0.6):
        return x.resized(draft.op("Resize", x, roi, scales[axes], **settings), sizes)
    wanted = [sizes.get(axis, x.sizes[axis]) for axis in axes]
    if any(size.formula for size in wanted) or draft.chance(0.2):
        need(all(scales == scales.round()))
        own = draft.op("Gather", draft.op("Shape", x), axes)
        target = draft.op("Mul", own, scales[axes].astype(np.int64))
    else:
        target = list(map(int, wanted))
    return x.resized(draft.op("Resize", x, roi, absent, target, **settings), sizes)


@move(3)
def decoder_step(draft, x):
    """An upscale with a Conv behind it, sometimes through a Concat."""
    x = resize(draft, x)
    return convolution(draft, concat(draft, x) if draft.chance(0.5) else x)


@move(4)
def pad(draft, x):
    mode = draft.pick(("constant", "constant", "constant", "edge", "reflect", "wrap" if draft.opset >= 19 else "edge"))
    axes = spatial(x) if draft.chance(0.8) else [draft.number(0, x.rank - 1)]
    least = -1 if mode == "constant" and draft.chance(0.2) else 0
    pads, sizes = np.zeros((2, x.rank), int), {}
    for axis in axes:
        most = min(2, min(x.sizes[axis].runs) - 1)
        pads[:, axis] = draft.number(least * (most > 1), most), draft.number(0, most)
        sizes[axis] = x.sizes[axis].map(lambda n, axis=axis: n + pads[:, axis].sum(), f"{pads[:, axis].sum():+}")
    value = draft.pick((None, None, 0.0, 0.5))
    if draft.opset < 11:
        return x.resized(draft.op("Pad", x, pads=pads.ravel().tolist(), mode=mode, value=value), sizes)
    fill = None if value is None else np.float32(value)
    if draft.opset >= 18 and draft.chance(0.3):
        named = [draft.axis(x, axis) for axis in axes]
        return x.resized(draft.op("Pad", x, pads[:, axes].ravel().tolist(), fill, named, mode=mode), sizes)
    return x.resized(draft.op("Pad", x, pads.ravel().tolist(), fill, mode=mode), sizes)


@move(3)
def slice_(draft, x):
    axes = draft.rng.permutation(x.rank)[: draft.number(1, 2)].tolist()
    cuts = [(0, END, 1), (1, END, 1), (0, -1, 1), (0, 2, 1), (-3, END, 1)]
    cuts += [(0, END, 2), (1, END, 2), (-1, -END, -1), (-1, -END, -1)] * (draft.opset >= 10)
    chosen = [draft.pick(cuts) for _ in axes]
    sizes = {
        i: x.sizes[i].map(lambda n, c=c: len(range(n)[slice(*c)]), str(c)) for i, c in zip(axes, chosen, strict=True)
    }
    starts, ends, steps = map(list, zip(*chosen, strict=True))
    if draft.opset < 10:
        return x.resized(draft.op("Slice", x, starts=starts, ends=ends, axes=axes), sizes)
    return x.resized(draft.op("Slice", x, starts, ends, [draft.axis(x, axis) for axis in axes], steps), sizes)


@move(2)
def split(draft, x):
    axis = x.axes.index("c") if draft.chance(0.7) else draft.number(0, x.rank - 1)
    total = int(x.sizes[axis])
    need(total > 1)
    first, settings = draft.number(1, total - 1), {"outputs": 2, "axis": draft.axis(x, axis)}
    if first == -(-total // 2) and (draft.opset >= 18 or total % 2 == 0):
        names = draft.op("Split", x, num_outputs=2 if draft.opset >= 18 else None, **settings)
    else:
        names = draft.with_list("Split", x, "split", [first, total - first], 13, **settings)
    parts = [x.resized(name, {axis: fixed(size)}) for name, size in zip(names, (first, total - first), strict=True)]
    draft.tensors.extend(parts)
    return (
        draft.same("Concat", replace(x, name=names[1]), names[0], axis=axis) if draft.chance(0.3) else draft.pick(parts)
    )


@move(1)
def gather(draft, x):
    axis = x.axes.index("c") if draft.chance(0.7) else draft.number(0, x.rank - 1)
    count = int(x.sizes[axis])
    picks = draft.rng.permutation(count) if draft.chance(0.6) else draft.rng.integers(0, count, draft.number(1, 4))
    picks = picks - count * (draft.opset >= 11 and draft.chance(0.3))
    return x.resized(draft.op("Gather", x, picks.tolist(), axis=draft.axis(x, axis)), {axis: fixed(len(picks))})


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


def reshaped(draft, x, sizes):
    """A Reshape to `sizes`, where a free size is the axis of `x` that it is read from."""
    if not any(isinstance(size, tuple) for size in sizes):
        return draft.op("Reshape", x, list(sizes))
    shape = draft.op("Shape", x)
    parts = [draft.op("Gather", shape, list(size)) if isinstance(size, tuple) else [size] for size in sizes]
    return draft.op("Reshape", x, draft.op("Concat", *parts, axis=0))


def own_sizes(x, axes, shift=0):
    return [(axis + shift,) if x.sizes[axis].formula else int(x.sizes[axis]) for axis in axes]


@move(2)
def shuffle_channels(draft, x):
    axis, count = x.axes.index("c"), int(x.size("c"))
    need(count % 2 == 0 and count > 2)
    head, tail = range(axis), range(axis + 1, x.rank)
    name = reshaped(draft, x, [*own_sizes(x, head), 2, count // 2, *own_sizes(x, tail)])
    name = draft.op("Transpose", name, perm=[*head, axis + 1, axis, *(place + 1 for place in tail)])
    return replace(x, name=reshaped(draft, name, [*own_sizes(x, head), count, *own_sizes(x, tail, 1)]))


@move(2)
@channels_first
def blocks(draft, x):
    need(x.rank == 4)
    channels = int(x.sizes[1])
    if channels % 4 == 0:
        name = draft.op("DepthToSpace", x, blocksize=2, mode=draft.pick(("DCR", "CRD")) if draft.opset >= 11 else None)
        return x.resized(
            name, {1: fixed(channels // 4), **{i: x.sizes[i].map(lambda n: 2 * n, "*2.0") for i in (2, 3)}}
        )
    need(int(x.sizes[2]) % 2 == int(x.sizes[3]) % 2 == 0)
    sizes = {1: fixed(channels * 4), **{axis: fixed(int(x.sizes[axis]) // 2) for axis in (2, 3)}}
    height, width, style = int(sizes[2]), int(sizes[3]), draft.number(0, 2)
    if style == 1 and draft.opset >= 10:
        starts = draft.rng.permutation([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist()
        name = draft.op("Concat", *(draft.op("Slice", x, start, [END] * 2, [2, 3], [2, 2]) for start in starts), axis=1)
    elif style == 2:
        name = draft.op("Reshape", x, [-1, channels, height, 2, width, 2])
        name = draft.op("Transpose", name, perm=draft.pick(([0, 1, 3, 5, 2, 4], [0, 3, 5, 1, 2, 4])))
        name = draft.op("Reshape", name, [-1, channels * 4, height, width])
    else:
        name = draft.op("SpaceToDepth", x, blocksize=2)
    return any_convolution(draft, x.resized(name, sizes)) if draft.chance(0.6) else x.resized(name, sizes)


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


def attempt(draft, x, function=None):
    """The result of a move, or None if it does not fit."""
    try:
        y = (function or draft.pick(MOVES))(draft, x)
        need(max(math.prod(size.runs[run] for size in y.sizes) for run in (0, 1)) <= LARGEST)
    except Unfit:
        return None
    draft.tensors.append(y)
    return y


def first_tensor(draft):
    axes = draft.pick(("nchw", "nchw", "nchw", "nhwc", "nhwc", "nhwc", "nhwc", "ncw", "nwc", "ncdhw", "ndhwc"))
    free = draft.pick(("", "", "", "n", "dhw", "ndhw", "w"))
    free = free.replace("dh", "") if len(axes) == 5 else free  # the verifier's own sizes would make a volume slow
    side = {3: (3, 24), 4: (3, 14), 5: (2, 5)}[len(axes)]
    sizes = {letter: fixed(1 if draft.chance(0.05) else draft.number(*side)) for letter in "dhw"}
    sizes |= {"n": fixed(draft.pick((1, 1, 2))), "c": fixed(channel_count(draft))}
    sizes |= {
        letter: Size((1, 2) if letter == "n" else (draft.number(*side), draft.number(*side)), letter) for letter in free
    }
    return Tensor("x", axes, tuple(sizes[letter] for letter in axes))


def options_for(draft, x):
    options = {}
    if draft.chance(0.4):
        options["avoid"] = draft.pick((["Resize"], ["Resize"], ["Transpose"], ["Resize", "Transpose"]))
    if draft.chance(0.25):
        options["opset"] = draft.pick((11, 11, 13, 17, 18, 21) if draft.opset > 11 else (10, 11, 13, 18, 21))
    if draft.chance(0.15):
        options["target"] = draft.pick(("bpu-x3", "bpu-x5", "rk3588", "qnn", "tidl", "coreml", "nnapi"))
        options.pop("opset", None)
    if "target" in options or draft.chance(0.1):
        options["shapes"] = {"x": tuple(size.runs[0] for size in x.sizes)}
    if x.axes == "nhwc" and draft.chance(0.1):
        options["io"] = "nchw"
    return options


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list
    options: dict
    step: float


def generate(seed):
    draft = Draft(seed)
    x = y = first_tensor(draft)
    draft.tensors.append(x)
    length, quantizes = draft.number(2, 12), draft.chance(0.1)
    while length or y is x:
        source = y if draft.chance(0.9) else draft.pick(draft.tensors)
        if result := attempt(draft, source, quantized if quantizes and draft.chance(0.3) else None):
            y, length = result, max(length - 1, 0)
    extra = [draft.pick(draft.tensors) for _ in range(draft.pick((0, 0, 1, 2)))]
    outputs = {tensor.name: tensor for tensor in (y, *extra) if tensor is not x}
    declared = [size.formula or int(size) for size in x.sizes]
    nodes = needed_for([node for node in draft.nodes if node], set(outputs))
    read = {name for node in nodes for name in names_read(node)}
    graph = helper.make_graph(
        nodes,
        f"seed {seed}",
        [helper.make_tensor_value_info("x", 1, declared)],
        [
            helper.make_tensor_value_info(name, 1, [None if size.formula else int(size) for size in tensor.sizes])
            for name, tensor in outputs.items()
        ],
        [constant for constant in draft.constants if constant.name in read],
    )
    opsets = [helper.make_opsetid("", draft.opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    options = options_for(draft, x)
    runs = (0, 0) if "shapes" in options else (0, 1)
    return Case(
        model, [{"x": draft.normal(*(size.runs[run] for size in x.sizes))} for run in runs], options, draft.step
    )


def names_read(node):
    inner = (part for setting in node.attribute for part in setting.g.node)
    return [*node.input, *(name for part in inner for name in names_read(part))]


def needed_for(nodes, wanted):
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(names_read(node))
    return kept[::-1]
