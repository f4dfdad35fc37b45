"""Triton functions that compute a step's raw result: float32, one row for each pixel (y, x) and a column a channel.

They share one signature, so that `kernels.step_kernel` can take any of them. Maps are channels last. A source holds
only the rows that the step reads, and `shift` is how far below the first of them the step's own first row reads.
"""

# Triton reads the annotations of a kernel, and works out its types for each launch.
# mypy: disable-error-code="no-untyped-def"

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl


@dataclass(frozen=True)  # as for kernels.Term
class Source:
    """Channels `start` to `start + count` of a map with `stride` values a pixel, all in whole 16-byte vectors."""

    stride: int
    start: int
    count: int
    vector: int  # values in 16 bytes
    depth: int  # columns of the weight matrix: taps times `count`, padded to whole slices
    slice: int  # how many of them one matrix product takes
    filled: int  # channels from here on were not written off the source's mask
    neighbours: int  # which of the inputs holds that mask's neighbourhoods, or 0 if all that is read was written


class Window(NamedTuple):
    """The shape of a Conv. Its inputs are the bias, each source's map and weights, then the neighbourhoods."""

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    left: int
    edge: bool
    sources: tuple[Source, ...]


@triton.jit
def convolve(inputs, y, x, inside, channel, width, source_height, source_width, shift, factor, WINDOW: tl.constexpr):
    """An implicit matrix product: [pixels, taps x channels], gathered as it is needed, by [taps x channels, out]."""
    top = y * WINDOW.row_stride + shift
    left = x * WINDOW.column_stride - WINDOW.left
    rows = _bits_within(top, source_height, WINDOW.rows)
    columns = _bits_within(left, source_width, WINDOW.columns)
    readable = tl.where(inside, rows | (columns << WINDOW.rows), 0)
    sums = tl.full((y.shape[0], channel.shape[0]), 0.0, tl.float32)
    for index in tl.static_range(len(WINDOW.sources)):
        bits = readable
        if WINDOW.sources[index].neighbours:
            on = tl.load(inputs[WINDOW.sources[index].neighbours] + (y * width + x), mask=inside, other=0)
            bits = readable | (on.to(tl.int32) << (WINDOW.rows + WINDOW.columns))
        sums = _add_source(
            sums, inputs[1 + 2 * index], inputs[2 + 2 * index], top, left, bits, channel,
            source_height, source_width, WINDOW, WINDOW.sources[index],
        )  # fmt: skip
    return sums * factor + tl.load(inputs[0] + channel)[None, :]


@triton.jit
def _bits_within(start, size, TAPS: tl.constexpr):
    """Bit i is set if start + i lies in 0..size."""
    first = tl.minimum(tl.maximum(-start, 0), TAPS)
    last = tl.minimum(tl.maximum(size - start, first), TAPS)
    return (1 << last) - (1 << first)


@triton.jit
def _add_source(
    sums, map_ptr, weights_ptr, top, left, bits, channel, height, width, WINDOW: tl.constexpr, SOURCE: tl.constexpr
):
    """Add one source's share. A vector is loaded only if the pixel has every bit that the vector asks for.

    Those are the bits of the tap's row, of its column and, for a sparse channel, of the mask at the tap. So one test
    covers the border and the mask, and what a mask made zero is neither written nor read.
    """
    VECTORS: tl.constexpr = SOURCE.count // SOURCE.vector
    CENTRE: tl.constexpr = 4 if WINDOW.rows == 1 else 0  # a 1x1 window is the middle of the 3x3 neighbourhood
    corner = (top * width + left) * SOURCE.stride
    lacking = ~bits
    for done in range(0, SOURCE.depth, SOURCE.slice):
        column = done + tl.arange(0, SOURCE.slice)
        vector = column // SOURCE.vector
        tap = vector // VECTORS
        down = tap // WINDOW.columns
        across = tap % WINDOW.columns
        first = SOURCE.start + vector % VECTORS * SOURCE.vector
        within = first + column % SOURCE.vector
        if WINDOW.edge:
            row = tl.minimum(tl.maximum(top[:, None] + down[None, :], 0), height - 1)
            place = row * width + tl.minimum(tl.maximum(left[:, None] + across[None, :], 0), width - 1)
            values = tl.load(map_ptr + (place * SOURCE.stride + within[None, :]), cache_modifier=".ca")
        else:
            asked = (1 << tl.minimum(down, WINDOW.rows)) | (1 << (WINDOW.rows + across))
            if SOURCE.neighbours:
                mask_bit = 1 << (WINDOW.rows + WINDOW.columns + CENTRE + tl.minimum(tap, 8))
                asked |= tl.where(first >= SOURCE.filled, mask_bit, 0)
            asked = tl.where(down < WINDOW.rows, asked, -1)
            offsets = corner[:, None] + ((down * width + across) * SOURCE.stride + within)[None, :]
            wanted = (lacking[:, None] & asked[None, :]) == 0
            values = tl.load(map_ptr + offsets, mask=wanted, other=0.0, cache_modifier=".ca")
        weights = tl.load(weights_ptr + (channel[None, :] * SOURCE.depth + column[:, None]))
        sums = tl.dot(values, weights, sums, input_precision="tf32x3")
    return sums


class Cells(NamedTuple):
    """A source with `stride` values a pixel, which hold `block` by `block` pixels of `channels` each."""

    stride: int
    block: int
    channels: int


@triton.jit
def shuffle(inputs, y, x, inside, channel, width, source_height, source_width, shift, factor, CELLS: tl.constexpr):
    """Depth to space. Past the source its last row and column repeat, so with a block of 1 this loads the picture."""
    row = tl.minimum((y + shift) // CELLS.block, source_height - 1)
    column = tl.minimum(x // CELLS.block, source_width - 1)
    cell = (y + shift) % CELLS.block * CELLS.block + x % CELLS.block
    offsets = ((row * source_width + column) * CELLS.stride + cell * CELLS.channels)[:, None] + channel[None, :]
    wanted = inside[:, None] & (channel < CELLS.channels)[None, :]
    return tl.load(inputs[0] + offsets, mask=wanted, other=0).to(tl.float32) * factor


class Taps(NamedTuple):
    """A separable filter. Its inputs are the map, then positions and weights for the rows and for the columns."""

    stride: int
    rows: int
    columns: int
    maximum: bool


@triton.jit
def resample(inputs, y, x, inside, channel, width, source_height, source_width, shift, factor, TAPS: tl.constexpr):
    """The weighted sum of the taps, or their maximum."""
    wanted = inside[:, None] & (channel < TAPS.stride)[None, :]
    total = tl.full((y.shape[0], channel.shape[0]), float("-inf") if TAPS.maximum else 0.0, tl.float32)
    for down in range(TAPS.rows):
        row = tl.load(inputs[1] + (y * TAPS.rows + down), mask=inside, other=0)
        row_weight = tl.load(inputs[2] + (y * TAPS.rows + down), mask=inside, other=0.0)
        for across in range(TAPS.columns):
            column = tl.load(inputs[3] + (x * TAPS.columns + across), mask=inside, other=0)
            offsets = ((row * source_width + column) * TAPS.stride)[:, None] + channel[None, :]
            values = tl.load(inputs[0] + offsets, mask=wanted, other=0.0).to(tl.float32)
            if TAPS.maximum:
                total = tl.maximum(total, values)
            else:
                weight = tl.load(inputs[4] + (x * TAPS.columns + across), mask=inside, other=0.0)
                total += values * (row_weight * weight)[:, None]
    return total
