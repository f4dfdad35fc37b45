"""When each pass computes which rows, and how many rows of each map must be kept meanwhile.

The picture is run in rounds. In each, every pass in turn computes a band of rows, just far enough ahead of its readers
for their halos. No row is computed twice, so no seam can show. A map lives in a ring that holds only the rows still
needed, so memory does not grow with the picture's height. Only what must outlast a Mean is kept whole.

Threads take whole rounds, one behind the other, and a pass runs its rounds in order. Whichever thread is free takes
the next round, so they are balanced by the work that the masks really leave.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from leanpix.engine.plan import Step


class Read(NamedTuple):
    """For each tile row of a pass, the first tile row of `step` that it needs, and the one after the last."""

    step: Step
    first: np.ndarray
    stop: np.ndarray


@dataclass(frozen=True)
class Task:
    """A pass, as far as scheduling goes: it goes through `rows` tile rows, and writes the map of `step`."""

    step: Step
    phase: int
    rows: int
    reads: list[Read]


@dataclass
class Ring:
    """Room for `slots` rows of `row_bytes` each. It serves maps one after the other, each from its `starts`."""

    row_bytes: int
    written: np.ndarray
    dropped: np.ndarray
    slots: int
    starts: dict[Step, int] = field(default_factory=dict)


def schedule(tasks: list[Task], rounds: int) -> np.ndarray:
    """done[task, round]: its rows that are finished before that round. A phase takes about `rounds` rounds."""
    phases = []
    for phase in range(tasks[-1].phase + 1):
        members = [index for index, task in enumerate(tasks) if task.phase == phase]
        done = np.zeros((len(tasks), 2 * rounds + len(members)), np.int64)
        done[: members[0]] = np.array([task.rows for task in tasks[: members[0]]])[:, None]
        _pull(tasks, members, rounds, done)
        phases.append(done[:, done[members].any(axis=0)])
    return np.hstack([np.zeros((len(tasks), 1), np.int64), *phases])


def _pull(tasks: list[Task], members: list[int], rounds: int, done: np.ndarray) -> None:
    """Work back from the end: each task runs as late as its readers allow, but no faster than its even pace."""
    time = np.arange(done.shape[1])
    wanted: dict[Step, np.ndarray] = defaultdict(lambda: 0 * time)
    for index in reversed(members):
        task = tasks[index]
        wanted[task.step][-1] = task.rows
        pace = -(-task.rows // rounds) if task.rows >= rounds else task.rows / rounds
        line = np.maximum.accumulate((wanted[task.step] - pace * time)[::-1])[::-1] + pace * time
        done[index] = np.maximum(np.floor(line + 1e-6), wanted[task.step])
        for read in task.reads:
            wanted[read.step] = np.maximum(wanted[read.step], np.append(0, read.stop)[done[index]])


def rings(tasks: list[Task], done: np.ndarray, shapes: dict[Step, tuple[int, int]], threads: int) -> list[Ring]:
    """Rings for the maps in `shapes` (tile rows, bytes a row). A map follows another in its ring if that saves room."""
    dropped = {step: np.full(done.shape[1], rows) for step, (rows, _) in shapes.items()}
    written = {}
    for task, progress in zip(tasks, done, strict=True):
        if task.step in shapes:
            written[task.step] = np.minimum(progress, shapes[task.step][0])
            dropped[task.step] = np.minimum(dropped[task.step], progress * shapes[task.step][0] // task.rows)
        for read in task.reads:
            if read.step in shapes:
                dropped[read.step] = np.minimum(
                    dropped[read.step], np.append(read.first, shapes[read.step][0])[progress]
                )
    found: list[Ring] = []
    for step, (rows, row_bytes) in shapes.items():
        own = Ring(row_bytes, written[step], dropped[step], _slots(written[step], dropped[step], threads), {step: 0})
        joined = [
            (both.slots - ring.slots, index, both)
            for index, ring in enumerate(found)
            if (both := _join(ring, own, threads))
        ]
        growth, index, both = min(joined, default=(rows, 0, own), key=lambda option: option[:2])
        if growth < own.slots:
            found[index] = both
        else:
            found.append(own)
    return found


def _slots(written: np.ndarray, dropped: np.ndarray, threads: int) -> int:
    """The most rows that are alive at once, when `threads` rounds are under way."""
    return int((np.append(written, [written[-1]] * threads)[threads:] - dropped).max())


def _join(ring: Ring, later: Ring, threads: int) -> Ring | None:
    """The two as one stream of rows, if the first is wholly written before the second begins."""
    total = ring.written[-1]
    if ring.row_bytes != later.row_bytes or (ring.written[:-1][later.written[1:] > 0] < total).any():
        return None
    written, dropped = ring.written + later.written, np.where(ring.dropped < total, ring.dropped, total + later.dropped)
    starts = ring.starts | dict.fromkeys(later.starts, int(total))
    return Ring(ring.row_bytes, written, dropped, _slots(written, dropped, threads), starts)
