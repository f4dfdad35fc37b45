"""PSNR and SSIM, on values in 0..255."""

import numpy as np

# ITU-R BT.601, studio range: Y = 16 + LUMA_WEIGHTS . RGB
LUMA_WEIGHTS = (65.481 / 255, 128.553 / 255, 24.966 / 255)
SSIM_WINDOW = 11
# What identical pictures score, so that means and JSON stay finite. One wrong level in 150,000 pixels scores the same.
MAX_PSNR = 100.0


def luma(image: np.ndarray) -> np.ndarray:
    """HWC RGB to float64 HW, not rounded."""
    return 16 + image @ np.array(LUMA_WEIGHTS)


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    """Peak signal-to-noise ratio in dB, at most `MAX_PSNR`."""
    error = np.mean(np.subtract(first, second, dtype=np.float64) ** 2)
    return float(-10 * np.log10(max(error / 255**2, 10 ** (-MAX_PSNR / 10))))


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Mean structural similarity (Wang et al., 2004) of two float HW planes, over whole 11x11 Gaussian windows."""
    mean_first, mean_second = _window_mean(first), _window_mean(second)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = _window_mean(first * second) - product
    variances = _window_mean(first**2 + second**2) - squares
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))


def _window_mean(plane: np.ndarray) -> np.ndarray:
    taps = np.exp(-0.5 * ((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) / 1.5) ** 2)
    for axis in (0, 1):
        windows = np.lib.stride_tricks.sliding_window_view(plane, SSIM_WINDOW, axis)
        plane = np.einsum("hwk,k->hw", windows, taps / taps.sum())
    return plane
