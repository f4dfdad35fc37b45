"""Runs a plan's passes on threads."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from leanpix.engine.cpu.dispatch import compiled
from leanpix.engine.cpu.memory import Keeper, address_of
from leanpix.engine.cpu.passes import passes_of
from leanpix.engine.cpu.program import Program
from leanpix.engine.cpu.records import Picture
from leanpix.engine.plan import Plan

_NAP = 5e-5


class CpuBackend:
    """A `Backend` that uses at most `threads` cores in all: callers on several threads take turns."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self._plan, self._threads, self._keeper = plan, threads, Keeper()
        self._works = passes_of(plan, self._keeper)
        self._advance = compiled()
        self._program: Program | None = None
        self._lock = threading.Lock()

    def run(self, image: np.ndarray, result: np.ndarray, white: float) -> None:
        with self._lock:
            self._run(image, result, white)

    def masks(self, image: np.ndarray, result: np.ndarray, white: float) -> list[np.ndarray]:
        with self._lock:
            return self._run(image, result, white).masks()

    def _program_for(self, height: int, width: int) -> Program:
        size = self._plan.fit(height, width)
        if self._program is None or self._program.size != size:
            spare, self._program = self._program and self._program.memory, None
            self._program = Program(self._plan, self._works, size, self._threads, spare)
        return self._program

    def _run(self, image: np.ndarray, result: np.ndarray, white: float) -> Program:
        height, width, _ = image.shape
        program, level = self._program_for(height, width), np.array([white], np.float32)
        addresses = address_of(image), address_of(result)
        program.picture[:] = Picture(*addresses, height, width, self._plan.scale, image.itemsize, address_of(level))
        program.progress[:] = 0
        rounds, stop = iter(range(program.rounds)), threading.Event()
        with ThreadPoolExecutor(program.threads) as pool:
            helpers = [pool.submit(self._work, program, rounds, scratch, stop) for scratch in program.scratches[1:]]
            self._work(program, rounds, program.scratches[0], stop)
        for helper in helpers:
            helper.result()
        return program

    def _work(self, program: Program, rounds: Iterator[int], scratch: int, stop: threading.Event) -> None:
        """Take rounds until there are none. Coming back to Python between them lets Ctrl-C through."""
        try:
            for turn in rounds:
                index = 0
                while not stop.is_set():
                    index = self._advance(program.passes, index, program.pass_count, turn, scratch)
                    if index == program.pass_count:
                        break
                    time.sleep(_NAP)
        except BaseException:
            stop.set()
            raise
