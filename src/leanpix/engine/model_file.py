"""Reads an upscaling model, and refuses files that are none."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from leanpix.errors import LeanpixError


def read(model: Path | bytes, name: str) -> onnx.ModelProto:
    """A valid model that takes one four-dimensional float tensor."""
    try:
        proto = onnx.load(model, format="protobuf") if isinstance(model, Path) else onnx.load_from_string(model)
    except DecodeError:
        raise LeanpixError(f"{name}: damaged, or not an ONNX model") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise LeanpixError(f"{name}: its external weights cannot be read: {error}") from None
    if not proto.graph.node or not proto.graph.output or not proto.opset_import:
        raise LeanpixError(f"{name}: empty, cut short, or not an ONNX model")
    inputs = fed_inputs(proto)
    kind = inputs[0].type.tensor_type if len(inputs) == 1 else None
    if not kind or len(kind.shape.dim) != 4 or kind.elem_type not in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
        raise LeanpixError(f"{name}: not an upscaling model, which takes one float picture of four dimensions")
    return proto


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def is_ours(model: onnx.ModelProto) -> bool:
    return model.producer_name == "leanpix"
