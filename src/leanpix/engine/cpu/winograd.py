"""A 3x3 Conv as Winograd's F(4x4, 3x3), over just the tiles that are wanted: 36 multiplications a tile in place of 144.

    Y = At [(G g Gt) * (Bt d B)] A        for a 6x6 window d and a kernel g

A batch of tiles goes through three stages: transform the inputs into 36 planes, multiply each plane by its weights
(transformed once, in `packing`), and transform the products back. Each product overwrites the plane before its own.
"""

from collections.abc import Callable
from typing import Any

from leanpix.engine.cpu.epilogue import finish, is_wanted, result_of
from leanpix.engine.cpu.host import BLOCK, FLOAT, LANES, TILE, VECTOR
from leanpix.engine.cpu.products import multiply_plane
from leanpix.engine.cpu.records import block_at, int64s, operand_at, source_at, tile_of
from leanpix.engine.cpu.shapes import FOLDS, WINOGRAD_ROWS
from leanpix.engine.cpu.simd import Int, Vector, kernel, load, store, sum_groups, switch, unrolled

SIDE = 6
PLANES = SIDE * SIDE
_BIAS_PLANE = SIDE + 1  # column 1 of At is all ones, so what is added to plane (1, 1) reaches every pixel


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
def _transform_output(fold: Int, products: Int, plane: Int, out: Int) -> None:
    for count in switch(fold, FOLDS):
        _both_ways(
            _collapse,
            lambda y, x: load(products + (y * SIDE + x) * plane),
            lambda y, x, value: store(out + (y * TILE + x) * VECTOR, sum_groups(value, count)),  # noqa: B023
        )


@kernel
def _inputs(step: Any, row: int, column: int, out: int, zeros: int) -> None:
    for index in range(step.source_count):
        s = source_at(step.sources, index)
        around = (
            tile_of(s, row - 1, column - 1, zeros), tile_of(s, row - 1, column, zeros), tile_of(s, row - 1, column + 1, zeros),
            tile_of(s, row, column - 1, zeros), tile_of(s, row, column, zeros), tile_of(s, row, column + 1, zeros),
            tile_of(s, row + 1, column - 1, zeros), tile_of(s, row + 1, column, zeros), tile_of(s, row + 1, column + 1, zeros),
        )  # fmt: skip
        for v in range((s.count + LANES - 1) // LANES):
            _transform_input(around, v * BLOCK, out + s.position * FLOAT + v * VECTOR, step.plane)


@kernel
def _list_ahead(step: Any, begin: int, end: int, count: int, scratch: Any) -> int:
    """List the tiles that this batch's stores and the next batch's loads will touch. Returns the end of the list."""
    tiles, ahead, listed = int64s(scratch.tiles), int64s(scratch.ahead), 0
    for index in range(begin, end):
        row, column = tiles[2 * index], tiles[2 * index + 1]
        ahead[listed] = int64s(step.rows)[row] + column * step.tile
        listed += 1
        if step.residual:
            operand = operand_at(step.residual, 0)
            ahead[listed] = int64s(operand.address)[row] + column * operand.tile
            listed += 1
    source = source_at(step.sources, 0)
    for index in range(end, min(end + step.batch, count)):
        row, column = tiles[2 * index], tiles[2 * index + 1]
        ahead[listed] = tile_of(source, row, column, scratch.zeros)
        ahead[listed + 1] = tile_of(source, row + 1, column, scratch.zeros)
        listed += 2
    for index in range(step.batch):
        ahead[listed + index] = scratch.zeros
    return scratch.ahead + 8 * listed


@kernel
def winograd(step: Any, first: int, last: int, scratch: Any) -> None:
    tiles, count = int64s(scratch.tiles), 0
    for row in range(first, last):
        for column in range(step.columns):
            tiles[2 * count], tiles[2 * count + 1] = row, column
            count += is_wanted(step, row, column)
    pitch = step.tile_pitch
    for begin in range(0, count, step.batch):
        end = min(begin + step.batch, count)
        for index in range(begin, end):
            _inputs(
                step,
                tiles[2 * index],
                tiles[2 * index + 1],
                scratch.planes + step.plane + (index - begin) * pitch,
                scratch.zeros,
            )
        groups = (end - begin + WINOGRAD_ROWS - 1) // WINOGRAD_ROWS
        ahead, no_more = scratch.ahead, _list_ahead(step, begin, end, count, scratch)
        for plane in range(PLANES):
            products = scratch.planes + plane * step.plane
            for index in range(step.block_count):
                block = block_at(step.blocks, index)
                weights = block.weights + plane * step.plane_weights
                bias = block.bias if plane == _BIAS_PLANE else scratch.zeros
                out = products + block.vector * VECTOR
                multiply_plane(block.shape, groups, products + step.plane, pitch, step.depth, weights, bias, out, ahead)
                ahead = min(ahead + 8 * groups, no_more)
        for index in range(begin, end):
            row, column = tiles[2 * index], tiles[2 * index + 1]
            result, products = result_of(step, row, column, scratch), scratch.planes + (index - begin) * pitch
            for v in range(step.vectors):
                fold = step.last_fold if v == step.vectors - 1 else 0
                _transform_output(fold, products + v * VECTOR, step.plane, result + v * BLOCK)
            finish(step, row, column, result, scratch)
