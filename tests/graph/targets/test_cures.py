import pytest

import leanpix
from leanpix.errors import LeanpixError, UsageError
from leanpix.graph.targets.files import shipped_names
from tests.graph.helpers import floats, ints, ops, optimized, parse, weights

CORNERS = 'mode="linear", coordinate_transformation_mode="align_corners"'


def network(nodes, opset=13, shape="1,4,8,12", last=False, ir_version=8, **constants):
    """Conv, then `nodes` from a to b, then another Conv unless they come `last`."""
    end = "y = Identity(b)" if last else "y = Conv(b, mix)"
    constants |= {"first": weights(4, 4, 3, 3)} | ({} if last else {"mix": weights(5, 4, 3, 3)})
    text = f"(float[{shape}] x) => (y) {{ c = Conv<pads=[1,1,1,1]>(x, first)  a = Relu(c)  {nodes}  {end} }}"
    return parse(text, opset=opset, ir_version=ir_version, **constants)


def resizing(settings, factor=2, **options):
    amounts = {"roi": floats(), "scales": floats(1, 1, factor, factor)}
    return network(f"[up] b = Resize<{settings}>(a, roi, scales)", **{"opset": 11} | options, **amounts)


def cured(model, target):
    """The result, once `check` has objected to the model, promised a cure, and accepted the result."""
    before = leanpix.check(model, target)
    assert not before
    assert all(finding.curable for finding in before.findings)
    result = optimized(model, target=target).model
    assert leanpix.check(result, target).findings == []
    return result


@pytest.mark.parametrize("target", shipped_names())
def test_what_already_runs_is_left_alone(target):
    model = resizing('mode="linear"')
    assert leanpix.check(model, target).wholly_placed
    assert ops(optimized(model, target=target).model) == {"Conv": 2, "Relu": 1, "Resize": 1}


@pytest.mark.parametrize("target", shipped_names())
def test_an_antialiased_resize_is_cured_everywhere(target):
    model = network('b = Resize<mode="linear", antialias=1>(a, "", half)', opset=18, half=floats(1, 1, 0.5, 0.5))
    assert "Resize" not in ops(cured(model, target))


@pytest.mark.parametrize("target", ["bpu-x3", "bpu-x5"])
def test_a_trailing_resize_gets_a_conv_after_it_on_the_bpu(target):
    result = cured(resizing('mode="linear"', last=True), target)
    assert [node.op_type for node in result.graph.node][-2:] == ["Resize", "Conv"]


def test_a_resize_after_an_activation_table_may_come_last_on_the_x5():
    model = network("s = Sigmoid(a)  b = Resize(s, roi, up)", 11, last=True, roi=floats(), up=floats(1, 1, 2, 2))
    assert leanpix.check(model, "bpu-x5").wholly_placed


def test_a_trailing_reshape_gets_an_activation_or_becomes_a_layout():
    flat = network("b = Reshape(a, rows)", 11, last=True, rows=ints(1, 4, 96))
    assert cured(flat, "bpu-x5").graph.node[-1].op_type == "LeakyRelu"
    single = network(
        "s = Conv(a, w)  b = Reshape(s, nhwc)", 11, last=True, w=weights(1, 4, 1, 1), nhwc=ints(1, 8, 12, 1)
    )
    assert cured(single, "bpu-x5").graph.node[-1].op_type == "Transpose"


def test_align_corners_on_the_rk3588_does_without_transposes_where_they_would_be_too_large():
    assert "Resize" not in ops(cured(resizing(CORNERS), "rk3588"))
    large = ops(cured(resizing(CORNERS, shape="1,4,120,160"), "rk3588"))
    assert not {"MatMul", "Transpose"} & set(large)


def test_the_rk3588_gets_aligned_outputs_and_pads_that_stay_put():
    head = network(
        "t = Transpose<perm=[0,2,3,1]>(a)  b = Reshape(t, rows)", shape="1,4,8,10", last=True, rows=ints(1, 80, 4)
    )
    assert [node.op_type for node in cured(head, "rk3588").graph.node][-2:] == ["Conv", "Reshape"]
    nodes = 'n = InstanceNormalization(a, gain, gain)  b = Pad<mode="reflect">(n, pads)'
    assert ops(cured(network(nodes, gain=weights(4), pads=ints(0, 0, 1, 1, 0, 0, 1, 1)), "rk3588"))["Conv"] == 3


def test_a_spelt_out_norm_is_joined_for_a_chip_without_square_roots():
    nodes = """m = ReduceMean<axes=[-1]>(a)  d = Sub(a, m)  q = Mul(d, d)  v = ReduceMean<axes=[-1]>(q)
        e = Add(v, epsilon)  s = Sqrt(e)  r = Reciprocal(s)  b = Mul(d, r)"""
    assert ops(cured(network(nodes, epsilon=floats(1e-3)), "rk3588"))["LayerNormalization"] == 1


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("nnapi", 'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"'),
        ("tidl", 'mode="nearest"'),
        ("coreml", 'mode="nearest"'),
        ("qnn", 'coordinate_transformation_mode="asymmetric"'),
    ],
)
def test_other_attributes_are_enough_where_they_give_the_same_weights(target, settings):
    assert ops(cured(resizing(settings), target)) == {"Conv": 2, "Relu": 1, "Resize": 1}


@pytest.mark.parametrize("target", ["bpu-x5", "rk3588"])
def test_our_own_model_is_cured(target):
    from leanpix.models import resolve

    result = leanpix.optimize(resolve("lite", 2), target=target, shapes={"input": (1, 3, 24, 32)}, rescue=False)
    assert leanpix.check(result.model, target).findings == []


def test_opset_and_ir_version_come_down():
    result = cured(network("b = Gelu(a)", opset=20, ir_version=10), "bpu-x5")
    assert (result.opset_import[0].version, result.ir_version <= 9) == (11, True)


def test_an_opset_that_the_target_refuses_is_a_wrong_call():
    with pytest.raises(UsageError, match="opsets 10 to 11, not 13"):
        leanpix.optimize(resizing(CORNERS), target="bpu-x5", opset=13)


def test_what_cannot_be_cured_is_listed_by_both():
    model = network("[wave] s = Sin(a)  [turn] b = Tile(s, twice)", twice=ints(1, 1, 2, 1))
    found = leanpix.check(model, "rk3588").findings
    assert [(entry.node, entry.outcome, entry.curable) for entry in found] == [
        ("wave", "cpu", False),
        ("turn", "cpu", True),
    ]
    [left] = optimized(model, target="rk3588").report.left
    assert (left.node, "falls back to the CPU: rk3588 has no Sin" in left.why) == ("wave", True)


def test_free_sizes_get_the_shape_to_pass():
    model = resizing(CORNERS, shape="N,4,H,W")
    with pytest.raises(LeanpixError, match="--shape x=1,4,256,256"):
        leanpix.optimize(model, target="rk3588")
    whole, node = leanpix.check(model, "rk3588").findings
    assert ("--shape x=1,4,256,256" in whole.why, node.node) == (True, "up")
    assert leanpix.check(model, "bpu-x5", shapes={"x": (1, 4, 8, 8)}).wholly_placed
    assert leanpix.check(model, "coreml").wholly_placed


def test_a_quantized_node_is_not_taken_apart():
    nodes = f"""q = QuantizeLinear(a, step)  d = DequantizeLinear(q, step)  u = Resize<{CORNERS}>(d, "", up)
        r = QuantizeLinear(u, step)  b = DequantizeLinear(r, step)"""
    result = leanpix.optimize(network(nodes, step=floats(0.1)[0], up=floats(1, 1, 2, 2)), target="rk3588", rescue=False)
    assert ["quantized" in left.why for left in result.report.left] == [True]


def test_gelu_keeps_its_half_where_erf_runs_only_inside_it():
    nodes = "d = Div(a, root)  e = Erf(d)  s = Add(e, one)  p = Mul(a, s)  b = Mul(p, half)"
    model = network(nodes, root=floats(2**0.5)[0], one=floats(1)[0], half=floats(0.5)[0])
    assert ops(optimized(model, target="rk3588").model)["Mul"] == 3
    assert ops(optimized(model, target="bpu-x5").model)["Mul"] == 1
