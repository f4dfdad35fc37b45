"""A short note inside each result that says what it was made from, so that a second run can tell what is finished.

    leanpix/1 <origin> <recipe> <checksum>

The three are hashes: of the input's path, of its content with the settings, and of the result up to the note, so
that a result which was edited or damaged later counts as unstamped. The note stands at the end of the file, in
whatever the format offers for data that readers skip. It appears with the file itself, so no journal can be out of
step after a kill, and it moves with it.
"""

import hashlib
import os
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_DIGITS = 16
_NOTE = re.compile(rb"leanpix/1 ([0-9a-f]{16}) ([0-9a-f]{16}) ([0-9a-f]{16})")
_NOTE_BYTES = 60
_TAIL_BYTES = 128
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Stamp:
    """Which file a result came from, and from what content and settings."""

    origin: str
    recipe: str


@dataclass(frozen=True)
class _Envelope:
    """The note goes between `opening` and `closing`, before the file's last `trailer` bytes."""

    opening: bytes = b""
    closing: bytes = b""
    trailer: int = 0


_PNG_TEXT = b"tEXtleanpix\0"
# Keyed by a pattern for the file's first bytes. TIFF and BMP are read by offsets, so they need no envelope.
_ENVELOPES = {
    rb"\x89PNG": _Envelope(struct.pack(">I", len(_PNG_TEXT) - 4 + _NOTE_BYTES) + _PNG_TEXT, trailer=12),
    rb"\xff\xd8": _Envelope(b"\xff\xfe" + struct.pack(">H", 2 + _NOTE_BYTES), trailer=2),  # a comment
    rb"GIF8": _Envelope(b"\x21\xfe" + bytes([_NOTE_BYTES]), b"\0", trailer=1),  # a comment
    rb"RIFF": _Envelope(b"lpix" + struct.pack("<I", _NOTE_BYTES)),  # an application's own chunk
    rb"....ftyp": _Envelope(struct.pack(">I", 8 + _NOTE_BYTES) + b"free"),  # MP4, MOV and AVIF
    rb"\x1a\x45\xdf\xa3": _Envelope(b"\xec" + bytes([0x80 | _NOTE_BYTES])),  # Matroska's Void element
}


def digest(data: bytes) -> str:
    """A hash of the length that stamps hold."""
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def digest_file(path: Path) -> str:
    """`digest` of a file's content."""
    with path.open("rb") as file:
        return _digest_start(file, os.fstat(file.fileno()).st_size)


def write(path: Path, stamp: Stamp) -> None:
    """Add the note to a finished picture or video."""
    with path.open("r+b") as file:
        start = file.read(8)
        envelope = _envelope(start)
        place = file.seek(-envelope.trailer, os.SEEK_END)
        trailer = file.read()
        file.seek(place)
        file.write(envelope.opening)
        place = file.tell()
        if start.startswith(b"RIFF"):  # its header gives the length of all that follows
            file.seek(4)
            file.write(struct.pack("<I", place + _NOTE_BYTES - 8))
        note = f"leanpix/1 {stamp.origin} {stamp.recipe} {_digest_start(file, place)}".encode()
        check = struct.pack(">I", zlib.crc32(_PNG_TEXT + note)) if start.startswith(b"\x89PNG") else b""
        file.write(note + check + envelope.closing + trailer)


def read(path: Path) -> Stamp | None:
    """The stamp of a result that is still exactly as it was written."""
    with path.open("rb") as file:
        start = file.read(8)
        place = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = file.read()
        found = _NOTE.search(tail)
        if not found:
            return None
        envelope = _envelope(start)
        after = len(envelope.closing) + envelope.trailer + 4 * start.startswith(b"\x89PNG")
        origin, recipe, checksum = (field.decode() for field in found.groups())
        whole = len(tail) - found.end() == after and _digest_start(file, place + found.start()) == checksum
        return Stamp(origin, recipe) if whole else None


def _envelope(start: bytes) -> _Envelope:
    return next((known for key, known in _ENVELOPES.items() if re.match(key, start, re.DOTALL)), _Envelope())


def _digest_start(file: BinaryIO, length: int) -> str:
    """Hash the first `length` bytes, and leave the file just after them."""
    running = hashlib.sha256()
    file.seek(0)
    for place in range(0, length, _BLOCK_BYTES):
        running.update(file.read(min(_BLOCK_BYTES, length - place)))
    return running.hexdigest()[:_DIGITS]
