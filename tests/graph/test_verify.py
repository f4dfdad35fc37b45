import json

import numpy as np
import onnx
import pytest
from PIL import Image

import leanpix
from leanpix.errors import LeanpixError
from leanpix.graph import pipeline
from leanpix.graph.rules import rule
from tests.graph.helpers import TO_NCHW, TO_NHWC, assert_same, floats, ints, ops, parse, weights


def unary(body, shape="1,3,16,16", **constants):
    return parse(f"(float[{shape}] x) => (y) {{ {body} }}", **constants)


def test_a_difference_on_the_border_alone_is_found():
    pads = ints(0, 0, 1, 0, 0, 0, 0, 0)
    edge, zeros = (unary(f'y = Pad<mode="{mode}">(x, pads)', pads=pads) for mode in ("edge", "constant"))
    assert leanpix.verify(edge, edge).error == 0
    assert "'y' is off by" in leanpix.verify(edge, zeros).problem


def test_the_tolerance_is_a_share_of_the_outputs_own_size():
    small, off = (unary("y = Mul(x, k)", k=floats(gain)) for gain in (1e-9, 1.001e-9))
    assert not leanpix.verify(small, off)
    assert leanpix.verify(small, off, tolerance=0.01)


def test_nan_agrees_only_with_nan():
    root = unary("y = Sqrt(x)")
    assert leanpix.verify(root, root)
    assert not leanpix.verify(root, unary("r = Relu(x) \n y = Sqrt(r)"))


def test_shapes_types_and_names_must_match():
    relu = unary("y = Relu(x)")
    assert "[1, 768]" in leanpix.verify(relu, unary("r = Relu(x) \n y = Flatten(r)")).problem
    assert "float64" in leanpix.verify(relu, unary("r = Relu(x) \n y = Cast<to=11>(r)")).problem
    assert "outputs differ" in leanpix.verify(relu, parse("(float[1,3,16,16] x) => (z) { z = Relu(x) }")).problem


def test_a_model_that_is_right_at_one_size_only_is_caught():
    free = unary("y = Flatten(x)", "n,3,h,w")
    assert not leanpix.verify(free, unary("y = Reshape(x, row)", "n,3,h,w", row=ints(1, -1)))
    assert leanpix.verify(free, unary("y = Reshape(x, row)", "1,3,5,5", row=ints(1, -1)))


def test_an_output_that_never_changes_is_pointed_out():
    dead = unary("a = Sub(x, k) \n y = Relu(a)", k=floats(1000))
    assert "proves little" in leanpix.verify(dead, dead).notes[0]
    assert leanpix.verify(dead, dead, samples=[weights(3, 16, 16) * 9999]).notes == []


def test_a_model_that_wakes_only_for_bright_pictures_gets_one():
    models = (unary("a = Sub(x, k) \n y = Relu(a)", k=floats(level)) for level in (100, 101))
    assert not leanpix.verify(*models)


def test_a_model_that_runs_wild_on_noise_is_judged_by_the_picture():
    def wild(gain, slope=1):
        body = "n = Neg(x) \n r = Relu(n) \n m = Mul(r, k) \n s = Sin(m) \n t = Mul(x, slope) \n y = Add(s, t)"
        return unary(body, k=floats(gain), slope=floats(slope))

    assert "unstable" in leanpix.verify(wild(1e5), wild(1e5 + 0.01)).notes[0]
    assert not leanpix.verify(wild(1e5), wild(1e5 + 0.01, slope=1.01))


def test_a_random_output_is_compared_by_shape():
    noisy = unary("n = RandomNormalLike(x) \n y = Add(x, n)")
    assert leanpix.verify(noisy, unary("n = RandomNormalLike<seed=5.0>(x) \n y = Add(x, n)"))


@pytest.mark.parametrize("shape", ["1,3,16,16", "n,h,w,3", "2,1,16,16"])
def test_samples_may_be_pictures_or_arrays(shape, tmp_path):
    Image.new("RGB", (30, 20), "white").save(tmp_path / "white.png")
    np.save(tmp_path / "array.npy", np.full([int(size) if size.isdigit() else 5 for size in shape.split(",")], 300.0))
    relu, capped = (
        unary("y = Relu(x)", shape),
        unary("y = Clip(x, low, high)", shape, low=floats(0)[0], high=floats(200)[0]),
    )
    assert leanpix.verify(relu, capped)
    for name in ("white.png", "array.npy"):
        assert not leanpix.verify(relu, capped, samples=[tmp_path / name])


def test_bad_samples_are_named(tmp_path):
    relu = unary("y = Relu(x)")
    np.save(tmp_path / "small.npy", np.zeros(3))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "words.png").write_text("words")
    for name, message in (("small.npy", "shape"), ("objects.npy", "plain arrays"), ("words.png", "not a picture")):
        with pytest.raises(LeanpixError, match=f"{name}.*{message}"):
            leanpix.optimize(relu, samples=[tmp_path / name])


def test_a_model_that_cannot_run_is_rewritten_only_on_request():
    model = parse("(float[2] x) => (float[2] y) { a = Identity(x) \n y = local.Secret(a) }")
    with pytest.raises(LeanpixError, match=r"Secret.*--no-verify"):
        leanpix.optimize(model)
    result = leanpix.optimize(model, verify=False)
    assert (ops(result.model), result.report.verification) == ({"Secret": 1}, None)


@rule("Relu")
def drops_relu(context, node):
    context.replace(node.outputs[0], node.inputs[0])
    return True


@rule("Relu")
def crashes(context, node):
    raise KeyError("oops")


@rule("Relu")
def never_rests(context, node):
    return True


@rule("Relu")
def writes_nonsense(context, node):
    node.op_type = "Nonsense"
    return True


@pytest.mark.parametrize("faulty", [drops_relu, crashes, never_rests, writes_nonsense], ids=lambda step: step.name)
def test_a_faulty_pass_is_found_and_left_out(faulty, monkeypatch):
    monkeypatch.setattr(pipeline, "_SIMPLIFY", [*pipeline._SIMPLIFY, faulty])
    model = unary(f"i = Identity(x) \n a = {TO_NHWC}(i) \n b = Relu(a) \n y = {TO_NCHW}(b)")
    result = leanpix.optimize(model)
    assert [entry.name for entry in result.report.rescued] == [faulty.name]
    assert ops(result.model) == {"Relu": 1}
    assert_same(model, result.model)
    with pytest.raises(LeanpixError, match=faulty.name):
        leanpix.optimize(model, rescue=False)


@pytest.mark.parametrize("options", [{}, {"avoid": ["Resize", "Transpose"]}], ids=["default", "avoiding"])
def test_the_shared_traps_and_the_hair_model(shared, options):
    traps = json.loads((shared / "onnx/traps/manifest.json").read_text())
    most = {f"traps/{name}": entry["max_transposes"] for name, entry in traps.items()}
    for name, limit in (most | {"models/tf_hair_mnv2_unet_raw": 2}).items():
        result = leanpix.optimize(shared / f"onnx/{name}.onnx", rescue=False, **options)
        onnx.checker.check_model(result.model, full_check=True)
        assert limit is None or result.report.after.transposes <= limit, name
