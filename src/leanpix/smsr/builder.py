"""A small writer of ONNX graphs, in which every value is named after the node that makes it."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 11
_IR_VERSION = 6  # the one released with opset 11, so that old toolchains read the file


class Builder:
    """Collects nodes and constants, in order."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def constant(self, name: str, value: Any, dtype: type = np.float32) -> str:
        """Add a constant. One name means one value, however often it is asked for."""
        self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def integers(self, *values: int) -> str:
        """A constant int64 vector."""
        return self.constant("int_" + "_".join(map(str, values)), values, np.int64)

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def conv(self, name: str, source: str, weight: np.ndarray, bias: np.ndarray | None = None) -> str:
        """A Conv that keeps the picture's size by zero padding."""
        inputs = [source, self.constant(f"{name}.weight", weight)]
        if bias is not None:
            inputs.append(self.constant(f"{name}.bias", bias))
        size = weight.shape[-1]
        return self.node("Conv", name, *inputs, kernel_shape=[size] * 2, pads=[size // 2] * 4)

    def relu(self, source: str) -> str:
        """A Relu, named after its input."""
        return self.node("Relu", f"{source}/relu", source)

    def channels(self, name: str, source: str, start: int, stop: int) -> str:
        """`source[:, start:stop]`."""
        return self.node("Slice", name, source, self.integers(start), self.integers(stop), self.integers(1))

    def concat(self, name: str, parts: list[str]) -> str:
        """Join along channels. One part needs no node."""
        return self.node("Concat", name, *parts, axis=1) if len(parts) > 1 else parts[0]

    def crop(self, name: str, source: str, size: str) -> str:
        """The top left of `source`, with the height and width that the int64 vector `size` holds."""
        return self.node("Slice", name, source, self.integers(0, 0), size, self.integers(2, 3))

    def resize(self, name: str, source: str, factor: int, **attributes: Any) -> str:
        """Enlarge height and width by a constant factor."""
        scales = self.constant(f"times_{factor}", [1, 1, factor, factor])
        return self.node("Resize", name, source, self.constant("no_region", []), scales, **attributes)

    def finish(self, name: str, source: str, result: str) -> onnx.ModelProto:
        """The model from the picture `source` to the picture `result`, both (1, 3, H, W) float32 of any size."""
        ends = [
            [helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, [1, 3, f"{prefix}height", f"{prefix}width"])]
            for value, prefix in ((source, ""), (result, "output_"))
        ]
        graph = helper.make_graph(self._nodes, name, ends[0], ends[1], list(self._constants.values()))
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="leanpix")
