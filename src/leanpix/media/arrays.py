"""HWC arrays as libvips images and back, without copies.

libvips computes on demand, a few rows at a time on all cores, so a chain of operations in floating point never
holds a whole picture: only the final `to_array` takes memory.
"""

import numpy as np
import pyvips

Size = tuple[int, int]
"""Width and height."""

_BAND_FORMATS = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}
_DTYPES = {band_format: np.dtype(name) for name, band_format in _BAND_FORMATS.items()}
_WHITES = {"uchar": 255, "ushort": 65535, "float": 1}
_INTERPRETATIONS = {"uchar": ("b-w", "srgb"), "ushort": ("grey16", "rgb16"), "float": ("b-w", "srgb")}
BAND_FORMATS = frozenset(_DTYPES)


def to_image(pixels: np.ndarray) -> pyvips.Image:
    """A view of HWC uint8, uint16 or float32 with 1 to 4 channels."""
    height, width, bands = pixels.shape
    band_format = _BAND_FORMATS[pixels.dtype.name]
    image = pyvips.Image.new_from_memory(np.ascontiguousarray(pixels).data, width, height, bands, band_format)
    return image.copy(interpretation=_INTERPRETATIONS[band_format][bands > 2])


def to_array(image: pyvips.Image) -> np.ndarray:
    """Compute an image, as HWC."""
    samples = np.frombuffer(image.write_to_memory(), _DTYPES[image.format])
    return samples.reshape(image.height, image.width, image.bands)


def size_of(pixels: np.ndarray) -> Size:
    """The width and height of an HW or HWC array."""
    return pixels.shape[1], pixels.shape[0]


def white(image: pyvips.Image) -> int:
    """The value of white, and of full opacity."""
    return _WHITES[image.format]


def rounded(image: pyvips.Image, band_format: str) -> pyvips.Image:
    """Floats as the nearest value of a band format; a plain cast would round down."""
    return (image if band_format == "float" else image + 0.5).cast(band_format)


def resized(image: pyvips.Image, size: Size) -> pyvips.Image:
    """The same area on another grid: bicubic to enlarge, Lanczos to reduce. Each band is treated alone."""
    width, height = size
    if image.format == "ushort" or (image.format == "uchar" and (width < image.width or height < image.height)):
        # The weights for integers do not add up to one: white would turn to 254 or 65519.
        return rounded(resized(image.cast("float"), size), image.format)
    if width < image.width:
        image = image.reduceh(image.width / width, kernel="lanczos3")
    if height < image.height:
        image = image.reducev(image.height / height, kernel="lanczos3")
    if (image.width, image.height) == size:
        return image
    # libvips' own `resize` shifts an enlargement by part of a pixel; these offsets keep pixel centres in place.
    return image.affine(
        [width / image.width, 0, 0, height / image.height],
        interpolate=pyvips.Interpolate.new("bicubic"),
        oarea=[0, 0, width, height],
        idx=0.5,
        idy=0.5,
        odx=-0.5,
        ody=-0.5,
        extend="copy",
        premultiplied=True,
    )
