"""Lists of the blocks (one vector of channels of one tile) that a kernel will want next, for `products` to fetch.

Each function adds to the list at `end` and returns its new end, where it leaves one harmless address.
"""

from typing import Any

from leanpix.engine.cpu.host import BLOCK, LANES
from leanpix.engine.cpu.records import int64s, operand_at, source_at, tile_of
from leanpix.engine.cpu.simd import inlined


@inlined
def _add(end: int, address: int, vectors: int) -> int:
    for v in range(vectors):
        int64s(end)[v] = address + v * BLOCK
    return end + 8 * vectors


@inlined
def add_sources(end: int, step: Any, row: int, column: int, zeros: int) -> int:
    for index in range(step.source_count):
        source = source_at(step.sources, index)
        address = tile_of(source, row, column, zeros)
        if address != zeros:
            end = _add(end, address, (source.channels + LANES - 1) // LANES)
    int64s(end)[0] = zeros
    return end


@inlined
def add_result(end: int, step: Any, row: int, column: int, zeros: int) -> int:
    """The tile that is to be written, and the first map that its epilogue reads."""
    if step.residual:
        operand = operand_at(step.residual, 0)
        end = _add(end, int64s(operand.address)[row] + column * operand.tile, step.vectors)
    end = _add(end, int64s(step.rows)[row] + column * step.tile, step.vectors)
    int64s(end)[0] = zeros
    return end
