"""Masked Convs are recognised, skipped, and still exact."""

import numpy as np
import pytest

from leanpix import models
from leanpix.engine import load
from leanpix.engine.cpu.host import HAS_INT16
from leanpix.engine.plan import gate_of
from leanpix.media import testcard
from tests.engine.networks import SAME, assert_close, floats, masked_network, network, picture, twin, with_mask

SIZE = (37, 50)
MASKS = {
    "empty": np.zeros(SIZE, bool),
    "full": np.ones(SIZE, bool),
    "scattered pixels": np.random.default_rng(0).random(SIZE) < 0.05,
    "tiles": np.kron(np.random.default_rng(1).random((10, 13)) < 0.5, np.ones((4, 4), bool))[: SIZE[0], : SIZE[1]],
    "half": np.tri(*SIZE, dtype=bool),
}


@pytest.mark.parametrize("precision", ["float32", "int16"][: 1 + HAS_INT16])
@pytest.mark.parametrize("widths", [(32, 8, 4), (64, 24, 9), (21, 19, 18)])
def test_masked_layers_agree_with_their_dense_twin(widths, precision):
    model = masked_network(*widths)
    engine = load(model, precision=precision)
    gates = [(gate.dense, gate.narrow is not None) for step in engine.plan.steps if (gate := gate_of(step))]
    assert gates == [(widths[1], False), (widths[2], True), (0, False)]
    for mask in MASKS.values():  # one after the other, so that what one leaves in memory must not reach the next
        image = with_mask(mask)
        assert_close(engine(image), twin(model, image), 1e-4 if precision == "float32" else 1e-2)
        assert np.array_equal(engine.trace(image).masks[0], mask)


def test_work_off_the_mask_is_not_done():
    """Weights that would make every product NaN do no harm where the mask is off. A dense run would give NaN * 0."""
    engine = load(masked_network(), precision="float32")
    image = with_mask(MASKS["empty"])
    wanted = engine(image)
    poisoned = load(masked_network(), precision="float32").plan
    for step in poisoned.steps:
        if gate := gate_of(step):
            step.weight[gate.dense :] = np.nan
        if len(step.sources) == 3:
            step.weight[:, 64:] = np.nan
    result = np.empty_like(wanted)
    type(engine.backend)(poisoned, 1).run(image, result, 1.0)
    assert np.array_equal(result, wanted)


def test_the_trace_counts_the_tiles_that_are_computed():
    engine = load(masked_network())
    work = {
        name: [layer for layer in engine.trace(with_mask(mask)).layers if layer.mask == 0]
        for name, mask in MASKS.items()
    }
    pixels = SIZE[0] * SIZE[1]
    assert [layer.multiply_adds // pixels for layer in work["empty"]] == [8 * 32 * 9, 4 * 8 * 9, 0]
    assert [layer.multiply_adds // pixels for layer in work["full"]] == [32 * 32 * 9] * 3
    assert 0.3 < work["tiles"][2].multiply_adds / work["tiles"][2].dense_multiply_adds < 0.7


@pytest.mark.parametrize(
    ("mask", "use", "gated"),
    [
        ("on = Greater (g, half)\n m = Cast <to = 1> (on)", "f = Add (s, h)", True),
        ("on = Greater (g, half)\n m = Cast <to = 1> (on)", "f = Conv <pads = [2, 2, 2, 2]> (s, w20x20x5x5)", True),
        ("m = Sigmoid (g)", "f = Add (s, h)", False),
        ("a = GlobalAveragePool (g)\n on = Less (a, half)\n m = Cast <to = 1> (on)", "f = Add (s, h)", False),
    ],
)
def test_other_readers_and_near_misses(mask, use, gated):
    body = f"""{floats("half", 0.5)} h = Conv <{SAME}> (x, w20x3x3x3)
        g = Conv (x, w1x3x1x1)\n {mask}\n k = Conv <{SAME}> (h, w20x20x3x3, b20)\n s = Mul (k, m)\n {use}"""
    model, image = network(body, 20), picture(30, 22)
    engine = load(model)
    assert bool(engine.plan.masks) == gated
    for each in (image * 9 - 4, image, image * 0):
        assert_close(engine(each), twin(model, each))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_shipped_models_are_sparse_and_agree_with_onnxruntime(scale):
    path, card = models.resolve(None, scale), testcard.draw(121, 90)
    engine, image = load(path), card / np.float32(255)
    wanted = twin(path, image)
    assert np.square(engine(image) - wanted).mean() < 1e-8
    assert np.square(engine(card) - (wanted.clip(0, 1) * 255).round()).mean() < 255**2 * 1e-6
    layers = engine.trace(np.full_like(card, 99)).layers
    assert sum(layer.multiply_adds for layer in layers) < 0.6 * sum(layer.dense_multiply_adds for layer in layers)
