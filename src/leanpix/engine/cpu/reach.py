"""Which rows and columns of its source each kernel reads, for one size of picture."""

import functools
from dataclasses import dataclass

import numpy as np

from leanpix.engine.cpu.host import TILE, tiles_for
from leanpix.engine.cpu.passes import Work
from leanpix.engine.cpu.records import Kind
from leanpix.engine.cpu.schedule import Read
from leanpix.engine.plan import Conv, Mask, Resample, Shuffle, Step, single

OUTSIDE = -1


@dataclass(frozen=True)
class Taps:
    """Along one axis: source positions, [output position, tap], and the `extra` of each."""

    index: np.ndarray
    extra: np.ndarray | int = 0


class Reach:
    """The geometry of a plan at the size that it is run at."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self.taps = functools.cache(self._taps)

    def pixels(self, step: Step) -> tuple[int, int]:
        return step.height(self._size[0]), step.width(self._size[1])

    def tiles(self, step: Step) -> tuple[int, int]:
        height, width = self.pixels(step)
        return tiles_for(height), tiles_for(width)

    def rows(self, work: Work) -> int:
        """How many tile rows the pass goes through."""
        return self.tiles(work.step.source if work.kind in (Kind.MEAN, Kind.STORE) else work.step)[0]

    def reads(self, work: Work) -> list[Read]:
        """The maps that a pass reads, with the tile rows that each of its own needs."""
        own = np.arange(self.rows(work))
        same, first = (own, own + 1), (0 * own, 0 * own + 1)
        reads = [Read(step, *(first if step.height is single else same)) for step in work.computes.operands]
        if isinstance(work.step, Conv) and work.step.gate:
            reads.append(Read(work.step.gate.mask, *same))
        if work.kind == Kind.WINOGRAD:
            span = np.maximum(own - 1, 0), np.minimum(own + 2, len(own))
        elif work.kind in (Kind.DIRECT, Kind.RESAMPLE, Kind.SHUFFLE, Kind.MASK):
            span = self._span(work, own)
        else:
            span = same
        return reads + [Read(step, *span) for step in dict.fromkeys(piece.channels.step for piece in work.pieces)]

    def _span(self, work: Work, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step, index = work.computes, self.taps(work.computes, 0).index
        if isinstance(step, Conv):
            top = own * TILE * step.stride[0] - step.pad[0]
            low, high = top, top + (TILE - 1) * step.stride[0] + step.kernel[0] - 1
            low, high = (each.clip(0, self.pixels(step.source)[0] - 1) for each in (low, high))
        else:
            low, high = index.reshape(len(own), -1).min(axis=1), index.reshape(len(own), -1).max(axis=1)
        return np.minimum.accumulate(low[::-1])[::-1] // TILE, np.maximum.accumulate(high) // TILE + 1

    def _taps(self, step: Step, axis: int) -> Taps:
        size_in, size_out, padded = (
            self.pixels(step.source)[axis],
            self.pixels(step)[axis],
            self.tiles(step)[axis] * TILE,
        )
        if isinstance(step, Conv):
            index = np.arange((padded - 1) * step.stride[axis] + step.kernel[axis]) - step.pad[axis]
            return Taps(
                index.clip(0, size_in - 1) if step.edge else np.where(index < size_in, index.clip(OUTSIDE), OUTSIDE)
            )
        positions = np.arange(padded).clip(0, size_out - 1)
        if isinstance(step, Resample):
            index, weight = (step.rows, step.columns)[axis](size_in, size_out)
            return Taps(index[positions], weight[positions].astype(np.float32).view(np.uint32))
        assert isinstance(step, Shuffle)
        index, phase = np.divmod(positions // (step.cell if isinstance(step, Mask) else 1), step.block)
        return Taps(index, phase * step.channels * (1 if axis else step.block))
