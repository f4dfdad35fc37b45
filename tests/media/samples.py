"""Small pictures for the tests, made and judged with Pillow so that libvips does not mark its own work."""

import functools
import struct

import numpy as np
from PIL import Image, ImageCms, ImageOps

from leanpix.media import testcard

SIZE = (48, 32)


@functools.cache
def photo():
    """A soft picture with no symmetry."""
    return Image.fromarray(testcard.draw(144, 96)[40:72, 20:68]).resize((24, 16)).resize(SIZE)


def disc():
    """Opacity: 255 in the middle, 0 in the corners, and a soft edge between."""
    y, x = np.ogrid[-16:16, -24:24]
    return np.interp(np.hypot(x, y), (10, 13), (255, 0)).round().astype(np.uint8)


def sticker():
    """RGBA: green where it shows, and magenta where it does not."""
    return np.dstack([np.where(disc()[..., None] > 0, (20, 200, 20), (255, 0, 255)), disc()]).astype(np.uint8)


def frames():
    return [Image.fromarray(np.roll(photo(), 10 * place, axis=1)) for place in range(3)]


@functools.cache  # a profile records the second in which it was made
def swapped_profile():
    """sRGB with red and blue exchanged, so that ignoring it cannot go unseen."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@functools.cache
def grey_profile():
    """The sRGB profile relabelled as grey, with its red curve for the only one."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert struct.unpack_from("4s", profile, 16) == (b"RGB ",)
    return profile[:16] + b"GRAY" + profile[20:].replace(b"rTRC", b"kTRC")


def shown(path):
    """The picture as a viewer shows it."""
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image)


def difference(result, expected):
    """The mean error in levels, after `result` is reduced to the expected size."""
    reduced = result.convert("RGB").resize(expected.size, Image.Resampling.BOX)
    return np.abs(np.asarray(reduced, int) - np.asarray(expected.convert("RGB"))).mean()
