"""The benchmark protocol: crop, shrink, enlarge with the model, and compare luma away from the borders."""

import numpy as np

from leanpix.quality.metrics import SSIM_WINDOW, luma
from leanpix.quality.resize import shrink


def smallest_side(scale: int) -> int:
    """The least height or width that leaves one SSIM window inside the borders."""
    return -(-SSIM_WINDOW // scale) * scale + 2 * scale


def make_pair(picture: np.ndarray, scale: int) -> tuple[np.ndarray, np.ndarray]:
    """The low-resolution input and the truth for a picture, all uint8 HWC RGB."""
    high = picture[: picture.shape[0] // scale * scale, : picture.shape[1] // scale * scale]
    return shrink(high, scale), high


def scored_plane(image: np.ndarray, scale: int) -> np.ndarray:
    """What PSNR and SSIM are taken on: the luma of uint8 HWC RGB, less `scale` pixels at each border."""
    return luma(image[scale:-scale, scale:-scale])
