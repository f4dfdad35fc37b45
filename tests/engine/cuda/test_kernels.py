import numpy as np
import pytest

from leanpix.engine.plan import gate_of
from tests.engine.cuda.graphs import EVERYTHING, assert_like_twin, engine_of, programs_of, quantized
from tests.engine.networks import SAME, floats, integers, masked_network, network, picture, twin, with_mask

RANDOM = np.random.default_rng(1).random((9, 17)) < 0.4
MASKS = {
    "empty": RANDOM & False,
    "full": RANDOM | True,
    "scattered": RANDOM,
    "tiles": np.kron(RANDOM, np.ones((4, 4), bool))[:9, :17],
}
GATED = f"""{floats("half", 0.5)} {integers("zero", 0)} {integers("one", 1)}
    red = Slice (x, zero, one, one)  on = Greater (red, half)  m = Cast <to = 1> (on)
    masked = Conv <{SAME}> (x, w40x3x3x3, b40)  r = Relu (masked)  g = Mul (r, m)
"""
READERS = {
    "5x5": "f = Conv <pads = [2, 2, 2, 2]> (g, w8x40x5x5)",
    "formula": "e = Sigmoid (g)  f = Conv (e, w8x40x1x1)",
    "pool": f"p = MaxPool <kernel_shape = [3, 3], {SAME}> (g)  f = Conv (p, w8x40x1x1)",
}


@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize(("channels", "dense", "narrow"), [(32, 8, 4), (75, 19, 3)])
def test_masked_layers(channels, dense, narrow, kind):
    model, image = masked_network(channels, dense, narrow), with_mask(MASKS[kind])
    engine = engine_of(model, card_blocks=channels == 32)
    assert [gate.dense for gate in map(gate_of, engine.plan.steps) if gate] == [dense, narrow, 0]
    assert_like_twin(model, quantized(image) if channels == 32 else image, engine)


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_that_cannot_consult_the_mask_finds_zeros(reader):
    assert_like_twin(network(GATED + READERS[reader], 8), with_mask(RANDOM))


def test_a_masked_conv_runs_once_and_only_on_the_mask():
    engine, image = engine_of(network(GATED + "f = Conv (g, w8x40x1x1)", 8)), with_mask(MASKS["tiles"])
    [program] = programs_of(engine, image)
    counters = engine.backend.device.run(program, [image.ravel().view(np.uint8)])[-1].view(np.int32)
    assert counters[counters > 0].tolist() == [MASKS["tiles"].sum(), (~MASKS["tiles"]).sum()]
    [launch] = (launch for launch in program.launches if launch.name == "masked")
    assert launch.arguments["count_ptr"][0] == MASKS["tiles"].sum()


@pytest.mark.parametrize("size", [(1, 1), (13, 19)])
def test_every_operation(size):
    assert_like_twin(EVERYTHING, picture(*size), engine_of(EVERYTHING, card_blocks=True))


def test_16_bit_pictures_keep_their_depth():
    assert_like_twin(masked_network(), quantized(with_mask(RANDOM), np.uint16))


def test_a_grey_model():
    body = f"t = Conv <{SAME}> (x, w9x1x3x3)  y = DepthToSpace <blocksize = 3> (t)"
    model = network(body, signature="(float[1, 1, H, W] x) => (float[1, 1, Y, X] y)")
    assert_like_twin(model, quantized(picture(5, 18, 1)))


def test_a_skip_is_not_rounded_to_half_precision():
    model = network(
        f"""{floats("double", 1, 1, 2, 2)} {floats("faint", 1e-4)}
        t = Conv <{SAME}> (x, w12x3x3x3)  s = Mul (t, faint)  detail = DepthToSpace <blocksize = 2> (s)
        skip = Resize <mode = "cubic"> (x, , double)  y = Add (detail, skip)"""
    )
    image = quantized(picture(16, 16))
    assert np.abs(engine_of(model)(image) - twin(model, image / np.float32(255)).clip(0, 1) * 255).max() < 0.501


def test_exponentials_do_not_cost_a_model_its_half_precision():
    body = f"""{floats("steep", 15)} a = Mul (x, steep)  e = Exp (a)
        p = AveragePool <kernel_shape = [3, 3], {SAME}> (e)
        q = MaxPool <kernel_shape = [3, 3], {SAME}> (e)  f = Div (p, q)"""
    engine = engine_of(model := network(body, 3))
    assert_like_twin(model, quantized(picture(8, 8)), engine)
    assert engine.backend.half


def test_overflow_moves_the_model_to_float32(caplog):
    body = f"""{floats("huge", 1e6)} a = Conv (x, w8x3x1x1)  big = Mul (a, huge)
        b = Conv (big, w8x8x1x1)  c = Relu (b)  f = Div (c, huge)"""
    engine = engine_of(model := network(body, 8))
    for height in (5, 6):
        assert_like_twin(model, quantized(picture(height, 6)), engine)
    assert caplog.messages == ["The model overflows half precision, so it runs in float32."]
