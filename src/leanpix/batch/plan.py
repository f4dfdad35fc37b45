"""Where each result goes. No two inputs share an output, and no output is an input."""

import errno
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from leanpix.batch.settings import WRITABLE_SUFFIXES, Settings
from leanpix.errors import UsageError, unknown_name
from leanpix.files import refuse_overwrite
from leanpix.media import formats, stamp, video
from leanpix.media.folders import find_files

_LONGEST_NAME = 255  # bytes, on common file systems
# Pictures that cannot be read. In a folder they get an error like any bad picture, so that none is missed unseen.
_UNREADABLE = {".heic", ".heif"}
_TAKEN_FROM_FOLDERS = frozenset(formats.BY_SUFFIX) | video.SUFFIXES | _UNREADABLE


@dataclass(frozen=True)
class Job:
    """One input, and the name that its result should have."""

    source: Path
    wanted: Path
    named: bool = False
    """Whether the user gave that very name, so that no other will do."""

    @property
    def is_video(self) -> bool:
        """Whether the input is named as a video."""
        return self.source.suffix.lower() in video.SUFFIXES

    @property
    def origin(self) -> str:
        """What the stamps of its results call the input."""
        return stamp.digest(os.fsencode(os.path.realpath(self.source)))

    def names(self) -> Iterator[Path]:
        """The wanted name, then the same with -2, -3 and so on, for when another input's result has it."""
        yield self.wanted
        if not self.named:
            yield from (with_ending(self.wanted, f"-{number}{self.wanted.suffix}") for number in itertools.count(2))


@dataclass
class Plan:
    """The jobs of a run, and what was left out of it."""

    jobs: list[Job] = field(default_factory=list)
    problems: list[tuple[Path, str]] = field(default_factory=list)
    """Inputs that are missing, cannot be listed, or hold nothing to upscale."""
    ignored: int = 0
    """How many files in the folders are neither pictures nor video."""


def plan(sources: Sequence[Path], output: str | Path | None, label: str, settings: Settings) -> Plan:
    """List the jobs. With no `output`, results go beside their inputs, named with the `label`."""
    result = Plan()
    sources = list(dict.fromkeys(sources))
    named = output is not None and _is_one_file(sources, output)
    place = None if output is None else Path(output)
    for source in sources:
        if source.is_dir():
            _add_folder(result, source, _folder_for(source, place, label, alone=len(sources) == 1), settings)
        elif not source.is_file():
            result.problems.append((source, "not a regular file" if source.exists() else os.strerror(errno.ENOENT)))
        elif place is None:
            result.jobs.append(Job(source, with_ending(source, f"_{label}{_suffix(source, settings)}")))
        elif named:
            result.jobs.append(_named_job(source, place, settings))
        else:
            result.jobs.append(Job(source, with_ending(place / source.name, _suffix(source, settings))))
    if (
        settings.suffix
        and result.jobs
        and all(job.is_video != (settings.suffix in video.CONTAINERS) for job in result.jobs)
    ):
        raise UsageError(f"{settings.format} is no format for {'video' if result.jobs[0].is_video else 'pictures'}")
    result.jobs = _without_own_results(result.jobs)
    refuse_overwrite([job.wanted for job in result.jobs], [job.source for job in result.jobs])
    return result


def with_ending(path: Path, ending: str) -> Path:
    """The path with `ending` for its suffix, and its stem cut if the name would be too long."""
    stem = path.stem if path.suffix.lower() in _TAKEN_FROM_FOLDERS else path.name
    while len(os.fsencode(stem + ending)) > _LONGEST_NAME:
        stem = stem[:-1]
    return path.with_name(stem + ending)


def identity(path: Path) -> str:
    """Equal for two names that some file system takes for one."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _is_one_file(sources: Sequence[Path], output: str | Path) -> bool:
    """Whether -o names a file. It is a folder if it is one already, ends in a slash, or has no suffix."""
    path = Path(output)
    if path.is_dir() or str(output).endswith(("/", os.sep)):
        return False
    if len(sources) == 1 and not sources[0].is_dir() and path.suffix:
        return True
    if path.exists() or path.suffix.lower() in WRITABLE_SUFFIXES:
        raise UsageError(f"{path}: this names a file, and the results need a folder")
    return False


def _named_job(source: Path, output: Path, settings: Settings) -> Job:
    job = Job(source, output, named=True)
    suffix = output.suffix.lower()
    known = video.CONTAINERS if job.is_video else formats.BY_SUFFIX
    if suffix not in known:
        raise unknown_name(f"{'video' if job.is_video else 'picture'} format", output.suffix, known)
    if settings.suffix is not None and known.get(settings.suffix) != known[suffix]:
        raise UsageError(f"{output}: the name disagrees with --format {settings.format}")
    return job


def _folder_for(source: Path, place: Path | None, label: str, alone: bool) -> Path:
    if source.name in ("", ".."):
        source = source.resolve()
    if place is None:
        return source.parent / f"{source.name}_{label}"
    return place if alone else place / source.name


def _add_folder(result: Plan, folder: Path, place: Path, settings: Settings) -> None:
    if place.exists() and place.samefile(folder):
        raise UsageError(f"{place}: the results would replace the inputs; choose another folder with -o")
    found = find_files(
        folder, avoid=place, on_error=lambda error: result.problems.append((Path(error.filename), str(error.strerror)))
    )
    taken = [path for path in found if path.suffix.lower() in _TAKEN_FROM_FOLDERS]
    result.ignored += len(found) - len(taken)
    if not taken:
        result.problems.append((folder, "no pictures or video in this folder"))
    for path in taken:
        if path.is_file():
            result.jobs.append(Job(path, with_ending(place / path.relative_to(folder), _suffix(path, settings))))
        else:
            result.problems.append((path, "a broken link, or not a regular file"))


def _suffix(source: Path, settings: Settings) -> str:
    """The format asked for if it suits this kind of file, or else the input's own if that can be written."""
    own = source.suffix.lower()
    known, otherwise = (video.CONTAINERS, ".mkv") if own in video.SUFFIXES else (formats.BY_SUFFIX, ".png")
    if settings.suffix is not None and settings.suffix in known:
        return settings.suffix
    return source.suffix if own in known else otherwise


def _without_own_results(jobs: list[Job]) -> list[Job]:
    """The second time, `leanpix upscale *.png` also names the first time's results. Those are no inputs."""
    makers = {os.path.realpath(job.wanted): job for job in jobs}

    def is_result(job: Job) -> bool:
        maker = makers.get(os.path.realpath(job.source), job)
        return maker is not job and stamp.read(job.source) is not None

    return [job for job in jobs if not is_result(job)]
