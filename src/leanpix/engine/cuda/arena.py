"""All the buffers of a picture in one block of memory, where each takes the place of those that are finished with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from leanpix.engine.cuda.formats import round_up

_ALIGNMENT = 256


@dataclass(frozen=True, eq=False)
class Buffer:
    """Room for `rows` of a map, each of `row_length` values."""

    rows: range
    row_length: int
    dtype: torch.dtype

    def part(self, rows: range) -> "Part":
        assert self.rows.start <= rows.start and rows.stop <= self.rows.stop
        return Part(self, rows)

    @property
    def whole(self) -> "Part":
        return Part(self, self.rows)

    @property
    def values(self) -> int:
        return len(self.rows) * self.row_length


@dataclass(frozen=True)
class Part:
    """Some rows of a buffer: what a kernel is given in place of a pointer until there is an arena."""

    buffer: Buffer
    rows: range


class Layout:
    """Where each buffer starts, given the buffers that each of a series of events touches. `size` is in bytes."""

    def __init__(self, events: Sequence[Iterable[Buffer]]) -> None:
        touched = [(time, buffer) for time, event in enumerate(events) for buffer in event]
        last = {buffer: time for time, buffer in touched}
        self.places: dict[Buffer, range] = {}
        alive: list[Buffer] = []
        for time, buffer in touched:
            if buffer not in self.places:
                alive = [other for other in alive if last[other] >= time]
                self.places[buffer] = _first_gap([self.places[other] for other in alive], buffer)
                alive.append(buffer)
        self.size = max(place.stop for place in self.places.values())

    def view(self, arena: torch.Tensor, part: Part) -> torch.Tensor:
        """The part as a flat tensor in `arena`, a tensor of at least `size` bytes."""
        buffer = part.buffer
        row_bytes = buffer.row_length * buffer.dtype.itemsize
        start = self.places[buffer].start + (part.rows.start - buffer.rows.start) * row_bytes
        return arena[start : start + len(part.rows) * row_bytes].view(buffer.dtype)


def _first_gap(taken: list[range], buffer: Buffer) -> range:
    start, size = 0, round_up(buffer.values * buffer.dtype.itemsize, _ALIGNMENT)
    for place in sorted(taken, key=lambda place: place.start):
        if start + size <= place.start:
            break
        start = place.stop
    return range(start, start + size)
