"""Files as converters write them."""

import numpy as np
import onnx
import pytest
from onnx import helper

import leanpix
from leanpix.errors import LeanpixError, UsageError
from leanpix.graph import saving
from tests.graph.helpers import TO_NCHW, TO_NHWC, assert_same, ints, ops, optimized, parse, run, weights


def wrapped(shape="1,6,6,4", **more):
    text = f"""(float[{shape}] x) => (y) {{
        t = {TO_NCHW}(x) \n a = Conv(t, w) \n u = {TO_NHWC}(a) \n r = Relu(u)
        v = {TO_NCHW}(r) \n y = Conv(v, w) }}"""
    return parse(text, w=weights(4, 4, 3, 3), **more)


def sizes(value):
    return [size.dim_value or size.dim_param for size in value.type.tensor_type.shape.dim]


def test_the_model_given_is_not_changed_and_its_metadata_survives():
    model = wrapped("batch,6,6,4")
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = "maker", "about", 3, "inner"
    model.graph.input[0].doc_string, model.graph.output[0].doc_string = "pixels", "scores"
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.graph.value_info.add(name="w").metadata_props.add(key="kind", value="parameter")
    before = model.SerializeToString()
    result = optimized(model).model
    assert all(value.type.tensor_type.elem_type for value in result.graph.value_info)
    assert model.SerializeToString() == before
    for field in ("producer_name", "doc_string", "model_version", "metadata_props", "opset_import", "ir_version"):
        assert getattr(result, field) == getattr(model, field)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert result.graph.doc_string == "inner"


def test_unsorted_nodes_with_one_name_and_stale_shapes():
    clean, model = wrapped(), wrapped()
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = "same"
    model.graph.value_info.append(helper.make_tensor_value_info("r", 1, [1, 9, 9, 4]))
    result = leanpix.optimize(model, rescue=False).model
    assert ops(result)["Transpose"] == 1
    assert_same(clean, result)


@pytest.mark.parametrize("ir_version", [3, 8])
def test_weights_that_are_all_listed_as_inputs_are_constants(ir_version):
    model = wrapped(opset=8, ir_version=ir_version)
    model.graph.input.append(helper.make_tensor_value_info("w", 1, [4, 4, 3, 3]))
    result = optimized(model)
    assert [value.name for value in result.model.graph.input] == ["x"]
    assert "listed as inputs" in result.report.notes[0]


def test_a_default_that_may_be_overridden_is_never_folded():
    text = "(float[4] x, float[4] gain) => (y) { g = Mul(gain, other) \n y = Add(x, g) }"
    model = parse(text, gain=weights(4), other=weights(4))
    feed = {"x": weights(4), "gain": np.full(4, 9, np.float32)}
    np.testing.assert_array_equal(run(optimized(model).model, feed), run(model, feed))


def test_outputs_that_are_equal_constant_or_the_input_keep_their_names():
    text = """(float[2,3] x) => (a, b, copy, table, float[1] literal) {
        a = Relu(x) \n b = Relu(x) \n copy = Identity(x) \n table = Neg(c)
        literal = Constant<value_floats=[2.0]>() }"""
    assert ops(optimized(parse(text, c=weights(3))).model)["Relu"] == 1


def test_local_functions_are_inlined():
    text = """(float[3,4] x) => (float[3,4] y) { a = local.turn<gain=0.3>(x) \n y = Transpose(a) }
        <domain: "local", opset_import: ["": 13]>
        turn <gain> (p) => (q) { r = LeakyRelu<alpha: float = @gain>(p) \n q = Transpose(r) }"""
    assert ops(optimized(parse(text)).model) == {"LeakyRelu": 1}


def test_what_a_loop_carries_may_grow():
    text = """(float[1,4] x) => (float[n,4] y) {
        y = Loop<body = b (int64 i, bool go, float[1,4] v) => (bool on, float[n,4] w) {
        on = Identity(go) \n s = Shape(v) \n t = Tanh(v) \n r = Reshape(t, s)
        w = Concat<axis=0>(r, x) }>(turns, , x) }"""
    assert run(optimized(parse(text, turns=np.int64(3))).model, {"x": weights(1, 4)})[0].shape == (4, 4)


def test_sparse_weights_work():
    model = parse("(float[2,2] x) => (float[2,2] y) { y = MatMul(x, w) }")
    values, places = (onnx.numpy_helper.from_array(*pair) for pair in ((weights(2), "w"), (ints(1, 2), "places")))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    assert_same(model, leanpix.optimize(model, rescue=False).model)


def test_sequences_and_strings_pass_through():
    text = """(float[2,3] x) => (seq(float[2,3]) pair, string[2,3] words) {
        a = Identity(x) \n pair = SequenceConstruct(a, x) \n words = Cast<to=8>(a) }"""
    assert leanpix.optimize(parse(text), rescue=False).report.verification


@pytest.mark.parametrize("avoid", [[], ["Resize"]])
def test_a_size_that_onnx_infers_wrongly_is_taken_as_it_runs(avoid):
    text = "(float[1,2,10,10] x) => (y) { r = Resize(x, , scales) \n s = Shape(r) \n y = Reshape(r, s) }"
    model = parse(text, scales=np.array([1, 1, 1.3, 0.7], np.float32))
    assert ops(optimized(model, avoid=avoid).model)["Resize"] == (not avoid)


def test_a_missing_output_shape_is_filled_in():
    model = wrapped()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert sizes(optimized(model).model.graph.output[0]) == [1, 4, 2, 2]


def test_shapes_fix_free_sizes_only():
    result = optimized(wrapped("n,h,w,4"), shapes={"x": (2, 9, 7, 4)}).model
    assert (sizes(result.graph.input[0]), sizes(result.graph.output[0])) == ([2, 9, 7, 4], [2, 4, 5, 3])
    for shapes, message in (({"x": (1, 6, 6, 3)}, "only free sizes"), ({"z": (1,)}, "unknown input")):
        with pytest.raises(UsageError, match=message):
            leanpix.optimize(wrapped("n,h,w,4"), shapes=shapes)


@pytest.fixture
def split_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(wrapped(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_weights_come_along(split_file, tmp_path):
    result = leanpix.optimize(split_file)
    result.save(tmp_path / "far" / "away.onnx")
    assert_same(wrapped(), onnx.load(tmp_path / "far" / "away.onnx"))
    for given in (split_file, tmp_path / "weights.bin"):
        with pytest.raises(UsageError, match="would replace the input"):
            result.save(given)


def test_external_weights_that_are_cut_short_or_missing_are_named(split_file, tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(LeanpixError, match=r"weights\.bin is cut short"):
        leanpix.optimize(split_file)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(LeanpixError, match="not beside it"):
        leanpix.optimize(split_file)
    with pytest.raises(LeanpixError, match="give the model's path"):
        leanpix.optimize(onnx.load(split_file, load_external_data=False))


def test_linked_weights_are_followed_only_into_the_models_own_folder(split_file, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(tmp_path / name)
    assert_same(wrapped(), leanpix.optimize(snapshot / "model.onnx").model)
    (snapshot / "copy.onnx").write_bytes(split_file.read_bytes())
    with pytest.raises(LeanpixError, match="outside its folder"):
        leanpix.optimize(snapshot / "copy.onnx")


def test_damaged_weights_get_a_message():
    model = wrapped()
    model.graph.initializer[0].raw_data = b"too short"
    with pytest.raises(LeanpixError):
        leanpix.optimize(model)


def test_a_model_too_large_for_one_file_gets_two(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "SINGLE_FILE_LIMIT", 1000)
    model = parse("(float[2,40] x) => (y) { a = Identity(x) \n y = MatMul(a, w) }", w=weights(40, 40))
    result = leanpix.optimize(model)
    result.save(tmp_path / "big.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.onnx", "big.onnx.data"]
    assert_same(model, onnx.load(tmp_path / "big.onnx"))
    assert_same(model, result.model)


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Relu(nowhere)", "'nowhere', which nothing makes"), ("a = Add(x, y) \n y = Relu(a)", "cycle")],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(LeanpixError, match=message):
        leanpix.optimize(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))
