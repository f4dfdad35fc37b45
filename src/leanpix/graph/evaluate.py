"""Running one node on known arrays: in NumPy where that is plainly the same, and otherwise in onnxruntime."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leanpix.graph.values import attribute, subgraphs
from leanpix.runtime import open_session

Arrays = Sequence[np.ndarray | None]
RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def _setting(node: ir.Node, name: str, array: np.ndarray | None) -> list[int] | None:
    return attribute(node, name) if array is None else [int(number) for number in array.ravel()]


def _reshape(node: ir.Node, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    copies = not attribute(node, "allowzero", 0)
    return x.reshape([x.shape[axis] if size == 0 and copies else int(size) for axis, size in enumerate(shape)])


def _slice(node: ir.Node, x: np.ndarray, *settings: np.ndarray | None) -> np.ndarray:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = map(_setting, [node] * 4, names, [*settings, None, None, None, None])
    assert starts is not None and ends is not None
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _squeeze(node: ir.Node, x: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    chosen = _setting(node, "axes", axes)
    return x.squeeze(tuple(chosen) if chosen else None)


def _concat(node: ir.Node, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, attribute(node, "axis"))


def _gather(node: ir.Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(x.take(indices.astype(np.int64), attribute(node, "axis", 0)), x.dtype)


def _transpose(node: ir.Node, x: np.ndarray) -> np.ndarray:
    return x.transpose(attribute(node, "perm"))


def _unsqueeze(node: ir.Node, x: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    return np.expand_dims(x, tuple(_setting(node, "axes", axes) or ()))


MOVES: dict[str, Callable[..., np.ndarray]] = {
    "Concat": _concat,
    "Gather": _gather,
    "Identity": lambda node, x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
"""Operators that only move elements, and so work on arrays of symbols too."""


def _divide(node: ir.Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("division by zero")
    return (a - np.fmod(a, b)) // b


_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "Add": lambda node, a, b: a + b,
    "Cast": lambda node, x: x,
    "Div": _divide,
    "Mul": lambda node, a, b: a * b,
    "Neg": lambda node, x: -x,
    "Reciprocal": lambda node, x: 1 / x,
    "Sqrt": lambda node, x: np.sqrt(x),
    "Sub": lambda node, a, b: a - b,
}
_PLAIN_TYPES = frozenset(
    ir.DataType[name] for name in ("BOOL", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT16", "INT32", "INT64", "UINT8")
)


def is_deterministic(node: ir.Node) -> bool:
    """Whether `node` is a standard operator whose outputs follow from its inputs alone."""
    return not node.domain and node.op_type not in RANDOM and not subgraphs(node)


def evaluate(node: ir.Node, arrays: Arrays, opset: int) -> list[np.ndarray] | None:
    """The outputs of `node` for these inputs, or None if they cannot be had."""
    dtype = node.outputs[0].dtype
    plain = all(value is None or value.dtype in _PLAIN_TYPES for value in (*node.inputs, *node.outputs))
    handler = MOVES.get(node.op_type) or (_ARITHMETIC.get(node.op_type) if plain and opset >= 7 else None)
    if dtype is None or not all(type(value.type) is ir.TensorType for value in node.outputs):
        return None
    if dtype == ir.DataType.STRING:
        return None
    if handler is None:
        return _run_in_onnxruntime(node, arrays, opset) if plain else None
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(handler(node, *arrays)).astype(dtype.numpy(), copy=False)]
    except (ValueError, IndexError, TypeError):
        return None


def elements(shape: ir.Shape | None) -> float:
    """How many elements a shape has; infinite if that is not known."""
    return math.prod(shape.numpy()) if shape is not None and shape.is_static() else math.inf


def bare_proto(node: ir.Node) -> onnx.NodeProto:
    """`node` with its inputs and outputs named by position."""
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)],
        output=[f"out{index}" for index in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(setting) for setting in node.attributes.values()],
    )


def _run_in_onnxruntime(node: ir.Node, arrays: Arrays, opset: int) -> list[np.ndarray] | None:
    proto = bare_proto(node)
    feed = {name: np.asarray(array, order="C") for name, array in zip(proto.input, arrays, strict=True) if name}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    graph = onnx.helper.make_graph([proto], "node", inputs, [onnx.ValueInfoProto(name=name) for name in proto.output])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", opset)])
    try:
        session: Any = open_session(model.SerializeToString())
        return list(session.run(None, feed))
    except Exception:  # onnxruntime's errors have no base class of their own
        return None
