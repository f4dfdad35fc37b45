import numpy as np
import pytest

from tests.graph.helpers import floats, ops, optimized, parse, weights
from tests.graph.passes.arithmetic.helpers import LINEAR, STATISTICS, count, operators, result_of, statistics

NORM = f"BatchNormalization(b, {STATISTICS})"
TWICE = floats(1, 1, 2, 2)
MIXED_SIGNS = [1, -2, 0.5, 1]


@pytest.mark.parametrize(
    "before",
    [
        "b = Conv<pads=[1,1,1,1]>(x, w_4_4_3_3)",
        "b = Conv<group=2, strides=[2,2]>(x, w_4_2_3_3, w_4)",
        "b = ConvTranspose<group=2, strides=[2,2]>(x, w_4_2_2_2, w_4)",
        "a = Flatten(x); b = Gemm<transB=1, alpha=0.5, beta=2.0>(a, w_4_144, w_4)",
        "a = Flatten(x); b = MatMul(a, w_144_4)",
        "a = Conv(x, w_1_4_1_1); c = Conv<pads=[1,1,1,1]>(x, w_3_4_3_3); b = Concat<axis=1>(a, c)",
        "r = Relu(x); a = Conv(x, w_4_4_1_1); c = Conv(r, v_4_4_1_1); b = Sub(a, c)",
        f'a = Conv(x, w_4_4_3_3); b = {LINEAR}(a, "", twice)',
        "a = Conv(x, w_4_4_3_3); b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
        "a = Conv(x, w_4_4_3_3); b = MaxPool<kernel_shape=[2,2]>(a)",
        'a = Conv(x, w_4_4_3_3); b = Pad<mode="reflect">(a, i_0_0_1_1_0_0_1_1)',
        'a = Conv(x, w_16_4_3_3); b = DepthToSpace<blocksize=2, mode="CRD">(a)',
        "a = Conv(x, w_16_4_3_3); b = DepthToSpace<blocksize=2>(a)",
        "a = Conv(x, w_4_4_3_3); c = GlobalAveragePool(a); b = Flatten(c)",
        "b = InstanceNormalization(x, w_4, v_4)",
    ],
)
def test_batch_normalization_folds_into_what_comes_before(before):
    left = operators(f"{before}; y = {NORM}", twice=TWICE, **statistics(4))
    assert not {"BatchNormalization", "Mul"} & set(left.split())


@pytest.mark.parametrize(
    "after",
    [
        "y = Conv<group=2>(n, w_6_2_3_3, w_6)",
        "p = AveragePool<kernel_shape=[2,2]>(n); y = Conv(p, w_2_4_1_1)",
        "f = Flatten(n); y = Gemm(f, w_144_3, w_3)",
        "c = Concat<axis=1>(x, n); y = Conv(c, w_2_8_3_3)",
        "p = Conv(n, w_2_4_1_1); q = Conv(n, v_2_4_1_1); y = Mul(p, q)",
    ],
)
def test_batch_normalization_folds_into_what_comes_after(after):
    assert count("BatchNormalization", f"b = Tanh(x); n = {NORM}; {after}", **statistics(4)) == 0


@pytest.mark.parametrize(
    ("body", "gain", "why"),
    [
        (f"b = Relu(x); n = {NORM}; y = Conv<pads=[1,1,1,1]>(n, w_4_4_3_3)", None, "pads with zeros"),
        (f'b = Relu(x); n = {NORM}; y = Conv<auto_pad="SAME_UPPER">(n, w_4_4_2_2)', None, "pads with zeros"),
        (f"b = Relu(x); n = {NORM}; y = ConvTranspose(n, w_4_4_3_3)", None, "past ConvTranspose"),
        (f"a = Conv(x, w_4_4_3_3); b = MaxPool<kernel_shape=[2,2]>(a); y = {NORM}", MIXED_SIGNS, "ahead of MaxPool"),
        (f"a = Conv(x, w_4_4_3_3); b = Pad(a, i_0_0_1_1_0_0_1_1); y = {NORM}", None, "ahead of Pad"),
        (
            "a = Conv(x, w_4_4_3_3); b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a);"
            f"y = {NORM}",
            None,
            "ahead of AveragePool",
        ),
        (f"b = Conv(x, w_4_4_3_3); n = {NORM}; y = Mul(b, n)", None, "also used elsewhere"),
    ],
)
def test_batch_normalization_stays_and_says_why(body, gain, why):
    (left,) = result_of(body, **statistics(4, gain)).report.left
    assert left.operator == "BatchNormalization"
    assert why in left.why


def test_training_mode_stays():
    body = f"b = Conv(x, w_4_4_3_3); y, m, v = BatchNormalization<training_mode=1>(b, {STATISTICS})"
    assert count("BatchNormalization", body, opset=15, **statistics(4)) == 1


def test_shared_weights_are_not_changed_for_their_other_reader():
    body = f"b = Conv(x, w_4_4_1_1); n = {NORM}; r = Relu(n); y = Conv(r, w_4_4_1_1)"
    assert operators(body, **statistics(4)) == "Conv Relu Conv"


def test_weights_that_would_overflow_half_precision_are_not_written():
    constants = {"w": weights(4, 4, 1, 1) * 2000, **statistics(4, [500] * 4)}
    text = f"(float16[1,4,2,2] x) => (y) {{ s = Mul(x, tiny) t = Tanh(s) b = Conv(t, w) y = {NORM} }}"
    model = parse(text, opset=15, tiny=np.float16(1e-3), **{name: np.float16(v) for name, v in constants.items()})
    result = optimized(model, tolerance=1e-2)
    assert ops(result.model)["BatchNormalization"] == 1
    assert "float16" in result.report.left[0].why


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Conv(x, w_4_4_3_3); b = Div(a, w_4_1_1); y = Sub(w_1_4_1_1, b)", "Conv"),
        ("a = Conv(x, w_4_4_3_3); b = Relu(a); y = Mul(b, two)", "Conv Relu"),
        ("a = Conv(x, w_4_4_3_3); b = Relu(a); y = Mul(b, minus)", "Conv Relu Mul"),
        ("a = Conv(x, w_4_4_3_3); y = Mul(a, w_4)", "Conv Mul"),
        ("a = Conv(x, w_1_4_3_3); y = Add(a, w_4_1_1)", "Conv Add"),
        ("a = Sub(x, w_4_1_1); b = Div(a, v_4_1_1); y = Conv(b, w_2_4_3_3)", "Conv"),
        ("a = Mul(x, two); b = Add(a, w_4_1_1); y = Conv<pads=[1,1,1,1]>(b, w_2_4_3_3)", "Add Conv"),
        ("a = Mul(x, two); b = Add(a, w_4_1_1); c = Neg(b); y = Sub(c, two)", "Mul Add"),
        ("a = MatMul(x, w_6_5); b = Add(a, w_5); y = Mul(b, v_5)", "MatMul Add"),
        ("f = Flatten(x); a = MatMul(f, w_144_5); y = Add(a, w_5)", "Flatten Gemm"),
        ("a = LayerNormalization(x, w_6); b = Mul(a, v_6); y = Add(b, w_6)", "LayerNormalization"),
    ],
)
def test_arithmetic_with_constants(body, left):
    assert operators(body, opset=17, two=np.float32(2), minus=np.float32(-2)).replace("Reshape", "Flatten") == left


def test_a_scale_layer_joins_the_batch_normalization_before_it():
    body = f"b = Relu(x); n = {NORM}; m = Mul(n, w_4_1_1); y = Add(m, v_4_1_1)"
    assert operators(body, **statistics(4)) == "Relu BatchNormalization"
