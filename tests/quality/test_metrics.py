import numpy as np
import pytest

from leanpix.quality.metrics import MAX_PSNR, luma, psnr, ssim


def test_luma_has_studio_range():
    np.testing.assert_allclose(luma(np.array([[[0, 0, 0], [255, 255, 255]]], np.uint8)), [[16, 235]])


def test_psnr_of_one_level_does_not_wrap_round():
    black = np.zeros((4, 4), np.uint8)
    assert psnr(black, black + 1) == pytest.approx(48.1308, abs=1e-4)
    assert psnr(black, black) == MAX_PSNR


def test_ssim_of_one_window_follows_the_definition():
    first, second = np.random.default_rng(0).uniform(0, 255, (2, 11, 11))
    window = np.exp(-np.add.outer(*[np.arange(-5, 6) ** 2] * 2) / (2 * 1.5**2)).ravel()
    a, b = (np.average(plane.ravel(), weights=window) for plane in (first, second))
    spread = np.cov(first.ravel(), second.ravel(), aweights=window, ddof=0)
    expected = (2 * a * b + 6.5025) * (2 * spread[0, 1] + 58.5225) / (a * a + b * b + 6.5025)
    assert ssim(first, second) == pytest.approx(expected / (spread.trace() + 58.5225))
    assert ssim(first, first) == pytest.approx(1)
