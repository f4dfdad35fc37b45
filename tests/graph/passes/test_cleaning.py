import numpy as np
import pytest

from tests.graph.helpers import floats, ints, ops, optimized, parse, weights

CONSTANTS = {
    "zero": np.float32(0),
    "unit": np.float32(1),
    "tiny": np.float32(1e-12),
    "wide_zeros": np.zeros((3, 1, 1, 1, 1), np.float32),
    "no_pads": ints(*[0] * 8),
    "ones": floats(1, 1, 1, 1),
    "first": ints(0),
    "second": ints(1),
    "third": ints(2),
    "back": ints(-1),
    "end": ints(2**63 - 1),
    "start": ints(-(2**63) + 1),
    "falsehood": np.zeros((4,), bool),
    "same": ints(0, 4, 4, 4),
    "rows": ints(-1, 4),
    "swapped": ints(1, 0, 2, 3),
    "in_order": ints(0, 1, 2, 3),
    "dense": weights(4, 4),
    "doubling": ints(1, 1, 2, 2),
}


def left_of(body, shape="2,4,4,4", opset=13, **more):
    """The operators that remain when `body` takes `x` to `a`, and a Tanh follows."""
    text = f"(float[{shape}] x) => (y) {{ {body} \n y = Tanh(a) }}"
    used = {name: array for name, array in CONSTANTS.items() if name in text}
    left = ops(optimized(parse(text, opset, **used, **more)).model)
    return {name: count for name, count in left.items() if name != "Tanh"}


@pytest.mark.parametrize(
    "body",
    [
        "a = Identity(x)",
        "a = Dropout(x)",
        "a = Add(zero, x)",
        "a = Div(x, unit)",
        "a = Pad(x, no_pads)",
        "a = Resize(x, , ones)",
        "a = Slice(x, first, end, first)",
        "a = Gather<axis=1>(x, in_order)",
        "a = Where(falsehood, zero, x)",
        "a = MaxPool<kernel_shape=[1,1]>(x)",
        "b = Cast<to=11>(x) \n a = Cast<to=1>(b)",
        "b = Flatten(x) \n a = Reshape(b, same)",
        "b = Shape(x) \n a = Reshape(x, b)",
        "b, c = Split<axis=2>(x) \n a = Concat<axis=-2>(b, c)",
        "a = Identity(x) \n unused = Relu(x)",
    ],
)
@pytest.mark.parametrize("shape", ["2,4,4,4", "n,4,4,4"])
def test_what_changes_nothing_goes(body, shape):
    assert left_of(body, shape) == {}


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("a = Add(x, tiny)", "Add"),
        ("a = Add(x, wide_zeros)", "Add"),
        ("a = Sub(zero, x)", "Sub"),
        ("a = Slice(x, back, start, second, back)", "Slice"),
        ("a = Gather<axis=1>(x, swapped)", "Gather"),
        ("a = MaxPool<kernel_shape=[1,1], strides=[2,2]>(x)", "MaxPool"),
        ("b = Cast<to=6>(x) \n a = Cast<to=1>(b)", "Cast"),
        ("b, c = Split<axis=2>(x) \n a = Concat<axis=2>(c, b)", "Concat"),
        ("b, c = Split<axis=2>(x) \n a = Concat<axis=1>(b, c)", "Concat"),
    ],
)
def test_near_misses_stay(body, stays):
    assert stays in left_of(body)


def test_a_slice_of_a_free_axis_stays_in_opset_10():
    assert left_of("a = Slice(x, second, end, third)", "2,4,h,4", opset=10) == {"Slice": 1}


def test_integer_arithmetic_folds_as_onnx_defines_it():
    body = "q = Div(top, bottom) \n r = Mod<fmod=1>(top, bottom) \n s = Add(q, r) \n f = Cast<to=1>(s) \n a = Max(x, f)"
    assert left_of(body, top=ints(-7, 7, -9, 9), bottom=ints(2, -2, 4, 4)) == {"Max": 1}


def test_large_weights_fold_but_not_into_a_larger_file():
    assert left_of("t = Transpose(big) \n a = MatMul(x, t)", big=weights(3000, 4)) == {"MatMul": 1}
    grown = left_of("e = Expand(dense, large) \n a = Max(x, e)", large=ints(2048, 1, 4, 4, 4))
    assert grown == {"Expand": 1, "Max": 1}


def test_quantized_weights_stay_quantized():
    body = "d = DequantizeLinear(small, unit) \n a = MatMul(x, d)"
    assert left_of(body, small=np.eye(4, dtype=np.int8)) == {"DequantizeLinear": 1, "MatMul": 1}


def test_equal_nodes_merge_but_random_draws_do_not():
    assert left_of("b = Sin(x) \n c = Sin(x) \n a = Max(b, c)") == {"Sin": 1, "Max": 1}
    draw = "RandomNormal<shape=[32]>()"
    body = f"b = {draw} \n c = {draw} \n d = Sub(b, c) \n e = ReduceL1(d) \n f = Sign(e) \n a = Add(x, f)"
    assert left_of(body)["RandomNormal"] == 2


def test_a_known_branch_is_inlined_with_its_own_weights():
    body = """a = If<then_branch = t () => (float[2,4,4,4] r) <float[4] k = {1, 2, 3, 4}> { r = Max(x, k) },
        else_branch = e () => (float[2,4,4,4] r) <float[4] k = {5, 6, 7, 8}> { r = Min(x, k) }>(yes)"""
    assert left_of(body, yes=np.array(True)) == {"Max": 1}


def test_shapes_computed_at_run_time_become_constants_with_sizes_still_free():
    flatten = "s = Shape(x) \n n = Gather(s, first) \n t = Concat<axis=0>(n, back) \n a = Reshape(x, t)"
    assert left_of(flatten, "n,4,h,w") == {"Reshape": 1}
    double = "s = Shape(x) \n t = Mul(s, doubling) \n a = Resize(x, , , t)"
    assert left_of(double, "n,4,h,w") == {"Resize": 1}


def test_sizes_that_only_share_a_name_are_not_taken_for_equal():
    text = "(float[2,n,n] x) => (y) { t = Transpose<perm=[0,2,1]>(x) \n s = Shape(t) \n y = Reshape(x, s) }"
    assert ops(optimized(parse(text)).model)["Reshape"] == 1


def test_dense_needs_no_flattening():
    assert left_of("f = Reshape(x, rows) \n m = MatMul(f, dense) \n s = Shape(x) \n a = Reshape(m, s)") == {"MatMul": 1}


def test_nested_concats_are_one():
    assert left_of("s = Sin(x) \n b = Concat<axis=1>(x, s) \n a = Concat<axis=-3>(b, x)") == {"Sin": 1, "Concat": 1}


def test_unfold_is_one_reshape_and_one_transpose():
    body = "\n".join(f"s{i} = Slice(x, at{i}, at{i + 1}, third) \n u{i} = Unsqueeze(s{i}, back)" for i in range(4))
    bounds = {f"at{i}": ints(2 * i) for i in range(5)}
    assert left_of(f"{body} \n a = Concat<axis=4>(u0, u1, u2, u3)", "2,3,8,5", **bounds) == {
        "Reshape": 1,
        "Transpose": 1,
    }


def test_equal_weights_are_stored_once():
    text = "(float[2,40] x) => (y) { a = MatMul(x, p) \n b = Tanh(a) \n y = MatMul(b, q) }"
    assert len(optimized(parse(text, p=weights(40, 40), q=weights(40, 40))).model.graph.initializer) == 1


@pytest.mark.parametrize(("divisor", "transposes"), [(2, 0), (3, 1)])
def test_an_exporters_formula_for_a_size_is_known_for_the_size(divisor, transposes):
    """At heights of 1 and 2 both formulas give 1, but only (h - 1) / 2 + 1 is the Conv's at every height."""
    text = """(float[1,4,h,4] x) => (y) {
        a = Conv<strides=[2,1]>(x, w) \n h = Shape<start=2, end=3>(x)
        less = Sub(h, one) \n part = Div(less, divisor) \n height = Add(one, part)
        grouped = Concat<axis=0>(groups, height, four) \n whole = Concat<axis=0>(one, four, height, four)
        b = Reshape(a, grouped) \n c = Transpose<perm=[0,2,1,3,4]>(b) \n d = Reshape(c, whole) \n y = Conv(d, w) }"""
    model = parse(
        text, 18, w=weights(4, 4, 1, 1), one=ints(1), four=ints(4), groups=ints(1, 2, 2), divisor=ints(divisor)
    )
    assert ops(optimized(model, free=(1, 2), verify=divisor == 2).model)["Transpose"] == transposes


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize(("perm", "blocks"), [("1,4,2,5,3", (3, 2, 2)), ("3,4,1,5,2", (2, 2, 3))])
def test_a_spelt_out_pixel_shuffle_becomes_depth_to_space(opset, perm, blocks):
    body = f"b = Conv(x, w) \n c = Reshape(b, apart) \n d = Transpose<perm=[0,{perm}]>(c) \n a = Reshape(d, joined)"
    constants = {"w": weights(12, 4, 1, 1), "apart": ints(2, *blocks, 4, 4), "joined": ints(2, 3, 8, 8)}
    assert left_of(body, opset=opset, **constants) == {"Conv": 1, "DepthToSpace": 1}


@pytest.mark.parametrize(("again", "pairs"), [(0.05, 1), (0.07, 2)])
def test_quantizing_again_in_the_same_steps_goes(again, pairs):
    body = """b = QuantizeLinear(x, step, middle) \n c = DequantizeLinear(b, step, middle)
        d = QuantizeLinear(c, again, middle) \n a = DequantizeLinear(d, again, middle)"""
    assert (
        left_of(body, step=np.float32(0.05), again=np.float32(again), middle=np.uint8(128))["QuantizeLinear"] == pairs
    )


def test_a_cast_like_of_a_constant_folds():
    assert left_of("b = CastLike(doubling, x) \n a = Mul(x, b)", opset=18) == {"Mul": 1}


def test_a_dense_layer_is_not_flattened_for_a_split():
    body = """b = Reshape(x, rows) \n c = MatMul(b, dense) \n d, e = Split<axis=1>(c)
        f = Reshape(d, halves) \n g = Reshape(e, halves) \n a = Mul(f, g)"""
    assert left_of(body, halves=ints(2, 4, 4, 2)) == {"MatMul": 1, "Split": 1, "Mul": 1}
