import numpy as np
import pytest

from tests.graph.helpers import TO_NCHW, weights
from tests.graph.passes.arithmetic.helpers import STATISTICS, count, operators, result_of, statistics

WIDE = "1,16,24,24"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("p = Pad(x, i_0_0_0_1_0_0_2_1); y = Conv<pads=[1,0,0,1], strides=[2,2]>(p, w_4_4_3_3)", "Conv"),
        ('p = Pad(x, i_0_0_0_1_0_0_0_0); y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(p, w_4_4_3_3)', "Conv"),
        ("p = Pad(x, i_0_0_1_1_0_0_1_1); y = AveragePool<kernel_shape=[3,3]>(p)", "AveragePool"),
        ("p = Pad(x, i_0_0_1_1_0_0_1_1, one); y = Conv(p, w_4_4_3_3)", "Pad Conv"),
        ('p = Pad<mode="edge">(x, i_0_0_1_1_0_0_1_1); y = Conv(p, w_4_4_3_3)', "Pad Conv"),
        ("p = Pad(x, i_0_0_m1_1_0_0_1_1); y = Conv(p, w_4_4_3_3)", "Pad Conv"),
        ("p = Pad(x, i_0_1_0_0_0_0_0_0); y = Conv(p, w_4_5_3_3)", "Pad Conv"),
        ("p = Pad(x, i_0_0_1_1_0_0_1_1); y = MaxPool<kernel_shape=[3,3]>(p)", "Pad MaxPool"),
        ("p = Pad(x, i_0_0_1_1_0_0_1_1); y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)", "Pad AveragePool"),
    ],
)
def test_zero_padding(body, left):
    assert operators(body, one=np.float32(1)) == left


@pytest.mark.parametrize(("taps", "kernel"), [([0, 4, 8], [3, 3]), ([2, 4, 6], [3, 3]), ([0, 3, 8], [9, 9])])
def test_zero_taps_become_dilations(taps, kernel):
    weight = np.zeros((4, 1, 9, 9), np.float32)
    weight[:, :, *np.ix_(taps, taps)] = weights(4, 1, 3, 3)
    result = result_of("y = Conv<group=4, pads=[4,4,4,4]>(x, sparse)", "1,4,h,w", sparse=weight)
    assert result.model.graph.initializer[0].dims[2:] == kernel


@pytest.mark.parametrize(
    ("body", "convs"),
    [
        ("a = Conv(x, w_64_16_1_1, w_64); y = Conv(a, w_16_64_1_1, w_16)", 1),
        ("a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w_32_16_3_3, w_32); y = Conv(a, w_16_32_1_1)", 1),
        ("a = Conv(x, w_32_16_1_1); y = Conv<pads=[2,2,2,2], dilations=[2,2]>(a, w_16_32_3_3)", 1),
        ("a = Conv(x, w_64_16_3_3, w_64); y = Conv<strides=[2,2]>(a, w_16_64_3_3)", 1),
        # The second Conv's zeros are not the first one's bias.
        ("a = Conv(x, w_32_16_1_1, w_32); y = Conv<pads=[1,1,1,1]>(a, w_16_32_3_3)", 2),
        # A depthwise-separable pair is cheaper apart.
        ("a = Conv<group=16>(x, w_16_1_3_3); y = Conv(a, w_64_16_1_1)", 2),
    ],
)
def test_consecutive_convs(body, convs):
    assert count("Conv", body, WIDE) == convs


def test_consecutive_matrix_products_merge_unless_they_are_a_bottleneck():
    assert operators("a = MatMul(x, w_6_9); b = Add(a, w_9); y = MatMul(b, w_9_5)") == "MatMul Add"
    assert operators("a = MatMul(x, w_6_1); y = MatMul(a, w_1_9)") == "MatMul MatMul"


def test_a_repvgg_block_becomes_one_conv():
    body = f"""a = Conv<pads=[1,1,1,1]>(x, w_16_16_3_3); an = BatchNormalization(a, {STATISTICS})
        b = Conv(x, w_16_16_1_1); bn = BatchNormalization(b, {STATISTICS})
        c = BatchNormalization(x, {STATISTICS}); s = Add(an, bn); y = Add(s, c)"""
    assert operators(body, "n,16,h,w", **statistics(16)) == "Conv"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Conv<group=16, pads=[1,1,1,1]>(x, w_16_1_3_3); y = Sub(x, a)", "Conv"),
        (
            "a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w_8_16_3_3); b = Conv<strides=[2,2]>(x, w_8_16_1_1);"
            "y = Add(a, b)",
            "Conv",
        ),
        ("a = Conv(x, w_8_16_3_3); b = Conv(x, v_8_16_3_3, w_8); y = Concat<axis=1>(a, b)", "Conv"),
        ("a = Conv(x, w_8_16_3_3); b = Conv(x, v_8_16_3_3); y = Concat<axis=2>(a, b)", "Conv Conv Concat"),
        (
            "a = Conv(x, w_16_16_1_1); b = Conv<pads=[2,2,2,2]>(x, w_16_16_5_5); y = Concat<axis=1>(a, b)",
            "Conv Conv Concat",
        ),
        ("a = Conv(x, w_1_16_1_1); y = Add(a, x)", "Conv Add"),
    ],
)
def test_parallel_branches(body, left):
    assert operators(body, WIDE) == left


@pytest.mark.parametrize(
    ("shape", "picks", "left"),
    [
        ("1,3,8,8", "p = Gather<axis=1>(x, i_2_0_1)", "Conv"),
        ("1,3,8,8", "p = Slice(x, i_m1, i_m99, i_1, i_m1)", "Conv"),
        ("1,3,8,8", "r, g, b = Split<axis=1>(x); p = Concat<axis=1>(b, r, g)", "Conv"),
        ("1,1,8,8", "p = Concat<axis=1>(x, x, x)", "Conv"),
        ("1,3,8,8", "g = Gather<axis=1>(x, i_2_0_1); p = Sub(g, w_3_1_1)", "Sub Conv"),
        ("1,8,8,3", f"g = Gather<axis=3>(x, i_2_0_1); p = {TO_NCHW}(g)", "Transpose Conv"),
        ("1,3,3,8", "p = Gather<axis=2>(x, i_2_0_1)", "Gather Conv"),
        ("1,9,8,8", "p = Slice(x, i_0, i_9, i_1, i_3)", "Slice Conv"),
    ],
)
def test_channel_order(shape, picks, left):
    assert operators(f"{picks}; y = Conv<pads=[1,1,1,1]>(p, w_4_3_3_3)", shape) == left


def focus(*starts):
    slices = (f"s{place} = Slice(x, i_{start}, end, i_2_3, i_2_2)" for place, start in enumerate(starts))
    return f"{' '.join(slices)} p = Concat<axis=1>(s0, s1, s2, s3)"


@pytest.mark.parametrize(
    ("packing", "folds"),
    [
        ("p = SpaceToDepth<blocksize=2>(x)", True),
        (focus("0_0", "1_0", "0_1", "1_1"), True),
        (focus("0_0", "1_0", "0_1", "0_1"), False),
    ],
)
def test_pixel_packing(packing, folds):
    left = operators(f"{packing}; y = Conv<pads=[1,1,1,1]>(p, w_16_12_3_3)", "1,3,h,w", end=np.full(2, 2**63 - 1))
    assert (left == "Conv") == folds


@pytest.mark.parametrize(("perm", "folds"), [("0,1,3,5,2,4", True), ("0,3,5,1,2,4", True), ("0,1,2,3,5,4", False)])
def test_pixel_unshuffle(perm, folds):
    body = f"r = Reshape(x, i_1_3_4_2_5_2); t = Transpose<perm=[{perm}]>(r); p = Reshape(t, i_1_12_4_5)"
    assert (operators(f"{body}; y = Conv<pads=[1,0,1,2]>(p, w_16_12_3_3)", "1,3,8,10") == "Conv") == folds
