"""Making the results of a plan. One bad file does not stop the rest; a full disk does."""

import errno
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyvips

from leanpix.batch import store
from leanpix.batch.plan import Job, Plan, with_ending
from leanpix.batch.settings import Settings
from leanpix.errors import LeanpixError, require_extra
from leanpix.media import alpha, formats, stamp, video
from leanpix.media.arrays import Size, size_of
from leanpix.media.compare import side_by_side
from leanpix.media.overlap import overlap
from leanpix.media.picture import Frame, Picture
from leanpix.media.reading import read_picture
from leanpix.media.writing import write_picture
from leanpix.upscale import Upscaler

_LOGGER = logging.getLogger("leanpix")


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    source: Path
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    problem: str | None = None
    sizes: tuple[Size, Size] | None = None
    """The width and height before and after, when done."""
    comparison: Path | None = None


@dataclass
class _Task:
    """A job on its way through the three stages. Once it has an outcome, the rest pass it on."""

    job: Job
    place: store.Place | None = None
    comparison: store.Place | None = None
    picture: Picture | None = None
    pair: tuple[Frame, Frame] | None = None
    """A frame before and after."""
    outcome: Outcome | None = None


class Run:
    """One pass over a plan. `report` gets each outcome, and `advance` each piece of work done, in files."""

    def __init__(
        self,
        upscaler: Upscaler,
        settings: Settings,
        report: Callable[[Outcome], None] = lambda outcome: None,
        advance: Callable[[Path, float], None] = lambda source, share: None,
    ) -> None:
        self._upscaler, self._settings = upscaler, settings
        self._report, self._advance = report, advance
        self._outcomes: list[Outcome] = []

    def __call__(self, plan: Plan) -> list[Outcome]:
        """Do all jobs, and return the outcomes in the order in which they were reported."""
        for source, problem in plan.problems:
            self._record(Outcome(source, "failed", problem=problem))
        store.sweep({job.wanted.parent for job in plan.jobs})
        places = store.Store(plan.jobs, self._settings.overwrite)
        # A video overlaps its own frames, and must stay on this thread for Ctrl-C to stop it.
        workers = 1 if any(job.is_video for job in plan.jobs) else self._upscaler.callers
        overlap((self._read(job, places) for job in plan.jobs), self._enlarge, self._write, workers=workers)
        return self._outcomes

    def _record(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self._report(outcome)

    def _size(self, size: Size) -> Size:
        return self._upscaler.result_size(size, width=self._settings.width, height=self._settings.height)

    def _read(self, job: Job, places: store.Store) -> _Task:
        task = _Task(job)
        with _failing(task):
            recipe = stamp.Stamp(job.origin, self._recipe(job))
            task.place = place = places.claim(job, recipe)
            if self._settings.compare:
                beside = replace(job, wanted=with_ending(place.path, "_compare.png"), named=False)
                task.comparison = places.claim(beside, recipe)
            if place.finished and (task.comparison is None or task.comparison.finished):
                task.outcome = Outcome(job.source, "skipped", place.path)
            elif not job.is_video:
                target = formats.for_suffix(place.path.suffix)

                def admit(sizes: Sequence[Size]) -> None:
                    formats.check_fits([self._size(size) for size in sizes], target)

                task.picture = read_picture(job.source, admit)
        return task

    def _recipe(self, job: Job) -> str:
        """A hash of all that decides a result's pixels."""
        settings = self._settings
        codec = settings.codec if job.is_video else None
        parts = (self._upscaler.fingerprint, settings.label(self._upscaler.scale), settings.quality, codec)
        return stamp.digest(f"{stamp.digest_file(job.source)} {parts}".encode())

    def _enlarge(self, task: _Task) -> _Task:
        if task.outcome is None:
            self._upscaler.load()  # a missing GPU is the whole run's problem, not this file's
        with _failing(task):
            if task.picture is not None:
                self._enlarge_picture(task, task.picture)
            elif task.outcome is None and task.place is not None:
                self._enlarge_video(task, task.place)
        return task

    def _enlarge_picture(self, task: _Task, picture: Picture) -> None:
        def enlarge(pixels: np.ndarray) -> np.ndarray:
            reported = 0.0

            def progress(share: float) -> None:
                nonlocal reported
                self._advance(task.job.source, (share - reported) / len(picture.frames))
                reported = share

            result = self._upscaler.to_size(pixels, self._size(size_of(pixels)), progress)
            progress(1)
            return result

        task.picture = picture.map(enlarge)
        task.pair = picture.frames[0], task.picture.frames[0]

    def _enlarge_video(self, task: _Task, place: store.Place) -> None:
        require_extra("video", "upscaling video", "av")
        from leanpix.media.video import decoding, encoding, transcode

        settings = self._settings
        clip = decoding.probe(task.job.source)
        size = self._size(clip.size[::-1])[::-1] if clip.turned else self._size(clip.size)
        container = video.CONTAINERS[place.path.suffix.lower()]
        chosen = encoding.choose(clip, size, container, settings.codec, settings.quality)
        seen = 0

        def enlarge(pixels: np.ndarray) -> np.ndarray:
            nonlocal seen
            result = self._upscaler.to_size(pixels, chosen.size)
            if seen <= clip.frame_count // 2:  # the middle frame says more than the first
                before, after = (Frame(np.rot90(array, clip.first.rotation // 90)) for array in (pixels, result))
                task.pair = before, after
            seen += 1
            self._advance(task.job.source, 1 / clip.frame_count)
            return result

        with store.writing(place) as scratch:
            transcode.transcode(clip, scratch, chosen, enlarge, self._upscaler.callers)

    def _write(self, task: _Task) -> None:
        with _failing(task):
            if task.outcome is None and task.place is not None and task.pair is not None:
                if task.picture is not None:
                    self._write_picture(task.picture, task.place)
                if task.comparison is not None:
                    _write_comparison(*task.pair, task.comparison)
                sizes = size_of(task.pair[0].pixels), size_of(task.pair[1].pixels)
                comparison = task.comparison.path if task.comparison else None
                task.outcome = Outcome(task.job.source, "done", task.place.path, sizes=sizes, comparison=comparison)
        assert task.outcome is not None
        task.picture = task.pair = None
        self._record(task.outcome)

    def _write_picture(self, picture: Picture, place: store.Place) -> None:
        target = formats.for_suffix(place.path.suffix)
        if not target.alpha and not alpha.is_opaque(picture.frames[0].pixels):
            _LOGGER.warning("%s: %s has no transparency, so the picture is laid on white", place.path, target.name)
        with store.writing(place) as scratch:
            write_picture(scratch, picture, target, self._settings.quality)


def _write_comparison(before: Frame, after: Frame, place: store.Place) -> None:
    sheet = Frame(side_by_side(before.pixels, after.pixels))
    if after.pixels.shape[2] > 2 and "icc-profile-data" in after.metadata:
        sheet = replace(sheet, metadata={"icc-profile-data": after.metadata["icc-profile-data"]})
    with store.writing(place) as scratch:
        write_picture(scratch, Picture((sheet,)), formats.PNG)


@contextmanager
def _failing(task: _Task) -> Iterator[None]:
    """Turn what goes wrong with one file into its outcome."""
    source = task.job.source
    try:
        yield
    except MemoryError:
        task.outcome = Outcome(source, "failed", problem="there is not enough memory for it; try a smaller scale")
    except (LeanpixError, pyvips.Error) as error:  # libvips has an error of its own for running out of memory
        task.outcome = Outcome(source, "failed", problem=str(error))
    except OSError as error:
        output = task.place.path if task.place else task.job.wanted
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LeanpixError(f"{output}: {error.strerror}. Make room, and run this again to go on") from error
        problem = str(error.strerror or error)
        reading = error.filename is not None and Path(error.filename) == source
        task.outcome = Outcome(source, "failed", problem=problem if reading else f"cannot write {output}: {problem}")
