"""The device-neutral plan: a network as a list of fused steps, for a picture of any size.

A step is also the feature map that it produces: float32, `height(H)` by `width(W)` by `channels` for an H by W input.
It computes a raw result from its `sources`, then applies its `epilogue`, an element-wise formula, before storing.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

Extent = Callable[[int], int]
"""A map's size along one axis, given the input's size along that axis."""

Sampler = Callable[[int, int], tuple[np.ndarray, np.ndarray]]
"""(size in, size out) -> input positions, all within the axis, and their weights; both [size out, taps]."""

TILE = 4
"""The side of the squares of pixels by which masked work is skipped and counted."""

_MOST_PADDING = 256


def single(_: int) -> int:
    """The extent of a global mean and of what is computed from it. In a formula, such a map is broadcast."""
    return 1


class Raw(enum.Enum):
    RESULT = enum.auto()


RESULT = Raw.RESULT
"""In an epilogue, the step's own raw result."""


@dataclass(frozen=True, eq=False)
class Formula:
    """An element-wise operation. Formulas may share a part, which then needs computing only once.

    Of two operands: add, sub, mul, div, max, min, and leaky (a if a > 0 else a * b).
    Of one: sigmoid, silu, exp, erf, sqrt, abs, and positive (1 if a > 0 else 0).
    An array is one float32 constant for each channel. A step of one channel, or of extent `single`, is broadcast.
    """

    operation: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Channels:
    """Channels `start` to `stop` of a step's map."""

    step: Step
    start: int
    stop: int

    @property
    def count(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Step:
    name: str
    channels: int
    height: Extent
    width: Extent
    sources: tuple[Channels, ...] = ()
    epilogue: Operand = RESULT

    @property
    def whole(self) -> Channels:
        return Channels(self, 0, self.channels)

    @property
    def source(self) -> Step:
        """The only source, for the kinds of step that read all of one map."""
        return self.sources[0].step

    @property
    def operands(self) -> list[Step]:
        """The maps that the epilogue reads."""
        return [part for part in walk(self.epilogue) if isinstance(part, Step)]

    @property
    def needs(self) -> list[Step]:
        """Every step that must come before this one."""
        return [source.step for source in self.sources] + self.operands

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


Operand = Formula | Step | Raw | np.ndarray


def walk(operand: Operand) -> Iterator[Operand]:
    """Each distinct part of a formula, operands before what is computed from them."""
    seen = set()

    def visit(part: Operand) -> Iterator[Operand]:
        if id(part) not in seen:
            seen.add(id(part))
            for inner in part.operands if isinstance(part, Formula) else ():
                yield from visit(inner)
            yield part

    return visit(operand)


class Load(Step):
    """The picture, in 0..1. Where the map is larger than the picture, its last row and column repeat."""


class Pointwise(Step):
    """An epilogue alone, with no raw result."""


class Mean(Step):
    """The mean of each channel. It needs its whole source, so what follows cannot start earlier. No epilogue."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Resample(Step):
    """A separable filter, as in Resize and pooling: the weighted sum of the taps, or else their `maximum`."""

    rows: Sampler
    columns: Sampler
    maximum: bool = False


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Shuffle(Step):
    """Depth to space: out[y, x, c] = source[y // block, x // block, (y % block * block + x % block) * channels + c].

    The map may be smaller than `block` times the source, which crops it.
    """

    block: int


class Store(Shuffle):
    """The last step: a Shuffle that writes the result picture. No epilogue."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mask(Shuffle):
    """One bit a pixel, which only gates read: on at (y, x) if the shuffled source is positive at (y, x) // cell."""

    cell: int


@dataclass(frozen=True, eq=False)
class Gate:
    """Confines a Conv to a mask. Off the mask, all but the first `dense` channels are zero.

    Those come from `narrow`, a smaller Conv that is no step of its own, or from the Conv itself if there is none.
    The choice is made after the epilogue.
    """

    mask: Mask
    dense: int
    narrow: Conv | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Conv(Step):
    """A convolution over its sources, side by side, which all have one size. `weight` is [out, in, height, width].

    Output (y, x) reads from (y * stride - pad, x * stride - pad) on. Outside the source lie zeros, or its `edge`.
    """

    weight: np.ndarray
    bias: np.ndarray
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    edge: bool = False
    gate: Gate | None = None

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.weight.shape[2:]

    @property
    def is_pointwise(self) -> bool:
        return (self.kernel, self.stride, self.pad) == ((1, 1), (1, 1), (0, 0))

    @property
    def needs(self) -> list[Step]:
        if self.gate is None:
            return super().needs
        return super().needs + [self.gate.mask] + (self.gate.narrow.needs if self.gate.narrow else [])


def gate_of(step: Step) -> Gate | None:
    return step.gate if isinstance(step, Conv) else None


@dataclass(frozen=True, eq=False)
class Plan:
    """Steps in an order that can be run, the Store last.

    A step's phase counts the Means that it waits for; steps are sorted by it. `ties` holds, for the heights and then
    the widths, the pairs of extents that the network takes to be equal.
    """

    steps: tuple[Step, ...]
    phases: dict[Step, int]
    ties: tuple[list[tuple[Extent, Extent]], list[tuple[Extent, Extent]]]
    scale: int

    @property
    def store(self) -> Store:
        last = self.steps[-1]
        assert isinstance(last, Store)
        return last

    @property
    def masks(self) -> list[Mask]:
        return [step for step in self.steps if isinstance(step, Mask)]

    def fit(self, height: int, width: int) -> tuple[int, int]:
        """The size to run a picture at: its own, unless the network needs a larger or an even one, say.

        Back ends pass this size to the extents. Load pads the picture, and Store writes only `scale` times its size.
        """
        return self._fit(height, 0), self._fit(width, 1)

    def _fit(self, size: int, axis: int) -> int:
        extents = {(step.height, step.width)[axis] for step in self.steps}
        for larger in range(size, size + _MOST_PADDING):
            if all(extent(larger) > 0 for extent in extents) and all(
                a(larger) == b(larger) for a, b in self.ties[axis]
            ):
                return larger
        raise Unsupported("maps whose sizes do not agree, or an output that is no whole multiple of its input")


class Unsupported(Exception):
    """The model holds something that no plan can express. The message names it."""
