"""Transparency without fringes.

The colour stored under a transparent pixel is arbitrary, and any filter would smear it into the visible edge.
So before colour is enlarged, what is hidden is painted over with the nearby visible colour:

    surround = sum_k w_k blur_k(colour * opacity) / sum_k w_k blur_k(opacity)

where each wider blur has a far smaller weight, and so counts only where the narrower ones see nothing.
"""

import numpy as np
import pyvips

from leanpix.media.arrays import rounded, to_array, to_image, white

_TRUSTED_OPACITY = 1 / 16  # below it, a stored colour is mostly rounding error
_WIDE_BLUR = 8


def has_alpha(pixels: np.ndarray) -> bool:
    """Whether the last channel of an HWC array is opacity."""
    return pixels.shape[2] in (2, 4)


def is_opaque(pixels: np.ndarray) -> bool:
    """Whether an HWC array hides nothing."""
    return not has_alpha(pixels) or bool(pixels[..., -1].min() >= white(to_image(pixels)))


def visible_colour(image: pyvips.Image) -> pyvips.Image:
    """The colour bands of an image with alpha, with visible colours spread into its transparent parts."""
    colour, opacity = image[:-1], image[-1] / white(image)
    weighted = (colour * opacity).bandjoin(opacity).copy(interpretation="multiband")
    coarse = weighted.shrink(min(_WIDE_BLUR, image.width), min(_WIDE_BLUR, image.height), ceil=True).copy_memory()
    wide = coarse.gaussblur(1, precision="float").copy_memory().resize(_WIDE_BLUR, kernel="linear")
    overall = to_array(coarse).mean(axis=(0, 1), dtype=np.float64)
    total = weighted.gaussblur(0.8, min_ampl=0.01, precision="float") + wide.linear(1e-3, list(overall * 1e-5))
    total = total.crop(0, 0, image.width, image.height)
    surround = total[:-1] / total[-1]  # libvips gives 0 for 0 / 0
    doubt = (opacity.linear(-1 / _TRUSTED_OPACITY, 1)).clamp(min=0, max=1)
    return rounded(colour + (surround - colour) * doubt, image.format)


def without_ripples(enlarged: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Hold one-channel HWC alpha, enlarged a whole number of times, to the range of the 3x3 source pixels around it.

    Opaque and transparent areas then stay exactly so, whatever a network made of them.
    """
    factor, padded = len(enlarged) // len(source), np.pad(source[..., 0], 1, "edge")
    bounds = []
    for extreme in (np.minimum, np.maximum):
        rows = extreme(extreme(padded[:-2], padded[1:-1]), padded[2:])
        bound = extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
        bounds.append(bound.repeat(factor, axis=1)[:, None])
    return enlarged.reshape(len(source), factor, -1).clip(*bounds).reshape(enlarged.shape)


def flattened(pixels: np.ndarray) -> np.ndarray:
    """An HWC array laid on white, without alpha."""
    if not has_alpha(pixels):
        return pixels
    image = to_image(pixels)
    return to_array(image.flatten(background=white(image), max_alpha=white(image)))
