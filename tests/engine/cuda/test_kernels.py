import numpy as np
import pytest

from leanpix.engine.plan import gate_of
from tests.engine.cuda.graphs import EVERYTHING, SAME, assert_like_twin, engine_of, masked, network, picture, twin

TAIL = "y = DepthToSpace <blocksize = 2> (t)"
READERS = {
    "3x3": f"t = Conv {SAME} (g, w3)",
    "merge": "all = Concat <axis = 1> (g, h, g)  t = Conv(all, merge)",
    "5x5": "t = Conv <pads = [2, 2, 2, 2]> (g, w5)",
    "formula": "e = Sigmoid(g)  t = Conv(e, w11)",
}
DENSE = {
    "strides and uneven padding": network(
        f"""a = Conv <strides = [2, 3], pads = [2, 0, 1, 3]> (x, w0, b0)
        shape = Shape <start = 2> (x)  sizes = Concat <axis = 0> (front, shape)
        t = Resize <mode = "linear"> (a, , , sizes)  {TAIL}""",
        w0=(12, 3, 4, 5), b0=(12,), front=[1, 12],
    ),
    "many channels, read from the middle": network(
        f"a = Conv(x, w0)  b = Slice(a, start, stop, axis)  t = Conv {SAME} (b, w1)  {TAIL}",
        w0=(75, 3, 1, 1), w1=(12, 67, 3, 3), start=[5], stop=[72], axis=[1],
    ),
    "a shuffle inside": network(
        f"a = ConvTranspose <strides = [3, 3]> (x, w0)  y = Conv {SAME} (a, w1)", w0=(3, 5, 3, 3), w1=(3, 5, 3, 3)
    ),
    "padding, pooling and a crop": network(
        f"""a = Pad(x, pads)  b = AveragePool <kernel_shape = [2, 3]> (a)  c = Slice(b, start, stop, axes)
        t = Conv(c, w0)  {TAIL}""",
        pads=[0, 0, 1, 2, 0, 0, 3, 1], start=[1, 0], stop=[-2, -1], axes=[2, 3], w0=(12, 3, 1, 1),
    ),
    "grey": network(f"t = Conv {SAME} (x, w0)  {TAIL}", channels=1, w0=(4, 1, 3, 3)),
    "only a Resize": network('y = Resize <mode = "linear"> (x, , double)'),
}  # fmt: skip


def with_mask(kind, height, width, dtype):
    on = np.random.default_rng(1).random((height, width)) < {"empty": 0, "full": 1}.get(kind, 0.4)
    if kind == "tiles":
        on = np.kron(on, np.ones((4, 4), bool))[:height, :width]
    image = picture(height, width, np.uint8)
    image[..., 0] = image[..., 0] // 3 + 170 * on
    return (image if dtype == np.uint8 else (image / 255).astype(dtype)), on


@pytest.mark.parametrize("kind", ["empty", "full", "scattered", "tiles"])
@pytest.mark.parametrize(("dense", "narrow"), [(0, False), (8, False), (19, True)])
def test_masked_conv(dense, narrow, kind):
    model = masked(dense, narrow, READERS["3x3"])
    engine, (image, on) = engine_of(model, card_blocks=True), with_mask(kind, 9, 17, np.uint8)
    [gate] = filter(None, map(gate_of, engine.plan.steps))
    assert (gate.dense, gate.narrow is not None) == (dense, narrow)
    result = np.zeros((18, 34, 3), np.uint8)
    [mask] = engine.backend.masks(image, result, 255.0)
    np.testing.assert_array_equal(mask, on)
    np.testing.assert_allclose(result, twin(model, image), atol=1.25)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("dense", "narrow"), [(0, False), (3, True)])
def test_every_reader_sees_zeros_off_the_mask(dense, narrow, reader):
    assert_like_twin(masked(dense, narrow, READERS[reader]), with_mask("scattered", 7, 5, np.float32)[0])


def test_the_wide_conv_runs_only_on_the_mask():
    engine, (image, on) = engine_of(masked(0, False, READERS["merge"])), with_mask("tiles", 12, 20, np.uint8)
    [program] = engine.backend.programs(engine.backend.job(image, 255.0))
    counters = engine.backend.device.run(program, [image.ravel()])[-1].view(np.int32)
    assert counters[counters > 0].tolist() == [on.sum(), (~on).sum()]
    assert [launch.arguments.get("count_ptr") is not None for launch in program.launches if launch.name == "r0"] == [
        True
    ]


@pytest.mark.parametrize("name", DENSE)
def test_dense_steps(name):
    engine = engine_of(DENSE[name], card_blocks=True)
    for dtype, size in [(np.float32, (9, 7)), (np.uint8, (5, 18))]:
        assert_like_twin(DENSE[name], picture(*size, dtype, engine.channels), engine)


@pytest.mark.parametrize(("size", "dtype"), [((1, 1), np.float32), ((11, 1), np.uint16), ((13, 35), np.float32)])
def test_every_operation(size, dtype):
    assert_like_twin(EVERYTHING, picture(*size, dtype))


def test_a_skip_is_not_rounded_to_half_precision():
    model = network(
        f"""t = Conv {SAME} (x, w0)  detail = DepthToSpace <blocksize = 2> (t)
        skip = Resize <mode = "cubic"> (x, , double)  y = Add(detail, skip)""",
        w0=np.zeros((12, 3, 3, 3), np.float32),
    )
    image = picture(16, 16, np.uint8)
    assert np.abs(engine_of(model)(image) - twin(model, image)).max() < 0.501


def test_tiny_weights_and_exponentials_stay_in_half_precision():
    model = network(
        f"""a = Conv(x, w0)  b = Exp(a)  c = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b)
        d = Conv(c, w1)  e = Conv(d, w2)  t = Conv(e, w3)  {TAIL}""",
        w0=np.full((4, 3, 1, 1), 4.5, np.float32),
        w1=np.full((5, 4, 1, 1), 0.01, np.float32),
        w2=np.full((6, 5, 1, 1), 2e-8, np.float32),
        w3=np.full((12, 6, 1, 1), 1000, np.float32),
    )
    engine = engine_of(model)
    assert_like_twin(model, picture(8, 8, np.uint8) // 2 + 127, engine)
    assert engine.backend.half


def test_overflow_moves_the_model_to_float32(caplog):
    model = network(
        f"a = Conv(x, w0)  b = Conv(a, w1)  c = Relu(b)  t = Conv(c, w2)  {TAIL}",
        w0=np.full((4, 3, 1, 1), 4e4, np.float32),
        w1=np.float32([1e-5, -1e-5, 1e-5, 0] * 5).reshape(5, 4, 1, 1),
        w2=(12, 5, 1, 1),
    )
    engine = engine_of(model)
    for seed in range(2):
        assert_like_twin(model, picture(5, 6, np.uint8, seed=seed), engine)
    assert caplog.messages == ["The model overflows half precision, so it runs in float32."]
