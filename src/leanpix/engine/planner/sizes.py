"""The arithmetic that a graph does on its own sizes, to pad to a multiple or to resize one map like another.

Shape tensors are numpy arrays of objects: plain numbers, and `Size`s that depend on the picture.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanpix.engine.plan import Extent, Unsupported


@dataclass(frozen=True)
class Size:
    """A number that follows from the picture's height (axis 0) or width (axis 1)."""

    axis: int
    extent: Extent


def extent_of(function: Callable[..., Any], *terms: Any) -> Extent:
    """The extent `function(*terms)`, where each term is a number or an extent."""

    @functools.lru_cache(maxsize=8)  # a deep network asks each extent many times over
    def extent(size: int) -> int:
        return function(*(term(size) if callable(term) else term for term in terms))

    return extent


def along(axis: int, value: Any) -> Any:
    """An entry of a shape tensor as a term for `extent_of`."""
    if not isinstance(value, Size):
        return value
    if value.axis != axis:
        raise Unsupported("a height that depends on a width")
    return value.extent


def compute(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Apply `function` to each entry of some shape tensors."""

    def entry(*values: Any) -> Any:
        axis = next((value.axis for value in values if isinstance(value, Size)), None)
        if axis is None:
            return function(*values)
        return Size(axis, extent_of(function, *(along(axis, value) for value in values)))

    return np.asarray(np.frompyfunc(entry, len(arrays), 1)(*arrays), dtype=object)


def _divide(a: float, b: float) -> float:
    return int(a / b) if isinstance(a, int) and isinstance(b, int) else a / b


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Min": min,
    "Max": max,
    "Floor": lambda value: float(math.floor(value)),
    "Ceil": lambda value: float(math.ceil(value)),
}
