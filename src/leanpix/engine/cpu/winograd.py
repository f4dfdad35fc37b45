"""A 3x3 Conv as Winograd's F(4x4, 3x3), over just the tiles that are wanted: 36 multiplications a tile in place of 144.

    Y = At [(G g Gt) * (Bt d B)] A        for a 6x6 window d and a kernel g

A batch of tiles goes through three stages: transform the inputs into 36 planes, multiply each plane by its weights
(transformed once, in `packing`), and transform the products back. Each product overwrites the plane before its own.
"""

import functools
from collections.abc import Callable
from typing import Any

from leanpix.engine.cpu.ahead import add_result, add_sources
from leanpix.engine.cpu.epilogue import finish, is_wanted, result_of
from leanpix.engine.cpu.host import BLOCK, FLOAT, LANES, TILE, VECTOR
from leanpix.engine.cpu.integers import narrow, raise_peak, settle_factor
from leanpix.engine.cpu.products import multiply_plane
from leanpix.engine.cpu.records import block_at, floats, int64s, source_at, tile_of
from leanpix.engine.cpu.shapes import FOLDS, WINOGRAD_ROWS
from leanpix.engine.cpu.simd import Int, Vector, broadcast, kernel, load, maximum, store, sum_groups, switch, unrolled

SIDE = 6
PLANES = SIDE * SIDE


def _spread(d: list[Vector]) -> list[Vector]:
    """Bt = [4  0 -5  0  1  0]
    [0 -4 -4  1  1  0]
    [0  4 -4 -1  1  0]
    [0 -2 -1  2  1  0]
    [0  2 -1 -2  1  0]
    [0  4  0 -5  0  1]"""
    a, b, c, e = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    return [4 * (d[0] - d[2]) + c, a + b, a - b, c + 2 * e, c - 2 * e, (d[5] - d[3]) - 4 * e]


def _collapse(m: list[Vector]) -> list[Vector]:
    """At = [1  1  1  1  1  0]
    [0  1 -1  2 -2  0]
    [0  1  1  4  4  0]
    [0  1 -1  8 -8  1]"""
    a, b, c, d = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + a + c, b + 2 * d, a + 4 * c, b + 8 * d + m[5]]


def _both_ways(
    transform: Callable[[list[Vector]], list[Vector]],
    read: Callable[[int, int], Vector],
    write: Callable[[int, int, Vector], None],
) -> None:
    columns = [transform([read(y, x) for y in range(SIDE)]) for x in range(SIDE)]
    for y, row in enumerate(zip(*columns, strict=True)):
        for x, value in enumerate(transform(list(row))):
            write(y, x, value)


@unrolled
def _transform_input(around: list[Int], offset: Int, out: Int, plane: Int) -> None:
    """One vector of channels of the window that overlaps the nine tiles `around`."""

    def read(y: int, x: int) -> Vector:
        (down, row), (across, column) = divmod(y + TILE - 1, TILE), divmod(x + TILE - 1, TILE)
        return load(around[3 * down + across] + offset + (row * TILE + column) * VECTOR)

    _both_ways(_spread, read, lambda y, x, value: store(out + (y * SIDE + x) * plane, value))


@unrolled
def _transform_output(fold: Int, products: Int, plane: Int, factor: Int, bias: Int, floor: Int, out: Int) -> None:
    times, plus, least = broadcast(factor), load(bias), load(floor)

    def write(count: int, y: int, x: int, value: Vector) -> None:
        store(out + (y * TILE + x) * VECTOR, maximum(sum_groups(value, count) * times + plus, least))

    for count in switch(fold, FOLDS):
        _both_ways(_collapse, lambda y, x: load(products + (y * SIDE + x) * plane), functools.partial(write, count))


@kernel
def _inputs(step: Any, row: int, column: int, out: int, plane: int, zeros: int) -> None:
    for index in range(step.source_count):
        s, up, down, left, right = source_at(step.sources, index), row - 1, row + 1, column - 1, column + 1
        around = (
            tile_of(s, up, left, zeros), tile_of(s, up, column, zeros), tile_of(s, up, right, zeros),
            tile_of(s, row, left, zeros), tile_of(s, row, column, zeros), tile_of(s, row, right, zeros),
            tile_of(s, down, left, zeros), tile_of(s, down, column, zeros), tile_of(s, down, right, zeros),
        )  # fmt: skip
        for v in range((s.channels + LANES - 1) // LANES):
            _transform_input(around, v * BLOCK, out + s.position * FLOAT + v * VECTOR, plane)


@kernel
def _integer_inputs(step: Any, row: int, column: int, out: int, factor: int, scratch: Any) -> None:
    pitch, vectors, staged = step.tile_pitch, (step.depth + LANES - 1) // LANES, scratch.staging
    _inputs(step, row, column, staged, pitch, scratch.zeros)
    for v in range(vectors):
        gains = step.gains + v * VECTOR, vectors * VECTOR
        raise_peak(factor, factor if v else scratch.zeros, (staged + v * VECTOR, pitch), gains, PLANES)
    settle_factor(factor)
    for v in range(vectors):
        gains = step.gains + v * VECTOR, vectors * VECTOR
        narrow(factor, (staged + v * VECTOR, pitch), gains, PLANES, (out + v * VECTOR // 2, step.plane))


@kernel
def _list_ahead(step: Any, begin: int, end: int, count: int, scratch: Any) -> int:
    """List what this batch's stores and the next batch's loads will touch. Returns the end of the list."""
    tiles, listed, zeros = int64s(scratch.tiles), scratch.ahead, scratch.zeros
    for index in range(begin, end):
        listed = add_result(listed, step, tiles[2 * index], tiles[2 * index + 1], zeros)
    for index in range(end, min(end + step.batch, count)):
        listed = add_sources(listed, step, tiles[2 * index], tiles[2 * index + 1], zeros)
        listed = add_sources(listed, step, tiles[2 * index] + 1, tiles[2 * index + 1], zeros)
    return listed


@kernel
def _multiply(step: Any, count: int, planes: int, ahead: int, end: int) -> None:
    groups, stride = (count + WINOGRAD_ROWS - 1) // WINOGRAD_ROWS, BLOCK // step.words
    for plane in range(PLANES):
        products = planes + plane * step.plane
        for index in range(step.block_count):
            block = block_at(step.blocks, index)
            tiles = products + step.plane, products + block.vector * VECTOR, step.tile_pitch
            weights = block.weights + plane * step.plane_weights
            ahead = multiply_plane(block.shape, groups, tiles, weights, step.words, (ahead, end, stride))


@kernel
def _outputs(step: Any, row: int, column: int, products: int, factor: int, scratch: Any) -> None:
    result = result_of(step, row, column, scratch)
    for v in range(step.vectors):
        fold, at = step.last_fold if v == step.vectors - 1 else 0, v * VECTOR
        _transform_output(fold, products + at, step.plane, factor, step.bias + at, step.floor + at, result + v * BLOCK)
    finish(step, row, column, result, scratch)


@kernel
def winograd(step: Any, first: int, last: int, scratch: Any) -> None:
    tiles, count = int64s(scratch.tiles), 0
    for row in range(first, last):
        for column in range(step.columns):
            tiles[2 * count], tiles[2 * count + 1] = row, column
            count += is_wanted(step, row, column)
    for begin in range(0, count, step.batch):
        batch, size = int64s(scratch.tiles + 16 * begin), min(step.batch, count - begin)
        for index in range(size):
            out, factor = scratch.planes + step.plane + index * step.tile_pitch, scratch.factors + index * VECTOR
            if step.gains:
                _integer_inputs(step, batch[2 * index], batch[2 * index + 1], out, factor, scratch)
            else:
                _inputs(step, batch[2 * index], batch[2 * index + 1], out, step.plane, scratch.zeros)
                floats(factor)[0] = 1
        _multiply(step, size, scratch.planes, scratch.ahead, _list_ahead(step, begin, begin + size, count, scratch))
        for index in range(size):
            products, factor = scratch.planes + index * step.tile_pitch, scratch.factors + index * VECTOR
            _outputs(step, batch[2 * index], batch[2 * index + 1], products, factor, scratch)
