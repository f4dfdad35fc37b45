"""One pass of a network over a picture of any kind: grey or colour, with or without alpha, dim or bright.

A network takes RGB or luma alone, and has seen only opaque, ordinarily lit photographs. Arrays here are HWC uint8,
uint16 or float32.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyvips

from leanpix.media import alpha
from leanpix.media.arrays import resized, rounded, size_of, to_array, to_image, white

if TYPE_CHECKING:
    from leanpix.engine import Engine

_LUMA = [[0.299, 0.587, 0.114]]  # BT.601, on which luma networks are trained
# Peaks outside this range mean 12-bit or darker data in a 16-bit file, or floats that are not 0..1.
_ORDINARY_PEAKS = (1 / 8, 1.5)
_GLANCE = 16


def enlarge(pixels: np.ndarray, engine: "Engine") -> np.ndarray:
    """The picture `engine.scale` times as large, with the same channels and dtype."""
    if not alpha.has_alpha(pixels):
        return _exposed(pixels, engine)
    image = to_image(pixels)
    if alpha.is_opaque(pixels):
        return to_array(to_image(_exposed(to_array(image[:-1]), engine)).bandjoin(white(image)))
    opacity = to_array(alpha.without_ripples(to_image(_grey(to_array(image[-1]), engine)), image[-1]))
    colour = _exposed(to_array(alpha.visible_colour(image)), engine)
    return to_array(to_image(colour).bandjoin(to_image(opacity)))


def _exposed(pixels: np.ndarray, engine: "Engine") -> np.ndarray:
    """Bring a deep picture into the range that the network knows, and back: its own errors would drown a dim one."""
    if pixels.dtype == np.uint8:
        return _opaque(pixels, engine)
    image = to_image(pixels)
    peak = float(pixels.max()) / white(image)
    if peak <= 0 or _ORDINARY_PEAKS[0] <= peak <= _ORDINARY_PEAKS[1]:
        return _opaque(pixels, engine)
    gain = 0.9 / peak
    enlarged = _opaque(to_array(rounded(image * gain, image.format)), engine)
    return to_array(rounded(to_image(enlarged) / gain, image.format))


def _opaque(pixels: np.ndarray, engine: "Engine") -> np.ndarray:
    if pixels.shape[2] == 1:
        return _grey(pixels, engine)
    if _all_pixels(pixels, equal_to=pixels[:1, :1]):
        return np.tile(pixels, (engine.scale, engine.scale, 1))
    if _all_pixels(pixels, equal_to=pixels[..., :1]):  # grey stored as RGB, to which a network would add a tint
        grey = to_image(_grey(to_array(to_image(pixels)[0]), engine))
        return to_array(grey.bandjoin([grey, grey]))
    return engine(pixels) if engine.channels == 3 else _by_luma(pixels, engine)


def _all_pixels(pixels: np.ndarray, equal_to: np.ndarray) -> bool:
    """A glance at a few pixels settles it for nearly every photograph."""
    return all((pixels[::step, ::step] == equal_to[::step, ::step]).all() for step in (_GLANCE, 1))


def _grey(pixels: np.ndarray, engine: "Engine") -> np.ndarray:
    if _all_pixels(pixels, equal_to=pixels[:1, :1]):
        return np.tile(pixels, (engine.scale, engine.scale, 1))
    if engine.channels == 1:
        return engine(pixels)
    return to_array(to_image(engine(pixels.repeat(3, axis=2))).bandmean())


def _by_luma(pixels: np.ndarray, engine: "Engine") -> np.ndarray:
    """Bicubic colour with the network's luma: adding one amount to R, G and B leaves Cb and Cr as they are."""
    image = to_image(pixels)
    luma = engine(to_array(rounded(_luma(image), image.format)))
    plain = resized(image, size_of(luma))
    return to_array(rounded(plain + (to_image(luma) - _luma(plain)), image.format))


def _luma(image: pyvips.Image) -> pyvips.Image:
    return image.recomb(_LUMA)
