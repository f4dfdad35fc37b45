"""Small models from text, optimized and compared in onnxruntime by code that is not the product's verifier."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser

import leanpix
from leanpix.runtime import open_session

TO_NCHW = "Transpose<perm=[0,3,1,2]>"
TO_NHWC = "Transpose<perm=[0,2,3,1]>"


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def weights(*shape):
    """Random float32 numbers, the same for the same shape."""
    return np.asarray(np.random.default_rng(shape).normal(0, 0.5, shape), np.float32)


def parse(text, opset=13, ir_version=8, **constants):
    """A model from `(float[1,3,4,4] x) => (y) { ... }`. Keywords are initializers; untyped outputs are inferred."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    used = [entry for entry in model.opset_import if not entry.domain or entry.domain in text]
    del model.opset_import[:]
    model.opset_import.extend(used)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {value.name: value.type for value in (*inferred.output, *inferred.value_info)}
    for output in model.graph.output:
        if not output.type.HasField("tensor_type"):
            output.type.CopyFrom(types[output.name])
    return model


def ops(model):
    """How many nodes of each type the main graph has."""
    return Counter(node.op_type for node in model.graph.node)


def run(model, feed):
    return open_session(model.SerializeToString()).run(None, feed)


def feeds(model, free=(6, 8)):
    """Noise at each size in `free`, then zeros."""
    generator = np.random.default_rng(1)
    weight_names = {tensor.name for tensor in model.graph.initializer}
    kinds = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in weight_names}
    for size, gain in [*((size, 1) for size in free), (free[0], 0)]:
        yield {
            name: np.asarray(gain * generator.normal(size=[d.dim_value or size for d in kind.shape.dim])).astype(
                onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            )
            for name, kind in kinds.items()
        }


def assert_same(original, result, tolerance=1e-4, free=(6, 8)):
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.output] == [value.name for value in original.graph.output]
    before, after = (open_session(model.SerializeToString()) for model in (original, result))
    for feed in feeds(result, free):
        for want, got in zip(before.run(None, feed), after.run(None, feed), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=tolerance * scale)


def optimized(model, tolerance=1e-4, free=(6, 8), **options):
    """`leanpix.optimize(model, **options)`, once it is shown to be right. A failing pass raises."""
    result = leanpix.optimize(model, rescue=False, **options)
    assert_same(model, result.model, tolerance, free)
    return result
