import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leanpix import sizing


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(0.5, ()), (1, ()), (1.5, (2,)), (2.1, (3,)), (4, (4,)), (4.3, (4,)), (5, (2, 3)), (8, (2, 4)), (64, (4, 4, 4))],
)
def test_passes(factor, expected):
    assert sizing.passes(factor, (2, 3, 4)) == expected


@given(st.floats(1.01, 64), st.sets(st.integers(2, 8), min_size=1))
def test_passes_leave_little_to_bicubic_and_none_is_needless(factor, scales):
    *earlier, last = sizing.passes(factor, scales)
    assert math.prod(earlier) < factor <= math.prod(earlier) * last * 1.126


@pytest.mark.parametrize(
    ("scale", "width", "height", "expected"),
    [(1.5, None, None, (152, 75)), (2, 1000, None, (1000, 495)), (2, None, 75, (152, 75)), (2, 1000, 100, (202, 100))],
)
def test_result_size(scale, width, height, expected):
    assert sizing.result_size((101, 50), scale, width, height) == expected
