import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leanpix.media import testcard
from leanpix.media.arrays import resized, to_array, to_image
from leanpix.media.compare import side_by_side
from tests.media import samples

SIDES = st.integers(1, 70)


@pytest.mark.parametrize("size", [(96, 64), (53, 35), (36, 24), (17, 11), (60, 20)])
def test_resizing_shifts_nothing(size):
    expected = np.asarray(samples.photo().resize(size, Image.Resampling.LANCZOS), int)
    assert np.abs(to_array(resized(to_image(np.asarray(samples.photo())), size)) - expected).mean() < 1.1


@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([np.uint8, np.uint16]))
def test_resizing_gives_the_exact_size_and_keeps_opaque_opaque(width, height, new_width, new_height, dtype):
    white = np.iinfo(dtype).max
    result = to_array(resized(to_image(np.full((height, width, 4), white, dtype)), (new_width, new_height)))
    assert result.shape == (new_height, new_width, 4)
    assert (result == white).all()


@given(SIDES, SIDES)
def test_the_card_has_any_size(width, height):
    card = testcard.draw(width, height)
    assert (card.shape, card.dtype) == ((height, width, 3), np.uint8)


def test_a_comparison_is_cropped_to_where_the_two_differ():
    source, result = np.zeros((150, 300, 3), np.uint8), np.zeros((300, 600, 3), np.uint8)
    result[250:290, 540:580] = (255, 0, 0)
    left, right = np.array_split(side_by_side(source, result, panel=(128, 96)), 2, axis=1)
    assert left.shape[0] < 150
    assert [(half == (255, 0, 0)).all(axis=2).sum() for half in (left, right)] == [0, 1600]
