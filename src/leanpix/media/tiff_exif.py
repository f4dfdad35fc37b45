"""Camera data in TIFF files, which libvips neither reads nor writes.

An EXIF block is itself a little TIFF file. In a real one, its tags stand among those that describe the pixels.
"""

import os
import struct
import warnings
from pathlib import Path

from PIL import ExifTags, Image

_TAG = ExifTags.Base
_PLAIN_TAGS = (_TAG.Make, _TAG.Model, _TAG.Software, _TAG.DateTime, _TAG.Artist, _TAG.Copyright)
_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_EXIF_PREFIX = b"Exif\0\0"
_HEADER_BYTES, _ENTRY_BYTES = 8, 12
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}  # not BigTIFF


def camera_block(data: bytes, byte_order: str = "<", offset: int = _HEADER_BYTES) -> bytes | None:
    """An EXIF block with only the camera data of a TIFF file or another block, or None if it has none that is sound.

    Its pointers are right for a directory that stands at `offset`.
    """
    source, kept = Image.Exif(), Image.Exif()
    kept.endian = byte_order
    try:
        with warnings.catch_warnings(action="ignore"):
            source.load(data)
            kept.update({tag: source[tag] for tag in _PLAIN_TAGS if tag in source})
            kept.update({tag: source.get_ifd(tag) for tag in _DIRECTORIES if source.get_ifd(tag)})
            kept.get(ExifTags.IFD.Exif, {}).pop(ExifTags.IFD.Interop, None)
            return kept.tobytes(offset) if kept else None
    except (OSError, SyntaxError, TypeError, ValueError, struct.error):
        return None


def add(path: Path, exif: bytes) -> None:
    """Append a first directory that has the file's own entries and the camera's, and point the header to it."""
    with path.open("r+b") as file:
        order = _BYTE_ORDERS.get(file.read(4))
        if order is None:
            return
        file.seek(*struct.unpack(order + "I", file.read(4)))
        entries = _entries(file.read(0xFFFF), order)
        end = file.seek(0, os.SEEK_END)
        start = end + end % 2  # directories begin on even bytes
        block = camera_block(exif, order, start)
        if block is None:
            return
        added = block[len(_EXIF_PREFIX) + _HEADER_BYTES :]
        entries = _entries(added, order) | entries
        file.seek(start)
        file.write(added + bytes(len(added) % 2))
        directory = file.tell()
        file.write(
            struct.pack(order + "H", len(entries)) + b"".join(map(entries.__getitem__, sorted(entries))) + bytes(4)
        )
        file.seek(4)
        file.write(struct.pack(order + "I", directory))


def _entries(directory: bytes, order: str) -> dict[int, bytes]:
    (count,) = struct.unpack_from(order + "H", directory)
    entries = (directory[place : place + _ENTRY_BYTES] for place in range(2, 2 + count * _ENTRY_BYTES, _ENTRY_BYTES))
    return {struct.unpack_from(order + "H", entry)[0]: entry for entry in entries}
