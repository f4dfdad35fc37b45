"""Runs a plan's passes on threads."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from leanpix.engine.backend import Progress
from leanpix.engine.cpu.dispatch import compiled
from leanpix.engine.cpu.memory import Keeper, address_of
from leanpix.engine.cpu.passes import Work, passes_of
from leanpix.engine.cpu.program import Program
from leanpix.engine.cpu.records import Picture
from leanpix.engine.plan import Plan

_NAP = 5e-5  # seconds; the thread that is being waited for may need this core


class CpuBackend:
    """A `Backend` that uses at most `threads` cores in all: callers on several threads take turns.

    With `integers`, the larger Convs multiply in 16 bits. The memory of the last picture is kept for the next.
    """

    def __init__(self, plan: Plan, threads: int, integers: bool = False) -> None:
        self._plan, self._threads, self._integers = plan, threads, integers
        self._advance = compiled()
        self._weights = Keeper()
        self._program: Program | None = None
        self._lock = threading.Lock()

    def run(self, image: np.ndarray, result: np.ndarray, white: float, progress: Progress = None) -> None:
        with self._lock:
            self._run(image, result, white, progress)

    def masks(self, image: np.ndarray, result: np.ndarray, white: float) -> list[np.ndarray]:
        with self._lock:
            return self._run(image, result, white, None).masks()

    @functools.cached_property
    def _works(self) -> list[Work]:
        return passes_of(self._plan, self._integers, self._weights)

    def _program_for(self, height: int, width: int) -> Program:
        size = self._plan.fit(height, width)
        if self._program is None or self._program.size != size:
            spare, self._program = self._program.memory if self._program else None, None
            self._program = Program(self._plan, self._works, size, self._threads, spare)
        return self._program

    def _run(self, image: np.ndarray, result: np.ndarray, white: float, progress: Progress) -> Program:
        height, width, _ = image.shape
        program, level = self._program_for(height, width), np.array([white], np.float32)
        addresses = address_of(image), address_of(result)
        program.picture[:] = Picture(*addresses, height, width, self._plan.scale, image.itemsize, address_of(level))
        program.positions[:] = 0
        # The tables hold bare addresses, so each thread keeps the arrays alive, even if the caller is long gone.
        work = functools.partial(self._work, program, (image, result, level), stop := threading.Event())
        with ThreadPoolExecutor(program.threads) as pool:
            try:
                helpers = [pool.submit(work, thread, None) for thread in range(1, program.threads)]
                work(0, progress)
                for helper in helpers:
                    helper.result()
            except BaseException:
                stop.set()
                self._program = None
                raise
        return program

    def _work(self, program: Program, _: object, stop: threading.Event, thread: int, progress: Progress) -> None:
        """Run one thread's rounds. Coming back to Python between them lets Ctrl-C through."""
        scratch, count = program.scratches[thread], program.pass_count
        for turn in range(thread, program.rounds, program.threads):
            index = 0
            while not stop.is_set() and (index := self._advance(program.passes, index, count, turn, scratch)) < count:
                time.sleep(_NAP)
            if progress:
                progress((turn + 1) / program.rounds)
