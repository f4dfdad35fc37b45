"""Small upscalers in ONNX's text form, and onnxruntime as the engine's plain twin."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

from leanpix.runtime import open_session

SAME = "pads = [1, 1, 1, 1]"
TAIL = f"t = Conv <{SAME}> (f, w12x{{}}x3x3_tail)\ny = DepthToSpace <blocksize = 2> (t)"


def network(body, channels=None, opset=18, signature="(float[1, 3, H, W] x) => (float[1, C, Y, X] y)", seed=0):
    """A model from x to y. A name like w8x3x3x3 is a random weight of that shape, and b8 a random bias.

    With `channels`, the body ends in a map f of that many, and a tail that doubles its size is added.
    """
    body += f"\n{TAIL.format(channels)}" if channels else ""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {signature} {{ {body} }}')
    random = np.random.default_rng(seed)
    for name in sorted(set(re.findall(r"\b[wb]\d+(?:x\d+)*(?:_\w+)?\b", body))):
        shape = [int(size) for size in name[1:].split("_")[0].split("x")]
        values = random.standard_normal(shape) * (0.3 if name[0] == "b" else np.prod(shape[1:]) ** -0.5)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model.SerializeToString()


def integers(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> ()\n"


def floats(name, *values):
    return f"{name} = Constant <value_floats = {[float(value) for value in values]}> ()\n"


def picture(height, width, channels=3):
    return np.random.default_rng(height * 1000 + width).random((height, width, channels), np.float32)


def twin(model, image):
    session = open_session(model)
    return session.run(None, {session.get_inputs()[0].name: image.transpose(2, 0, 1)[None].copy()})[0][0].transpose(
        1, 2, 0
    )


def assert_close(got, wanted, tolerance=1e-4):
    assert got.shape == wanted.shape
    assert np.abs(got - wanted).max() <= tolerance * max(np.abs(wanted).max(), 1)


def masked_network(channels=32, dense=8, narrow=4):
    """Three masked layers, one of each form, and a merge. The mask is on where the picture's red is over a half."""
    bounds = integers("zero", 0) + integers("one", 1) + integers("d", dense) + integers("e", narrow)
    c = channels
    return network(
        f"""{bounds} {integers("c", c)} {floats("half", 0.5)} {floats("unit", 1)}
        red = Slice (x, zero, one, one)
        on = Greater (red, half)
        m = Cast <to = 1> (on)
        off = Sub (unit, m)
        h = Conv <{SAME}> (x, w{c}x3x3x3, b{c})
        c0 = Conv <{SAME}> (h, w{c}x{c}x3x3_0, b{c}_0)
        r0 = Relu (c0)
        d0 = Slice (r0, zero, d, one)
        s0 = Slice (r0, d, c, one)
        m0 = Mul (s0, m)
        y0 = Concat <axis = 1> (d0, m0)
        c1 = Conv <{SAME}> (y0, w{c}x{c}x3x3_1)
        r1 = Relu (c1)
        i1 = Slice (y0, zero, d, one)
        k1 = Conv <{SAME}> (i1, w{narrow}x{dense}x3x3_narrow)
        n1 = Relu (k1)
        d1 = Slice (r1, zero, e, one)
        s1 = Slice (r1, e, c, one)
        a1 = Mul (d1, m)
        o1 = Mul (n1, off)
        p1 = Add (a1, o1)
        m1 = Mul (s1, m)
        y1 = Concat <axis = 1> (p1, m1)
        c2 = Conv <{SAME}> (y1, w{c}x{c}x3x3_2)
        r2 = Sigmoid (c2)
        y2 = Mul (m, r2)
        all = Concat <axis = 1> (y0, y1, y2)
        merged = Conv (all, w{c}x{3 * c}x1x1, b{c}_merge)
        f = Add (merged, h)""",
        c,
    )


def with_mask(mask):
    """A picture for `masked_network`."""
    image = picture(*mask.shape)
    image[..., 0] = image[..., 0] * 0.4 + mask * 0.6
    return image
