"""The three Triton kernels: one for every step that has an epilogue, one for masks and one for means.

Sizes are run-time arguments that Triton is told not to specialize on, so a new picture size compiles nothing.
"""

# Triton reads the annotations of a kernel, and works out its types for each launch.
# mypy: disable-error-code="no-untyped-def, assignment"

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

TILE = tl.constexpr(4)
LARGEST_HALF = tl.constexpr(65504.0)


class Block(NamedTuple):
    """What one program computes: `rows` by `columns` pixels, or as many from a list, by `channels`."""

    rows: int
    columns: int
    channels: int


@dataclass(frozen=True)  # Triton 3.7 drops the field names of a NamedTuple inside a tuple
class Term:
    """One line of a formula: an operation of the plan on the lines `a` and `b`, or else a leaf.

    The leaves are number (`a` itself); constants (from `a` on in their table); and operand `a`, which has `b` values
    a pixel, and is broadcast unless it varies `by_pixel` and `by_channel`.
    """

    operation: str
    a: float = 0
    b: int = 0
    by_pixel: bool = True
    by_channel: bool = True


class Target(NamedTuple):
    """A map with `stride` values a pixel, the first `written` of which are stored. With a `block`, the picture.

    It is `padded` if the programs hold more channels than the step has. Those are stored as zeros.
    """

    stride: int
    written: int
    padded: bool
    block: int = 0


_SIZES = ["height", "width", "source_height", "source_width", "shift"]


@triton.jit(do_not_specialize=[*_SIZES, "channels", "first_pixel", "picture_height", "picture_width"])
def step_kernel(
    inputs, operands, constants_ptr, target_ptr, overflow_ptr, pixels_ptr, count_ptr,
    height, width, source_height, source_width, shift, channels, first_pixel, picture_height, picture_width,
    factor, white,
    RAW: tl.constexpr, SHAPE: tl.constexpr, FORMULA: tl.constexpr, TARGET: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Compute RAW, apply FORMULA and store, for a patch of the map or for a run of a mask's pixel list.

    The list's length is known only on the device. So the grid covers the whole map, and spare programs leave at once.
    """
    if pixels_ptr is None:
        y, x = _patch(width, BLOCK)
        inside = (y < height) & (x < width)
        pixel = y * width + x
    else:
        count = tl.load(count_ptr)
        start = tl.program_id(0) * (BLOCK.rows * BLOCK.columns)
        if start >= count:
            return
        entry = start + tl.arange(0, BLOCK.rows * BLOCK.columns)
        pixel = tl.load(pixels_ptr + entry, mask=entry < count, other=-1) - first_pixel
        inside = (pixel >= 0) & (pixel < height * width)
        y = pixel // width
        x = pixel - y * width
    channel = tl.program_id(1) * BLOCK.channels + tl.arange(0, BLOCK.channels)
    if RAW is None:
        result = tl.full((BLOCK.rows * BLOCK.columns, BLOCK.channels), 0.0, tl.float32)
    else:
        result = RAW(inputs, y, x, inside, channel, width, source_height, source_width, shift, factor, SHAPE)
    lines = (result,)
    for index in tl.static_range(len(FORMULA)):
        line = _line(lines, operands, constants_ptr, pixel, inside, channel, FORMULA[index])
        lines = lines + (line,)  # noqa: RUF005 (Triton has no starred tuples)
    result = tl.broadcast_to(lines[len(FORMULA)], result.shape)
    if TARGET.padded:
        result = tl.where((channel < channels)[None, :], result, 0.0)
    if TARGET.block:
        _store_picture(result * white, target_ptr, y, x, inside, channel, picture_height, picture_width, TARGET)
    else:
        if target_ptr.dtype.element_ty == tl.float16:
            result = result.to(tl.float16)
            tl.store(overflow_ptr + 0 * pixel, 1, mask=inside & (tl.max(tl.abs(result), 1) > LARGEST_HALF))
        wanted = inside[:, None] & (channel < TARGET.written)[None, :]
        tl.store(target_ptr + (pixel[:, None] * TARGET.stride + channel[None, :]), result, mask=wanted)


@triton.jit
def _patch(width, BLOCK: tl.constexpr):
    """The pixels of this program's patch, one 4x4 tile after another, so that a run of them shares its neighbours."""
    patches = (width + BLOCK.columns - 1) // BLOCK.columns
    index = tl.arange(0, BLOCK.rows * BLOCK.columns)
    y = index // (TILE * BLOCK.columns) * TILE + index // TILE % TILE
    x = index // (TILE * TILE) * TILE % BLOCK.columns + index % TILE
    return tl.program_id(0) // patches * BLOCK.rows + y, tl.program_id(0) % patches * BLOCK.columns + x


@triton.jit
def _line(lines, operands, constants_ptr, pixel, inside, channel, TERM: tl.constexpr):
    """The value of one line of a formula. Line 0 is the raw result."""
    if TERM.operation == "number":
        value = tl.full((1, 1), TERM.a, tl.float32)
    elif TERM.operation == "constants":
        value = tl.load(constants_ptr + (TERM.a + channel))[None, :]
    elif TERM.operation == "operand":
        offsets = tl.full((1, 1), 0, tl.int32)
        wanted = offsets == 0
        if TERM.by_pixel:
            offsets = offsets + pixel[:, None] * TERM.b
            wanted = wanted & inside[:, None]
        if TERM.by_channel:
            offsets = offsets + channel[None, :]
            wanted = wanted & (channel < TERM.b)[None, :]
        value = tl.load(operands[TERM.a] + offsets, mask=wanted, other=0.0).to(tl.float32)
    else:
        value = _operate(lines[TERM.a], lines[TERM.b], TERM.operation)
    return value


@triton.jit
def _operate(a, b, OPERATION: tl.constexpr):
    if OPERATION == "add":
        value = a + b
    elif OPERATION == "sub":
        value = a - b
    elif OPERATION == "mul":
        value = a * b
    elif OPERATION == "div":
        value = a / b
    elif OPERATION == "max":
        value = tl.maximum(a, b)
    elif OPERATION == "min":
        value = tl.minimum(a, b)
    elif OPERATION == "leaky":
        value = tl.where(a > 0, a, a * b)
    elif OPERATION == "sigmoid":
        value = 1 / (1 + tl.exp(-a))
    elif OPERATION == "silu":
        value = a / (1 + tl.exp(-a))
    elif OPERATION == "exp":
        value = tl.exp(a)
    elif OPERATION == "erf":
        value = tl.erf(a)
    elif OPERATION == "sqrt":
        value = tl.sqrt(a)
    elif OPERATION == "abs":
        value = tl.abs(a)
    else:
        tl.static_assert(OPERATION == "positive", "an operation that the GPU kernels lack")
        value = tl.where(a > 0, 1.0, 0.0)
    return value


@triton.jit
def _store_picture(samples, picture_ptr, y, x, inside, channel, height, width, TARGET: tl.constexpr):
    """Shuffle, crop, and round to the picture's type."""
    RUN: tl.constexpr = TARGET.block * TARGET.stride
    row = y[:, None] * TARGET.block + (channel // RUN)[None, :]
    place = x[:, None] * RUN + (channel % RUN)[None, :]
    wanted = inside[:, None] & (channel < TARGET.written)[None, :] & (row < height) & (place < width * TARGET.stride)
    if picture_ptr.dtype.element_ty != tl.float32:
        LARGEST: tl.constexpr = 2.0**picture_ptr.dtype.element_ty.primitive_bitwidth - 1
        samples = tl.minimum(tl.maximum(samples + 0.5, 0.0), LARGEST).to(tl.int32)
    tl.store(picture_ptr + (row * (width * TARGET.stride) + place), samples, mask=wanted)


@triton.jit(do_not_specialize=["height", "width", "source_width", "shift"])
def mask_kernel(
    source_ptr, neighbours_ptr, on_ptr, on_count_ptr, off_ptr, off_count_ptr, height, width, source_width, shift,
    STRIDE: tl.constexpr, SHUFFLE: tl.constexpr, CELL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Sort a patch's pixels into the lists on and off the mask, and note each one's 3x3 neighbourhood in nine bits.

    Pixels are listed tile by tile. So a mask of whole tiles gives a list of whole tiles, and a finer mask leaves out
    the idle pixels of a tile too. The order of the patches varies from run to run, which changes no result.
    """
    y, x = _patch(width, BLOCK)
    inside = (y < height) & (x < width)
    bits = tl.full(y.shape, 0, tl.int32)
    for tap in tl.static_range(9):
        row = y + (tap // 3 - 1)
        column = x + (tap % 3 - 1)
        wanted = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        row = (row + shift) // CELL
        column = column // CELL
        place = (row // SHUFFLE * source_width + column // SHUFFLE) * STRIDE
        logit = tl.load(source_ptr + (place + row % SHUFFLE * SHUFFLE + column % SHUFFLE), mask=wanted, other=0.0)
        bits |= tl.where(logit > 0, 1 << tap, 0)
    pixel = y * width + x
    tl.store(neighbours_ptr + pixel, bits, mask=inside)
    on = (bits & 1 << 4) != 0
    _append(on_ptr, on_count_ptr, pixel, inside & on)
    _append(off_ptr, off_count_ptr, pixel, inside & ~on)


@triton.jit
def _append(list_ptr, count_ptr, pixel, chosen):
    ones = chosen.to(tl.int32)
    start = tl.atomic_add(count_ptr, tl.sum(ones), sem="relaxed")
    tl.store(list_ptr + (start + tl.cumsum(ones) - 1), pixel, mask=chosen)


@triton.jit(do_not_specialize=["count"])
def sum_kernel(source_ptr, target_ptr, count, factor, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    """Each program sums its share of `count` pixels into one pixel of the target, times `factor`.

    A mean takes two launches, the second of one program. Unlike atomic sums, that gives the same bits in every run.
    """
    PIXELS: tl.constexpr = BLOCK.rows * BLOCK.columns
    channel = tl.program_id(1) * BLOCK.channels + tl.arange(0, BLOCK.channels)
    sums = tl.full((PIXELS, BLOCK.channels), 0.0, tl.float32)
    for start in range(tl.program_id(0) * PIXELS, count, tl.num_programs(0) * PIXELS):
        pixel = start + tl.arange(0, PIXELS)
        wanted = (pixel < count)[:, None] & (channel < STRIDE)[None, :]
        sums += tl.load(source_ptr + (pixel[:, None] * STRIDE + channel[None, :]), mask=wanted, other=0.0)
    tl.store(target_ptr + (tl.program_id(0) * STRIDE + channel), tl.sum(sums, 0) * factor, mask=channel < STRIDE)
