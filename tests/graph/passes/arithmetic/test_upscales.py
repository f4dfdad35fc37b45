import pytest

from tests.graph.helpers import floats, ops
from tests.graph.passes.arithmetic.helpers import LINEAR, NEAREST, count, operators, result_of

TWICE = floats(1, 1, 2, 2)
WIDE = "1,64,16,16"


@pytest.mark.parametrize("amount", ['"", twice', '"", "", i_1_64_32_32'])
def test_a_pointwise_conv_moves_ahead_of_any_upscale(amount):
    assert operators(f"u = {LINEAR}(x, {amount}); y = Conv(u, w_16_64_1_1, w_16)", WIDE, twice=TWICE) == "Conv Resize"


def test_also_at_sizes_that_are_computed():
    body = f'h = Shape(x); s = Mul(h, i_1_1_2_2); u = {LINEAR}(x, "", "", s); y = Conv(u, w_16_64_1_1, w_16)'
    assert "Conv moved ahead of an upscale" in result_of(body, "1,64,h,w").report.did


def test_it_stays_behind_a_crop_that_fills_in_a_value():
    crop = 'Resize<coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=1.0>'
    body = f"u = {crop}(x, roi, twice); y = Conv(u, w_16_64_1_1, w_16)"
    assert operators(body, WIDE, twice=TWICE, roi=floats(0, 0, -0.2, 0, 1, 1, 1, 1)) == "Resize Conv"


@pytest.mark.parametrize(
    ("factor", "kernel", "pads"),
    [(2, "3_3", "1,1,1,1"), (2, "3_3", "0,0,0,0"), (2, "5_3", "2,0,3,1"), (3, "3_3", "1,1,1,1"), (2, "2_2", "0,0,1,1")],
)
def test_a_wider_conv_follows_repeated_pixels_in_phases(factor, kernel, pads):
    body = f'u = {NEAREST}(x, "", scales); y = Conv<pads=[{pads}]>(u, w_4_64_{kernel}, w_4)'
    result = result_of(body, "1,64,h,w", scales=floats(1, 1, factor, factor))
    assert (ops(result.model)["Resize"], ops(result.model)["DepthToSpace"]) == (0, 1)


def test_but_not_a_bilinear_upscale():
    body = f'u = {LINEAR}(x, "", twice); y = Conv<pads=[1,1,1,1]>(u, w_4_64_3_3)'
    assert operators(body, WIDE, twice=TWICE) == "Resize Conv"


@pytest.mark.parametrize("conv", ["Conv(c, w_16_80_1_1, w_16)", "Conv<pads=[1,1,1,1]>(c, w_16_80_3_3, w_16)"])
def test_through_a_concat(conv):
    body = f"""p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x); d = Conv(p, w_64_16_1_1); r = Relu(d)
        u = {NEAREST}(r, "", twice); c = Concat<axis=1>(x, u); y = {conv}"""
    report = result_of(body, "1,16,32,32", twice=TWICE).report
    assert "Concat" not in report.after.operators
    assert report.after.multiply_adds < 0.7 * report.before.multiply_adds


def test_a_depthwise_conv_over_an_awkward_number_of_channels_is_split():
    body = "a = Conv(x, w_16_3_1_1); r = Relu(a); c = Concat<axis=1>(r, x); y = Conv<group=19>(c, w_19_1_3_3, w_19)"
    assert operators(body, "1,3,64,64") == "Conv Relu Conv Conv Concat"


def test_a_pointwise_conv_moves_behind_an_average():
    body = "a = Conv(x, w_32_64_1_1, w_32); y = AveragePool<kernel_shape=[2,2], strides=[2,2]{}>(a)"
    assert operators(body.format(""), WIDE) == "AveragePool Conv"
    assert operators(body.format(", pads=[1,1,1,1], count_include_pad=1"), WIDE) == "Conv AveragePool"


def test_an_activation_moves_ahead_of_a_nearest_upscale_only():
    assert operators(f'u = {NEAREST}(x, "", twice); y = Tanh(u)', WIDE, twice=TWICE) == "Tanh Resize"
    assert operators(f'u = {LINEAR}(x, "", twice); y = Tanh(u)', WIDE, twice=TWICE) == "Resize Tanh"


@pytest.mark.parametrize(
    ("resize", "shape", "factor", "left"),
    [
        ('Resize<mode="cubic">', "1,3,24,24", 4, 0),
        ('Resize<mode="cubic">', "n,3,h,w", 2, 0),
        ('Resize<mode="linear", coordinate_transformation_mode="align_corners">', "1,32,17,17", 3.9, 0),
        (LINEAR, "1,32,16,16", 2, 1),
        (NEAREST, "1,3,16,16", 1.5, 1),
    ],
)
def test_only_a_slow_resize_is_lowered_by_default(resize, shape, factor, left):
    assert count("Resize", f'y = {resize}(x, "", scales)', shape, scales=floats(1, 1, factor, factor)) == left
