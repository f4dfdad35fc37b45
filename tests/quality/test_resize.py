import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leanpix.media.images import read_rgb
from leanpix.quality.protocol import make_pair
from leanpix.quality.resize import enlarge, shrink


def test_shrinking_matches_matlab(shared):
    paths = sorted((shared / "sr/benchmarks/Set5/HR").iterdir())
    assert len(paths) == 5
    for path in paths:
        expected = read_rgb(path.parents[1] / "LR_bicubic/X2" / path.name)
        assert np.abs(make_pair(read_rgb(path), 2)[0].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("resize", [shrink, enlarge])
def test_interior_matches_pillow_which_has_the_same_kernel(resize, scale):
    picture = np.random.default_rng(scale).integers(64, 192, (48, 60, 3)).astype(np.uint8)
    ours = resize(picture, scale)
    theirs = np.asarray(Image.fromarray(picture).resize(ours.shape[1::-1], Image.Resampling.BICUBIC))
    edge = 2 if resize is shrink else 2 * scale
    assert np.abs(ours.astype(int) - theirs)[edge:-edge, edge:-edge].max() <= 2
    assert ours.shape[0] == (48 // scale if resize is shrink else 48 * scale)


@given(st.integers(1, 6), st.integers(1, 6), st.integers(2, 4), st.integers(0, 255))
def test_flat_pictures_stay_flat_to_the_border(height, width, scale, level):
    picture = np.full((height, width, 3), level, np.uint8)
    assert (enlarge(picture, scale) == level).all()
    np.testing.assert_array_equal(shrink(enlarge(picture, scale), scale), picture)


def test_borders_are_mirrored():
    picture = np.random.default_rng(0).integers(0, 256, (12, 12, 3)).astype(np.uint8)
    doubled = np.concatenate([picture[:, ::-1], picture], axis=1)
    np.testing.assert_array_equal(shrink(doubled, 2)[:, 6:], shrink(picture, 2))
