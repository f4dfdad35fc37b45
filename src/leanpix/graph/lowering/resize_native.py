"""A Resize by way of another Resize, which a chip that refuses the first may run."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.lowering.forms import along, data, known_shape, lowering, need, numbers_like, total
from leanpix.graph.lowering.resampling import (
    REPETITION,
    RESIZES,
    Resampling,
    Stretch,
    read_resize,
    scaled,
    sizes_input,
    write_resize,
)
from leanpix.graph.lowering.weights import Sampling, same_taps, taps
from leanpix.graph.values import dims

_SPELLINGS = (
    REPETITION,
    Sampling("nearest", "half_pixel", "round_prefer_ceil"),
    Sampling("linear", "half_pixel"),
    Sampling("linear", "asymmetric"),
    Sampling("linear", "align_corners"),
)
_MOST_SHIFTS = 6


@lowering(*RESIZES, into="an equal Resize with other attributes", variants=list(product(_SPELLINGS, (False, True))))
def respell(builder: Builder, node: ir.Node, sampling: Sampling, by_sizes: bool) -> ir.Value:
    """Many sets of attributes give the same weights: most nearest modes at whole factors, and any mode from 1 pixel."""
    resize = read_resize(builder.context, node)
    scales = _scales(resize, [stretch.size_in and stretch.sizes[1] / stretch.size_in for stretch in resize.axes])
    for stretch in resize.axes:
        other = replace(stretch, sampling=sampling, scale=scales[stretch.axis])
        # Runtimes multiply in float32 and shape inference in float64, so a rounded scale may lose a pixel in either.
        scale, size = float(np.float32(scales[stretch.axis])), stretch.size_in
        fits = by_sizes or size is None or scaled(size, scale) == int(size * scale) == stretch.size_out
        need(fits and stretch.same_as(other), "no other attributes give its weights")
    if by_sizes:
        return write_resize(builder, resize.x, sampling, sizes=list(known_shape(node.outputs[0])))
    return write_resize(builder, resize.x, sampling, scales=scales)


@lowering(*RESIZES, into="a Resize of an NCHW tensor")
def resize_as_image(builder: Builder, node: ir.Node) -> ir.Value:
    """Channels-last tensors are transposed, and those of three axes gain one."""
    resize = read_resize(builder.context, node)
    changed = [stretch.axis for stretch in resize.axes]
    channels_last = resize.rank == 4 and 1 in changed and set(changed) <= {1, 2}
    need(channels_last or (resize.rank == 3 and changed == [2]), "it is no channels-last picture and no signal")
    need(resize.sampling.coordinate_transformation_mode != "tf_crop_and_resize", "it crops")
    sampling = resize.sampling
    if sampling.nearest_mode == "simple":
        sampling = REPETITION if sampling.mode == "nearest" else Sampling("linear", "asymmetric")
    x = builder.transpose(resize.x, [0, 3, 1, 2]) if channels_last else builder.unsqueeze(resize.x, [2])
    order = [0, 3, 1, 2] if channels_last else [0, 1, 3, 2]
    if all(stretch.scale for stretch in resize.axes):
        scales = [*_scales(resize, [None] * len(changed)), 1.0]
        y = write_resize(builder, x, sampling, scales=[scales[axis] for axis in order])
    else:
        sizes = [*known_shape(node.outputs[0]), 1]
        y = write_resize(builder, x, sampling, sizes=[sizes[axis] for axis in order])
    wanted = [size for size in dims(node.outputs[0]) or () if isinstance(size, int)]
    y = builder.transpose(y, [0, 2, 3, 1]) if channels_last else builder.squeeze(y, [2])
    need([size for size in dims(y) or () if isinstance(size, int)] == wanted, "its sizes are rounded to fit")
    return y


@lowering(*RESIZES, into="Expand")
def expand(builder: Builder, node: ir.Node) -> ir.Value:
    """A single pixel only spreads, so even a size that is computed at run time will do."""
    resize = read_resize(builder.context, node)
    need(all(stretch.size_in == 1 for stretch in resize.axes), "its input is more than one pixel")
    need(resize.sampling.coordinate_transformation_mode != "tf_crop_and_resize", "it crops")
    need(builder.opset >= 8, "this opset has no Expand")
    sizes = sizes_input(node)
    if sizes is not None and dims(sizes) == (resize.rank,) and "axes" not in node.attributes:
        need("keep_aspect_ratio_policy" not in node.attributes or _stretches(node), "its sizes are rounded to fit")
        return builder.op("Expand", data(node), sizes)
    lengths = {stretch.axis: stretch.sizes[1] for stretch in resize.axes}
    return builder.op("Expand", data(node), integers([lengths.get(axis, 1) for axis in range(resize.rank)]))


def _stretches(node: ir.Node) -> bool:
    return node.attributes.get_string("keep_aspect_ratio_policy") == "stretch"


@lowering(*RESIZES, into="a nearest Resize whose shifted copies are blended")
def repeat_and_blend(builder: Builder, node: ir.Node) -> ir.Value:
    """After repeating each pixel s times, a shift by s reaches the next input pixel: out = sum of weight * shift(u).

    The weights may differ at every position, so this covers align_corners, with no Transpose.
    """
    resize = read_resize(builder.context, node)
    need(not resize.repeats, "it only repeats pixels")
    need(not resize.extrapolation_value, "it crops")
    plans = [_shifts(stretch) for stretch in resize.image_axes()]
    before, after = [plan[1] for plan in plans], [plan[2] for plan in plans]
    y = builder.pad(resize.x, [0, 0, *before, 0, 0, *after]) if any(before + after) else resize.x
    if any(factor > 1 for factor, *_ in plans):
        y = write_resize(builder, y, REPETITION, scales=[1.0, 1.0, *(float(factor) for factor, *_ in plans)])
    for stretch, (*_, shares) in zip(resize.image_axes(), plans, strict=True):
        if stretch in resize.axes:
            length = stretch.sizes[1]
            shifted = [builder.slice(y, [start], [start + length], [stretch.axis]) for start in shares]
            factors = [numbers_like(y, along(stretch.axis, 4, share)) for share in shares.values()]
            y = total(builder, [builder.op("Mul", *pair) for pair in zip(shifted, factors, strict=True)])
    return y


def _shifts(stretch: Stretch) -> tuple[int, int, int, dict[int, np.ndarray]]:
    """The repetition, the zeros to add before and after the input, and the weights of each start in the result."""
    size_in, size_out = stretch.sizes
    index, weight = stretch.taps
    used = np.abs(weight) > 1e-7
    need(used.any(axis=1).all(), "it crops")
    factor, out = max(round(size_out / size_in), 1), np.arange(size_out)[:, None]
    lead = min(range(factor), key=lambda lead: np.ptp((index - (out + lead) // factor)[used]))
    offsets = index - (out + lead) // factor
    first, last = int(offsets[used].min()), int(offsets[used].max())
    need(last - first < _MOST_SHIFTS, "its factor is too far from a whole number")
    before, after = max(-first, 0), max((size_out - 1 + lead) // factor + last + 1 - size_in, 0)
    shares = {lead + factor * (before + step): (weight * (offsets == step)).sum(1) for step in range(first, last + 1)}
    return factor, before, after, shares


@lowering(*RESIZES, into="a Resize by a whole factor + AveragePool")
def enlarge_and_pool(builder: Builder, node: ir.Node) -> ir.Value:
    """Linear 1.5x is linear 3x, averaged in pairs."""
    resize = read_resize(builder.context, node)
    filters, sampling = resize.filters("edge"), Sampling("linear", "half_pixel")
    need(any(found.down > 1 for found in filters), "it enlarges by whole factors")
    for stretch, found in zip(resize.image_axes(), filters, strict=True):
        size_in, size_out = stretch.sizes
        need(size_in * found.up // found.down == size_out, "no pooling gives its weights")
        index, weight = (
            table[: size_out * found.down].reshape(size_out, -1)
            for table in taps(sampling, size_in, size_in * found.up)
        )
        need(same_taps((index, weight / found.down), stretch.taps), "no pooling gives its weights")
    y, window = resize.x, [found.down for found in filters]
    if any(found.up > 1 for found in filters):
        y = write_resize(builder, y, sampling, scales=[1.0, 1.0, *(float(found.up) for found in filters)])
    return builder.op("AveragePool", y, kernel_shape=window, strides=window)


@lowering(*RESIZES, into="a nearest Resize by a larger factor + Slice", variants=[(False,), (True,)])
def repeat_and_crop(builder: Builder, node: ir.Node, square: bool) -> ir.Value:
    """A single pixel may be spread further than needed, by a power of two."""
    resize = read_resize(builder.context, node)
    lengths = [stretch.sizes[1] for stretch in resize.image_axes()]
    need(resize.repeats and known_shape(resize.x)[2:] == (1, 1), "its input is more than one pixel")
    factors = [2.0 ** math.ceil(math.log2(max(lengths) if square else length)) for length in lengths]
    return builder.slice(write_resize(builder, resize.x, REPETITION, scales=[1, 1, *factors]), [0, 0], lengths, [2, 3])


def _scales(resize: Resampling, preferred: list[float | None]) -> list[float]:
    """A scale for every axis: the preferred one of each changed axis, or else its own."""
    scales = [1.0] * resize.rank
    for stretch, wish in zip(resize.axes, preferred, strict=True):
        need(wish or stretch.scale, "its sizes are computed at run time")
        scales[stretch.axis] = wish or stretch.scale or 1.0
    return scales
