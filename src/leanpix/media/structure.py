"""What the codecs overlook in a file, taken from its own structure."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from leanpix.media import formats
from leanpix.media.formats import Format

_PNG_EXTRAS = {b"tEXt", b"zTXt", b"iTXt", b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI"}
_PNG_TEXT_KEPT_ELSEWHERE = (b"XML:com.adobe.xmp\0", b"leanpix\0")
_PNG_HEADER_BYTES = 33
_JPEG_MARKER, _JPEG_END = re.compile(rb"\xff{1,8}[^\0\xff]"), 0xD9
_GIF_EXTENSION, _GIF_FRAME = 0x21, 0x2C
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def _chunks(data: bytes, start: int, layout: str, overhead: int, align: int) -> Iterator[tuple[bytes, int, int]]:
    """The tag, start and end of each chunk of a PNG or RIFF file."""
    while start + 8 <= len(data):
        first, second = struct.unpack_from(layout, data, start)
        tag, length = (first, second) if isinstance(first, bytes) else (second, first)
        end = start + overhead + length + -length % align
        yield tag, start, end
        start = end


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    return _chunks(data, 8, ">I4s", overhead=12, align=1)


def png_extras(data: bytes) -> bytes:
    """A PNG's chunks of text and of colour space. libvips would garble the one and drop the other."""
    return b"".join(
        data[start:end]
        for tag, start, end in _png_chunks(data)
        if tag in _PNG_EXTRAS and end <= len(data) and not data.startswith(_PNG_TEXT_KEPT_ELSEWHERE, start + 8)
    )


def add_png_extras(path: Path, extras: bytes) -> None:
    """Put chunks straight after a PNG's header, where any of them may stand."""
    with path.open("r+b") as file:
        file.seek(_PNG_HEADER_BYTES)
        rest = file.read()
        file.seek(_PNG_HEADER_BYTES)
        file.writelines((extras, rest))


def hides_animation(data: bytes, found: Format) -> bool:
    """Whether this is an animated PNG or AVIF, of which libvips would read one frame."""
    if found is not formats.PNG:
        return data.startswith(b"ftypavis", 4)
    tags = (tag for tag, _, _ in _png_chunks(data))
    return next((tag for tag in tags if tag in (b"acTL", b"IDAT")), None) == b"acTL"


def is_lossy(data: bytes, found: Format) -> bool:
    """Whether the pixels were compressed with loss."""
    if found is not formats.WEBP:
        return found in (formats.JPEG, formats.AVIF)
    # A frame of an animation has 24 bytes of header before its own chunks.
    return any(
        data.startswith((b"VP8 ", b"ALPH"), start + 24 * (tag == b"ANMF"))
        for tag, start, _ in _chunks(data, 12, "<4sI", overhead=8, align=2)
    )


def padded_jpeg(data: bytes) -> bytes:
    """A JPEG with a few stray bytes before each marker, which decoders skip unless they still expect data."""
    parts, place = [data[:2]], 2
    while marker := _JPEG_MARKER.search(data, place):
        has_length = not 0xD0 <= marker[0][-1] <= _JPEG_END
        end = marker.end() + has_length * int.from_bytes(data[marker.end() : marker.end() + 2])
        parts += [data[place : marker.start()], b"\xa5" * 8, data[marker.start() : end]]
        if marker[0][-1] == _JPEG_END:
            break
        place = end
    return b"".join(parts)


def gif_is_whole(data: bytes) -> bool:
    """Whether a GIF's blocks reach their end. libvips drops the frames after a cut without a word."""

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    try:
        place = 13 + palette_bytes(data[10])
        while data[place] in (_GIF_EXTENSION, _GIF_FRAME):
            place += 2 if data[place] == _GIF_EXTENSION else 11 + palette_bytes(data[place + 9])
            while data[place]:
                place += 1 + data[place]
            place += 1
    except IndexError:
        return False
    return True


def stated_length(start: bytes) -> int:
    """The least length of an AVI or Matroska file that begins with these bytes; 0 if it does not say."""
    if start.startswith(b"RIFF"):
        length = int.from_bytes(start[4:8], "little")
        return 0 if length == 0xFFFFFFFF else 8 + length
    before, _, rest = start.partition(_MATROSKA_SEGMENT)
    if not rest or not start.startswith(b"\x1a\x45\xdf\xa3"):
        return 0
    # The leading zeros of an EBML number count its further bytes. All ones means unknown, as in a live recording.
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width]) & unknown
    return 0 if length == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + length
