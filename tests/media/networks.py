"""Tiny ONNX networks whose results are known exactly."""

import numpy as np
import onnx


def write_repeater(path, channels=3, scale=2, offset=0.0):
    """A network that repeats each pixel and adds `offset`."""
    weight = np.eye(channels, dtype=np.float32).repeat(scale**2, axis=0)[..., None, None]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        repeat (float[1, {channels}, h, w] input) => (float[1, {channels}, H, W] output) {{
            wide = Conv(input, weight, bias)
            output = DepthToSpace<blocksize = {scale}, mode = "CRD">(wide)
        }}""")
    for name, array in (("weight", weight), ("bias", np.full(len(weight), offset, np.float32))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path
