"""Deciding what is already finished, and putting new results in place without harm to anything else."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from leanpix.batch.plan import Job, identity
from leanpix.errors import LeanpixError
from leanpix.files import atomic_write
from leanpix.media import stamp
from leanpix.media.stamp import Stamp

_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Place:
    """Where one result goes."""

    path: Path
    stamp: Stamp
    finished: bool


class Store:
    """Hands out the places of one run."""

    def __init__(self, jobs: Iterable[Job], overwrite: bool) -> None:
        self._overwrite = overwrite
        self._taken: set[str] = set()
        self._inputs = {identity(job.source) for job in jobs}

    def claim(self, job: Job, recipe: Stamp) -> Place:
        """The first of the job's names that is free or holds this input's own earlier result.

        Another input's result is stepped past. A file that leanpix did not write, or that has changed since, is an
        error unless the user said to overwrite it.
        """
        for path in job.names():
            key = identity(path)
            if key in self._taken or key in self._inputs:
                continue
            if path.is_dir():
                raise LeanpixError(f"{path} is a folder, where the result should go")
            found = stamp.read(path) if path.is_file() else None
            finished = found is not None and found.recipe == recipe.recipe
            if not self._overwrite and not finished:
                if found is not None and found.origin != recipe.origin and not job.named:
                    continue
                if found is None and path.exists() and (path.stat().st_size or not path.is_file()):
                    raise LeanpixError(
                        f"{path} is in the way, and is not as leanpix wrote it; pass --overwrite to replace it"
                    )
            if not finished or self._overwrite:
                _check_writable(path)
            self._taken.add(key)
            return Place(path, recipe, finished and not self._overwrite)
        raise LeanpixError(f"{job.wanted} is the name of an input or of another result")


def _check_writable(path: Path) -> None:
    """Find out now, and not after the network has run."""
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise LeanpixError(f"cannot write into {nearest}; choose another place with -o")


@contextmanager
def writing(place: Place) -> Iterator[Path]:
    """Yield a scratch path, whose file is stamped and takes the place only if the block succeeds."""
    with _traceless_write(place.path) as scratch:
        yield scratch
        stamp.write(scratch, place.stamp)


@contextmanager
def _traceless_write(path: Path) -> Iterator[Path]:
    """Like `atomic_write`, but on Linux the file has no name until it is whole, so even a kill leaves nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):  # another system, or a file system such as FAT or NFS
        with atomic_write(path) as scratch:
            yield scratch
        return
    try:
        unnamed = Path(f"/proc/self/fd/{descriptor}")
        yield unnamed
        os.fsync(descriptor)
        # Only with a folder's descriptor does Python call linkat, which can follow the link in /proc. It goes unused.
        try:
            os.link(unnamed, path, src_dir_fd=descriptor)
        except FileExistsError:
            with atomic_write(path) as scratch:
                os.link(unnamed, scratch, src_dir_fd=descriptor)
    finally:
        os.close(descriptor)


def sweep(folders: Iterable[Path]) -> None:
    """Delete the scratch files that killed runs left; recent ones may belong to a run that is still going."""
    for folder in folders:
        for scratch in folder.glob(".leanpix-*.part"):
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    scratch.unlink()
