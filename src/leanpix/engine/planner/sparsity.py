"""Recognises a masked Conv in the plain operators that spell it.

With r an activated Conv, n a narrower one, and m a mask (a comparison, perhaps shuffled or enlarged):

    r * m                                            no channel is dense
    concat(r[:d], r[d:] * m)                         d channels are computed everywhere
    concat(r[:d] * m + n * (1 - m), r[d:] * m)       off the mask, they come from n

What is spelt otherwise still gives the right answer, with no work skipped.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leanpix.engine.plan import Channels, Conv, Formula, Gate, Mask, Pointwise, Shuffle, Step, single
from leanpix.engine.planner.algebra import Enlarge, View, like


class _Binary(NamedTuple):
    source: Step
    block: int
    cell: int
    inverted: bool


class Recogniser:
    """Remembers the masks that it has found, so that each is worked out once for all its layers."""

    def __init__(self) -> None:
        self.masks: dict[Step, Mask] = {}

    def gated(self, step: Step) -> Conv | None:
        """The gated Conv that `step` equals, if it has one of the forms above."""
        if found := self._masked(step):
            return _gate([found[0]], Gate(found[1], 0))
        if choice := self._choice(step):
            return _gate([choice[0]], choice[1])
        if not isinstance(step, View) or len(step.sources) != 2 or not (found := self._masked(step.sources[1].step)):
            return None
        (sparse, mask), dense = found, step.source
        first, gate = self._choice(dense) or (_channels(dense), Gate(mask, dense.channels))
        return _gate([first, sparse], gate) if gate.mask is mask else None

    def _masked(self, step: Step) -> tuple[Channels, Mask] | None:
        """x * m."""
        for x, other in _either_way(step, "mul"):
            if (found := _binary(other)) and not found.inverted and single not in (x.height, other.height):
                fresh = Mask(sources=(found.source.whole,), block=found.block, cell=found.cell, **like(other))
                return _channels(x), self.masks.setdefault(other, fresh)
        return None

    def _choice(self, step: Step) -> tuple[Channels, Gate] | None:
        """x * m + n * (1 - m)."""
        for on, off in _either_way(step, "add"):
            for narrow, complement in _either_way(off, "mul"):
                match self._masked(on), _activated(narrow):
                    case (x, mask), Conv() as conv if conv.channels == x.count:
                        if _binary(complement) == _Binary(mask.source, mask.block, mask.cell, inverted=True):
                            return x, Gate(mask, x.count, conv)
        return None


def _gate(parts: list[Channels], gate: Gate) -> Conv | None:
    """The gated Conv, if `parts` are all the channels of one activated Conv, in order."""
    wide = parts[0].step
    in_order = [part.start for part in parts] + [wide.channels] == [0] + [part.stop for part in parts]
    conv = _activated(wide) if in_order and parts[-1].step is wide else None
    return conv and replace(conv, gate=gate)


def _either_way(step: Step, operation: str) -> list[tuple[Step, Step]]:
    """The two maps that `step` joins by `operation`, in both orders."""
    match step:
        case Pointwise(epilogue=Formula(found, (Step() as a, Step() as b))) if found == operation:
            return [(a, b), (b, a)]
    return []


def _channels(step: Step) -> Channels:
    return step.sources[0] if isinstance(step, View) and len(step.sources) == 1 else step.whole


def _activated(step: Step) -> Conv | None:
    """The Conv with its activation as the epilogue, if `step` is one."""
    match step:
        case Conv():
            return step
        case Pointwise(epilogue=Formula(operation, operands), operands=[inner]) if inner.channels == step.channels:
            if conv := _activated(inner):
                chained = tuple(conv.epilogue if each is inner else each for each in operands)
                return replace(conv, epilogue=Formula(operation, chained))
    return None


def _binary(step: Step) -> _Binary | None:
    """How `step` follows from a comparison, if it is a mask or the complement of one."""
    block, cell, inverted = 1, 1, False
    while step.channels == block * block:
        match step:
            case Pointwise(epilogue=Formula("positive")):
                return _Binary(step, block, cell, inverted)
            case Pointwise(epilogue=Formula("sub", (np.ndarray() as one, Step() as inner))) if (one == 1).all():
                step, inverted = inner, not inverted
            case Enlarge(filter=found) if block == 1 and found.kernel.shape[1] == 1 and found.before == 0:
                step, cell = step.source, cell * found.up
            case Shuffle(block=side) if block == 1:
                step, block = step.source, side
            case _:
                break
    return None
