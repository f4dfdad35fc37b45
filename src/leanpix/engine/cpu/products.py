"""The matrix products at the heart of every Conv: broadcast a word of input, multiply by vectors of weights, add.

Integer sums are turned back into floats by one scale for each output, which lies just before the weights.

While the multipliers work, memory would sit idle. So a product also fetches blocks from the list at `ahead` (see that
module), and returns how far it got.
"""

from leanpix.engine.cpu import simd
from leanpix.engine.cpu.host import BLOCK, FLOAT, LINE, PIXELS, TILE, VECTOR
from leanpix.engine.cpu.records import RUN_SIZE
from leanpix.engine.cpu.shapes import MERGE_SHAPES, WINDOW_SHAPES, WINOGRAD_SHAPES, Shape
from leanpix.engine.cpu.simd import (
    Int,
    Variable,
    Vector,
    broadcast,
    load,
    load_int,
    loop,
    prefetch,
    store,
    switch,
    unrolled,
)


class _Sums:
    """The registers of one shape."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.rows = [[Variable(Vector.of(0)) for _ in range(shape.vectors)] for _ in range(shape.rows)]

    def add(self, inputs: list[Int], weights: Int, index: Int) -> None:
        shape = self.shape
        columns = [load(weights + (index * shape.vectors + v) * VECTOR) for v in range(shape.vectors)]
        for row, address in zip(self.rows, inputs, strict=True):
            x = broadcast(address + index * (shape.fold * FLOAT), shape.fold)
            for total, weight in zip(row, columns, strict=True):
                total.set(simd.add_pairs(total.get(), x, weight) if shape.integers else total.get() + x * weight)

    def results(self, weights: Int) -> list[tuple[int, int, Vector]]:
        """Each row, vector and sum."""
        sums = [(row, v, total.get()) for row, totals in enumerate(self.rows) for v, total in enumerate(totals)]
        if not self.shape.integers:
            return sums
        scales = [load(weights + (v - self.shape.vectors) * VECTOR) for v in range(self.shape.vectors)]
        return [(row, v, simd.from_integers(total) * scales[v]) for row, v, total in sums]


def _take(cursor: Variable, end: Int) -> Int:
    block = load_int(cursor.get())
    cursor.set((cursor.get() + 8).at_most(end))
    return block


def _fetch(block: Int) -> None:
    for line in range(0, BLOCK, LINE):
        prefetch(block + line)


@unrolled
def multiply_plane(index: Int, groups: Int, tiles: list[Int], weights: Int, words: Int, ahead: list[Int]) -> Int:
    """One Winograd plane of `groups` groups of tiles.

    `tiles`: the inputs, the outputs, and the bytes from one tile to the next in both. `ahead`: the list, its end, and
    the bytes to fetch with each word; fetching a whole block at once would hold up the weights.
    """
    (inputs, out, pitch), (start, end, stride) = tiles, ahead
    cursor = Variable(start)
    for shape in switch(index, WINOGRAD_SHAPES):
        for group in loop(groups):
            first, sums = group * shape.rows * pitch, _Sums(shape)
            wanted = _take(cursor, end)
            for k in loop(words >> (shape.fold.bit_length() - 1)):
                sums.add([inputs + first + row * pitch for row in range(shape.rows)], weights, k)
                prefetch(wanted + k * shape.fold * stride)
            for row, v, total in sums.results(weights):
                store(out + first + row * pitch + v * VECTOR, total)
    return cursor.get()


def _multiply_tile(
    shape: Shape, runs: list[Int], down: Int | int, across: Int | int, block: list[Int], cursor: Variable, end: Int
) -> None:
    (table, count), (weights, bias, factor, out) = runs, block
    for part in loop(PIXELS // shape.rows):
        sums = _Sums(shape)
        for run in loop(count):
            _fetch(_take(cursor, end))
            address, words, position = (load_int(table + run * RUN_SIZE + 8 * field) for field in range(3))
            first = address + part * (shape.rows // TILE) * down
            inputs = [first + pixel // TILE * down + pixel % TILE * across for pixel in range(shape.rows)]
            for k in loop(words):
                sums.add(inputs, weights + position * (shape.vectors * VECTOR), k)
        for row, v, total in sums.results(weights):
            value = (total * broadcast(factor) if shape.integers else total) + load(bias + v * VECTOR)
            store(out + part * (shape.rows * VECTOR) + (row * VECTOR + v * BLOCK), value)


@unrolled
def multiply_tile(index: Int, runs: list[Int], block: list[Int], ahead: Int, end: Int) -> Int:
    """A 1x1 Conv of one tile. `runs`: their table and count. `block`: weights, bias, the inputs' factor and out."""
    cursor = Variable(ahead)
    for shape in switch(index, MERGE_SHAPES):
        across = VECTOR // 2 if shape.integers else VECTOR
        _multiply_tile(shape, runs, TILE * across, across, block, cursor, end)
    return cursor.get()


@unrolled
def multiply_window(index: Int, runs: list[Int], down: Int, across: Int, block: list[Int], ahead: Int, end: Int) -> Int:
    """Any Conv of one tile, whose runs lie in a window: output pixels read `down` and `across` bytes apart."""
    cursor = Variable(ahead)
    for shape in switch(index, WINDOW_SHAPES):
        _multiply_tile(shape, runs, down, across, block, cursor, end)
    return cursor.get()


@unrolled
def fetch_rest(ahead: Int, end: Int) -> None:
    """Fetch what is left of a list that is not yet at its end."""
    for index in loop((end - ahead) >> 3):
        _fetch(load_int(ahead + index * 8))
