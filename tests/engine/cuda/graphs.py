"""Small networks in ONNX text. Their plain twin is onnxruntime with its optimizations off."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

from leanpix.engine.cuda import CudaBackend
from leanpix.engine.cuda.launches import card_block
from leanpix.engine.planner import make_plan
from leanpix.engine.running import Engine
from leanpix.runtime import open_session

SAME = "<pads = [1, 1, 1, 1]>"
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "double": [1, 1, 2, 2], "red": [[[[1]], [[0]], [[0]]]]}


def network(body, channels=3, **tensors):
    """From x to y. A tensor is given as a shape, for random weights; as whole numbers in a list; or as an array."""
    signature = f"(float[1, {channels}, H, W] x) => (float[1, {channels}, A, B] y)"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> net {signature} {{ {body} }}')
    random, used = np.random.default_rng(0), {name for node in model.graph.node for name in node.input}
    for name, value in ({name: np.float32(value) for name, value in NUMBERS.items()} | tensors).items():
        if isinstance(value, tuple):
            value = random.normal(0, np.prod(value[1:]) ** -0.5, value).astype(np.float32)
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def masked(dense, narrow, reader):
    """A gated Conv, g, whose mask is on where red is over a half; and `reader`, which takes g to 12 channels, t."""
    first = "d" if not narrow else "chosen"
    choice = f"""
        hd = Slice(h, i0, i5, i1)  n0 = Conv {SAME} (hd, wn)  n = Relu(n0)
        off = Sub(one, m)  p = Mul(d, m)  q = Mul(n, off)  chosen = Add(p, q)"""
    split = f"""
        d = Slice(r, i0, cut, i1)  s = Slice(r, cut, end, i1)  sm = Mul(s, m)  {choice * narrow}
        g = Concat <axis = 1> ({first}, sm)"""
    return network(
        f"""h = Conv {SAME} (x, w0)  l = Conv(x, red)  on = Greater(l, half)  m = Cast <to = 1> (on)
        r0 = Conv {SAME} (h, w1, b1)  r = Relu(r0)  {split if dense else "g = Mul(r, m)"}
        {reader}  y = DepthToSpace <blocksize = 2> (t)""",
        w0=(16, 3, 3, 3), w1=(40, 16, 3, 3), b1=(40,), wn=(dense, 5, 3, 3),
        w3=(12, 40, 3, 3), w5=(12, 40, 5, 5), merge=(12, 96, 1, 1), w11=(12, 40, 1, 1),
        i0=[0], i1=[1], i5=[5], cut=[dense], end=[40],
    )  # fmt: skip


def picture(height, width, dtype=np.float32, channels=3, seed=0):
    samples = np.random.default_rng(seed).integers(0, 256, (height, width, channels))
    return (samples * (white(dtype) / 255)).round(7).astype(dtype)


def white(dtype):
    return 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max


def engine_of(model, card_blocks=False, **options):
    """With `card_blocks`, the interpreter runs the very grids that a card would."""
    plan = make_plan(model)
    backend = CudaBackend(plan, **options)
    if card_blocks:
        backend.device.choose_block = card_block
    return Engine(backend, plan.scale, plan.store.channels, plan)


def twin(model, image):
    """The result in the picture's range, not rounded."""
    session = open_session(model.SerializeToString())
    batch = (image / white(image.dtype)).astype(np.float32).transpose(2, 0, 1)[None]
    result = session.run(None, {session.get_inputs()[0].name: batch})[0][0].transpose(1, 2, 0) * white(image.dtype)
    return result if image.dtype.kind == "f" else result.clip(0, white(image.dtype))


def assert_like_twin(model, image, engine=None):
    """Within rounding: of float32, or for 8 bits of half precision and of the result."""
    result = (engine or engine_of(model))(image)
    tolerance = {"uint8": 1.25, "uint16": 1.0, "float32": 2e-5}[image.dtype.name]
    assert result.dtype == image.dtype
    np.testing.assert_allclose(result, twin(model, image), rtol=2e-5, atol=tolerance, equal_nan=False)


# Every kernel, every kind of raw result and of operand, and every operation of a formula.
EVERYTHING = network(
    f"""h = Conv {SAME} (x, w0)
    l = Conv(x, red)  on = Greater(l, half)  m = Cast <to = 1> (on)
    r0 = Conv {SAME} (h, w1)  r = Relu(r0)  g = Mul(r, m)
    both = Concat <axis = 1> (g, h)  merged = Conv(both, merge)
    mean = GlobalAveragePool(merged)
    peak = MaxPool <kernel_shape = [3, 2], pads = [1, 0, 1, 1]> (merged)
    a = Sigmoid(peak)  b = Mul(a, peak)  c = Add(b, mean)  d = PRelu(c, slopes)  e = Abs(d)  f = Sqrt(e)
    i = Sub(f, l)  j = Min(i, one)  k = Exp(j)  n = Div(f, k)  o = Sigmoid(n)
    big = DepthToSpace <blocksize = 2> (o)
    smooth = Resize <mode = "cubic"> (x, , double)
    y = Add(big, smooth)""",
    w0=(64, 3, 3, 3), w1=(64, 64, 3, 3), merge=(12, 128, 1, 1), slopes=(12, 1, 1),
)  # fmt: skip
