"""Decoding picture files. A file that is cut short or damaged is an error, never a picture with grey parts."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from leanpix.errors import LeanpixError
from leanpix.media import formats, structure
from leanpix.media.arrays import BAND_FORMATS, Size, rounded, to_array, to_image, white
from leanpix.media.formats import Format
from leanpix.media.picture import Frame, Picture

Admit = Callable[[Sequence[Size]], None]
"""Is given the upright size of each frame before any is decoded, and raises to refuse the picture."""

_KEPT_FIELDS = re.compile(
    r"icc-profile-data|(exif|xmp|iptc|photoshop)-data|"
    r"image-description|resolution-unit|[xy]res"
)
_TURNED_ORIENTATIONS = {5, 6, 7, 8}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[2-8]""")


def read_picture(source: Path | bytes, admit: Admit = lambda sizes: None) -> Picture:
    """Decode every frame of a file. Errors do not name the file: the caller does."""
    data = source if isinstance(source, bytes) else _read_file(source)
    found = formats.recognise(data[: formats.SIGNATURE_BYTES])

    def check(sizes: Sequence[Size]) -> None:
        formats.check_pixels(sizes, "the picture")
        admit(sizes)

    picture = _read(data, found, check)
    extras = structure.png_extras(data) if found is formats.PNG else b""
    return replace(picture, lossy=structure.is_lossy(data, found), png_extras=extras)


def _read(data: bytes, found: Format, check: Admit) -> Picture:
    if found is formats.BMP or structure.hides_animation(data, found):
        from leanpix.media import pillow

        return pillow.read(io.BytesIO(data), found, check)
    if found is formats.GIF and not structure.gif_is_whole(data):
        raise LeanpixError("the GIF file is cut short")
    try:
        return _decode_jpeg(data, check) if found is formats.JPEG else _decode(data, found, check)
    except pyvips.Error as error:
        raise LeanpixError(f"the {found.name} file is damaged or cut short") from error


def _decode_jpeg(data: bytes, admit: Admit) -> Picture:
    """libjpeg only warns when it fills a hole with grey, and it also warns of quirks that many cameras have.

    To tell them apart, add bytes at the end of each stretch of data: only a decoder that ran short will use them.
    """
    with suppress(pyvips.Error):
        return _decode(data, formats.JPEG, admit, fail_on="warning")
    picture, padded = (_decode(version, formats.JPEG, admit) for version in (data, structure.padded_jpeg(data)))
    if not np.array_equal(picture.frames[0].pixels, padded.frames[0].pixels):
        raise LeanpixError("the JPEG file is damaged: part of the picture is missing")
    return picture


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        formats.recognise(file.peek(formats.SIGNATURE_BYTES))  # before a large file of another kind is read
        return file.read()


def _decode(data: bytes, found: Format, admit: Admit, fail_on: str = "error") -> Picture:
    def load(**options: int) -> pyvips.Image:
        source = pyvips.Source.new_from_memory(data)
        return pyvips.Operation.call(
            f"{found.codec}load_source", source, access="sequential", fail_on=fail_on, **options
        )

    first = load(n=-1) if found in (formats.GIF, formats.WEBP) else load()
    sheets = [first]
    if found is formats.TIFF:  # its pages may differ in size and kind
        sheets = [_with_camera_data(first, data), *(load(page=page) for page in range(1, first.get_n_pages()))]
    admit([size for sheet in sheets for size in _upright_sizes(sheet)])
    frames = tuple(frame for sheet in sheets for frame in _frames(sheet))
    return Picture(frames, _field(first, "loop", 0))


def _with_camera_data(page: pyvips.Image, tiff: bytes) -> pyvips.Image:
    from leanpix.media.tiff_exif import camera_block

    if block := camera_block(tiff):
        orientation = _field(page, "orientation", 1)
        page = page.copy()
        page.set_type(pyvips.GValue.blob_type, "exif-data", block)
        page.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    return page


def _field(image: pyvips.Image, name: str, default: Any) -> Any:
    return image.get(name) if image.get_typeof(name) else default


def _upright_sizes(sheet: pyvips.Image) -> list[Size]:
    """A sheet is the frames of an animation, one below the other, or a single picture."""
    width, height = sheet.width, sheet.get_page_height()
    turned = _field(sheet, "orientation", 1) in _TURNED_ORIENTATIONS
    return [(height, width) if turned else (width, height)] * (sheet.height // height)


def _frames(sheet: pyvips.Image) -> Iterator[Frame]:
    orientation = _field(sheet, "orientation", 1)
    stack = np.split(to_array(_grey_or_rgb(sheet)), sheet.height // sheet.get_page_height())
    metadata = _metadata(sheet, orientation)
    delays = _field(sheet, "delay", [])
    for place, pixels in enumerate(stack):
        yield Frame(upright(pixels, orientation), metadata, *delays[place : place + 1])


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """HWC pixels as a viewer shows them, given their EXIF orientation."""
    if orientation == 1:
        return pixels
    image = to_image(pixels)
    image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    return to_array(image.autorot())


def _grey_or_rgb(image: pyvips.Image) -> pyvips.Image:
    if image.interpretation in ("lab", "labq", "labs"):
        return image.colourspace("srgb")
    if image.format == "double":
        image = image.cast("float")
    if image.format not in BAND_FORMATS:
        raise LeanpixError(f"its samples are of type {image.format}; 8-bit, unsigned 16-bit and float are supported")
    if image.interpretation == "cmyk":
        image = _from_inks(image)
    if image.bands > 4:
        raise LeanpixError(f"it has {image.bands} channels; grey, RGB and CMYK, with or without alpha, are supported")
    return image


def _from_inks(image: pyvips.Image) -> pyvips.Image:
    if image.get_typeof("icc-profile-data"):
        depth = 16 if image.format == "ushort" else 8
        return image.icc_transform("srgb", embedded=True, depth=depth, black_point_compensation=True)
    # With no profile, take inks as ideal, as the programs that write such files do.
    full = white(image)
    light = rounded((full - image[:3]) * (full - image[3]) / full, image.format)
    return light.bandjoin(image[4:]) if image.bands > 4 else light


def _metadata(image: pyvips.Image, orientation: int) -> dict[str, Any]:
    """What stays true of the upright, enlarged pixels."""
    kept = {}
    for name in filter(_KEPT_FIELDS.fullmatch, image.get_fields()):
        try:
            kept[name] = image.get(name)
        except UnicodeDecodeError:
            continue
    if "xmp-data" in kept:
        kept["xmp-data"] = _XMP_ORIENTATION.sub(rb"\g<1>1", kept["xmp-data"])
    if orientation in _TURNED_ORIENTATIONS:
        kept["xres"], kept["yres"] = kept["yres"], kept["xres"]
    if image.interpretation in ("cmyk", "lab", "labq", "labs"):
        kept.pop("icc-profile-data", None)
    return kept
