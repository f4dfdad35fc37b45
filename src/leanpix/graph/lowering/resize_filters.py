"""A Resize whose weights repeat, as convolutions. These need no fixed size.

The border is exact: the input is edge-padded, or it is zero-padded and the result rescaled.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, Builder, integers
from leanpix.graph.lowering.forms import along, depthwise, lowering, need, need_floats, numbers_like
from leanpix.graph.lowering.resampling import RESIZES, Resampling, Stretch, read_resize
from leanpix.graph.lowering.weights import Border, Periodic
from leanpix.graph.values import dims

_MOST_WEIGHTS = 4096  # for one channel; cubic 8x has 1600
Filter = Callable[[ir.Value], ir.Value]


@lowering(*RESIZES, into="Conv + DepthToSpace", variants=list(product(("edge", "rescale"), ("CRD", "DCR"))))
def conv_depth_to_space(builder: Builder, node: ir.Node, border: Border, order: str) -> ir.Value:
    """Each position within an output block has its own fixed filter.

    CRD takes them from one Conv with a channel multiplier. DCR takes a Conv for each, and none to repeat pixels.
    """
    resize = read_resize(builder.context, node)
    rows, columns = resize.filters(border)
    need_floats(resize.x)
    need(rows.up == columns.up, "it enlarges height and width by different factors")
    need(order == "DCR" or builder.opset >= 11, "this opset has no CRD order")
    need(order == "CRD" or rows.up <= 4, "it would take too many Convs")
    need(rows.kernel.size * columns.kernel.size <= _MOST_WEIGHTS, "its period is too long")
    kernels = np.einsum("ph,qw->pqhw", rows.kernel, columns.kernel).reshape(rows.up**2, rows.kernel.shape[1], -1)
    pairs = list(zip(resize.image_axes(), (rows, columns), strict=True))
    margins = [rows.before, columns.before, *(_margin_after(*pair) for pair in pairs)]
    settings = {"strides": [rows.down, columns.down], "pads": margins if border == "rescale" else [0] * 4}

    def apply(x: ir.Value) -> ir.Value:
        x = _edge_padded(builder, x, margins) if border == "edge" else x
        if order == "CRD":
            y = depthwise(builder, x, kernels, **settings)
        elif resize.repeats:
            y = builder.concat([x] * len(kernels), 1)
        else:
            y = builder.concat([depthwise(builder, x, kernel[None], **settings) for kernel in kernels], 1)
        if rows.up > 1:
            y = builder.op("DepthToSpace", y, blocksize=rows.up, mode=order if builder.opset >= 11 else None)
        for stretch, found in pairs:
            y = _cut_to_length(builder, y, resize.x, stretch, found)
        return y

    return _with_border(builder, resize, border, apply)


@lowering(*RESIZES, into="ConvTranspose", variants=[("edge",), ("rescale",)])
def conv_transpose(builder: Builder, node: ir.Node, border: Border) -> ir.Value:
    """Each input pixel is spread over its neighbourhood in the output."""
    resize = read_resize(builder.context, node)
    rows, columns = resize.filters(border)
    need(rows.down == columns.down == 1, "it does not enlarge by whole factors")
    margins = [rows.before, columns.before, rows.after, columns.after] if border == "edge" else [0] * 4
    (down, top, bottom), (across, left, right) = (
        _spread(stretch, found, border) for stretch, found in zip(resize.image_axes(), (rows, columns), strict=True)
    )
    settings = {"strides": [rows.up, columns.up], "pads": [top, left, bottom, right]}

    def apply(x: ir.Value) -> ir.Value:
        padded = _edge_padded(builder, x, margins)
        return depthwise(builder, padded, np.outer(down, across)[None], "ConvTranspose", **settings)

    return _with_border(builder, resize, border, apply)


def _spread(stretch: Stretch, found: Periodic, border: Border) -> tuple[np.ndarray, int, int]:
    """One axis of a ConvTranspose's kernel, and how much to cut from the start and the end of its result."""
    kernel = found.kernel[:, ::-1].T.ravel()
    padded = found.before + found.after if border == "edge" else None
    start, end = (found.up * reach for reach in ((found.after, found.before) if padded is None else (padded, padded)))
    if stretch.size_in is not None:
        end += found.up * stretch.size_in - stretch.sizes[1]
    need(end >= 0, "it does not enlarge by whole factors")
    used = np.flatnonzero(kernel)
    idle_start, idle_end = min(int(used[0]), start), min(len(kernel) - 1 - int(used[-1]), end)
    return kernel[idle_start : len(kernel) - idle_end], start - idle_start, end - idle_end


def _edge_padded(builder: Builder, x: ir.Value, margins: list[int]) -> ir.Value:
    top, left, bottom, right = margins
    return builder.pad(x, [0, 0, top, left, 0, 0, bottom, right], "edge") if any(margins) else x


def _margin_after(stretch: Stretch, found: Periodic) -> int:
    if stretch.size_in is None:
        return found.after + found.down - 1
    size_in, size_out = stretch.sizes
    return max(-(-size_out // found.up) * found.down + found.after - size_in, 0)


def _cut_to_length(builder: Builder, y: ir.Value, x: ir.Value, stretch: Stretch, found: Periodic) -> ir.Value:
    """Drop what the last step of the filter made beyond the end of the axis."""
    if stretch.size_in is not None:
        fits = (dims(y) or ())[stretch.axis] == stretch.size_out
        return y if fits else builder.slice(y, [0], [stretch.sizes[1]], [stretch.axis])
    if found.down == 1:
        return y
    return builder.op("Slice", y, integers([0]), resized_length(builder, x, stretch), integers([stretch.axis]))


def resized_length(builder: Builder, x: ir.Value, stretch: Stretch) -> ir.Value:
    """The length of a free axis after the Resize, as a one-element tensor."""
    need(builder.opset >= 10, "this opset cannot slice to a free size: raise it with --opset")
    length = builder.op("Cast", axis_length(builder, x, stretch.axis), to=ir.DataType.FLOAT)
    return builder.op("Cast", builder.op("Mul", length, np.float32(stretch.scale or 1)), to=ir.DataType.INT64)


def axis_length(builder: Builder, x: ir.Value, axis: int) -> ir.Value:
    """The length of an axis, as a one-element tensor."""
    return builder.slice(builder.op("Shape", x), [axis], [axis + 1], [0])


def first_pixel_if_alone(builder: Builder, x: ir.Value, stretch: Stretch) -> ir.Value:
    """Where PyTorch would give the first pixel as the whole output, leave the filter only that pixel to read."""
    if not stretch.may_shrink_to_a_point:
        return x
    others = builder.op("Sub", resized_length(builder, x, stretch), integers([1]))
    end = builder.op("Add", builder.op("Mul", others, integers([END >> 32])), integers([1]))
    return builder.op("Slice", x, integers([0]), end, integers([stretch.axis]))


def _with_border(builder: Builder, resize: Resampling, border: Border, apply: Filter) -> ir.Value:
    """Run a filter. After zero padding, divide by the share of its weight that fell inside the picture."""
    x = resize.x
    for stretch in resize.axes:
        x = first_pixel_if_alone(builder, x, stretch)
    y = apply(x)
    if border == "edge":
        return y
    if any(stretch.size_in is None for stretch in resize.axes):
        need(builder.opset >= 9, "this opset cannot make a constant of a free size: raise it with --opset")
        plane = builder.op("Shape", builder.slice(x, [0, 0], [1, 1], [0, 1]))
        ones = builder.op("ConstantOfShape", plane, value=ir.tensor(numbers_like(x, [1])))
        return builder.op("Div", y, apply(ones))
    for stretch in resize.axes:
        share = _share_inside(stretch)
        y = y if np.allclose(share, 1) else builder.op("Mul", y, numbers_like(y, along(stretch.axis, 4, 1 / share)))
    return y


def _share_inside(stretch: Stretch) -> np.ndarray:
    found = stretch.periodic("rescale")
    assert found is not None
    size_in, size_out = stretch.sizes
    index, weight = found.reads(size_out)
    return (weight * ((index >= 0) & (index < size_in))).sum(axis=1)
