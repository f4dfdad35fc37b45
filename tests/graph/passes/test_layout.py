from itertools import combinations

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leanpix
from leanpix.graph.passes.layout.cut import Choices
from leanpix.graph.passes.layout.regrouping import matching_runs
from tests.graph.helpers import TO_NCHW, TO_NHWC, floats, ints, ops, optimized, parse, run, weights

CONSTANTS = {
    "w": weights(4, 4, 3, 3),
    "row": weights(4),
    "planes": weights(4, 1, 1),
    "dense": weights(4, 4),
    "zero": np.float32(0),
    "one": ints(1),
    "three": ints(3),
    "inner": ints(1, 2),
    "parts": ints(1, 3),
    "pads": ints(0, 1, 2, 0, 0, 0, 1, 0),
    "repeats": ints(1, 2, 1, 1),
    "picks": ints(3, 0, 1, 2),
    "axis": np.int64(2),
    "scales": floats(1, 2, 3, 1),
    "sizes": ints(2, 7, 5, 4),
    "steps": floats(0.02, 0.05, 0.1, 0.2),
    "offsets": np.array([100, 128, 3, 250], np.uint8),
    "grouped": ints(0, 0, 0, 2, 2),
    "flat": ints(0, 0, 0, 4),
    "square": ints(4, 4),
    "step": np.float32(0.05),
    "middle": np.uint8(128),
}


def between_convs(body, opset=13, shape="2,4,4,4"):
    """`body` takes channels-last `a` to `b`. All sizes are equal, so that a wrong axis gives wrong numbers."""
    text = f"""(float[{shape}] x) => (y) {{
        first = Conv<pads=[1,1,1,1]>(x, w)
        a = {TO_NHWC}(first)
        {body}
        back = {TO_NCHW}(b)
        y = Conv<pads=[1,1,1,1]>(back, w)
    }}"""
    return parse(text, opset, **{name: array for name, array in CONSTANTS.items() if name in text})


BODIES = [
    (13, "b = Tanh(a)"),
    (13, "c = Sigmoid(a) \n b = Mul(a, c)"),
    (13, "c = Sub(planes, a) \n b = Max(c, row)"),
    (13, "b = PRelu(a, row)"),
    (13, "c = Greater(a, zero) \n b = Where(c, a, row)"),
    (13, "c, d = Split<axis=-1>(a, parts) \n b = Concat<axis=3>(d, c)"),
    (13, 'b = Pad<mode="reflect">(a, pads)'),
    (10, 'b = Pad<mode="edge", pads=[0,1,2,0,0,0,1,0]>(a)'),
    (18, 'b = Pad<mode="edge">(a, picks, zero, inner)'),
    (13, "b = Slice(a, one, three, one)"),
    (9, "b = Slice<starts=[0,1], ends=[2,3]>(a)"),
    (13, "b = Tile(a, repeats)"),
    (13, "b = Gather<axis=2>(a, picks)"),
    (13, "b = CumSum(a, axis)"),
    (13, 'b = Resize<mode="linear">(a, , scales)'),
    (13, "b = Resize(a, , , sizes)"),
    (9, "b = Upsample(a, scales)"),
    (13, "c = ReduceMean<axes=[1,2]>(a) \n b = Mul(a, c)"),
    (18, "c = ReduceMax<keepdims=0>(a, one) \n d = Unsqueeze(c, one) \n b = Sub(a, d)"),
    (13, "c = ArgMax<axis=-1>(a) \n d = Cast<to=1>(c) \n b = Mul(a, d)"),
    (13, "b = LpNormalization(a)"),
    (13, "b = Softmax(a)"),
    (11, "b = Softmax<axis=3>(a)"),
    (11, "b = LogSoftmax<axis=2>(a)"),
    (13, "q = QuantizeLinear<axis=3>(a, steps, offsets) \n b = DequantizeLinear<axis=-1>(q, steps, offsets)"),
    (13, "q, s, z = DynamicQuantizeLinear(a) \n b = DequantizeLinear(q, s, z)"),
    (13, "b = Hardmax(a)"),
    (13, "c = ArgMax<axis=3>(a) \n d = ReduceMin<axes=[3]>(a) \n b = ScatterElements<axis=3>(a, c, d)"),
    (13, "c = ReduceMax<axes=[2]>(a) \n b = Expand(c, square)"),
    (13, "c = Tanh(a) \n d = BatchNormalization(c, row, row, row, steps) \n b = Tanh(d)"),
    (13, "c = Tanh(a) \n d = MatMul(c, dense) \n b = Tanh(d)"),
    (13, "c = Reshape(a, grouped) \n d = ReduceMean<axes=[1,2,4]>(c) \n e = Sub(c, d) \n b = Reshape(e, flat)"),
]


@pytest.mark.parametrize(("opset", "body"), BODIES)
def test_a_layout_passes_through(opset, body):
    assert ops(optimized(between_convs(body, opset)).model)["Transpose"] == 0


@pytest.mark.parametrize(("opset", "body"), [BODIES[1], BODIES[6], BODIES[14], BODIES[17], BODIES[-1]])
def test_a_layout_passes_through_at_free_sizes(opset, body):
    result = optimized(between_convs(body, opset, "n,4,h,w"), avoid=["Transpose"]).model
    assert ops(result)["Transpose"] == 0
    assert [size.dim_param for size in result.graph.input[0].type.tensor_type.shape.dim] == ["n", "", "h", "w"]


@pytest.mark.parametrize("body", ["b = DepthToSpace<blocksize=1>(a)", "b = com.microsoft.Gelu(a)"])
def test_an_operator_with_a_layout_of_its_own_or_an_unknown_one_is_a_barrier(body):
    model = between_convs(body)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [2, 4, 4, 4]))
    result = optimized(model)
    assert ops(result.model)["Transpose"] == 2
    assert [entry.operator for entry in result.report.left] == ["Transpose"] * 2


def test_a_layout_passes_through_onnxruntimes_quantized_operators():
    body = """q = QuantizeLinear(a, step, middle)
        c = com.microsoft.QLinearSigmoid(q, step, middle, step, middle)
        d = com.microsoft.QLinearMul(q, step, middle, c, step, middle, step, middle)
        e = com.microsoft.QLinearConcat<axis=1>(step, middle, d, step, middle, q, step, middle)
        b = DequantizeLinear(e, step, middle)"""
    model = between_convs(body)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [2, 4, 8, 4]))
    assert ops(optimized(model).model)["Transpose"] == 0


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_goes_channels_last_only_on_request(mode):
    text = f'(float[1,4,4,4] x) => (y) {{ t = {TO_NCHW}(x) \n r = Resize<mode="{mode}">(t, , s) \n y = {TO_NHWC}(r) }}'
    model = parse(text, s=floats(1, 1, 1.5, 2))
    assert ops(optimized(model, avoid=["Transpose"]).model) == {"Resize": 1}
    assert mode == "linear" or ops(optimized(model).model)["Transpose"] == 2


def test_one_transpose_before_a_split_does_not_become_three_after_it():
    text = """(float[64,16,3,2,16] x) => (y) {
        t = Transpose<perm=[2,0,3,1,4]>(x) \n q, k, v = Split(t) \n turned = Transpose<perm=[0,1,2,4,3]>(k)
        scores = MatMul(q, turned) \n shares = Softmax(scores) \n y = MatMul(shares, v) }"""
    assert ops(optimized(parse(text)).model)["Transpose"] == 2


def test_layer_normalization_is_spelt_out_only_on_request():
    model = between_convs("b = LayerNormalization(a, row, row)", 17, "1,4,64,64")
    assert ops(optimized(model).model)["LayerNormalization"] == 1
    assert ops(optimized(model, avoid=["Transpose"]).model)["Transpose"] == 0


def test_the_transpose_goes_where_the_tensor_is_smallest():
    model = parse(
        f"""(float[1,32,32,3] x) => (y) {{
            t = {TO_NCHW}(x)
            wide = Conv(t, up)
            a = {TO_NHWC}(wide)
            b = Tanh(a)
            joined = Concat<axis=3>(b, x)
            u = {TO_NCHW}(joined)
            y = Conv(u, down)
        }}""",
        up=weights(32, 3, 1, 1),
        down=weights(2, 35, 1, 1),
    )
    after = optimized(model).report.after
    assert (after.transposes, after.moved_bytes) == (1, 32 * 32 * 3 * 4)


def test_a_cut_is_found_that_no_single_step_improves_on():
    model = parse(
        f"""(float[1,4,4,4] p, float[1,4,4,4] q, float[1,4,4,4] r) => (y, z) {{
            a = {TO_NHWC}(p)
            b = {TO_NHWC}(q)
            c = Mul(a, r)
            d = Sub(c, b)
            e = Max(c, d)
            y = {TO_NCHW}(d)
            z = {TO_NCHW}(e)
        }}"""
    )
    result = optimized(model).model
    assert [list(node.input) for node in result.graph.node if node.op_type == "Transpose"] == [["r"]]


def test_of_equal_places_the_one_away_from_the_conv_is_taken():
    model = parse(
        f"(float[1,4,6,6] x) => (y) {{ a = Conv(x, w) \n b = {TO_NHWC}(a) \n y = Relu(b) }}", w=CONSTANTS["w"]
    )
    assert [node.op_type for node in optimized(model).model.graph.node] == ["Conv", "Relu", "Transpose"]


def test_a_tensor_added_to_its_own_transpose_keeps_it():
    model = parse("(float[4,4] x) => (y) { r = Relu(x) \n t = Transpose(r) \n y = Sub(r, t) }")
    assert ops(optimized(model).model)["Transpose"] == 1


@pytest.mark.parametrize("shape", ["2,1,1,4", "n,h,w,1"])
def test_moving_only_axes_of_size_one_needs_no_transpose(shape):
    assert ops(optimized(parse(f"(float[{shape}] x) => (y) {{ y = {TO_NCHW}(x) }}")).model)["Transpose"] == 0


def test_a_transpose_before_flatten_goes_into_the_dense_weights():
    text = f"(float[n,3,4,5] x) => (y) {{ t = {TO_NHWC}(x) \n f = Flatten(t) \n y = Gemm<transB=1>(f, dense) }}"
    assert ops(optimized(parse(text, dense=weights(7, 60))).model)["Transpose"] == 0


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(f) \n s = Mul(r, gains) \n y = MatMul(s, dense)",
        "m = MatMul(f, dense) \n y = Transpose(m)",
        """q = QuantizeLinear(f, step) \n d = DequantizeLinear(q, step)
        w = DequantizeLinear(whole, steps) \n y = MatMul(d, w)""",
    ],
)
def test_it_does_so_through_what_works_on_each_feature(body):
    constants = {"gains": weights(60), "dense": weights(60, 4), "whole": (weights(60, 4) * 50).astype(np.int8)}
    text = f"(float[2,3,4,5] x) => (y) {{ t = {TO_NHWC}(x) \n f = Flatten(t) \n {body} }}"
    model = parse(text, **constants, step=CONSTANTS["step"], steps=CONSTANTS["steps"])
    result = optimized(model).model
    assert not [node for node in result.graph.node if node.op_type == "Transpose" and "x" in node.input]


def test_a_transpose_after_a_dense_layer_goes_into_its_weights():
    text = f"""(float[n,5] x) => (y) {{ a = Gemm<transB=1>(x, dense, bias) \n b = Tanh(a) \n c = Mul(b, bias)
        d = Reshape(c, picture) \n t = {TO_NCHW}(d) \n y = Conv(t, w) }}"""
    model = parse(text, dense=weights(60, 5), bias=weights(60), picture=ints(-1, 3, 5, 4), w=CONSTANTS["w"])
    assert ops(optimized(model).model)["Transpose"] == 0


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("4,4", "t = Transpose(p) \n y = MatMul(t, q)"),
        ("4,4", "t = Gemm<transA=1, alpha=2.0>(p, q, row) \n y = Transpose(t)"),
        ("4,4,4", "t = Transpose<perm=[0,2,1]>(p) \n m = MatMul(dense, t) \n y = Transpose<perm=[0,2,1]>(m)"),
    ],
)
def test_a_matrix_product_takes_transposes_in(shape, body):
    model = parse(f"(float[{shape}] p, float[4,4] q) => (y) {{ {body} }}", row=weights(4), dense=weights(4, 4))
    assert ops(optimized(model).model)["Transpose"] == 0


def test_a_product_of_transposes_is_a_transposed_product():
    text = """(float[2,4,4] p, float[2,4,4] q) => (y) {
        a = Transpose<perm=[0,2,1]>(p) \n b = Transpose<perm=[0,2,1]>(q)
        c = MatMul(a, b) \n y = Transpose<perm=[0,2,1]>(c) }"""
    assert ops(optimized(parse(text)).model) == {"MatMul": 1}


def test_transposes_cancel_inside_a_branch():
    text = f"""(float[1,4,4,4] x, bool c) => (y) {{ y = If<
        then_branch = t () => (float[1,4,4,4] r) {{ a = {TO_NCHW}(x) \n b = Relu(a) \n r = {TO_NHWC}(b) }},
        else_branch = e () => (float[1,4,4,4] s) {{ s = Neg(x) }}>(c) }}"""
    assert optimized(parse(text)).report.after.transposes == 0


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_io_nchw_turns_pictures_round_and_nothing_else(channels):
    model = parse(
        f"""(float[n,6,7,{channels}] x, float[1,8,6,7] skip) => (y, first) {{
            t = {TO_NCHW}(x)
            c = Conv(t, w)
            first = Add(c, skip)
            u = {TO_NHWC}(first)
            y = Sigmoid(u)
        }}""",
        w=weights(8, channels, 1, 1),
    )
    result = leanpix.optimize(model, io="nchw", rescue=False).model
    x, skip = weights(2, 6, 7, channels), weights(1, 8, 6, 7)
    want, got = run(model, {"x": x, "skip": skip}), run(result, {"x": x.transpose(0, 3, 1, 2).copy(), "skip": skip})
    np.testing.assert_allclose(got[0], want[0].transpose(0, 3, 1, 2), atol=1e-6)
    np.testing.assert_allclose(got[1], want[1], atol=1e-6)
    assert set(ops(result)) == {"Conv", "Add", "Sigmoid"}
    assert leanpix.verify(model, result)


def test_runs_of_axes_are_matched_across_a_reshape():
    assert matching_runs((1, "h", 6, 4), ("h", 2, 3, 1, 4)) == [([1], [0]), ([2], [1, 2]), ([3], [4])]
    assert matching_runs((4, 6), (6, 4)) == [([0, 1], [0, 1])]
    assert matching_runs(("h", 2), ("w", 2)) is None


@given(st.lists(st.tuples(st.sets(st.integers(0, 4), min_size=1), st.booleans(), st.integers(1, 2**50)), max_size=12))
def test_the_cut_is_as_cheap_as_the_best_of_all_choices(terms):
    def cost(switched):
        return sum(price for things, switches, price in terms if any((t in switched) == switches for t in things))

    choices = Choices()
    for things, switches, price in terms:
        choices.pay_if_any(sorted(things), switches, price)
    best = min(cost({thing for thing in range(5) if bits >> thing & 1}) for bits in range(32))
    assert cost(set(choices.cheapest(range(5)))) == best


def test_the_cut_is_the_cheapest_where_everything_is_linked():
    generator = np.random.default_rng(0)
    for _ in range(20):
        terms = [
            (pair, bool(generator.integers(2)), int(generator.integers(1, 99))) for pair in combinations(range(5), 2)
        ]
        test_the_cut_is_as_cheap_as_the_best_of_all_choices.hypothesis.inner_test(terms)
