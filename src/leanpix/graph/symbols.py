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


class Derived:
    """Symbols for (size + added) // divisor, which is what pads and strides make of a free size.

    Steps are merged, so a size gets one symbol whether Convs led to it or an exporter's formula did.
    """

    def __init__(self) -> None:
        self._symbols: dict[tuple[Dim, int, int], str] = {}
        self._recipes: dict[Dim, tuple[Dim, int, int]] = {}

    def size(self, size: Dim, added: int, divisor: int = 1) -> Dim:
        """(size + added) // divisor."""
        if isinstance(size, int):
            return (size + added) // divisor
        base, offset, step = self._recipes.get(size, (size, 0, 1))
        recipe = base, offset + added * step, step * divisor
        if 0 <= recipe[1] < recipe[2] and (exact := quotient(base, recipe[2])) is not None:
            return exact
        symbol = self._symbols.setdefault(recipe, f"size.{len(self._symbols)}")
        self._recipes[symbol] = recipe
        return symbol

    def least(self, size: Dim) -> int:
        """A lower bound where that is 0 or more, and otherwise some negative number."""
        number, symbols = _factors(size)
        for symbol in symbols:
            bound = 0 if FOUND in symbol else 1
            if symbol in self._recipes:
                base, offset, step = self._recipes[symbol]
                bound = -1 if (lowest := self.least(base)) < 0 else (lowest + offset) // step
            if min(number, bound) < 0:
                return -1
            number *= bound
        return number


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
