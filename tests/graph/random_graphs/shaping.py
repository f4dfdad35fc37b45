"""Moves that resize, cut and reorder: each takes a tensor and returns another."""

import math
from dataclasses import replace

import numpy as np

from tests.graph.random_graphs.draft import (
    END,
    Tensor,
    channel_count,
    channels_first,
    fixed,
    move,
    need,
    per_axis,
    spatial,
)
from tests.graph.random_graphs.layers import any_convolution, concat, convolution


@move(4)
def transpose(draft, x):
    usual = "".join(sorted(x.axes, key=draft.pick(("ncdhw", "ndhwc")).index))
    return draft.arranged(x, usual if draft.chance(0.6) else "".join(draft.rng.permutation(list(x.axes))))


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


@move(2)
def flatten_into_dense(draft, x):
    """The last axes, in whatever order they lie, become the features of a dense layer."""
    start, outputs = draft.number(1, x.rank - 2), channel_count(draft)
    features = math.prod(map(int, x.sizes[start:]))
    rows = reshaped(draft, x, [*own_sizes(x, range(start)), features])
    weight = draft.normal(features, outputs, spread=features**-0.5)
    if start == 1 and draft.chance(0.5):
        name = draft.op("Gemm", rows, weight.T, draft.normal(outputs), transB=1)
    else:
        name = draft.op("MatMul", rows, weight)
    name = draft.with_list("Unsqueeze", name, "axes", range(start, x.rank - 1), 13)
    return Tensor(name, x.axes, (*x.sizes[:start], *[fixed(1)] * (x.rank - start - 1), fixed(outputs)))


@move(1)
def attention(draft, x):
    """Along the last axis but one, which must be short enough to square."""
    need(int(x.sizes[-2]) <= 32)
    bounded = draft.same("Tanh", x)
    scores = draft.op("MatMul", bounded, draft.arranged(bounded, x.axes[:-2] + x.axes[:-3:-1]))
    scores = draft.op("Div", scores, np.float32(int(x.sizes[-1])))
    return replace(x, name=draft.op("MatMul", draft.op("Softmax", scores, axis=x.rank - 1), x))
