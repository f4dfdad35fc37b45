"""Encoding pictures. Each is changed only as far as its format demands."""

import errno
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from leanpix.errors import LeanpixError
from leanpix.media import alpha, formats, structure
from leanpix.media.arrays import rounded, size_of, to_array, to_image, white
from leanpix.media.formats import Format
from leanpix.media.picture import Frame, Picture

DEFAULT_QUALITY = {formats.JPEG: 95, formats.WEBP: 92, formats.AVIF: 80}
_CLASSIC_TIFF_BYTES = 3_500_000_000  # its offsets have 32 bits, and deflate may grow noise a little
_DEFAULT_DOTS_A_MILLIMETRE = 72 / 25.4
_FIELD_TYPES = {
    bytes: pyvips.GValue.blob_type,
    str: pyvips.GValue.gstr_type,
    int: pyvips.GValue.gint_type,
    list: pyvips.GValue.array_int_type,
}


def write_picture(path: Path, picture: Picture, target: Format, quality: int | None = None) -> None:
    """Write straight to `path`, whatever its name. `quality` (1 to 100) is for the formats with loss."""
    formats.check_fits([size_of(frame.pixels) for frame in picture.frames], target)
    animated = len(picture.frames) > 1
    try:
        fit_for = replace(target, deep=False) if animated and target is formats.PNG else target
        picture = replace(picture, frames=tuple(_fitted(frame, fit_for) for frame in picture.frames))
        if target is not formats.TIFF and len({frame.pixels.shape for frame in picture.frames}) > 1:
            raise LeanpixError(f"{target.name} cannot hold pages with different channels; write TIFF")
        if target is formats.BMP or (animated and target in (formats.PNG, formats.TIFF)):
            _write_through_pillow(path, picture, target)
        else:
            destination = pyvips.Target.new_to_file(os.fsencode(path))
            _save(_sheet(picture), target, "target", destination, **_options(picture, target, quality))
            if target is formats.TIFF and (exif := picture.frames[0].metadata.get("exif-data")):
                from leanpix.media import tiff_exif

                tiff_exif.add(path, exif)
        if target is formats.PNG and picture.png_extras:
            structure.add_png_extras(path, picture.png_extras)
    except pyvips.Error as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in error.detail:
                raise OSError(code, os.strerror(code)) from error
        raise LeanpixError(f"cannot write {target.name}: {(error.detail or error.message).strip()}") from error


def _write_through_pillow(path: Path, picture: Picture, target: Format) -> None:
    from leanpix.media import pillow

    if target is not formats.TIFF:
        return pillow.write(path, picture, target)
    options = _options(picture, target, None)
    pillow.join_tiffs(path, (_save(_described(page), target, "buffer", **options) for page in picture.frames))


def _save(image: pyvips.Image, target: Format, sink: str, *arguments: Any, **options: Any) -> bytes:
    return pyvips.Operation.call(f"{target.codec}save_{sink}", image, *arguments, **options)


def _options(picture: Picture, target: Format, quality: int | None) -> dict[str, Any]:
    lossy = {"Q": quality or DEFAULT_QUALITY.get(target)}
    first = picture.frames[0]
    by_format: dict[Format, dict[str, Any]] = {
        formats.PNG: {"compression": 2, "filter": "up"},
        formats.JPEG: lossy,
        formats.WEBP: lossy | {"effort": 2} if quality or picture.lossy else {"lossless": True, "effort": 1, "Q": 25},
        formats.AVIF: lossy | {"compression": "av1", "effort": 2, "bitdepth": 8 if first.pixels.itemsize == 1 else 10},
        formats.GIF: {"keep_duplicate_frames": True},
        formats.TIFF: {
            "compression": "deflate",
            "level": 2,
            "bigtiff": sum(frame.pixels.nbytes for frame in picture.frames) > _CLASSIC_TIFF_BYTES,
        },
    }
    # Left to itself, libvips makes up an EXIF block for pictures that had none. JPEG needs it for the resolution.
    invented = 0 if "exif-data" in first.metadata or target is formats.JPEG else pyvips.ForeignKeep.EXIF
    return by_format[target] | {"keep": pyvips.ForeignKeep.ALL & ~invented}


def _fitted(frame: Frame, target: Format) -> Frame:
    """The frame with only the depth, channels and profile that the format has."""
    pixels = frame.pixels if target.alpha else alpha.flattened(frame.pixels)
    if pixels.dtype != np.uint8 and target is not formats.TIFF:
        pixels = with_depth(pixels, "ushort" if target.deep else "uchar")
    frame = replace(frame, pixels=pixels)
    if not target.profile or (pixels.shape[2] < 3 and not target.grey):
        return in_srgb(frame)
    return frame


def with_depth(pixels: np.ndarray, band_format: str) -> np.ndarray:
    """HWC pixels as "uchar" or "ushort", with white still white."""
    image = to_image(pixels)
    if image.format == band_format:
        return pixels
    return to_array(rounded(image * (white(image.cast(band_format)) / white(image)), band_format))


def in_srgb(frame: Frame) -> Frame:
    """An 8-bit or 16-bit frame with the same look and no need of a profile."""
    metadata = dict(frame.metadata)
    if metadata.pop("icc-profile-data", None) is None:
        return frame
    converted = _described(frame).icc_transform("srgb", embedded=True, depth=8 * frame.pixels.itemsize)
    return replace(frame, pixels=to_array(converted), metadata=metadata)


def _sheet(picture: Picture) -> pyvips.Image:
    """All frames, one below the other, as libvips' writers take an animation."""
    first = picture.frames[0]
    if len(picture.frames) == 1:
        return _with_fields(to_image(first.pixels), {**first.metadata, "loop": 1})  # or a still GIF would loop
    timing = {
        "page-height": first.pixels.shape[0],
        "delay": [frame.delay for frame in picture.frames],
        "loop": picture.plays,
    }
    sheet = pyvips.Image.arrayjoin([to_image(frame.pixels) for frame in picture.frames], across=1)
    return _with_fields(sheet, {**first.metadata, **timing})


def _described(frame: Frame) -> pyvips.Image:
    return _with_fields(to_image(frame.pixels), frame.metadata)


def _with_fields(image: pyvips.Image, fields: Mapping[str, Any]) -> pyvips.Image:
    others = dict(fields)
    resolution = {name: others.pop(name, _DEFAULT_DOTS_A_MILLIMETRE) for name in ("xres", "yres")}
    image = image.copy()
    for name, value in others.items():
        image.set_type(_FIELD_TYPES[type(value)], name, value)
    # Setting EXIF unpacks it into fields, from which the writers pack it again. These two are no longer true.
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    image.remove("jpeg-thumbnail-data")
    return image.copy(**resolution)
