"""Convs that Winograd does not suit, a tile at a time: 1x1 merges, and windows of any other size or stride."""

from typing import Any

from leanpix.engine.cpu.epilogue import finish, is_wanted, result_of
from leanpix.engine.cpu.host import BLOCK, FLOAT, TILE
from leanpix.engine.cpu.products import multiply_tile, multiply_window
from leanpix.engine.cpu.records import block_at, run_at, source_at, tap_at, tile_of
from leanpix.engine.cpu.simd import Int, kernel, load, store, unrolled


@unrolled
def _copy_vector(target: Int, source: Int) -> None:
    store(target, load(source))


@kernel
def merge(step: Any, first: int, last: int, scratch: Any) -> None:
    """A 1x1 Conv that reads its sources where they lie, and passes over those that a mask has made zero."""
    for row in range(first, last):
        for column in range(step.columns):
            if not is_wanted(step, row, column):
                continue
            count = 0
            for index in range(step.source_count):
                source, run = source_at(step.sources, index), run_at(scratch.runs, count)
                run.address, run.count, run.position = (
                    tile_of(source, row, column, scratch.zeros),
                    source.count,
                    source.position,
                )
                count += run.address != scratch.zeros
            if count == 0:
                run_at(scratch.runs, 0).count = count = 1
            result = result_of(step, row, column, scratch)
            for index in range(step.block_count):
                block = block_at(step.blocks, index)
                multiply_tile(
                    block.shape, scratch.runs, count, block.weights, block.bias, result + block.vector * BLOCK
                )
            finish(step, row, column, result, scratch)


@kernel
def direct(step: Any, first: int, last: int, scratch: Any) -> None:
    """Gather a tile's window with its channels packed tight, so that each row of the kernel is one run."""
    height = (TILE - 1) * step.stride_rows + step.kernel_rows
    width = (TILE - 1) * step.stride_columns + step.kernel_columns
    pixel = step.depth * FLOAT
    for y in range(step.kernel_rows):
        run = run_at(scratch.runs, y)
        run.address, run.count = scratch.planes + y * width * pixel, step.kernel_columns * step.depth
        run.position = y * run.count
    down, across = step.stride_rows * width * pixel, step.stride_columns * pixel
    for row in range(first, last):
        for column in range(step.columns):
            if not is_wanted(step, row, column):
                continue
            top, left, target = row * TILE * step.stride_rows, column * TILE * step.stride_columns, scratch.planes
            for y in range(top, top + height):
                for x in range(left, left + width):
                    for index in range(step.source_count):
                        source = source_at(step.sources, index)
                        address = tap_at(source.row_taps, y).place + tap_at(source.column_taps, x).place
                        _copy_vector(target, address + source.offset if address >= 0 else scratch.zeros)
                        target += source.count * FLOAT
            result = result_of(step, row, column, scratch)
            for index in range(step.block_count):
                block = block_at(step.blocks, index)
                out = result + block.vector * BLOCK
                multiply_window(
                    block.shape, scratch.runs, step.kernel_rows, down, across, block.weights, block.bias, out
                )
            finish(step, row, column, result, scratch)
