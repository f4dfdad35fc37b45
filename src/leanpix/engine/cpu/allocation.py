"""Where each tile row of each map lies. A row holds memory only from when it is written until it was last read.

So memory does not grow with the picture's height, but for the maps that must outlast a Mean. Each thread reuses first
the row that it last read, which is still in its own cache.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from leanpix.engine.cpu.schedule import Task
from leanpix.engine.plan import Step


@dataclass(frozen=True)
class Extents:
    rows: int
    row_bytes: int


def allocate(
    tasks: list[Task], done: np.ndarray, maps: dict[Step, Extents], threads: int
) -> tuple[dict[Step, np.ndarray], int]:
    """The offset of every row of every map, and the bytes needed in all."""
    births, deaths = _lifetimes(tasks, done, maps)
    sizes = [each.row_bytes for each in maps.values() for _ in range(each.rows)]
    moments = np.concatenate([2 * births[step] for step in maps] + [2 * deaths[step] + 1 for step in maps])
    order = np.argsort(moments, kind="stable")
    offsets, total = [0] * len(sizes), 0
    free: dict[int, list[deque[tuple[int, int]]]] = defaultdict(lambda: [deque() for _ in range(threads)])
    for event, turn in zip(order.tolist(), (moments[order] // (2 * len(tasks))).tolist(), strict=True):
        is_death, row = divmod(event, len(sizes))
        pools = free[sizes[row]]
        own = pools[turn % threads]
        if is_death:
            own.append((offsets[row], turn))
        elif own:
            offsets[row] = own.pop()[0]
        elif other := next((pool for pool in pools if pool and pool[0][1] <= turn - threads), None):
            offsets[row] = other.popleft()[0]  # that round is surely over
        else:
            offsets[row], total = total, total + sizes[row]
    ends = np.cumsum([each.rows for each in maps.values()])
    return dict(zip(maps, np.split(np.array(offsets), ends[:-1]), strict=True)), total


def _lifetimes(
    tasks: list[Task], done: np.ndarray, maps: dict[Step, Extents]
) -> tuple[dict[Step, np.ndarray], dict[Step, np.ndarray]]:
    """When each row is first written and last used, as round * passes + pass.

    It ends in the last round that uses it, at the last pass that uses the map in any round. A pass runs its rounds in
    order, so by then the earlier rounds, on other threads, are past that pass too.
    """
    births: dict[Step, np.ndarray] = {}
    last_round: dict[Step, np.ndarray] = {}
    last_pass: dict[Step, int] = {}
    for index, (task, progress) in enumerate(zip(tasks, done, strict=True)):
        if task.step in maps and task.step not in births:
            last_round[task.step] = np.searchsorted(progress, np.arange(maps[task.step].rows), side="right") - 1
            births[task.step] = last_round[task.step] * len(tasks) + index
        last_pass[task.step] = index
        for read in (read for read in task.reads if read.step in maps):
            rows = maps[read.step].rows
            oldest_needed = np.append(read.first, rows)[progress]
            dropped = np.searchsorted(oldest_needed, np.arange(rows), side="right") - 1
            last_round[read.step], last_pass[read.step] = np.maximum(last_round[read.step], dropped), index
    return births, {step: last_round[step] * len(tasks) + last_pass[step] for step in maps}
