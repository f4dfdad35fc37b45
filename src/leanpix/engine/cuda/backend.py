"""The GPU back end: chooses the precision and the pieces for a picture, and keeps the programs for the next one."""

import itertools
import logging
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import torch

from leanpix.engine.backend import Progress
from leanpix.engine.cuda import strips
from leanpix.engine.cuda.devices import find_device
from leanpix.engine.cuda.launches import Draft, Picture
from leanpix.engine.cuda.packing import Packed
from leanpix.engine.cuda.program import Program
from leanpix.engine.plan import Mask, Mean, Plan, Step
from leanpix.errors import LeanpixError

_KEPT_JOBS = 8
_MOST_VALUES = 2**31 - 1  # in one buffer, since the kernels' offsets have 32 bits
_CENTRE = 1 << 4  # a pixel's own bit in its neighbourhood


class Job(NamedTuple):
    """All that a picture's programs depend on. `memory` is the most that they may take, in bytes."""

    picture: Picture
    half: bool
    masks: bool
    memory: int


class _Overflow(Exception):
    """A map held a value that half precision cannot."""


class CudaBackend:
    """Runs a plan on the current CUDA device, with at most `memory` bytes for maps: by default, most of what is free.

    8-bit pictures run in half precision. Deeper ones run in float32, as does a network that overflows half precision.
    """

    def __init__(self, plan: Plan, memory: int | None = None) -> None:
        self.plan, self.device = plan, find_device()
        self.memory = memory or self.device.memory()
        self.half = True
        self._packed: dict[bool, Packed] = {}
        self._programs: OrderedDict[Job, list[Program]] = OrderedDict()
        self._arena = torch.empty(0, dtype=torch.uint8)

    def run(self, image: np.ndarray, result: np.ndarray, white: float, progress: Progress = None) -> None:
        self._persist(self.job(image, white), image, result, progress)

    def masks(self, image: np.ndarray, result: np.ndarray, white: float) -> list[np.ndarray]:
        return self._persist(self.job(image, white, masks=True), image, result, None)

    def job(self, image: np.ndarray, white: float, masks: bool = False) -> Job:
        picture = Picture(image.shape[0], image.shape[1], getattr(torch, image.dtype.name), float(white))
        return Job(picture, self.half and image.dtype == np.uint8, masks, self.memory)

    def _persist(self, job: Job, image: np.ndarray, result: np.ndarray, progress: Progress) -> list[np.ndarray]:
        """Run a picture, and again with less memory or more precision for as long as it lacks them."""
        while True:
            try:
                found = self._attempt(job, image, result, progress)
            except torch.OutOfMemoryError:
                job = job._replace(memory=job.memory // 2)
                with self.device.turn():
                    self._release()
            except _Overflow:
                logging.getLogger("leanpix").warning("The model overflows half precision, so it runs in float32.")
                job, self.half = job._replace(half=False), False
            else:
                self.memory = min(self.memory, job.memory)
                return found

    def _attempt(self, job: Job, image: np.ndarray, result: np.ndarray, progress: Progress) -> list[np.ndarray]:
        means: dict[Step, np.ndarray] = {}
        masks: dict[Step, list[np.ndarray]] = {mask: [] for mask in self.plan.masks if job.masks}
        programs = self.programs(job)
        for done, program in enumerate(programs, 1):
            draft = program.draft
            given = [image[_slice(draft.picture_rows)], *(means[mean].astype(np.float32) for mean in draft.known)]
            *outputs, counters = self.device.run(program, [each.reshape(-1).view(np.uint8) for each in given])
            if counters.view(np.int32)[0]:
                raise _Overflow
            for step, part, output in zip(draft.piece.wanted, draft.outputs, outputs, strict=True):
                if isinstance(step, Mean):
                    means[step] = means.get(step, 0) + output.view(np.float32).astype(np.float64)
                elif isinstance(step, Mask):
                    masks[step].append(output.view(np.int16).reshape(len(part.rows), -1) & _CENTRE != 0)
                else:
                    result[_slice(part.rows)] = output.view(result.dtype).reshape(-1, *result.shape[1:])
            if progress:
                progress(done / len(programs))
        return [np.concatenate(parts) for parts in masks.values()]

    def programs(self, job: Job) -> list[Program]:
        """The job's programs, to be run in order. All that are kept share one arena."""
        with self.device.turn():
            if job not in self._programs:
                drafts = self._drafts(job)
                if (size := max(draft.layout.size for draft in drafts)) > len(self._arena):
                    self._release()
                    self._arena = torch.empty(size, dtype=torch.uint8, device=self.device.place)
                self._programs[job] = [Program(draft, self._arena) for draft in drafts]
                if len(self._programs) > _KEPT_JOBS:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(job)
            return self._programs[job]

    def _drafts(self, job: Job) -> list[Draft]:
        """The picture in as few pieces as fit."""
        if job.half not in self._packed:
            self._packed[job.half] = Packed(self.plan, job.half, self.device.place)
        picture, (height, _) = job.picture, self.plan.fit(job.picture.height, job.picture.width)
        for doublings in range(picture.height.bit_length() + 1):
            pieces = list(strips.cut(self.plan, height, picture.height * self.plan.scale, 2**doublings, job.masks))
            drafts = (Draft(self._packed[job.half], picture, piece, self.device.choose_block) for piece in pieces)
            fitting = list(itertools.takewhile(lambda draft: _fits(draft, job.memory), drafts))
            if len(fitting) == len(pieces):
                return fitting
        raise LeanpixError(
            f"the GPU has too little free memory for even one strip of a picture {picture.width} pixels wide; "
            "close other programs that use it, or use --device cpu"
        )

    def _release(self) -> None:
        self._programs.clear()
        self._arena = torch.empty(0, dtype=torch.uint8)
        torch.cuda.empty_cache()


def _fits(draft: Draft, memory: int) -> bool:
    return draft.layout.size <= memory and all(buffer.values <= _MOST_VALUES for buffer in draft.layout.places)


def _slice(rows: range) -> slice:
    return slice(rows.start, rows.stop)
