"""How large a result is, and which passes of a network get there."""

import itertools
import math
from collections.abc import Collection, Sequence

from leanpix.errors import UsageError
from leanpix.media.arrays import Size
from leanpix.media.formats import MAX_PIXELS

MAX_SCALE = 64
# Another pass costs 4 to 16 times all before it, so a shortfall this small is left to bicubic.
_TOLERATED_STRETCH = 1.125


def check_scale(scale: float) -> None:
    """Refuse what is no enlargement, or past the limit."""
    if not 1 <= scale <= MAX_SCALE:
        raise UsageError(f"the scale must be from 1 to {MAX_SCALE}, not {scale:g}")


def check_sides(width: int | None, height: int | None) -> None:
    """Refuse a wanted width or height that no picture can have."""
    for name, side in (("width", width), ("height", height)):
        if side is not None and not (1 <= side <= MAX_PIXELS and side == int(side)):
            raise UsageError(f"the {name} must be a whole number from 1 to {MAX_PIXELS:,}, not {side}")


def result_size(size: Size, scale: float, width: int | None, height: int | None) -> Size:
    """The size at `scale`, or else the largest of the same shape within the wanted width and height."""
    check_sides(width, height)
    factor = min((wanted / side for wanted, side in zip((width, height), size, strict=True) if wanted), default=scale)
    return max(1, math.floor(size[0] * factor + 0.5)), max(1, math.floor(size[1] * factor + 0.5))


def passes(factor: float, scales: Collection[int]) -> tuple[int, ...]:
    """The fewest passes that reach `factor`, with the least to spare; small ones first, which is cheaper."""
    largest = max(scales)
    if largest == 1:  # a network that restores and does not enlarge
        return (1,)
    if factor <= 1:
        return ()
    count = max(1, math.ceil(math.log(factor / _TOLERATED_STRETCH, largest)))
    choices = sorted(itertools.combinations_with_replacement(sorted(scales), count), key=math.prod)
    return next((choice for choice in choices if math.prod(choice) >= factor), choices[-1])


def stretches(steps: Sequence[int]) -> list[tuple[float, float]]:
    """Where each pass starts and ends, as shares of the whole time: a pass costs as much as it has input pixels."""
    costs = [math.prod(steps[:place]) ** 2 for place in range(len(steps))]
    return (
        list(itertools.pairwise(done / sum(costs) for done in itertools.accumulate(costs, initial=0))) if steps else []
    )
