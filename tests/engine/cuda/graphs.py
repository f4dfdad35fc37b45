"""Engines on the GPU back end, and their comparison with the plain twin."""

import numpy as np
import onnx

from leanpix.engine.cuda import CudaBackend
from leanpix.engine.cuda.launches import card_block
from leanpix.engine.planner import make_plan
from leanpix.engine.running import Engine
from tests.engine.networks import SAME, floats, network, twin

SMALL = network(f"f = Conv <{SAME}> (x, w20x3x3x3)", 20)

# Every kernel, every kind of raw result and of operand, and every operation of a formula.
EVERYTHING = network(
    f"""{floats("half", 0.5)} {floats("double", 1, 1, 2, 2)}
    h = Conv <{SAME}> (x, w64x3x3x3)
    l = Conv (x, w1x3x1x1)  on = Greater (l, b1)  m = Cast <to = 1> (on)
    masked = Conv <{SAME}> (h, w64x64x3x3)  r = Relu (masked)  g = Mul (r, m)
    both = Concat <axis = 1> (g, h)  merged = Conv (both, w12x128x1x1)
    mean = GlobalAveragePool (merged)
    peak = MaxPool <kernel_shape = [3, 2], pads = [1, 0, 1, 1]> (merged)
    a = Sigmoid (peak)  b = Mul (a, peak)  c = Add (b, mean)  d = PRelu (c, b12x1x1)  e = Abs (d)  s = Add (e, half)
    f = Sqrt (s)  i = Sub (f, l)  j = Min (i, half)  k = Exp (j)  n = Div (f, k)  o = Sigmoid (n)
    big = DepthToSpace <blocksize = 2> (o)  smooth = Resize <mode = "cubic"> (x, , double)  y = Add (big, smooth)"""
)


def engine_of(model, card_blocks=False, **options):
    """With `card_blocks`, the interpreter runs the very grids that a card would."""
    plan = make_plan(onnx.load_from_string(model))
    backend = CudaBackend(plan, **options)
    if card_blocks:
        backend.device.choose_block = card_block
    return Engine(backend, plan.scale, plan.store.channels, plan)


def programs_of(engine, image):
    return engine.backend.programs(engine.backend.job(image, 1.0))


def quantized(image, dtype=np.uint8):
    return (image * np.iinfo(dtype).max).round().astype(dtype)


def assert_like_twin(model, image, engine=None):
    """Within rounding: of float32, of the result's type, and for 8 bits of half precision."""
    result = (engine or engine_of(model))(image)
    assert result.dtype == image.dtype
    if image.dtype == np.float32:
        np.testing.assert_allclose(result, twin(model, image), rtol=2e-5, atol=2e-5, equal_nan=False)
    else:
        white = np.iinfo(image.dtype).max
        np.testing.assert_allclose(result, twin(model, image / np.float32(white)).clip(0, 1) * white, atol=1.25)
