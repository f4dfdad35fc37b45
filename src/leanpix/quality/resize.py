"""MATLAB's bicubic resizing by a whole factor, which makes the low-resolution side of every published benchmark.

The kernel is Keys' cubic with a = -0.5, stretched by the factor when shrinking. Borders are mirrored. Height goes
first, and the result is rounded half up to 8 bits after each axis.
"""

from typing import Any

import numpy as np


def margin(scale: int) -> int:
    """How many pixels beyond each side of a picture shrinking it reads."""
    return 3 * scale // 2


def shrink(image: np.ndarray, scale: int) -> np.ndarray:
    """uint8 HWC, whose height and width are multiples of `scale`, to uint8 HWC."""
    return shrink_interior(_mirror(image, margin(scale)), scale).transpose(1, 2, 0).astype(np.uint8, order="C")


def shrink_interior(planes: Any, scale: int) -> Any:
    """Shrink float (..., H, W) in 0..255 that comes with its `margin`. NumPy arrays and torch tensors both work."""
    taps = _cubic((np.arange(scale + 2 * margin(scale)) - margin(scale) - (scale - 1) / 2) / scale) / scale
    for _axis in range(2):
        planes = _filter_rows(planes, taps, scale).swapaxes(-1, -2)
    return planes


def enlarge(image: np.ndarray, scale: int) -> np.ndarray:
    """uint8 HWC to uint8 HWC."""
    planes = _mirror(image, 2)
    offsets = (np.arange(scale) + 0.5) / scale - 0.5
    for _axis in range(2):
        phases = [_filter_rows(planes, _cubic(np.arange(-2, 3) - offset), 1) for offset in offsets]
        planes = np.stack(phases, axis=2).reshape(len(planes), -1, planes.shape[2]).swapaxes(1, 2)
    return planes.transpose(1, 2, 0).astype(np.uint8, order="C")


def _mirror(image: np.ndarray, width: int) -> np.ndarray:
    return np.pad(image.transpose(2, 0, 1), ((0, 0), (width, width), (width, width)), mode="symmetric")


def _cubic(distance: np.ndarray) -> np.ndarray:
    x = np.abs(distance)
    return np.where(x <= 1, 1.5 * x**3 - 2.5 * x**2 + 1, (-0.5 * x**3 + 2.5 * x**2 - 4 * x + 2) * (x < 2))


def _filter_rows(planes: Any, taps: np.ndarray, stride: int) -> Any:
    stop = planes.shape[-2] - len(taps) + 1
    total: Any = sum(tap * planes[..., at : at + stop : stride, :] for at, tap in enumerate(taps.tolist()) if tap)
    return ((total + 0.5) // 1).clip(0, 255)
