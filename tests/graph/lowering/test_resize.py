import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leanpix
from leanpix.graph.lowering.weights import Sampling, matrix, periodic, taps
from tests.graph.helpers import assert_same, floats, ints, ops, optimized, parse, run
from tests.graph.lowering.helpers import every_lowering

COORDINATES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [2, 3, 4, 1, 0.5, 0.25, 1.5, 0.75, 1 / 3, 2.2]


def resize(shape, scales=None, sizes=None, opset=19, kind="float", roi=None, **settings):
    listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())
    amounts = {"amount": floats(*scales) if sizes is None else ints(*sizes)} | ({"roi": floats(*roi)} if roi else {})
    inputs = ("roi" if roi else '""') + (", amount" if sizes is None else ', "", amount')
    text = (
        f"({kind}[{','.join(map(str, shape))}] x) => (y) {{ y = Resize{f'<{listed}>' if listed else ''}(x, {inputs}) }}"
    )
    return parse(text, opset=opset, ir_version=9, **amounts)


@st.composite
def samplings(draw):
    mode = draw(st.sampled_from(["nearest", "linear", "cubic"]))
    chosen = {"mode": mode, "coordinate_transformation_mode": draw(st.sampled_from(COORDINATES))}
    if mode == "nearest":
        return chosen | {"nearest_mode": draw(st.sampled_from(ROUNDINGS))}
    antialias = draw(st.integers(0, 1))
    outside = draw(st.integers(0, 1)) if antialias or mode == "cubic" else 0
    return chosen | {"antialias": antialias, "exclude_outside": outside, "cubic_coeff_a": -0.75 + antialias / 4}


@settings(max_examples=150)
@given(samplings(), st.integers(4, 40), st.sampled_from(SCALES), st.booleans())
def test_taps_agree_with_onnxruntime(sampling, size, scale, by_sizes):
    out = int(np.float32(size) * np.float32(scale))
    amount = {"sizes": [1, 1, size, out]} if by_sizes else {"scales": [1, 1, 1, scale]}
    [y] = run(resize([1, 1, size, size], **amount, **sampling), {"x": np.eye(size, dtype=np.float32)[None, None]})
    found = taps(Sampling(**sampling), size, out, None if by_sizes else scale)
    np.testing.assert_allclose(matrix(*found, size).T, y[0, 0], atol=2e-5)


def test_bilinear_doubling_repeats_a_quarter_and_three_quarters():
    found = periodic(Sampling("linear"), 2)
    assert (found.kernel.tolist(), found.before, found.down) == ([[0.25, 0.75, 0], [0, 0.75, 0.25]], 1, 1)


@settings(max_examples=40)
@given(samplings(), st.sampled_from(SCALES), st.none() | st.sampled_from(SCALES), st.integers(4, 9), st.booleans())
def test_every_form_is_exact(sampling, scale, other, size, free):
    model = resize(["N", 2, "H", "W"] if free else [2, 2, size, 7], [1, 1, scale, other or scale], **sampling)
    results = list(every_lowering(model, "Resize"))
    assert results or free
    for _, result in results:
        assert_same(model, result, 2e-5, free=(4, 7, 13))


@pytest.mark.parametrize(
    ("shape", "settings", "forms"),
    [
        ([1, 2, 5, 6], {"scales": [1, 1, 2, 2], "mode": "linear"}, {"conv_depth_to_space", "conv_transpose"}),
        ([1, 2, 5, 6], {"scales": [1, 1, 2, 2]}, {"respell", "conv_transpose", "transposed_convs"}),
        ([1, 2, 4, 6], {"scales": [1, 1, 1.5, 1.5], "mode": "linear"}, {"enlarge_and_pool", "conv_depth_to_space"}),
        ([1, 2, 5, 6], {"sizes": [1, 2, 20, 23], "mode": "cubic"}, {"repeat_and_blend"}),
        (
            [1, 2, 5, 3],
            {"sizes": [1, 2, 17, 9], "mode": "linear", "coordinate_transformation_mode": "align_corners"},
            {"conv_transpose", "repeat_and_blend"},
        ),
        ([1, 2, 1, 1], {"sizes": [1, 2, 5, 3], "mode": "linear"}, {"expand", "repeat_and_crop", "respell"}),
        ([1, 4, 5, 3], {"scales": [1, 2, 2, 1], "mode": "linear"}, {"resize_as_image", "matmul"}),
        ([2, 3, 5], {"scales": [1, 1, 3]}, {"resize_as_image", "gather"}),
        (["N", "C", "D", "H", "W"], {"scales": [1, 1, 2, 0.5, 1.5], "mode": "linear"}, {"gather"}),
        ([1, "C", "H", "W"], {"scales": [1, 1, 2, 2], "mode": "cubic", "exclude_outside": 1}, {"gather"}),
        (
            [1, 2, 4, 6],
            {"sizes": [9, 9], "axes": [3, 2], "mode": "linear", "keep_aspect_ratio_policy": "not_smaller"},
            {"matmul"},
        ),
        (
            [1, 2, 4, 5],
            {
                "sizes": [1, 2, 7, 9],
                "roi": [0, 0, 0.25, -0.2, 1, 1, 1.2, 0.75],
                "mode": "linear",
                "coordinate_transformation_mode": "tf_crop_and_resize",
                "extrapolation_value": 9.0,
            },
            {"matmul", "gather"},
        ),
    ],
)
def test_the_forms_that_should_apply_do(shape, settings, forms):
    model = resize(shape, **settings)
    results = list(every_lowering(model, "Resize"))
    assert forms <= {name for name, _ in results}
    for _, result in results:
        assert_same(model, result, 2e-5, free=(3, 4))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_doubling_becomes_conv_and_depth_to_space_at_any_size(mode):
    result = optimized(resize(["N", 3, "H", "W"], [1, 1, 2, 2], mode=mode), avoid=["Resize"], free=(1, 2, 9))
    assert set(ops(result.model)) <= {"Pad", "Conv", "Concat", "DepthToSpace"}
    assert result.report.did["Resize lowered to Conv + DepthToSpace"] == 1


def test_align_corners_becomes_two_matmuls():
    model = resize([1, 3, 5, 6], [1, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners")
    assert ops(optimized(model, avoid=["Resize"]).model) == {"MatMul": 2}


def test_align_corners_of_a_free_size_stays_and_says_what_to_do():
    model = resize([1, 3, "H", "W"], [1, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners")
    [left] = optimized(model, avoid=["Resize"]).report.left
    assert (left.operator, "--shape" in left.why) == ("Resize", True)


def test_a_large_matrix_does_not_swell_the_file():
    model = resize([1, 1, 8, 900], [1, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners")
    result = optimized(model, avoid=["Resize"]).model
    assert "Resize" not in ops(result)
    assert result.ByteSize() < 100_000


def test_halving_a_free_size_keeps_pytorchs_rule_for_a_single_pixel():
    model = resize([1, 2, "H", "W"], [1, 1, 0.5, 0.5], mode="linear", coordinate_transformation_mode=COORDINATES[1])
    assert "Resize" not in ops(optimized(model, avoid=["Resize"], free=(2, 3, 4, 9)).model)


def test_sizes_computed_from_the_shape_have_a_period():
    text = """(float[N,3,H,W] x) => (y) {
        shape = Shape(x)  sizes = Mul(shape, factors)  y = Resize<mode="linear">(x, "", "", sizes) }"""
    assert "Resize" not in ops(optimized(parse(text, factors=ints(1, 1, 3, 3)), avoid=["Resize"]).model)


def test_one_pixel_spreads_to_the_size_of_another_tensor():
    text = """(float[N,3,H,W] x) => (y) {
        pooled = GlobalAveragePool(x)  sizes = Shape(x)  y = Resize<mode="linear">(pooled, "", "", sizes) }"""
    assert ops(optimized(parse(text), avoid=["Resize"]).model)["Expand"] == 1


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (7, "Upsample<mode={}, scales=[1.0,1.0,2.0,2.0]>(x)"),
        (9, "Upsample<mode={}>(x, up)"),
        (10, "Resize<mode={}>(x, mixed)"),
    ],
)
def test_old_opsets(opset, call, mode):
    text = f"(float[1,2,5,6] x) => (y) {{ y = {call.format(json.dumps(mode))} }}"
    model = parse(text, opset=opset, up=floats(1, 1, 3, 3), mixed=floats(1, 1, 0.6, 1.5))
    assert not {"Resize", "Upsample"} & set(ops(optimized(model, avoid=["Resize"]).model))


def test_integers_are_repeated_but_never_blended():
    assert "Resize" not in ops(optimized(resize([1, 2, 4, 4], [1, 1, 2, 2], kind="int32"), avoid=["Resize"]).model)
    blended = leanpix.optimize(resize([1, 2, 4, 4], [1, 1, 2, 2], kind="uint8", mode="linear"), avoid=["Resize"])
    assert "uint8" in blended.report.left[0].why


def test_half_precision():
    model = resize([1, 2, 4, 4], [1, 1, 2, 2], kind="float16", mode="cubic")
    assert "Resize" not in ops(optimized(model, 2e-3, avoid=["Resize"]).model)


def test_a_resize_that_ends_a_branch():
    text = """(float[1,2,4,4] x) => (float[1,2,8,8] y) {
        total = ReduceSum<keepdims=0>(x)  above = Greater(total, zero)
        y = If(above) <then_branch = a () => (float[1,2,8,8] p) { p = Resize<mode="linear">(x, "", twice) },
                       else_branch = b () => (float[1,2,8,8] q) { q = Resize(x, "", twice) }> }"""
    result = optimized(parse(text, zero=np.float32(0), twice=floats(1, 1, 2, 2)), avoid=["Resize"])
    assert result.report.after.resizes == 0
