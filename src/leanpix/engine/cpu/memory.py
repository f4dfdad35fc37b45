"""Arrays that kernels reach by address."""

import numpy as np

from leanpix.engine.cpu.host import LINE


def aligned(size: int, zeroed: bool = True) -> np.ndarray:
    """`size` bytes that start on a cache line. A vector that starts within them can be read whole."""
    raw = (np.zeros if zeroed else np.empty)(size + 2 * LINE, np.uint8)
    return raw[-address_of(raw) % LINE :][:size]


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Keeper:
    """Gives the addresses of arrays, and keeps them alive for as long as it lives."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []

    def keep(self, array: np.ndarray) -> int:
        self._arrays.append(np.ascontiguousarray(array))
        return address_of(self._arrays[-1])

    def records(self, records: list) -> int:
        return self.keep(np.array(records, np.int64))

    def floats(self, values: np.ndarray | list[float], length: int = 0) -> int:
        """Aligned float32, with zeros added up to `length`."""
        flat = np.ravel(values)
        copy = aligned(4 * max(length, len(flat))).view(np.float32)
        copy[: len(flat)] = flat
        return self.keep(copy)
