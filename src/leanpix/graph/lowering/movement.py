"""Operators that only move numbers about: pads, slices, gathers, copies and transposes."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, Builder, integers
from leanpix.graph.lowering.forms import (
    convolve,
    data,
    depthwise,
    image_channels,
    known_argument,
    known_array,
    known_rank,
    known_shape,
    lowering,
    need,
    need_floats,
)
from leanpix.graph.lowering.geometry import axes_of, cuts_of, pads_of
from leanpix.graph.lowering.resampling import REPETITION, write_resize
from leanpix.graph.values import attribute, dims, numpy_type

_MOST_PIECES = 64


def pick(builder: Builder, x: ir.Value, positions: Sequence[int], axis: int) -> ir.Value:
    """These positions of an axis, as a Concat of one Slice for each run of neighbours."""
    runs = [list(run) for _, run in groupby(enumerate(positions), lambda entry: entry[1] - entry[0])]
    need(0 < len(runs) <= _MOST_PIECES, "it would take too many Slices")
    bounds = [(int(run[0][1]), int(run[-1][1]) + 1) for run in runs]
    whole = (0, (dims(x) or ())[axis])
    pieces = {cut: x if cut == whole else builder.slice(x, cut[:1], cut[1:], [axis]) for cut in dict.fromkeys(bounds)}
    return builder.concat([pieces[cut] for cut in bounds], axis)


def pick_channels(builder: Builder, x: ir.Value, positions: Sequence[int] | np.ndarray) -> ir.Value:
    """These channels, by a 1x1 Conv. A position beyond the last gives zeros."""
    return convolve(builder, x, np.equal.outer(positions, np.arange(image_channels(x))))


def _fill(node: ir.Node) -> float:
    return float(np.ravel(known_argument(node, "value", 2, 0))[0])


@lowering("Pad", into="Slice + Concat")
def pad_by_concat(builder: Builder, node: ir.Node) -> ir.Value:
    """The border is cut from the tensor itself, or is a constant."""
    y, mode = data(node), attribute(node, "mode", "constant")
    before, after = np.reshape(pads_of(builder.context, node), (2, -1)).tolist()
    for axis in axes_of(builder.context, node):
        start, end = before[axis], after[axis]
        if min(start, end) < 0:
            y = builder.slice(y, [max(-start, 0)], [end if end < 0 else END], [axis])
            start, end = max(start, 0), max(end, 0)
        y = builder.concat([*_border(builder, y, node, axis, -start), y, *_border(builder, y, node, axis, end)], axis)
        need(mode == "constant" or start + end <= _MOST_PIECES, "it would take too many Slices")
    return y


def _border(builder: Builder, x: ir.Value, node: ir.Node, axis: int, width: int) -> list[ir.Value | np.ndarray]:
    """The pieces to put after an axis, or with a negative `width`, before it."""
    mode = attribute(node, "mode", "constant")
    if width == 0:
        return []
    if mode == "constant":
        shape = list(known_shape(x))
        shape[axis] = abs(width)
        return [np.full(shape, _fill(node), numpy_type(x))]
    if mode == "edge":
        positions = [0] * -width + [-1] * width
    elif mode == "reflect":
        positions = [*range(-width, 0, -1)] if width < 0 else [*range(-2, -2 - width, -1)]
    else:
        positions = [*range(width, 0), *range(width)]
    size = (dims(x) or ())[axis]
    need(mode == "edge" or not isinstance(size, int) or abs(width) < size, "its border is wider than the tensor")
    lines = {at: builder.slice(x, [at], [at + 1 or END], [axis]) for at in dict.fromkeys(positions)}
    return [lines[at] for at in positions]


@lowering("Pad", into="a 1x1 Conv")
def pad_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """A Conv pads height and width with zeros by itself, and zero weights make new channels."""
    x, pads = data(node), pads_of(builder.context, node)
    channels = image_channels(x)
    need(attribute(node, "mode", "constant") == "constant" and _fill(node) == 0, "it does not pad with zeros")
    need(min(pads) >= 0 and pads[0] == pads[4] == 0, "it crops, or pads the batch")
    margins = [*pads[2:4], *pads[6:]]
    if pads[1] == pads[5] == 0:
        return depthwise(builder, x, np.ones((1, 1, 1)), pads=margins)
    return convolve(builder, x, np.eye(channels + pads[1] + pads[5], channels, -pads[1]), pads=margins)


def _positions(builder: Builder, node: ir.Node) -> dict[int, list[int]]:
    """Which positions a Slice or a Gather takes, for each axis."""
    shape = known_shape(data(node))
    if node.op_type == "Slice":
        cuts = cuts_of(builder.context, node).items()
        found = {axis: list(range(shape[axis])[cut]) for axis, cut in cuts}
    else:
        [axis], indices = axes_of(builder.context, node), known_array(node, 1)
        found = {axis: (indices.ravel() % shape[axis]).tolist()}
    need(all(found.values()), "its result is empty")
    return found


def _shaped_as_output(builder: Builder, y: ir.Value, node: ir.Node) -> ir.Value:
    shape = known_shape(node.outputs[0])
    return y if dims(y) == shape else builder.reshape(y, shape)


@lowering("Gather", "Slice", into="Slices of step 1 + Concat")
def pick_by_slices(builder: Builder, node: ir.Node) -> ir.Value:
    """One Slice for each run of neighbouring positions."""
    y = data(node)
    for axis, positions in _positions(builder, node).items():
        y = pick(builder, y, positions, axis)
    return _shaped_as_output(builder, y, node)


@lowering("Gather", "Slice", into="a Conv")
def pick_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """Channels are picked by weights, and evenly spaced rows and columns by strides."""
    y, picks = data(node), _positions(builder, node)
    image_channels(y)
    shape = known_shape(y)
    need(picks.get(0, [*range(shape[0])]) == [*range(shape[0])], "it picks from the batch")
    lines = [picks.get(axis, [*range(shape[axis])]) for axis in (2, 3)]
    gaps = [{b - a for a, b in pairwise(line)} or {1} for line in lines]
    need(all(len(gap) == 1 and min(gap) > 0 for gap in gaps), "its rows or columns are not evenly spaced")
    strides = [min(gap) for gap in gaps]
    # An offset within the first stride is a tap of the kernel, which saves a Slice.
    offsets = [line[0] if line[0] < stride else 0 for line, stride in zip(lines, strides, strict=True)]
    starts = [line[0] - offset for line, offset in zip(lines, offsets, strict=True)]
    if any(starts) or any(
        line[-1] + stride < size for line, stride, size in zip(lines, strides, shape[2:], strict=True)
    ):
        y = builder.slice(y, starts, [line[-1] + 1 for line in lines], [2, 3])
    kernel = np.zeros((1, offsets[0] + 1, offsets[1] + 1))
    kernel[0, -1, -1] = 1
    if 1 in picks:
        y = convolve(builder, y, np.eye(shape[1])[picks[1], :, None, None] * kernel, strides=strides)
    else:
        y = depthwise(builder, y, kernel, strides=strides)
    return _shaped_as_output(builder, y, node)


@lowering("Split", into="Slices")
def split_by_slices(builder: Builder, node: ir.Node) -> list[ir.Value]:
    """One for each output."""
    [axis] = axes_of(builder.context, node)
    sizes = known_argument(node, "split", 1) or [known_shape(value)[axis] for value in node.outputs]
    return [builder.slice(data(node), [start], [end], [axis]) for start, end in pairwise(np.cumsum([0, *sizes]))]


@lowering("Slice", into="a Slice of four axes")
def slice_as_image(builder: Builder, node: ir.Node) -> ir.Value:
    """The axes before the one that is cut are merged, and so are those after it."""
    cuts, shape = cuts_of(builder.context, node), known_shape(data(node))
    need(len(cuts) == 1 and 0 not in known_shape(node.outputs[0]) and (len(shape) != 4 or shape[0] != 1))
    [(axis, cut)] = cuts.items()
    image = builder.reshape(data(node), [1, math.prod(shape[:axis]), shape[axis], -1])
    return _shaped_as_output(builder, builder.slice(image, [cut.start], [cut.stop], [2], [cut.step]), node)


def _copies(builder: Builder, node: ir.Node) -> tuple[ir.Value, list[int]]:
    """The input of an Expand or a Tile, with the output's rank, and the number of copies along each axis."""
    x, new = data(node), known_shape(node.outputs[0])
    old = (1,) * (len(new) - known_rank(x)) + known_shape(x)
    need(0 not in new, "its result is empty")
    return builder.unsqueeze(x, range(len(new) - known_rank(x))), [a // b for a, b in zip(new, old, strict=True)]


@lowering("Expand", "Tile", into="Concats")
def copy_by_concat(builder: Builder, node: ir.Node) -> ir.Value:
    """Many copies are made by joining copies of copies."""
    y, counts = _copies(builder, node)
    for axis, count in enumerate(counts):
        wanted = count * known_shape(y)[axis]
        while count > 1:
            y, count = builder.concat([y] * min(count, 8), axis), -(-count // 8)
        y = y if known_shape(y)[axis] == wanted else builder.slice(y, [0], [wanted], [axis])
    return y


@lowering("Expand", "Tile", into="a nearest Resize")
def copy_by_resize(builder: Builder, node: ir.Node) -> ir.Value:
    """For a single row, column or pixel."""
    x, counts = _copies(builder, node)
    spreads = all(count == 1 or (axis >= 2 and known_shape(x)[axis] == 1) for axis, count in enumerate(counts))
    need(len(counts) == 4 and spreads, "it spreads more than rows and columns")
    need_floats(x)
    return write_resize(builder, x, REPETITION, scales=[float(count) for count in counts])


@lowering("Transpose", into="Transposes of four axes")
def transpose_in_four_axes(builder: Builder, node: ir.Node) -> ir.Value:
    """Axes that travel together are merged. Then each in turn trades places with the block before it."""
    y, shape = data(node), known_shape(data(node))
    order = [axis for axis in attribute(node, "perm", range(len(shape))[::-1]) if shape[axis] != 1]
    need(len(shape) > 4)
    now, done = sorted(order), 0
    while done < len(order):
        start = end = now.index(order[done])
        while end < len(now) and done + end - start < len(order) and now[end] == order[done + end - start]:
            end += 1
        if start > done:
            blocks = now[:done], now[done:start], now[start:end], now[end:]
            sizes = [math.prod(shape[axis] for axis in block) for block in blocks]
            sizes, perm = ([1, *sizes[:3]], [0, 1, 3, 2]) if sizes[3] == 1 else (sizes, [0, 2, 1, 3])
            y = builder.transpose(builder.reshape(y, sizes), perm)
            now = blocks[0] + blocks[2] + blocks[1] + blocks[3]
        done += end - start
    return builder.reshape(y, known_shape(node.outputs[0]))


@lowering("Flatten", "Squeeze", "Unsqueeze", into="Reshape")
def as_reshape(builder: Builder, node: ir.Node) -> ir.Value:
    """To a fixed shape."""
    shape = known_shape(node.outputs[0])
    need(0 not in shape, "its result is empty")
    return builder.op("Reshape", data(node), integers(shape))
