"""What happens to a tile between its kernel and its map: the step's formula, then the mask and the map's border.

The tile is still in the first-level cache, so none of it costs a trip to memory.
"""

from collections.abc import Callable
from typing import Any

from leanpix.engine.cpu import simd
from leanpix.engine.cpu.host import BLOCK, FULL, PIXELS, VECTOR
from leanpix.engine.cpu.records import Place, Tiles, instruction_at, int64s, operand_at, uint16s
from leanpix.engine.cpu.simd import (
    Int,
    Vector,
    if_greater,
    if_odd,
    inlined,
    kernel,
    load,
    loop,
    store,
    switch,
    unrolled,
)

_TAYLOR = (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1)
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    total = Vector.of(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _exp(x: Vector) -> Vector:
    """e**x = 2**n * e**r, with |r| at most ln(2) / 2. The relative error is about 2e-7 for moderate x."""
    x = simd.minimum(simd.maximum(x, -86), 88)
    n = x * 1.4426950408889634 + simd.ROUNDER
    r = x - (n - simd.ROUNDER) * 0.6931471805599453
    return simd.times_power_of_two(_polynomial(_TAYLOR, r), n)


def _erf(x: Vector) -> Vector:
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * simd.unary("fabs", x))
    size = 1 - _polynomial(_ERF, t) * t * _exp(0 - x * x)
    return if_greater(x, 0, size, 0 - size)


OPERATIONS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "max": simd.maximum,
    "min": simd.minimum,
    "leaky": lambda a, b: if_greater(a, 0, a, a * b),
    "sigmoid": lambda a, _: 1 / (1 + _exp(0 - a)),
    "silu": lambda a, _: a / (1 + _exp(0 - a)),
    "exp": lambda a, _: _exp(a),
    "erf": lambda a, _: _erf(a),
    "sqrt": lambda a, _: simd.unary("sqrt", a),
    "abs": lambda a, _: simd.unary("fabs", a),
    "positive": lambda a, _: if_greater(a, 0, 1, 0),
    "spread": lambda a, _: simd.first_lane(a),
}
_AT_ONCE = 8


@unrolled
def _operate(operation: Int, vectors: Int, out: Int, a: list[Int], b: list[Int]) -> None:
    """Each argument is an address, and its steps from one vector and from one pixel to the next."""
    for function in switch(operation, list(OPERATIONS.values())):
        for v in loop(vectors):
            for part in loop(PIXELS // _AT_ONCE):
                pixels = [part * _AT_ONCE + pixel for pixel in range(_AT_ONCE)]
                results = [function(*(load(x[0] + v * x[1] + pixel * x[2]) for x in (a, b))) for pixel in pixels]
                for pixel, result in zip(pixels, results, strict=True):
                    store(out + v * BLOCK + pixel * VECTOR, result)


@unrolled
def _commit(vectors: Int, out: Int, new: Int, old: Int, keep: Int, on: Int, valid: Int) -> None:
    """Pixels in `on` take `new`. The other `valid` ones take `old` in the channels to `keep`. All else is zero."""
    for pixel in loop(PIXELS):
        for v in loop(vectors):
            at = v * BLOCK + pixel * VECTOR
            kept = if_odd(valid >> pixel, if_greater(load(keep + v * VECTOR), 0, load(old + at), 0), 0)
            store(out + at, if_odd(on >> pixel, load(new + at), kept))


@inlined
def is_wanted(step: Any, row: int, column: int) -> bool:
    at = row * step.pitch + column
    on = uint16s(step.on)[at]
    if step.tiles == Tiles.NOT_FILLED:
        return on != uint16s(step.valid)[at]
    return (on != 0) == (step.tiles == Tiles.TOUCHED)


@inlined
def result_of(step: Any, row: int, column: int, scratch: Any) -> int:
    """Where a kernel is to put its raw result: straight into the map, unless some pixels must be left out."""
    if step.tiles == Tiles.TOUCHED and uint16s(step.on)[row * step.pitch + column] == FULL:
        return int64s(step.rows)[row] + column * step.tile
    return scratch.result


@inlined
def _locate(operand: Any, row: int, column: int, result: int, scratch: Any) -> tuple[int, int, int]:
    if operand.place == Place.RESULT:
        address = result
    elif operand.place == Place.TEMPORARY:
        address = scratch.temporaries + operand.address
    elif operand.place == Place.MAP:
        address = int64s(operand.address)[row] + column * operand.tile
    else:
        address = operand.address
    return address, operand.vector_step, operand.pixel_step


@kernel
def finish(step: Any, row: int, column: int, result: int, scratch: Any) -> None:
    """Turn the raw result at `result_of` this tile into the tile of the map."""
    for index in range(step.instruction_count):
        instruction = instruction_at(step.instructions, index)
        target = _locate(operand_at(instruction.operands, 0), row, column, result, scratch)
        a = _locate(operand_at(instruction.operands, 1), row, column, result, scratch)
        b = _locate(operand_at(instruction.operands, 2), row, column, result, scratch)
        _operate(instruction.operation, step.vectors, target[0], a, b)
    if result == scratch.result:
        at, out = row * step.pitch + column, int64s(step.rows)[row] + column * step.tile
        on = uint16s(step.on)[at] * (step.tiles == Tiles.TOUCHED)
        _commit(step.vectors, out, result, result if step.keeps_own else out, step.keep, on, uint16s(step.valid)[at])


@kernel
def pointwise(step: Any, first: int, last: int, scratch: Any) -> None:
    for row in range(first, last):
        for column in range(step.columns):
            if is_wanted(step, row, column):
                finish(step, row, column, result_of(step, row, column, scratch), scratch)
