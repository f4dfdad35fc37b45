"""One pass of a network over a picture of any kind: grey or colour, with or without alpha, dim or bright.

A network takes RGB or luma alone, and has seen only opaque, ordinarily lit photographs. Arrays here are HWC uint8,
uint16 or float32.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyvips

from leanpix.engine import Engine
from leanpix.media import alpha
from leanpix.media.arrays import resized, rounded, size_of, to_array, to_image, white

_LUMA = [[0.299, 0.587, 0.114]]  # BT.601, on which luma networks are trained
# Peaks outside this range mean 12-bit or darker data in a 16-bit file, or floats that are not 0..1.
_ORDINARY_PEAKS = (1 / 8, 1.5)
_GLANCE = 16
_ALPHA_SHARE = 0.35  # of the time for both, since alpha is mostly flat


@dataclass(frozen=True)
class Network:
    """An engine, and the stretch of a longer job, from `start` to `end`, that its next run stands for."""

    engine: Engine
    progress: Callable[[float], None]
    start: float = 0
    end: float = 1

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.engine(pixels, progress=lambda share: self.progress(self._at(share)))

    def during(self, start: float, end: float) -> "Network":
        """The same, for a part of its stretch."""
        return Network(self.engine, self.progress, self._at(start), self._at(end))

    def _at(self, share: float) -> float:
        return self.start + share * (self.end - self.start)


def enlarge(pixels: np.ndarray, network: Network) -> np.ndarray:
    """The picture at the network's scale, with the same channels and dtype."""
    if not alpha.has_alpha(pixels):
        return _exposed(pixels, network)
    image = to_image(pixels)
    if alpha.is_opaque(pixels):
        return to_array(to_image(_exposed(to_array(image[:-1]), network)).bandjoin(white(image)))
    opacity = alpha.without_ripples(_grey(pixels[..., -1:], network.during(0, _ALPHA_SHARE)), pixels[..., -1:])
    colour = _exposed(to_array(alpha.visible_colour(image)), network.during(_ALPHA_SHARE, 1))
    return to_array(to_image(colour).bandjoin(to_image(opacity)))


def _exposed(pixels: np.ndarray, network: Network) -> np.ndarray:
    """Bring a deep picture into the range that the network knows, and back: its own errors would drown a dim one."""
    if pixels.dtype == np.uint8:
        return _opaque(pixels, network)
    image = to_image(pixels)
    peak = float(pixels.max()) / white(image)
    if peak <= 0 or _ORDINARY_PEAKS[0] <= peak <= _ORDINARY_PEAKS[1]:
        return _opaque(pixels, network)
    gain = 0.9 / peak
    enlarged = _opaque(to_array(rounded(image * gain, image.format)), network)
    return to_array(rounded(to_image(enlarged) / gain, image.format))


def _opaque(pixels: np.ndarray, network: Network) -> np.ndarray:
    if pixels.shape[2] == 1:
        return _grey(pixels, network)
    if _all_pixels(pixels, equal_to=pixels[:1, :1]):
        return np.tile(pixels, (network.engine.scale, network.engine.scale, 1))
    if _all_pixels(pixels, equal_to=pixels[..., :1]):  # grey stored as RGB, to which a network would add a tint
        grey = to_image(_grey(to_array(to_image(pixels)[0]), network))
        return to_array(grey.bandjoin([grey, grey]))
    return network(pixels) if network.engine.channels == 3 else _by_luma(pixels, network)


def _all_pixels(pixels: np.ndarray, equal_to: np.ndarray) -> bool:
    """A glance at a few pixels settles it for nearly every photograph."""
    return all((pixels[::step, ::step] == equal_to[::step, ::step]).all() for step in (_GLANCE, 1))


def _grey(pixels: np.ndarray, network: Network) -> np.ndarray:
    if _all_pixels(pixels, equal_to=pixels[:1, :1]):
        return np.tile(pixels, (network.engine.scale, network.engine.scale, 1))
    if network.engine.channels == 1:
        return network(pixels)
    return to_array(to_image(network(pixels.repeat(3, axis=2))).bandmean())


def _by_luma(pixels: np.ndarray, network: Network) -> np.ndarray:
    """Bicubic colour with the network's luma: adding one amount to R, G and B leaves Cb and Cr as they are."""
    image = to_image(pixels)
    luma = network(to_array(rounded(_luma(image), image.format)))
    plain = resized(image, size_of(luma))
    return to_array(rounded(plain + (to_image(luma) - _luma(plain)), image.format))


def _luma(image: pyvips.Image) -> pyvips.Image:
    return image.recomb(_LUMA)
