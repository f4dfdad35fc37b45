"""Every lowering of every other operator, forced on a node that it should take."""

import re

import numpy as np
import pytest

from leanpix.graph.lowering.catalog import LOWERINGS, lowerings_of
from leanpix.graph.rules import ANY
from tests.graph.helpers import assert_same, ints, ops, optimized, parse, weights
from tests.graph.lowering.helpers import every_lowering

CONSTANTS = {
    "border": ints(0, 0, 1, 2, 0, 0, 3, 1),
    "wider": ints(0, 1, 0, 0, 0, 2, 1, 0),
    "crop": ints(0, 0, -1, 1, 0, 0, 2, -2),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "three": np.float32(3),
    "one": ints(1),
    "two": ints(2),
    "back": ints(-1),
    "far": ints(99),
    "far_back": ints(-99),
    "starts": ints(1, 3),
    "ends": ints(99, 9),
    "hw": ints(2, 3),
    "steps": ints(2, 3),
    "chw": ints(1, 2, 3),
    "picks": ints(3, 0, 1, -2),
    "index": np.int64(1),
    "last": np.int64(-1),
    "parts": ints(1, 3),
    "tiles": ints(1, 2, 1, 11),
    "whole": ints(2, 4, 8, 12),
    "six": ints(2, 2, 2, 4, 2, 12),
    "twice": ints(2, 4, 16, 24),
    "rows": ints(-1, 12),
    "signal": ints(2, 4, 96),
    "gain": weights(4),
    "variance": abs(weights(4)) + 1,
    "per_channel": weights(4, 1, 1),
    "per_row": weights(8, 1),
    "row": weights(12),
    "dense": weights(12, 5),
    "bias": weights(5),
    "w1": weights(36, 4, 1, 1),
    "w16": weights(48, 4, 1, 1),
    "w3": weights(6, 2, 3, 3),
    "w9": weights(5, 4, 9, 4),
    "w4": weights(5, 4, 4, 4),
    "w1d": weights(5, 4, 3),
    "spread": weights(4, 2, 5, 4),
}
# The model's nodes, of which the last is lowered, and the lowerings that must apply to it.
CASES = [
    ('y = Pad<mode="reflect">(x, border)', "pad_by_concat"),
    ('y = Pad<mode="edge">(x, border)', "pad_by_concat"),
    ('y = Pad<mode="wrap">(x, border)', "pad_by_concat"),
    ("y = Pad(x, crop, half)", "pad_by_concat"),
    ("y = Pad(x, border)", "pad_by_concat pad_by_conv"),
    ("y = Pad(x, wider)", "pad_by_concat pad_by_conv"),
    ("y = Slice(x, starts, ends, hw, steps)", "pick_by_slices pick_by_conv"),
    ("y = Slice(x, one, far, one, two)", "pick_by_slices pick_by_conv"),
    ("y = Slice(x, back, far_back, back, back)", "pick_by_slices"),
    ("y = Gather<axis=1>(x, picks)", "pick_by_slices pick_by_conv"),
    ("y = Gather<axis=-2>(x, index)", "pick_by_slices pick_by_conv"),
    ("a, y = Split<axis=1>(x, parts)", "split_by_slices"),
    ("a = Reshape(x, rows)  y = Slice(a, one, far, one, two)", "slice_as_image"),
    ("y = Conv<strides=[4,4]>(x, w4, bias)", "conv_on_patches"),
    ("y = Tile(x, tiles)", "copy_by_concat"),
    ("a = GlobalMaxPool(x)  y = Expand(a, whole)", "copy_by_concat copy_by_resize"),
    ("a = Reshape(x, six)  y = Transpose<perm=[0,4,2,5,1,3]>(a)", "transpose_in_four_axes"),
    ("y = Flatten(x)", "as_reshape"),
    ("a = Conv(x, w1)  y = DepthToSpace<blocksize=3>(a)", "blocks_by_masks blocks_by_conv_transpose"),
    ('a = Conv(x, w16)  y = DepthToSpace<blocksize=4, mode="CRD">(a)', "blocks_in_steps blocks_by_transpose"),
    ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', "blocks_in_steps blocks_by_masks"),
    ("y = SpaceToDepth<blocksize=2>(x)", "blocks_by_conv blocks_by_transpose"),
    (
        "y = Conv<group=2, dilations=[3,2], strides=[2,1], pads=[3,1,2,2]>(x, w3)",
        "conv_in_tiles conv_undilated conv_ungrouped conv_unstrided",
    ),
    ('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w9, bias)', "conv_in_tiles conv_squared"),
    ("a = Reshape(x, signal)  y = Conv<strides=[2], pads=[1,2]>(a, w1d, bias)", "signal_as_image"),
    ("a = Reshape(x, signal)  y = MaxPool<kernel_shape=[3], pads=[1,0]>(a)", "signal_as_image"),
    (
        "y = ConvTranspose<group=2, strides=[3,3], pads=[4,0,1,0], output_padding=[0,2]>(x, spread, gain)",
        "conv_transpose_then_crop conv_transpose_by_blocks",
    ),
    ("y = ConvTranspose<pads=[1,1,2,1]>(x, spread)", "conv_transpose_by_blocks"),
    ("a = Reshape(x, rows)  y = Gemm<alpha=2.0, beta=0.5>(a, dense, bias)", "gemm_by_matmul"),
    ("a = Reshape(x, rows)  b = Slice(a, one, two)  y = Gemm<beta=0.5>(b, dense, bias)", "dense_by_conv"),
    ("y = MatMul(x, dense)", "dense_by_conv"),
    ("a = Reshape(x, rows)  y = MatMul(a, dense)", "dense_unflattened"),
    ("y = CumSum<exclusive=1>(x, index)", "running_sum_by_matrix"),
    ("y = CumSum<reverse=1>(x, last)", "running_sum_by_matrix"),
    ("y = Neg(x)", "negate_by_mul affine_by_conv"),
    ("y = Sub(half, x)", "subtract_by_add affine_by_conv broadcast_written_out"),
    ("y = Div(x, per_channel)", "divide_by_mul affine_by_conv"),
    ("a = Exp(x)  y = Div(x, a)", "divide_by_mul"),
    ("a = GlobalMaxPool(x)  y = Mul(x, a)", "broadcast_written_out"),
    ("y = BatchNormalization(x, gain, gain, gain, variance)", "affine_by_conv"),
    ("a = Exp(x)  y = Reciprocal(a)", "reciprocal_by_div"),
    ("a = Exp(x)  y = Sqrt(a)", "root_by_pow"),
    ("a = Exp(x)  y = Pow(a, half)", "power_by_mul"),
    ("y = Pow(x, three)", "power_by_mul"),
    ("y = Mean(x, per_row, x)", "sum_by_adds"),
    ("y = Min(half, x)", "extreme_by_clip extreme_by_pairs"),
    ("y = Max(x, zero)", "extreme_by_clip"),
    ("a = Sin(x)  y = Max(x, a)", "extreme_by_relu"),
    ("y = Clip(x, half, three)", "clip_around_zero"),
    ("y = PRelu(x, per_channel)", "slope_by_relu"),
    ("y = LeakyRelu(x)", "slope_by_relu"),
    ("y = Abs(x)", "slope_by_relu"),
    ("y = HardSigmoid(x)", "hard_sigmoid_by_clip"),
    ("y = Softsign(x)", "softsign_by_div"),
    ("y = Selu(x)", "selu_by_elu"),
    ("a = Greater(x, zero)  y = Cast<to=1>(a)", "mask_by_sign mask_by_ramp"),
    ("a = Less(x, per_row)  y = Cast<to=1>(a)", "mask_by_sign mask_by_ramp"),
    ("y = ReduceSum<keepdims=0>(x, chw)", "reduce_axis_by_axis reduce_by_pooling reduce_by_matmul sum_by_mean"),
    ("y = ReduceMean(x, two)", "reduce_by_pooling reduce_other_axis"),
    ("y = ReduceMean(x, one)", "reduce_by_pooling"),
    ("y = ReduceMax(x, hw)", "reduce_by_pooling largest_by_halves"),
    ("y = ReduceMin<keepdims=0>(x, one)", "least_by_largest"),
    ("y = ReduceL2(x, one)", "norm_by_sum"),
    ("y = ReduceL1(x, hw)", "norm_by_sum"),
    ("y = ArgMax<axis=3, keepdims=0>(x)", "reduce_other_axis"),
    ("y = LpNormalization<axis=1>(x)", "normalize_by_sum"),
    ("y = Softmax<axis=1>(x)", "softmax_by_exp softmax_on_last_axis"),
    ("y = LogSoftmax(x)", "softmax_by_exp"),
    ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "average_by_conv"),
    ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)", "average_by_conv"),
    ("y = GlobalAveragePool(x)", "average_by_conv pool_in_stages pool_by_reduction"),
    ("y = MaxPool<kernel_shape=[8,12], strides=[8,12]>(x)", "pool_in_stages pool_globally max_pool_in_threes"),
    ("y = MaxPool<kernel_shape=[7,6], strides=[2,1], pads=[3,0,3,5]>(x)", "max_pool_in_threes"),
    ("y = GlobalMaxPool(x)", "pool_in_stages pool_by_reduction"),
    ("y = InstanceNormalization(x, gain, variance)", "instance_norm_by_means"),
    ("a = Unsqueeze(x, back)  y = InstanceNormalization(a, gain, variance)", "instance_norm_as_image"),
    ("y = LayerNormalization(x, row, row)", "layer_norm_with_defaults layer_normalization"),
]


def model_of(nodes, opset=19, shape="2,4,8,12"):
    used = {name: array for name, array in CONSTANTS.items() if name in re.findall(r"\w+", nodes)}
    return parse(f"(float[{shape}] x) => (y) {{ {nodes} }}", opset=opset, ir_version=9, **used)


@pytest.mark.parametrize(("nodes", "forms"), CASES)
def test_lowering_is_exact(nodes, forms):
    model = model_of(nodes)
    results = list(every_lowering(model, model.graph.node[-1].op_type))
    assert set(forms.split()) <= {name for name, _ in results}
    for _, result in results:
        assert_same(model, result, 1e-5, free=(1,))


def test_every_lowering_has_a_case():
    elsewhere = {form.name for op_type in ("Resize", ANY) for form in lowerings_of(op_type)}
    elsewhere |= {"reshape_as_transpose", "batch_norm_as_layer_norm"}
    own = {name for name, form in LOWERINGS.items() if ".lowering." in form.build.__module__}
    assert own - elsewhere <= {name for _, forms in CASES for name in forms.split()}


def test_softmax_of_old_opsets_spans_all_later_axes():
    model = model_of("y = Softmax<axis=2>(x)", opset=11)
    assert "Softmax" not in ops(optimized(model, avoid=["Softmax"]).model)


def keras_layer_norm(count):
    text = """(float[1,3,5,4] x) => (y) {
        rows = Reshape(x, folded)  mean = ReduceMean<axes=[0,2,3]>(rows)  centred = Sub(rows, mean)
        squares = ReduceSumSquare<axes=[0,2,3], keepdims=0>(centred)  variance = Div(squares, count)
        flat = Squeeze(mean, axes)  normal = BatchNormalization<epsilon=0.001>(rows, ones, zeros, flat, variance)
        y = Reshape(normal, shape) }"""
    vectors = {"ones": np.ones(15, np.float32), "zeros": np.zeros(15, np.float32), "count": np.float32(count)}
    return parse(text, folded=ints(1, 15, 4, 1), axes=ints(0, 2, 3), shape=ints(1, 3, 5, 4), **vectors)


def test_batch_normalization_with_its_own_statistics_is_a_layer_norm():
    assert "BatchNormalization" not in ops(optimized(keras_layer_norm(4), target="bpu-x5").model)
    assert "BatchNormalization" in ops(optimized(keras_layer_norm(3), target="bpu-x5").model)


@pytest.mark.parametrize(
    ("nodes", "avoid"),
    [
        ('y = Pad<mode="reflect">(x, border)', "Pad"),
        ("y = SpaceToDepth<blocksize=2>(x)", "SpaceToDepth,Transpose"),
        ('y = Resize<mode="linear">(x, "", "", twice)', "Resize,Pad,DepthToSpace,MatMul"),
        ("y = HardSwish(x)", "HardSwish,HardSigmoid"),
        ("y = ReduceMin(x, one)", "ReduceMin,ReduceMax,Max,Sub"),
    ],
)
def test_avoid_reaches_lowerings_and_their_parts(nodes, avoid):
    assert not set(avoid.split(",")) & set(ops(optimized(model_of(nodes), avoid=avoid).model))


def test_what_has_no_lowering_is_left_with_a_reason():
    [left] = optimized(model_of("y = Sin(x)"), avoid="Sin").report.left
    assert (left.operator, left.why) == ("Sin", "no exact replacement is known")


def test_a_failed_search_leaves_the_model_as_it_was():
    model = model_of("y = Neg(x)")
    assert ops(optimized(model, avoid="Neg,Mul,Conv").model) == {"Neg": 1}
