"""Reads an ONNX graph into steps, one or a few for each operator and none yet fused."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from leanpix.engine.model_file import fed_inputs
from leanpix.engine.plan import Load, Step, Unsupported
from leanpix.engine.planner import elementwise, geometry, rearranging, sizes, windows
from leanpix.engine.planner.algebra import Algebra
from leanpix.engine.planner.node import Node, Value

_ON_MAPS = elementwise.OPERATORS | windows.OPERATORS | geometry.OPERATORS | rearranging.OPERATORS


def _cast(node: Node) -> np.ndarray:
    array, dtype = node.array(0), helper.tensor_dtype_to_np_dtype(node.attributes["to"])
    return sizes.compute(float if dtype.kind == "f" else int, array) if array.dtype == object else array.astype(dtype)


def _slice(node: Node) -> np.ndarray:
    if node.array(0).ndim != 1:
        raise Unsupported("constants of several dimensions")
    return node.array(0)[node.array(1, "starts")[0] : node.array(2, "ends")[0] : node.array(4, default=[1])[0]]


def _arithmetic(function: Callable[..., Any]) -> elementwise.Handler:
    return lambda node: sizes.compute(function, *(node.array(index) for index in range(len(node.inputs))))


_ON_CONSTANTS: dict[str, elementwise.Handler] = {name: _arithmetic(each) for name, each in sizes.ARITHMETIC.items()} | {
    "Cast": _cast,
    "Concat": lambda node: np.concatenate(node.inputs, node.attributes["axis"]),
    "Constant": lambda node: np.asarray(next(iter(node.attributes.values()))),
    "Gather": lambda node: np.asarray(np.take(node.array(0), node.array(1), node.attributes.get("axis", 0))),
    "Identity": lambda node: node.array(0),
    "Reshape": lambda node: node.array(0).reshape(node.array(1, default=np.zeros(0, int))),
    "Slice": _slice,
    "Squeeze": lambda node: node.array(0).squeeze(tuple(node.array(1, "axes", ())) or None),
    "Unsqueeze": lambda node: np.expand_dims(node.array(0), tuple(node.array(1, "axes"))),
}


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _plainest(value: Value) -> Value:
    """A shape tensor that turns out not to depend on the picture, as ordinary numbers."""
    if isinstance(value, Step) or value.dtype != object or any(isinstance(each, sizes.Size) for each in value.flat):
        return value
    return np.array(value.tolist())


class Reader:
    """Reads one model. `ties` then holds the extents that its operators take to be equal."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
        self.values: dict[str, Value] = {each.name: numpy_helper.to_array(each) for each in self.graph.initializer}
        fed = fed_inputs(model)[0]
        _, channels, height, width = (dim.dim_value for dim in fed.type.tensor_type.shape.dim)
        if channels not in (0, 1, 3):
            raise Unsupported("an input that is not NCHW")
        self.declared = (height, width) if min(height, width) > 0 else None
        extent = geometry.picture_extent
        self.values[fed.name] = self.picture = Load(name=fed.name, channels=channels or 3, height=extent, width=extent)
        self.algebra = Algebra()
        self.ties = self.algebra.ties

    def read(self) -> Step:
        """The step of the model's first output."""
        for proto in self.graph.node:
            self.algebra.name = proto.name or proto.output[0]
            try:
                results = self._run(proto)
            except Unsupported as error:
                detail = f" with {error}" if error.args else ""
                raise Unsupported(f"{proto.op_type}{detail} (node {self.algebra.name!r})") from None
            self.values.update(zip(proto.output, map(_plainest, results), strict=True))
        result = self.values.get(self.graph.output[0].name)
        if not isinstance(result, Step) or isinstance(result, rearranging.Rearranged):
            raise Unsupported("an output that is no picture")
        return result

    def _run(self, proto: onnx.NodeProto) -> list[Value]:
        if any(name and name not in self.values for name in proto.input):
            raise Unsupported("an input that no earlier node makes")
        inputs = [self.values.get(name) for name in proto.input]
        table = _ON_MAPS if any(isinstance(value, Step) for value in inputs) else _ON_CONSTANTS
        if any(isinstance(value, rearranging.Rearranged) for value in inputs):
            table = rearranging.CHAINS
        if proto.op_type not in table or proto.domain not in ("", "ai.onnx"):
            raise Unsupported
        attributes = {each.name: _attribute(each) for each in proto.attribute}
        node = Node(self.algebra.name, inputs, attributes, len(proto.output), self.opset, self.algebra, self.declared)
        try:
            results = table[proto.op_type](node)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise Unsupported("unexpected inputs or attributes") from None  # onnxruntime will say if they are invalid
        return results if isinstance(results, list) else [results]
