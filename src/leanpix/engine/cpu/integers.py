"""Inputs as 16-bit integers, whose dot products run at twice the rate of floats.

Each tile is scaled to its own largest value, so nothing is calibrated and nothing can clip. Before that, each input is
multiplied by a gain that says how much the weights make of it, which spends the bits where errors would show.
"""

from leanpix.engine.cpu import simd
from leanpix.engine.cpu.simd import ROUNDER, Int, Variable, Vector, broadcast, load, loop, maximum, store, unrolled

LARGEST = 32766
_AT_ONCE = 4


@unrolled
def raise_peak(peak: Int, earlier: Int, values: list[Int], gains: list[Int], rows: Int) -> None:
    """Store at `peak` the largest size so far in each lane. `values` and `gains`: an address and a step for each row.

    A lane past the last channel has no gain. If it holds no number at all, it loses every comparison.
    """
    peaks = [Variable(load(earlier)) for _ in range(_AT_ONCE)]
    for group in loop(rows >> 2):
        for member, best in enumerate(peaks):
            row = group * _AT_ONCE + member
            size = simd.unary("fabs", load(values[0] + row * values[1]) * load(gains[0] + row * gains[1]))
            best.set(maximum(size, best.get()))
    a, b, c, d = (best.get() for best in peaks)
    store(peak, maximum(maximum(a, b), maximum(c, d)))


@unrolled
def settle_factor(peak: Int) -> None:
    """Replace the peaks by what one unit of the integers stands for."""
    store(peak, maximum(simd.largest_lane(load(peak)), 1e-20) * (1 / LARGEST))


@unrolled
def narrow(factor: Int, values: list[Int], gains: list[Int], rows: Int, out: list[Int]) -> None:
    inverse: Vector = 1 / broadcast(factor)
    for group in loop(rows >> 2):
        for member in range(_AT_ONCE):
            row = group * _AT_ONCE + member
            value = load(values[0] + row * values[1]) * load(gains[0] + row * gains[1])
            simd.store_low_halves(out[0] + row * out[1], value * inverse + ROUNDER)
