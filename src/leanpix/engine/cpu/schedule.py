"""When each pass computes which rows.

The picture is run in rounds. In each, every pass in turn computes a band of rows, just far enough ahead of its readers
for their halos. No row is computed twice, so no seam can show.

Threads take the rounds in turn, one behind the other, and a pass runs its rounds in order. Neighbouring bands have
nearly the same number of active tiles, so the threads stay balanced wherever in the picture the detail lies.
"""

from collections import defaultdict
from dataclasses import dataclass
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


def rounds_for(rows: int, columns: int, threads: int) -> int:
    """How many bands to cut a picture of so many tiles into. The figures were measured on Zen 5.

    A band must repay fetching each pass's weights, and should stay in the cache. With several threads it is taller,
    since the rows at its edges travel between cores; but all threads need work, and their bands must fit in memory.
    """
    band = max(300 // columns, 3)
    if threads > 1:
        band = min(max(1500 // columns, 4), rows // (3 * threads), 16_000 // (columns * threads))
    return -(-rows // max(band, 1))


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
