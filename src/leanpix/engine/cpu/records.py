"""The tables through which Python tells the kernels what to do. Every field is a 64-bit integer or an address.

Nothing about a network or a picture is compiled in, so one set of kernels serves them all.
"""

import enum
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from leanpix.engine.cpu.simd import inlined


class Kind(enum.IntEnum):
    LOAD = enum.auto()
    POINTWISE = enum.auto()
    WINOGRAD = enum.auto()
    MERGE = enum.auto()
    DIRECT = enum.auto()
    RESAMPLE = enum.auto()
    SHUFFLE = enum.auto()
    MASK = enum.auto()
    MEAN = enum.auto()
    STORE = enum.auto()


class Tiles(enum.IntEnum):
    """Which tiles a pass computes, by its mask. Without a mask, all are touched."""

    TOUCHED = enum.auto()
    UNTOUCHED = enum.auto()
    NOT_FILLED = enum.auto()


class Source(NamedTuple):
    """Some channels of a map. Tile (y, x) is at `rows[y] + x * tile`, and is there only if `bits[y * pitch + x]`."""

    rows: int = 0
    tile: int = 0
    bits: int = 0
    """uint16 a tile, with a border of zeros: which pixels are on the mask, or else within the map."""
    pitch: int = 0
    offset: int = 0
    """From a tile to its first channel of interest."""
    channels: int = 0
    position: int = 0
    """That channel's place among the Conv's inputs."""
    row_taps: int = 0
    column_taps: int = 0


class Tap(NamedTuple):
    """A row or a column of a map. A pixel lies at the sum of its two `place`s, or outside if that is negative."""

    place: int
    extra: int
    """A float32 weight in the low half for Resample; a number of channels for a shuffle."""


class Block(NamedTuple):
    """The weights of a few vectors of output channels: as many as the registers can sum at once."""

    shape: int
    weights: int
    vector: int


class Run(NamedTuple):
    """Words of input that lie side by side in memory."""

    address: int
    words: int
    position: int


class Place(enum.IntEnum):
    RESULT = enum.auto()
    TEMPORARY = enum.auto()
    FIXED = enum.auto()
    MAP = enum.auto()


class Operand(NamedTuple):
    place: int
    address: int
    """For a temporary, an offset; for a map, its `rows`."""
    tile: int
    vector_step: int
    pixel_step: int


class Instruction(NamedTuple):
    """One operation of an epilogue. `operands` points to its target and its two arguments."""

    operation: int
    operands: int


class Pass(NamedTuple):
    """One kernel's share of a step."""

    kind: int
    done: int
    """How many tile rows are finished before each round, and after the last."""
    rows: int
    tile: int
    columns: int
    channels: int
    vectors: int
    valid: int
    on: int
    pitch: int
    tiles: int
    keep: int
    """1 for each channel that is kept off the mask, else 0."""
    keeps_own: int
    """Whether those channels come from this pass, or were stored by an earlier one."""
    instructions: int
    instruction_count: int
    sources: int
    source_count: int
    blocks: int = 0
    block_count: int = 0
    depth: int = 0
    """A Conv's input channels."""
    words: int = 0
    bias: int = 0
    floor: int = 0
    """The address of the least value of each channel: how a Winograd Conv does its ReLU."""
    gains: int = 0
    """The address of each input's gain if the products are in integers, else 0."""
    tile_pitch: int = 0
    plane: int = 0
    """Bytes from one Winograd plane to the next, in the scratch."""
    plane_weights: int = 0
    batch: int = 0
    last_fold: int = 0
    residual: int = 0
    """The first Operand of the epilogue that is a map, to be fetched ahead."""
    kernel_rows: int = 0
    kernel_columns: int = 0
    stride_rows: int = 0
    stride_columns: int = 0
    maximum: int = 0
    block: int = 0
    cell: int = 0
    share: int = 0
    """The address of a float32: what one pixel counts for in a Mean."""


class Picture(NamedTuple):
    """The caller's arrays. `sample` is in bytes, and `white` is the address of a float32."""

    image: int
    result: int
    height: int
    width: int
    scale: int
    sample: int
    white: int


class Scratch(NamedTuple):
    """One thread's working memory."""

    picture: int
    position: int
    """A counter of how far this thread has come: round * passes + the passes done in that round."""
    leader: int
    """The counter of the thread that runs the round before."""
    zeros: int
    result: int
    temporaries: int
    tiles: int
    runs: int
    planes: int
    staging: int
    factors: int
    ahead: int


def _reader(record: Any) -> Any:
    """A kernel function: (address of a table, index) -> that record, by reference."""
    dtype = np.dtype([(name, np.int64) for name in record._fields], align=True)
    kind = numba.from_dtype(dtype)

    def at(_: Any, table: Any, index: Any) -> tuple[Any, Any]:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, values: list[ir.Value]) -> ir.Value:
            address = builder.add(values[0], builder.mul(values[1], values[1].type(dtype.itemsize)))
            return builder.inttoptr(address, context.get_value_type(kind))

        return kind(numba.int64, numba.int64), emit

    return intrinsic(at)


def _pointer_to(element: Any) -> Any:
    """A kernel function: address -> a pointer that can be indexed."""
    kind = numba.types.CPointer(element)

    def cast(_: Any, address: Any) -> tuple[Any, Any]:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, values: list[ir.Value]) -> ir.Value:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(numba.int64), emit

    return intrinsic(cast)


source_at, tap_at, block_at, run_at, operand_at = map(_reader, (Source, Tap, Block, Run, Operand))
instruction_at, pass_at, picture_at, scratch_at = map(_reader, (Instruction, Pass, Picture, Scratch))
uint8s, uint16s, int64s, floats = map(_pointer_to, (numba.uint8, numba.uint16, numba.int64, numba.float32))

RUN_SIZE, TAP_SIZE = 8 * len(Run._fields), 8 * len(Tap._fields)


@inlined
def tile_of(source: Any, row: int, column: int, zeros: int) -> int:
    """The address of a source's channels in one tile, or `zeros` for a tile that is off the mask or off the map."""
    address = int64s(source.rows)[row] + column * source.tile + source.offset
    return address if uint16s(source.bits)[row * source.pitch + column] else zeros
