"""Arithmetic on sizes that are known only at run time. A size is a whole number times symbols, as in "2*h*w"."""

from collections import Counter
from collections.abc import Iterable, Sequence

from leanpix.graph.values import Dim

FOUND = "?"
"""Starts a symbol of which nothing is known: it may depend on the data, and may be 0."""


def product(sizes: Iterable[Dim]) -> Dim:
    """The product of `sizes`, always spelt the same way."""
    number, symbols = 1, []
    for size in sizes:
        factor, names = _factors(size)
        number *= factor
        symbols += names
    return _spell(number, symbols)


def quotient(size: Dim, divisor: Dim) -> Dim | None:
    """`size / divisor`, where that is sure to be whole."""
    (top, above), (bottom, below) = _factors(size), _factors(divisor)
    if bottom == 0 or top % bottom or Counter(below) - Counter(above):
        return None
    return _spell(top // bottom, list((Counter(above) - Counter(below)).elements()))


def reshape_target(old: Sequence[Dim] | None, new: Sequence[Dim] | None) -> list[int] | None:
    """A constant shape with which Reshape turns `old` into `new` at every size, if there is one."""
    if new is None or 0 in new:
        return None
    free = [axis for axis, size in enumerate(new) if isinstance(size, str)]
    copied = [axis for axis in free if old is not None and axis < len(old) and old[axis] == new[axis]]
    rest = len(free) - len(copied)
    # Beside a size that turns out to be 0, such as a count of detections, -1 has no meaning.
    if rest > 1 or (rest and any(FOUND in str(new[axis]) for axis in copied)):
        return None
    return [size if isinstance(size, int) else 0 if axis in copied else -1 for axis, size in enumerate(new)]


def _factors(size: Dim) -> tuple[int, list[str]]:
    if not isinstance(size, str):
        return int(size), []
    first, *others = parts = size.split("*")
    return (int(first), others) if first.lstrip("-").isdigit() else (1, parts)


def _spell(number: int, symbols: list[str]) -> Dim:
    if not symbols or number == 0:
        return number
    return "*".join(([] if number == 1 else [str(number)]) + sorted(symbols))
