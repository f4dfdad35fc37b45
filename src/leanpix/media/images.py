"""Picture files as plain RGB arrays, for callers that need no transparency, depth or metadata."""

from pathlib import Path

import numpy as np

from leanpix.errors import LeanpixError
from leanpix.files import atomic_write
from leanpix.media import alpha, formats
from leanpix.media.folders import find_files
from leanpix.media.picture import Frame, Picture
from leanpix.media.reading import read_picture
from leanpix.media.writing import with_depth, write_picture

SUFFIXES = frozenset(formats.BY_SUFFIX)


def find_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and its subfolders, sorted; hidden files are left out."""
    return [path for path in find_files(folder) if path.suffix.lower() in SUFFIXES]


def read_rgb(source: Path | bytes) -> np.ndarray:
    """The first frame of any picture, as upright uint8 HWC RGB on white."""
    try:
        return as_rgb(read_picture(source).frames[0].pixels)
    except LeanpixError as error:
        raise LeanpixError(f"{source}: {error}" if isinstance(source, Path) else str(error)) from error


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """The pixels of any frame as uint8 HWC RGB on white."""
    pixels = with_depth(alpha.flattened(pixels), "uchar")
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def write_rgb(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 HWC RGB in the format that the suffix names, whole or not at all."""
    target = formats.for_suffix(path.suffix)
    with atomic_write(path) as scratch:
        write_picture(scratch, Picture((Frame(pixels),)), target)
