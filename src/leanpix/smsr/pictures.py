"""The pictures of a training folder, loose or in tar files, read one at a time and only when asked for."""

import logging
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

import numpy as np

from leanpix.errors import LeanpixError
from leanpix.media.images import SUFFIXES, find_pictures, read_rgb
from leanpix.smsr.run_folder import is_curves
from leanpix.smsr.synthetic import Drawing

_LOG = logging.getLogger("leanpix")
_PACKED_TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_TAR_SUFFIXES = (".tar", *_PACKED_TAR_SUFFIXES)
_DAMAGE = (tarfile.TarError, OSError, EOFError, zlib.error)


@dataclass(frozen=True, slots=True)
class Source:
    """Where a picture's bytes are: a whole file, or `size` bytes at `offset` in a tar file."""

    name: str
    path: Path
    offset: int = 0
    size: int = -1

    def read(self) -> np.ndarray:
        """uint8 HWC RGB."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return read_rgb(file.read(self.size))


def find_sources(folder: Path, scratch: Path) -> list[Source]:
    """Every picture under `folder` (or in one tar file), but for runs' curves: loose ones by name, then tars.

    A compressed tar cannot be read out of order, so it is unpacked into the folder `scratch`.
    """
    if not folder.exists():
        raise LeanpixError(f"{folder}: no such folder")
    candidates = sorted(folder.rglob("*")) if folder.is_dir() else [folder]
    tars = [path for path in candidates if path.name.lower().endswith(_TAR_SUFFIXES) and path.name[0] != "."]
    loose = find_pictures(folder) if folder.is_dir() else []
    sources = [Source(str(path), path) for path in loose if not is_curves(path)]
    for index, path in enumerate(tars):
        try:
            for source in _members(path, scratch / f"{index}.tar"):
                sources.append(source)
        except _DAMAGE as error:
            _LOG.warning("skipped the rest of %s: damaged, or not a tar file (%s)", path, str(error).split(":")[0])
    if not sources:
        raise LeanpixError(f"{folder}: holds no pictures, nor tar files of them")
    return sources


def _members(path: Path, unpacked: Path) -> Iterator[Source]:
    plain = path
    if path.name.lower().endswith(_PACKED_TAR_SUFFIXES):
        with tarfile.open(path) as archive, unpacked.open("wb") as copy:
            stream = cast(BinaryIO, archive.fileobj)
            stream.seek(0)
            shutil.copyfileobj(stream, copy)
        plain = unpacked
    with tarfile.open(plain, "r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if member.isfile() and name.suffix.lower() in SUFFIXES and not name.name.startswith("."):
                yield Source(f"{member.name} in {path}", plain, member.offset_data, member.size)


class Library:
    """Decodes pictures on a few threads. One that is unreadable or too small is named once and left out."""

    def __init__(self, sources: list[Source], smallest_side: int, threads: int, warn: bool = True) -> None:
        self.sources: list[Source | Drawing] = list(sources)
        self.smallest_side = smallest_side
        self._threads = threads
        self._warn = warn
        self._unusable: set[int] = set()

    def add_drawings(self, count: int) -> None:
        """Put synthetic pictures after the real ones."""
        self.sources += [Drawing(number, self.smallest_side) for number in range(count)]

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """The usable pictures among `indices`, in order, as uint8 HWC RGB. At most one per thread is read ahead."""
        wanted = [index for index in indices if index not in self._unusable]
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(wanted), self._threads):
                batch = wanted[start : start + self._threads]
                for index, picture in zip(batch, pool.map(self._read_one, batch), strict=True):
                    if picture is not None:
                        yield index, picture

    def _read_one(self, index: int) -> np.ndarray | None:
        source = self.sources[index]
        try:
            picture = source.read()
        except (LeanpixError, OSError) as error:
            problem = getattr(error, "strerror", None) or str(error).partition(": ")[2] or str(error)
        else:
            if min(picture.shape[:2]) >= self.smallest_side:
                return picture
            problem = f"{picture.shape[1]}x{picture.shape[0]} is smaller than a patch ({self.smallest_side} a side)"
        self._unusable.add(index)
        if self._warn:
            _LOG.warning("skipped %s: %s", source.name, problem)
        return None
