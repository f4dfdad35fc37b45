import numpy as np
import pytest

from tests.graph.passes.arithmetic.helpers import operators

NUMBERS = dict(zip(("zero", "three", "six", "sixth", "nearly"), np.float32([0, 3, 6, 1 / 6, 0.1667]), strict=True))
GATE = "a = Add(x, three); c = Clip(a, zero, six)"
LARGE = "1,16,32,32"


@pytest.mark.parametrize(
    ("body", "opset", "left"),
    [
        (f"{GATE}; y = Div(c, six)", 13, "HardSigmoid"),
        (f"{GATE}; m = Mul(x, c); y = Div(m, six)", 13, "HardSigmoid Mul"),
        (f"{GATE}; m = Mul(c, sixth); y = Mul(m, x)", 14, "HardSwish"),
        (f"{GATE}; m = Mul(x, sixth); y = Mul(m, c)", 14, "HardSwish"),
        (f"{GATE}; y = Mul(c, nearly)", 14, "Add Clip Mul"),
        ("a = Add(x, three); c = Clip(a, three, six); y = Div(c, six)", 14, "Add Clip Div"),
        ("h = HardSigmoid(x); y = Mul(x, h)", 14, "HardSigmoid Mul"),
    ],
)
def test_hard_sigmoid_and_hard_swish(body, opset, left):
    assert operators(body, opset=opset, **NUMBERS) == left


@pytest.mark.parametrize(
    ("slopes", "left"),
    [
        (np.linspace(-0.5, 1, 16), "Mul Relu Add"),
        (np.linspace(-0.5, 2, 16), "Mul Relu Mul Add"),
        (np.full(16, 0.2), "LeakyRelu"),
    ],
)
def test_prelu_on_a_cpu(slopes, left):
    assert operators("y = PRelu(x, slopes)", LARGE, slopes=np.float32(slopes).reshape(16, 1, 1)) == left


def test_a_small_prelu_stays():
    assert operators("y = PRelu(x, w_4_1_1)") == "PRelu"


def test_the_prelu_of_keras():
    body = "r = Relu(x); n = Neg(x); b = Relu(n); m = Mul(b, w_16_1_1); y = Add(r, m)"
    assert operators(body, "1,16,2,2") == "PRelu"
    assert "Neg" not in operators(body, LARGE)


def test_only_a_mean_over_the_picture_is_pooling():
    assert operators("y = ReduceMean<axes=[-1,2]>(x)") == "GlobalAveragePool"
    assert operators("y = ReduceMean<axes=[1,2]>(x)") == "ReduceMean"
