"""Picture files as plain RGB arrays."""

from pathlib import Path

import numpy as np
import pyvips

from leanpix.errors import LeanpixError
from leanpix.files import atomic_write

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif"})


def find_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and its subfolders, sorted; hidden files are left out."""
    return sorted(
        path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    )


def read_rgb(source: Path | bytes) -> np.ndarray:
    """Any picture as upright uint8 HWC RGB."""
    data = source if isinstance(source, bytes) else source.read_bytes()
    try:
        image = pyvips.Image.new_from_buffer(data, "", fail_on="truncated").autorot().colourspace("srgb")
        return (image.flatten(background=255) if image.hasalpha() else image).numpy().reshape(image.height, -1, 3)
    except pyvips.Error as error:
        raise LeanpixError(f"{source if isinstance(source, Path) else 'data'}: not a readable picture") from error


def write_rgb(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 HWC RGB in the format that the suffix names, whole or not at all."""
    with atomic_write(path) as scratch:
        scratch.write_bytes(pyvips.Image.new_from_array(pixels, interpretation="srgb").write_to_buffer(path.suffix))
