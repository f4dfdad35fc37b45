"""The picture formats: how each is recognised, and what it can hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from leanpix.errors import LeanpixError, unknown_name
from leanpix.media.arrays import Size

MAX_PIXELS = 1_000_000_000
"""The most pixels in one picture, read or made, all its frames together. It is held in memory: 3 GB as 8-bit RGB."""


@dataclass(frozen=True)
class Format:
    """A file format. `codec` is how libvips' operations for it begin."""

    name: str
    codec: str
    suffixes: tuple[str, ...]
    signature: bytes
    longest_side: int = 1_000_000
    alpha: bool = True
    grey: bool = True
    deep: bool = False
    profile: bool = True
    frames: bool = True


PNG = Format("PNG", "png", (".png", ".apng"), rb"\x89PNG", deep=True)
JPEG = Format("JPEG", "jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff", 65500, alpha=False, frames=False)
WEBP = Format("WebP", "webp", (".webp",), rb"RIFF....WEBP", 16383, grey=False)
TIFF = Format("TIFF", "tiff", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", deep=True)
GIF = Format("GIF", "gif", (".gif",), rb"GIF8[79]a", 65535, profile=False)
AVIF = Format("AVIF", "heif", (".avif",), rb"....ftyp.{0,24}avi[fs]", 16384, grey=False, deep=True, frames=False)
BMP = Format("BMP", "bmp", (".bmp",), rb"BM.{12}.\0\0\0", profile=False, frames=False)
FORMATS = (PNG, JPEG, WEBP, TIFF, GIF, AVIF, BMP)
BY_SUFFIX = {suffix: known for known in FORMATS for suffix in known.suffixes}
SIGNATURE_BYTES = 64


def recognise(start: bytes) -> Format:
    """The format of a file that begins with these bytes, whatever its name says."""
    if not start:
        raise LeanpixError("the file is empty")
    for known in FORMATS:
        if re.match(known.signature, start, re.DOTALL):
            return known
    if re.match(rb"....ftyp(hei|mif1)", start, re.DOTALL):
        raise LeanpixError("HEIC pictures cannot be read; export it as JPEG or PNG first")
    raise LeanpixError(f"not a picture in a known format ({', '.join(known.name for known in FORMATS)})")


def for_suffix(suffix: str) -> Format:
    """The format that a file name's ending asks for."""
    if suffix.lower() not in BY_SUFFIX:
        raise unknown_name("picture format", suffix, BY_SUFFIX)
    return BY_SUFFIX[suffix.lower()]


def check_pixels(sizes: Sequence[Size], subject: str = "the result") -> None:
    """Refuse frames that together are past the limit."""
    pixels = sum(width * height for width, height in sizes)
    if pixels > MAX_PIXELS:
        raise LeanpixError(f"{subject} needs {pixels / 1e6:,.0f} megapixels; the limit is {MAX_PIXELS / 1e6:,.0f}")


def check_fits(sizes: Sequence[Size], target: Format) -> None:
    """Refuse a result with frames of these sizes if its format cannot hold it."""
    check_pixels(sizes)
    width, height = max(sizes, key=max)
    if max(width, height) > target.longest_side:
        raise LeanpixError(
            f"the result, {width}x{height}, is too large for {target.name} (at most {target.longest_side} a side); "
            f"use {'' if target.deep else '--format png or '}a smaller scale"
        )
    if len(sizes) > 1 and not target.frames:
        raise LeanpixError(f"{target.name} cannot hold its {len(sizes)} frames; write PNG, WebP, GIF or TIFF")
    if len(set(sizes)) > 1 and target is not TIFF:
        raise LeanpixError(f"{target.name} cannot hold pages of different sizes; write TIFF")
