"""Every operator that the engine plans, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leanpix.engine import load
from leanpix.engine.cpu.host import HAS_INT16
from leanpix.engine.plan import Conv, Load, Store
from tests.engine.networks import SAME, assert_close, floats, integers, network, picture, twin

HEAD = f"h = Conv <{SAME}> (x, w20x3x3x3, b20)\n"
LIKE_H = 'size = Shape (h)\n f = Resize <mode = "linear"> (small, , , size)'

BODIES = {
    **{
        name: f"f = {name} (h)"
        for name in ("Relu", "Sigmoid", "Tanh", "Exp", "Abs", "Neg", "HardSwish", "HardSigmoid", "Erf")
    },
    **{name: f"k = Conv (h, w20x20x1x1)\n f = {name} (h, k)" for name in ("Add", "Sub", "Mul", "Max", "Min")},
    "leaky": "f = LeakyRelu <alpha = 0.2> (h)",
    "prelu": "f = PRelu (h, b20x1x1)",
    "clip": floats("low", -0.2) + "least = Squeeze (low)\n f = Clip (h, least)",
    "root and quotient": "e = Exp (h)\n r = Sqrt (e)\n f = Div (h, r)",
    "powers": floats("two", 2) + floats("half", 0.5) + "s = Pow (h, two)\n f = Pow (s, half)",
    "channel shuffle": integers("a", 1, 4, 5, -1, 1)
    + "r = Reshape (h, a)\n p = Transpose <perm = [0, 2, 1, 3, 4]> (r)\n s = Shape (h)\n f = Reshape (p, s)",
    "silu": "s = Sigmoid (h)\n f = Mul (s, h)",
    "result used twice": f"k = Conv <{SAME}> (h, w20x20x3x3)\n s = Sigmoid (k)\n a = Add (k, h)\n f = Mul (a, s)",
    "long formula": "a0 = Neg (h)\n" + "".join(f"a{n + 1} = Sub (h, a{n})\n" for n in range(40)) + "f = Abs (a40)",
    "batch norm": floats("v", *range(1, 21)) + "f = BatchNormalization (h, b20_a, b20_b, b20_c, v)",
    "one channel broadcast": "g = Conv (h, w1x20x1x1)\n f = Mul (h, g)",
    "5x5": "f = Conv <pads = [2, 2, 2, 2]> (h, w20x20x5x5)",
    "1x3": "f = Conv <pads = [0, 1, 0, 1]> (h, w20x20x1x3)",
    "even kernel": 'f = Conv <auto_pad = "SAME_LOWER"> (h, w20x20x2x2)',
    "dilated": "f = Conv <dilations = [2, 3], pads = [2, 3, 2, 3]> (h, w20x20x3x3)",
    "grouped": f"f = Conv <group = 4, {SAME}> (h, w20x5x3x3)",
    "strided": f"small = Conv <strides = [2, 3], {SAME}> (h, w20x20x3x3)\n {LIKE_H}",
    "valid": f"small = Conv (h, w20x20x3x3)\n {LIKE_H}",
    "max pool": f"small = MaxPool <kernel_shape = [3, 3], strides = [2, 2], {SAME}, ceil_mode = 1> (h)\n {LIKE_H}",
    "average pool": f"small = AveragePool <kernel_shape = [3, 2], strides = [3, 2], ceil_mode = 1> (h)\n {LIKE_H}",
    "padded pool": f"f = AveragePool <kernel_shape = [3, 3], {SAME}, count_include_pad = 1> (h)",
    **{
        f"{mode} pad": integers("p", 0, 0, 2, 1, 0, 0, 0, 1)
        + f'q = Pad <mode = "{mode}"> (h, p)\n f = Conv (q, w20x20x3x3)'
        for mode in ("reflect", "edge", "constant")
    },
    "attention": "m = GlobalAveragePool (h)\n g = Conv (m, w40x20x1x1)\n k = Conv (g, w20x40x1x1)\n f = Mul (h, k)",
    "window on a mean": f"m = GlobalAveragePool (h)\n g = Conv <{SAME}> (m, w20x20x3x3)\n f = Add (g, h)",
    "sum across means": integers("axes", 2, -1)
    + "m = ReduceMean (h, axes)\n a = Sub (h, m)\n s = Mul (a, a)\n v = GlobalAveragePool (s)\n n = Add (a, v)\n"
    "all = Concat <axis = 1> (n, h, a)\n f = Conv (all, w20x60x1x1, b20_all)",
    "ragged concat": integers("sizes", 7, 13)
    + f"p, q = Split <axis = 1> (h, sizes)\n all = Concat <axis = 1> (q, x, h, p)\n f = Conv <{SAME}> (all, w20x43x3x3)",
    "concat into a formula": "p, q = Split <axis = 1, num_outputs = 2> (h)\n r = Concat <axis = 1> (q, p)\n f = Mul (r, h)",
    "ragged window": "all = Concat <axis = 1> (x, h)\n f = Conv <pads = [2, 2, 2, 2]> (all, w20x23x5x5)",
    "where": "g = Conv (h, w1x20x1x1)\n m = Less (g, b1)\n n = Neg (h)\n f = Where (m, h, n)",
}
ENDINGS = {
    "compact": floats("s", 1, 1, 4, 4)
    + f"""p = PRelu (h, b20x1x1)
    k = Conv <{SAME}> (p, w48x20x3x3, b48)
    d = DepthToSpace <blocksize = 4, mode = "CRD"> (k)
    u = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , s)
    y = Add (d, u)""",
    "transposed": f"y = ConvTranspose <strides = [2, 2], {SAME}> (h, w20x3x4x4, b3)",
    "transposed by 3": "y = ConvTranspose <strides = [3, 3], pads = [4, 4, 4, 4], output_padding = [2, 2]> (h, w20x3x9x9)",
    "conv after shuffle": f'k = Conv (h, w80x20x1x1)\n u = DepthToSpace <blocksize = 2, mode = "CRD"> (k)\n y = Conv <{SAME}> (u, w3x20x3x3)',
    "conv after nearest": floats("s", 1, 1, 2, 2) + f"u = Resize (h, , s)\n y = Conv <{SAME}> (u, w3x20x3x3)",
    "no enlargement": "y = Conv (h, w3x20x1x1)",
    **{
        f"{mode} {rule} skip": floats("s", 1, 1, 4, 4)
        + f'k = Conv (h, w48x20x1x1)\n d = DepthToSpace <blocksize = 4, mode = "CRD"> (k)\n'
        f'u = Resize <mode = "{mode}", coordinate_transformation_mode = "{rule}"> (x, , s)\n a = Add (d, u)\n y = Add (a, b3x1x1)'
        for mode, rule in [("nearest", "asymmetric"), ("cubic", "half_pixel"), ("linear", "align_corners")]
    },
}
MODELS = {name: network(HEAD + body, 20) for name, body in BODIES.items()}
MODELS |= {name: network(HEAD + body) for name, body in ENDINGS.items()}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnxruntime(name):
    engine = load(MODELS[name], precision="float32")
    assert engine.fallback is None
    for size in [(5, 3), (16, 16), (61, 23)]:
        assert_close(engine(picture(*size)), twin(MODELS[name], picture(*size)))
    assert engine(picture(1, 1)).shape == (engine.scale, engine.scale, 3)


@settings(max_examples=40)
@given(
    widths=st.lists(st.integers(1, 70), min_size=2, max_size=2),
    kernel=st.sampled_from([1, 3]),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    precision=st.sampled_from(["float32", "int16"][: 1 + HAS_INT16]),
)
def test_any_number_of_channels_and_any_size(widths, kernel, size, precision):
    a, b = widths
    body = f"""h = Conv <{SAME}> (x, w{a}x3x3x3, b{a})
        both = Concat <axis = 1> (h, h)
        k = Conv <pads = {[kernel // 2] * 4}> (both, w{b}x{2 * a}x{kernel}x{kernel}_k, b{b}_k)
        f = Relu (k)"""
    model = network(body, b)
    assert_close(
        load(model, precision=precision)(picture(*size)),
        twin(model, picture(*size)),
        1e-4 if precision == "float32" else 1e-2,
    )


def test_all_that_follows_the_shuffle_is_fused_at_low_resolution():
    steps = load(MODELS["cubic half_pixel skip"]).plan.steps
    assert sorted(type(step).__name__ for step in steps) == [
        each.__name__ for each in (Conv, Conv, Conv, Load, Load, Store)
    ]


def test_gelu():
    model = network(HEAD + "f = Gelu (h)", 20, opset=20)
    assert load(model).fallback is None
    assert_close(load(model)(picture(9, 9) * 4), twin(model, picture(9, 9) * 4))


@pytest.mark.parametrize(
    ("split", "perm", "planned"),
    [
        ((1, 3, 4, 2, 6, 2), [0, 1, 3, 5, 2, 4], True),
        ((1, 3, 4, 2, 6, 2), [0, 5, 3, 1, 2, 4], True),
        ((1, 3, 2, 4, 2, 6), [0, 1, 2, 4, 3, 5], False),
    ],
)
def test_shuffles_spelt_with_reshapes(split, perm, planned):
    sizes = (
        integers("a", *split)
        + integers("b", 1, 12, 4, 6)
        + integers("c", 1, 3, 4, 4, 4, 6)
        + integers("d", 1, 3, 16, 24)
    )
    body = f"""{sizes} r = Reshape (x, a)\n t = Transpose <perm = {perm}> (r)\n low = Reshape (t, b)
        k = Conv <{SAME}> (low, w48x12x3x3)
        u = Reshape (k, c)\n v = Transpose <perm = [0, 1, 4, 2, 5, 3]> (u)\n y = Reshape (v, d)"""
    model = network(body, signature="(float[1, 3, 8, 12] x) => (float[1, 3, 16, 24] y)")
    assert (load(model).fallback is None) == planned
    assert_close(load(model)(picture(8, 12)), twin(model, picture(8, 12)))
    assert load(model)(picture(21, 5)).shape == (42, 10, 3)


def test_space_to_depth():
    model = network(
        "s = SpaceToDepth <blocksize = 2> (x)\n k = Conv (s, w48x12x1x1)\n y = DepthToSpace <blocksize = 4> (k)"
    )
    assert load(model).fallback is None
    assert_close(load(model)(picture(10, 6)), twin(model, picture(10, 6)))


def test_a_network_of_even_sizes_takes_odd_ones():
    body = (
        "small = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (h)\n u = Resize (small, , s)\n f = Add (u, h)"
    )
    model, image = network(HEAD + floats("s", 1, 1, 2, 2) + body, 20), picture(7, 9)
    assert_close(load(model)(image), twin(model, np.pad(image, [(0, 1), (0, 1), (0, 0)], "edge"))[:14, :18])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("name", ["Relu", "transposed by 3", "cubic half_pixel skip"])
def test_whole_numbers_are_rounded_and_clipped(name, dtype):
    white = np.iinfo(dtype).max
    image = (picture(13, 30) * white).astype(dtype)
    result = load(MODELS[name], precision="float32")(image)
    assert result.dtype == dtype
    assert np.abs(result - twin(MODELS[name], image / np.float32(white)).clip(0, 1) * white).max() < 0.5 + white * 2e-5


@pytest.mark.parametrize("name", ["span_x2", "plainusr_m_x2", "rlfn_x4"])
def test_published_networks(shared, name):
    path = shared / "sr" / "peers" / f"{name}.onnx"
    engine, image = load(path), np.linspace(0.2, 0.8, 30 * 41 * 3, dtype=np.float32).reshape(30, 41, 3)
    assert engine.fallback is None
    assert engine.scale == int(name[-1])
    assert_close(engine(image), twin(path, image))
