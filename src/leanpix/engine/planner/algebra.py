"""Making steps, and the identities that keep work at low resolution.

f(Shuffle(a), Shuffle(b)) = Shuffle(f(a, b)), and a Resize by a whole factor is a Shuffle of an edge-padded Conv. So the
bicubic skip and all else that follows the pixel shuffle runs before it, in vectors that are full.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from leanpix.engine.plan import Channels, Conv, Extent, Formula, Pointwise, Resample, Shuffle, Step, Unsupported, single
from leanpix.graph.lowering.weights import Periodic


class View(Step):
    """Its sources side by side: a Concat or a Slice of channels. Convs read through it, so it is in no plan."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Enlarge(Resample):
    """A Resize by a whole factor, which repeats one short filter on both axes."""

    filter: Periodic


def like(step: Step, **changes: Any) -> dict[str, Any]:
    """The fields of a new step with the name and the shape of `step`."""
    return {"name": step.name, "channels": step.channels, "height": step.height, "width": step.width} | changes


def copy_of(sources: Sequence[Channels], name: str, order: np.ndarray | None = None) -> Conv:
    """The given channels, in the given order, as a map of their own: a 1x1 Conv that picks them."""
    weight = np.eye(sum(source.count for source in sources), dtype=np.float32)
    weight = weight if order is None else weight[order]
    shape = like(sources[0].step, name=name, channels=len(weight))
    return Conv(sources=tuple(sources), weight=weight[..., None, None], bias=np.zeros(len(weight), np.float32), **shape)


def reorder(step: Step, order: np.ndarray) -> Step:
    """Channels `order` of a map, by reordering the weights that make it where that is possible."""
    if np.array_equal(order, np.arange(step.channels)):
        return step
    if isinstance(step, Conv):
        return replace(step, weight=step.weight[order], bias=step.bias[order], channels=len(order))
    if isinstance(step, Pointwise) and isinstance(formula := step.epilogue, Formula) and len(step.operands) == 1:
        inner = reorder(step.operands[0], order)
        operands = tuple(each[order] if isinstance(each, np.ndarray) else inner for each in formula.operands)
        return replace(step, epilogue=Formula(formula.operation, operands), channels=len(order))
    return copy_of([step.whole], step.name, order)


def sliced(step: Step, start: int, stop: int) -> Step:
    """Channels `start` to `stop` of a map."""
    if (start, stop) == (0, step.channels):
        return step
    if type(step) is Shuffle:
        order = np.arange(step.source.channels).reshape(-1, step.channels)[:, start:stop].ravel()
        return replace(step, sources=(reorder(step.source, order).whole,), channels=stop - start)
    return View(sources=(Channels(step, start, stop),), **like(step, channels=stop - start))


def _unshuffled(operand: Step | np.ndarray, block: int, channels: int) -> Step | np.ndarray | None:
    """What gives `operand` when it is shuffled, if that is known."""
    if isinstance(operand, np.ndarray):
        return np.tile(operand, block * block)
    if operand.channels != channels:
        return None
    if type(operand) is Shuffle and operand.block == block:
        return operand.source
    if isinstance(operand, Enlarge) and operand.filter.up == block:
        taps, source = operand.filter.kernel, operand.source
        weight = np.einsum("iy,jx,oc->ijocyx", taps, taps, np.eye(channels)).astype(np.float32)
        weight = weight.reshape(-1, *weight.shape[3:])
        return Conv(
            sources=(source.whole,),
            weight=weight,
            bias=np.zeros(len(weight), np.float32),
            pad=(operand.filter.before, operand.filter.before),
            edge=True,
            **like(source, name=operand.name, channels=len(weight)),
        )
    return None


@dataclass
class Algebra:
    """Makes the steps that join several maps, and remembers which extents that took to be equal."""

    ties: tuple[list[tuple[Extent, Extent]], list[tuple[Extent, Extent]]] = field(default_factory=lambda: ([], []))
    name: str = ""

    def apply(self, operation: str, *given: Step | np.ndarray | float) -> Step:
        """An element-wise step. Constants are scalars, or hold one value a channel."""
        maps = [each for each in given if isinstance(each, Step)]
        channels = max(each.channels if isinstance(each, Step) else np.size(each) for each in given)
        if any(each.channels not in (1, channels) for each in maps):
            raise Unsupported("channels that do not match")
        operands = [
            each if isinstance(each, Step) else np.broadcast_to(np.ravel(each), channels).astype(np.float32)
            for each in given
        ]
        shape = like(self._tie([each for each in maps if each.height is not single] or maps), channels=channels)
        shape["name"] = self.name
        if block := next((each.block for each in maps if type(each) is Shuffle), 0):
            inner = [low for each in operands if (low := _unshuffled(each, block, channels)) is not None]
            if len(inner) == len(operands):
                return Shuffle(sources=(self.apply(operation, *inner).whole,), block=block, **shape)
        return Pointwise(epilogue=Formula(operation, tuple(operands)), **shape)

    def join(self, maps: Sequence[Step]) -> Step:
        """The maps side by side."""
        shape = like(self._tie(maps), name=self.name, channels=sum(each.channels for each in maps))
        return View(sources=tuple(each.whole for each in maps), **shape)

    def _tie(self, maps: Sequence[Step]) -> Step:
        first = maps[0]
        for other in maps[1:]:
            for ties, pair in zip(self.ties, [(first.height, other.height), (first.width, other.width)], strict=True):
                if pair[0] is not pair[1]:
                    ties.append(pair)
        return first
