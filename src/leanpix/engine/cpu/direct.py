"""Convs that Winograd does not suit, a tile at a time: 1x1 merges, and windows of any other size or stride."""

from typing import Any

from leanpix.engine.cpu.ahead import add_result, add_sources
from leanpix.engine.cpu.epilogue import finish, is_wanted, result_of
from leanpix.engine.cpu.host import BLOCK, FLOAT, PIXELS, TILE, VECTOR
from leanpix.engine.cpu.integers import narrow, raise_peak, settle_factor
from leanpix.engine.cpu.products import fetch_rest, multiply_tile, multiply_window
from leanpix.engine.cpu.records import block_at, run_at, source_at, tap_at, tile_of
from leanpix.engine.cpu.simd import Int, inlined, kernel, load, store, unrolled

_AHEAD = 2  # tiles


@unrolled
def _copy_vector(target: Int, source: Int) -> None:
    store(target, load(source))


@kernel
def _list_runs(step: Any, row: int, column: int, scratch: Any) -> int:
    count = 0
    for index in range(step.source_count):
        source, run = source_at(step.sources, index), run_at(scratch.runs, count)
        run.address, run.words, run.position = (
            tile_of(source, row, column, scratch.zeros),
            source.channels,
            source.position,
        )
        count += run.address != scratch.zeros
    return max(count, 1)  # with none left, the last run reads zeros


@kernel
def _narrow_runs(step: Any, count: int, scratch: Any) -> None:
    """Point the runs at copies of their inputs in integers."""
    factor = scratch.factors
    for index in range(count):
        run = run_at(scratch.runs, index)
        raise_peak(
            factor,
            factor if index else scratch.zeros,
            (run.address, VECTOR),
            (step.gains + run.position * FLOAT, 0),
            PIXELS,
        )
    settle_factor(factor)
    for index in range(count):
        run, out = run_at(scratch.runs, index), scratch.staging + index * BLOCK // 2
        narrow(factor, (run.address, VECTOR), (step.gains + run.position * FLOAT, 0), PIXELS, (out, VECTOR // 2))
        run.address, run.words, run.position = out, (run.words + 1) // 2, run.position // 2


@inlined
def _where(step: Any, block: Any, result: int, scratch: Any) -> tuple[int, int, int, int]:
    return block.weights, step.bias + block.vector * VECTOR, scratch.factors, result + block.vector * BLOCK


@kernel
def merge(step: Any, first: int, last: int, scratch: Any) -> None:
    """A 1x1 Conv that reads its sources where they lie, and passes over those that a mask has made zero."""
    for row in range(first, last):
        for column in range(step.columns):
            if not is_wanted(step, row, column):
                continue
            count = _list_runs(step, row, column, scratch)
            if step.gains:
                _narrow_runs(step, count, scratch)
            result, ahead = result_of(step, row, column, scratch), scratch.ahead
            later = min(column + _AHEAD, step.columns - 1)
            end = add_result(add_sources(ahead, step, row, later, scratch.zeros), step, row, later, scratch.zeros)
            for index in range(step.block_count):
                block = block_at(step.blocks, index)
                ahead = multiply_tile(
                    block.shape, (scratch.runs, count), _where(step, block, result, scratch), ahead, end
                )
            if ahead < end:
                fetch_rest(ahead, end)
            finish(step, row, column, result, scratch)


@kernel
def direct(step: Any, first: int, last: int, scratch: Any) -> None:
    """Gather a tile's window with its channels packed tight, so that each row of the kernel is one run."""
    height = (TILE - 1) * step.stride_rows + step.kernel_rows
    width = (TILE - 1) * step.stride_columns + step.kernel_columns
    pixel = step.depth * FLOAT
    for y in range(step.kernel_rows):
        run = run_at(scratch.runs, y)
        run.address, run.words = scratch.planes + y * width * pixel, step.kernel_columns * step.depth
        run.position = y * run.words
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
                        target += source.channels * FLOAT
            result, ahead = result_of(step, row, column, scratch), scratch.ahead
            end = add_result(ahead, step, row, column + _AHEAD, scratch.zeros)
            for index in range(step.block_count):
                block = block_at(step.blocks, index)
                runs, where = (scratch.runs, step.kernel_rows), _where(step, block, result, scratch)
                ahead = multiply_window(block.shape, runs, down, across, where, ahead, end)
            finish(step, row, column, result, scratch)
