"""The matrix products at the heart of every Conv: broadcast an input, multiply by vectors of weights, add."""

from leanpix.engine.cpu.host import BLOCK, FLOAT, PIXELS, TILE, VECTOR
from leanpix.engine.cpu.records import RUN_SIZE
from leanpix.engine.cpu.shapes import DIRECT_SHAPES, WINOGRAD_SHAPES, Shape
from leanpix.engine.cpu.simd import Int, Variable, broadcast, load, load_int, loop, prefetch, store, switch, unrolled


def _start(shape: Shape, bias: Int) -> list[list[Variable]]:
    return [[Variable(load(bias + v * VECTOR)) for v in range(shape.vectors)] for _ in range(shape.rows)]


def _accumulate(shape: Shape, sums: list[list[Variable]], inputs: list[Int], weights: Int, index: Int) -> None:
    columns = [load(weights + (index * shape.vectors + v) * VECTOR) for v in range(shape.vectors)]
    for row, address in zip(sums, inputs, strict=True):
        x = broadcast(address + index * (shape.fold * FLOAT), shape.fold)
        for total, weight in zip(row, columns, strict=True):
            total.set(total.get() + x * weight)


@unrolled
def multiply_plane(
    index: Int, groups: Int, inputs: Int, pitch: Int, depth: Int, weights: Int, bias: Int, out: Int, ahead: Int
) -> None:
    """One Winograd plane of `groups` groups of tiles. In `inputs` and `out` alike, tiles are `pitch` bytes apart.

    Meanwhile each group fetches one tile of the list at `ahead`, so that memory is read while the multipliers work.
    """
    for shape in switch(index, WINOGRAD_SHAPES):
        for group in loop(groups):
            first, sums = group * shape.rows * pitch, _start(shape, bias)
            wanted = load_int(ahead + group * 8)
            for k in loop(depth >> (shape.fold.bit_length() - 1)):
                _accumulate(shape, sums, [inputs + first + row * pitch for row in range(shape.rows)], weights, k)
                for line in range(shape.fold):
                    prefetch(wanted + (k * shape.fold + line) * (PIXELS * FLOAT))
            for row, totals in enumerate(sums):
                for v, total in enumerate(totals):
                    store(out + first + row * pitch + v * VECTOR, total.get())


def _multiply_tile(index: Int, runs: Int, count: Int, down: Int | int, across: Int | int, block: list[Int]) -> None:
    weights, bias, out = block
    for shape in switch(index, DIRECT_SHAPES):
        for part in loop(PIXELS // shape.rows):
            sums = _start(shape, bias)
            for run in loop(count):
                address, length, position = (load_int(runs + run * RUN_SIZE + 8 * field) for field in range(3))
                first = address + part * (shape.rows // TILE) * down
                inputs = [first + pixel // TILE * down + pixel % TILE * across for pixel in range(shape.rows)]
                for k in loop(length):
                    _accumulate(shape, sums, inputs, weights + position * (shape.vectors * VECTOR), k)
            for row, totals in enumerate(sums):
                for v, total in enumerate(totals):
                    store(out + part * (shape.rows * VECTOR) + (row * VECTOR + v * BLOCK), total.get())


@unrolled
def multiply_tile(index: Int, runs: Int, count: Int, weights: Int, bias: Int, out: Int) -> None:
    """A 1x1 Conv of one tile, whose `count` runs of inputs lie in tiles of maps."""
    _multiply_tile(index, runs, count, TILE * VECTOR, VECTOR, [weights, bias, out])


@unrolled
def multiply_window(
    index: Int, runs: Int, count: Int, down: Int, across: Int, weights: Int, bias: Int, out: Int
) -> None:
    """Any Conv of one tile, whose runs lie in a window: output pixels read `down` and `across` bytes apart."""
    _multiply_tile(index, runs, count, down, across, [weights, bias, out])
