import numpy as np
import onnx
import pytest

import leanpix
from tests.graph.helpers import floats, ops, optimized
from tests.graph.passes.arithmetic.helpers import NEAREST, model

CONSTANTS = {
    "half": np.float32(0.5),
    "twice": floats(1, 1, 2, 2),
    "halved": floats(1, 1, 0.5, 0.5),
    "crossed": floats(1, 1, 0.5, 1.5),
    "pair": floats(1.5, 2),
    "none": floats(),
    "boxes": floats(0.5, 1, 4, 4.5).reshape(1, 4),
    "byte": np.uint8(100),
    "one": np.int64(1),
}
GRID = "t = Transpose<perm=[0,2,3,1]>(x); g = Slice(t, i_0, i_2, i_3)"


def converted(body, old, new, shape="1,4,6,6", outputs="y"):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    result = optimized(model(body, shape, old, outputs, **used), opset=new).model
    assert result.opset_import[0].version == new
    return result


@pytest.mark.parametrize("shape", ["1,4,6,6", "n,4,h,w"])
@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("y = HardSwish(x)", 14, 7),
        ("y = Mish(x)", 18, 11),
        ("y = Swish<alpha=1.5>(x)", 24, 11),
        ("y = Celu<alpha=2.0>(x)", 12, 11),
        ("y = Gelu(x)", 20, 11),
        ('y = Gelu<approximate="tanh">(x)', 20, 7),
        ("y = ThresholdedRelu<alpha=0.5>(x)", 10, 9),
        ("t = Transpose<perm=[0,2,3,1]>(x); y = LayerNormalization<epsilon=0.1>(t, w_4, v_4)", 17, 9),
        ("t = Transpose<perm=[0,2,3,1]>(x); y = RMSNormalization(t, w_4)", 23, 11),
        ("t = Transpose<perm=[0,2,3,1]>(x); n, m, s = LayerNormalization(t, w_4); y = Sum(n, m, s)", 17, 11),
        ("y = GroupNormalization<num_groups=2>(x, w_4, v_4)", 21, 11),
        ('y = Einsum<equation="nchw,nchv->ncwv">(x, x)', 13, 11),
        ('y = Einsum<equation="nchw,ndhw->dnc">(x, x)', 13, 11),
        ('y = Einsum<equation="n...w, cd, nchw -> d...">(x, w_4_3, x)', 13, 11),
        ('y = Einsum<equation="bajk,a">(x, w_4)', 13, 11),
        ("y = Pow(x, i_3)", 13, 11),
        ("y = Softmax<axis=1>(x)", 13, 11),
        ("y = LogSoftmax(x)", 13, 7),
        ("y = Softmax(x)", 11, 13),
        ("p = GlobalAveragePool(x); y = Softmax(p)", 11, 13),
        ("y = ReduceMean<keepdims=0>(x, i_m1_1)", 18, 7),
        ("y = ReduceSum<noop_with_empty_axes=1>(x, i_2)", 13, 11),
        ("y = ReduceMax<axes=[1]>(x)", 7, 21),
        ("r = ReduceSum(x, i_1); s = Squeeze(r, i_m3); t = Tanh(s); y = Unsqueeze(t, i_m1)", 13, 10),
        ('y = Clip(x, "", half)', 13, 7),
        ("y = Clip<min=-0.5>(x)", 7, 13),
        ("y = Pad(x, i_1_2, half, i_m1)", 18, 7),
        ("y = Pad<pads=[0,0,1,0,0,0,0,2], value=0.5>(x)", 7, 21),
        ("y = Slice(x, i_1, i_m1, i_m1, i_1)", 13, 9),
        ("y = Slice<starts=[1], ends=[3], axes=[1]>(x)", 7, 13),
        ("c = Concat<axis=1>(x, x); a, b, y = Split<axis=1, num_outputs=3>(c)", 18, 11),
        ("a, y = Split<axis=1>(x)", 11, 18),
        ("y = Reshape<allowzero=1>(x, i_m1_2)", 14, 11),
        ("s = Shape<start=1, end=-1>(x); y = Cast<to=1>(s)", 15, 11),
        ('s = Shape(x); m = Max(s, i_3); c = Clip(m, "", one); r = Add(m, c); y = Cast<to=1>(r)', 13, 11),
        ("g = GreaterOrEqual(x, half); y = CastLike(g, x)", 16, 11),
        ('c = Concat<axis=1>(x, x); y = DepthToSpace<blocksize=2, mode="CRD">(c)', 11, 10),
        ("y = Gather<axis=1>(x, i_m1_0)", 13, 9),
        ("f = Flatten<axis=3>(x); y = Gemm<transB=1>(f, f)", 13, 9),
        ("y, i = TopK<axis=1>(x, i_2)", 11, 9),
        ("y, i = TopK<axis=1, k=2>(x)", 9, 11),
        ("q = QuantizeLinear(x, half, byte); y = DequantizeLinear(q, half, byte)", 21, 10),
        (f'{GRID}; y = GridSample<mode="bicubic">(x, g)', 16, 20),
        (f"{GRID}; y = GridSample(x, g)", 20, 16),
        ("y = RoiAlign(x, boxes, i_0)", 10, 16),
        ('y = Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(x)', 7, 13),
        ("y = Upsample(x, twice)", 9, 11),
        ("y = Upsample(x, twice)", 9, 10),
        ("y = Resize(x, halved)", 10, 19),
        ('y = Resize(x, "", twice)', 13, 7),
        ('y = Resize<mode="linear">(x, "", twice)', 13, 11),
        ('y = Resize<mode="linear">(x, "", twice)', 13, 10),
        ('y = Resize<mode="linear", axes=[3,2]>(x, "", pair)', 18, 11),
        ('y = Resize<axes=[2,3]>(x, "", "", i_5_9)', 18, 11),
        ('y = Resize<mode="linear", antialias=1>(x, "", halved)', 18, 11),
        (
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, none, twice)',
            11,
            13,
        ),
    ],
)
def test_conversion_keeps_the_result(body, old, new, shape):
    converted(body, old, new, shape)


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("y = Trilu<upper=0>(x, one)", 14, 11),
        ("y = Attention<is_causal=1>(x, x, x)", 23, 11),
        ("y = CenterCropPad<axes=[2,3]>(x, i_4_9)", 18, 11),
        ("y = Resize(x, crossed)", 10, 11),
        (f"y = {NEAREST}(x, none, halved)", 11, 10),
        ('y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, "", "", i_9_12)', 18, 11),
        ('y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, "", crossed)', 19, 11),
        ('y = Pad<mode="wrap">(x, i_0_0_1_2_0_0_2_1)', 19, 11),
    ],
)
def test_conversions_that_need_fixed_sizes(body, old, new):
    converted(body, old, new)


def test_an_operator_that_both_opsets_have_stays_one_node():
    assert ops(converted('y = Resize<mode="linear">(x, "", twice)', 19, 11)) == {"Resize": 1}
    assert ops(converted("p = Tanh(x); y = Softmax<axis=3>(p)", 11, 13)) == {"Tanh": 1, "Softmax": 1}


def test_subgraphs_are_converted_too():
    body = """m = ReduceMax<keepdims=0>(x); c = Greater(m, half)
        y = If(c) <then_branch = a () => (float[1,4,6,6] p) { p = HardSwish(x) },
                   else_branch = b () => (float[1,4,6,6] q) { q = Softmax<axis=1>(x) }>"""
    assert "HardSwish" not in onnx.printer.to_text(converted(body, 14, 11))


def test_a_target_gets_its_opset_even_where_no_lowering_would_run_on_it():
    volume = model('y = Pad<mode="wrap">(x, i_0_0_1_1_1_0_0_1_1_1)', "1,2,3,3,3", 19)
    assert optimized(volume, target="bpu-x3").report.after.opset == 11


def test_the_ir_version_follows():
    assert converted("y = Tanh(x)", 13, 11).ir_version == 6
    assert converted("y = Tanh(x)", 13, 21).ir_version == 10


@pytest.mark.parametrize(
    ("body", "old", "new", "message"),
    [
        (f"{GRID}; y = GridSample(x, g)", 16, 11, "GridSample 'y': it needs opset 16"),
        ("y = QuantizeLinear(x, twice)", 13, 11, "QuantizeLinear 'y': a scale per channel needs opset 13"),
        ("m = ReduceMax<keepdims=0>(x); y = Clip(x, m)", 13, 10, "Clip 'y': its `min` is computed at run time"),
        ("d, y = Dropout(x)", 13, 11, "its mask differs before opset 12"),
        ("y = ArgMax<select_last_index=1>(x)", 13, 11, "that opset lacks `select_last_index` = 1"),
        ("a, y = Split<axis=2, num_outputs=2>(x)", 18, 11, "fix it with --shape"),
    ],
)
def test_what_cannot_be_converted_is_named(body, old, new, message):
    with pytest.raises(leanpix.LeanpixError, match=f"cannot convert to opset {new}: .*{message}"):
        converted(body, old, new, "1,4,h,w")


@pytest.mark.parametrize("name", ["dyn_convnext", "dyn_swinir_bicubic", "k3_mobilenetv3", "tf_mobilevit"])
def test_exported_models_go_to_opset_11(shared, name):
    report = leanpix.optimize(shared / "onnx" / "models" / f"{name}.onnx", opset=11, rescue=False).report
    assert report.after.opset == 11
    assert report.verification.agrees
