"""Other people's files: bad ones, odd ones, and ones that only onnxruntime can run."""

import numpy as np
import onnx
import pytest

from leanpix import models
from leanpix.engine import load
from leanpix.engine.cpu.host import FAST_INT16
from leanpix.errors import LeanpixError, UsageError
from tests.engine.networks import SAME, assert_close, floats, integers, network, picture, twin

DOUBLE = floats("s", 1, 1, 2, 2)
UNPLANNED = DOUBLE + 'e = Sin (x)\n y = Resize <mode = "linear"> (e, , s)'
LITE = models.resolve(None, 2).read_bytes()


@pytest.mark.parametrize("content", [b"", b"not a model at all", LITE[: len(LITE) // 2]], ids=["empty", "text", "cut"])
def test_a_bad_file_is_named(tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(LeanpixError, match=r"bad\.onnx.*not an ONNX model"):
        load(tmp_path / "bad.onnx")


def test_missing_external_weights_are_named(tmp_path):
    onnx.save(onnx.load_from_string(LITE), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert load(tmp_path / "m.onnx").scale == 2
    (tmp_path / "weights").unlink()
    with pytest.raises(LeanpixError, match="external weights"):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "model",
    [
        network("y = GlobalAveragePool (x)"),
        network("y = Conv (x, w5x3x1x1)"),
        network("y = Relu (x)", signature="(float[N, 10] x) => (float[N, 10] y)"),
        network("y = Flatten (x)", signature="(float[1, 3, H, W] x) => (float[1, N] y)"),
    ],
    ids=["pool", "segmenter", "vector", "classifier"],
)
def test_a_model_that_does_not_upscale_is_refused(model):
    with pytest.raises(LeanpixError, match="not an upscaling model"):
        load(model)


@pytest.mark.parametrize(
    "body", ["y = Conv (x)", "y = Conv (x, w3x3x3x3, b7)", "y = DepthToSpace (x)", "y = Add (x, b5x1x1)"]
)
def test_a_malformed_graph_gets_a_message(body):
    with pytest.raises(LeanpixError, match="onnxruntime cannot"):
        load(network(body))


def test_wrong_settings_are_usage_errors():
    for settings in ({"threads": 0}, {"device": "gpu"}, {"precision": "int8"}):
        with pytest.raises(UsageError):
            load(LITE, **settings)


def test_an_unplanned_operator_is_named_and_runs_on_onnxruntime():
    model = network(UNPLANNED)
    engine = load(model)
    assert "Sin" in engine.fallback
    assert_close(engine(picture(9, 14)), twin(model, picture(9, 14)))
    assert engine(np.full((2, 2, 3), 255, np.uint8)).max() == 215


@pytest.mark.parametrize("size", [(3, 40), (16, 16), (45, 31)])
def test_a_model_of_fixed_size_runs_at_any_size(size):
    fixed = "(float[1, 3, 16, 16] x) => (float[1, 3, 32, 32] y)"
    assert_close(load(network(UNPLANNED, signature=fixed))(picture(*size)), twin(network(UNPLANNED), picture(*size)))
    planned = load(network(integers("z", 1, 3, 32, 32) + "y = Resize (x, , , z)", signature=fixed))
    assert planned.fallback is None
    assert np.array_equal(planned(picture(*size)), picture(*size).repeat(2, 0).repeat(2, 1))


def test_channels_last_luma_model():
    body = f"""t = Transpose <perm = [0, 3, 1, 2]> (x)\n c = Conv <{SAME}> (t, w9x1x3x3)
        d = DepthToSpace <blocksize = 3> (c)\n y = Transpose <perm = [0, 2, 3, 1]> (d)"""
    engine = load(network(body, signature="(float[1, H, W, 1] x) => (float[1, Y, X, 1] y)"))
    first = network(
        body.replace("[0, 3, 1, 2]", "[0, 1, 2, 3]").replace("[0, 2, 3, 1]", "[0, 1, 2, 3]"),
        signature="(float[1, 1, H, W] x) => (float[1, 1, Y, X] y)",
    )
    assert (engine.scale, engine.channels, engine.fallback) == (3, 1, None)
    assert_close(engine(picture(8, 11, 1)), twin(first, picture(8, 11, 1)))


@pytest.mark.parametrize(
    ("first", "last", "constant", "white"),
    [
        ("Sub", "Add", 114, 255),
        ("Div", "Mul", 255, 255),
        ("Sub", "Add", 0.45, 1),
        ("Mul", "Div", 255, 1),
        ("Add", "Sub", 40, 1),
    ],
)
def test_the_range_follows_from_how_the_input_is_prepared(first, last, constant, white):
    body = f"p = {first} (x, k)\n u = Resize (p, , s)\n q = {last} (u, k)\n y = Add (q, half)"
    engine = load(network(DOUBLE + floats("k", constant) + floats("half", 0.5) + body))
    assert_close(engine(picture(4, 4))[::2, ::2], picture(4, 4) + 0.5 / white)


@pytest.mark.skipif(not FAST_INT16, reason="this CPU multiplies in float32 anyway")
@pytest.mark.parametrize(("gain", "is_coarse"), [(0.01, True), (100, False)])
def test_integers_are_left_out_where_their_errors_would_show(gain, is_coarse):
    body = f"""{floats("gain", gain)} h = Conv <{SAME}> (x, w32x3x3x3)\n k = Conv <{SAME}> (h, w32x32x3x3)\n f = Mul (k, gain)"""
    assert (load(network(body, 32)).coarse_backend is not None) == is_coarse
