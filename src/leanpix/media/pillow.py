"""What libvips lacks, through Pillow: animated PNG and AVIF, BMP, and TIFF pages. Imported only for those."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from leanpix.errors import LeanpixError
from leanpix.media import formats
from leanpix.media.formats import Format
from leanpix.media.picture import Frame, Picture
from leanpix.media.reading import Admit, upright

_MILLIMETRES_AN_INCH = 25.4
_PNG_DEPTH_OFFSET = 24
_FIELDS = {"icc_profile": "icc-profile-data", "exif": "exif-data"}


def read(file: IO[bytes], found: Format, admit: Admit) -> Picture:
    """Decode an animated PNG or AVIF, or a BMP."""
    if found is formats.PNG and file.read(_PNG_DEPTH_OFFSET + 1)[-1] == 16:
        raise LeanpixError("16-bit animated PNG is not supported; save its frames as TIFF pages or separate files")
    try:
        with Image.open(file, formats=[found.name]) as image:
            return _picture(image, admit)
    except (OSError, SyntaxError, EOFError, ValueError, Image.DecompressionBombError) as error:
        raise LeanpixError(f"the {found.name} file is damaged or cut short ({error})") from error


def _picture(image: Image.Image, admit: Admit) -> Picture:
    # An animated PNG may begin with a still for old viewers, which is no part of the animation.
    places = range(bool(image.info.get("default_image")), getattr(image, "n_frames", 1))
    admit([image.size] * len(places))
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    metadata = {name: image.info[option] for option, name in _FIELDS.items() if image.info.get(option)}
    if all(dpi := image.info.get("dpi", (0, 0))):
        metadata["xres"], metadata["yres"] = (dots / _MILLIMETRES_AN_INCH for dots in dpi)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    frames = []
    for place in places:
        image.seek(place)
        pixels = upright(np.atleast_3d(np.asarray(image.convert(mode))), orientation)
        frames.append(Frame(pixels, metadata, round(image.info.get("duration", 0))))
    return Picture(tuple(frames), image.info.get("loop", 0))


def write(path: Path, picture: Picture, target: Format) -> None:
    """Write 8-bit frames as an animated PNG, or one as a BMP."""
    first, *rest = (
        Image.fromarray(frame.pixels[..., 0] if frame.pixels.shape[2] == 1 else frame.pixels)
        for frame in picture.frames
    )
    if target is formats.BMP and first.mode == "LA":
        first = first.convert("RGBA")
    metadata = picture.frames[0].metadata
    options = {option: metadata[name] for option, name in _FIELDS.items() if name in metadata}
    if "exif" in options:
        exif = Image.Exif()
        exif.load(options["exif"])
        exif.pop(ExifTags.Base.Orientation, None)
        options["exif"] = exif
    if "xres" in metadata:
        options["dpi"] = (metadata["xres"] * _MILLIMETRES_AN_INCH, metadata["yres"] * _MILLIMETRES_AN_INCH)
    if rest:
        delays = [frame.delay for frame in picture.frames]
        options |= {"append_images": rest, "save_all": True, "duration": delays, "loop": picture.plays}
    first.save(path, target.name, compress_level=2, **options)


def join_tiffs(path: Path, pages: Iterable[bytes]) -> None:
    """Write TIFF files of one page each as the pages of one file."""
    with path.open("w+b") as file, TiffImagePlugin.AppendingTiffWriter(file) as joined:
        for page in pages:
            joined.write(page)
            joined.newFrame()
