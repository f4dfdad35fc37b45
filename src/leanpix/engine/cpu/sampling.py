"""Kernels that gather pixels: separable filters, global means, shuffles and masks."""

from typing import Any

from leanpix.engine.cpu.epilogue import finish, result_of
from leanpix.engine.cpu.host import BLOCK, FULL, LANES, PIXELS, TILE, VECTOR
from leanpix.engine.cpu.records import TAP_SIZE, floats, int64s, source_at, tap_at, uint16s
from leanpix.engine.cpu.simd import (
    Int,
    Variable,
    Vector,
    broadcast,
    inlined,
    kernel,
    load,
    load_int,
    loop,
    maximum,
    store,
    switch,
    unrolled,
)


@unrolled
def _filter(
    is_maximum: Int, vectors: Int, rows: Int, row_count: Int, columns: Int, column_count: Int, out: Int
) -> None:
    """One row of a tile. `rows` points to its taps, and `columns` to those of its four pixels."""
    for takes_maximum in switch(is_maximum, (False, True)):
        for v in loop(vectors):
            totals = [Variable(Vector.of(float("-inf") if takes_maximum else 0)) for _ in range(TILE)]
            for y in loop(row_count):
                row = rows + y * TAP_SIZE
                for x in loop(column_count):
                    for pixel, total in enumerate(totals):
                        column = columns + (pixel * column_count + x) * TAP_SIZE
                        value = load(load_int(row) + load_int(column) + v * BLOCK)
                        if takes_maximum:  # a tap in the padding is clamped to a pixel that the window holds anyway
                            total.set(maximum(value, total.get()))
                        else:
                            total.set(total.get() + value * (broadcast(row + 8) * broadcast(column + 8)))
            for pixel, total in enumerate(totals):
                store(out + v * BLOCK + pixel * VECTOR, total.get())


@kernel
def resample(step: Any, first: int, last: int, scratch: Any) -> None:
    source = source_at(step.sources, 0)
    for row in range(first, last):
        for column in range(step.columns):
            result = result_of(step, row, column, scratch)
            columns = source.column_taps + column * TILE * step.kernel_columns * TAP_SIZE
            for y in range(TILE):
                rows = source.row_taps + (row * TILE + y) * step.kernel_rows * TAP_SIZE
                out = result + y * TILE * VECTOR
                _filter(step.maximum, step.vectors, rows, step.kernel_rows, columns, step.kernel_columns, out)
            finish(step, row, column, result, scratch)


@unrolled
def _add_row(total: Int, earlier: Int, tiles: Int, count: Int, tile: Int, share: Int) -> None:
    sums = [Variable(Vector.of(0)) for _ in range(TILE)]
    for column in loop(count):
        for pixel in range(PIXELS):
            sums[pixel % TILE].set(sums[pixel % TILE].get() + load(tiles + column * tile + pixel * VECTOR))
    store(total, load(earlier) + sum(each.get() for each in sums) * broadcast(share))
    for pixel in range(1, PIXELS):
        store(total + pixel * VECTOR, 0)


@kernel
def mean(step: Any, first: int, last: int, scratch: Any) -> None:
    """Add tile rows of the source to the first pixel of the map. Pixels past the source's border are zero."""
    source = source_at(step.sources, 0)
    for row in range(first, last):
        for v in range(step.vectors):
            total, tiles = int64s(step.rows)[0] + v * BLOCK, int64s(source.rows)[row] + v * BLOCK
            _add_row(total, total if row else scratch.zeros, tiles, source.pitch - 2, source.tile, step.share)


@inlined
def _shuffled(source: Any, y: int, x: int, channel: int) -> float:
    row, column = tap_at(source.row_taps, y), tap_at(source.column_taps, x)
    channel += row.extra + column.extra
    return floats(row.place + column.place + channel // LANES * BLOCK)[channel % LANES]


@kernel
def shuffle(step: Any, first: int, last: int, scratch: Any) -> None:
    source = source_at(step.sources, 0)
    for row in range(first, last):
        for column in range(step.columns):
            result = result_of(step, row, column, scratch)
            for pixel in range(PIXELS):
                y, x = row * TILE + pixel // TILE, column * TILE + pixel % TILE
                for channel in range(step.channels):
                    out = result + channel // LANES * BLOCK + pixel * VECTOR
                    floats(out)[channel % LANES] = _shuffled(source, y, x, channel)
            finish(step, row, column, result, scratch)


@kernel
def mask(step: Any, first: int, last: int, scratch: Any) -> None:
    source = source_at(step.sources, 0)
    for row in range(first, last):
        for column in range(step.columns):
            bits = FULL * (_shuffled(source, row * TILE, column * TILE, 0) > 0)
            if step.cell % TILE:
                bits = 0
                for pixel in range(PIXELS):
                    bits |= (
                        _shuffled(source, row * TILE + pixel // TILE, column * TILE + pixel % TILE, 0) > 0
                    ) << pixel
            at = row * step.pitch + column
            uint16s(step.on)[at] = bits & uint16s(step.valid)[at]
