"""An operator spelt as ONNX itself defines it, for those that have no shorter spelling: Attention, say."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.forms import need
from leanpix.graph.opset.encoding import schema
from leanpix.graph.values import is_used


def spell(builder: Builder, node: ir.Node) -> list[ir.Value]:
    """Write out the function that defines `node`, in the model's own opset."""
    definition = schema(node.op_type, builder.opset)
    function = _function(definition, node, builder.opset)
    need(not any(entry.HasField("g") for step in function.node for entry in step.attribute), "its definition branches")
    defaults = (setting.default_value for setting in definition.attributes.values())
    given = {default.name: ir.serde.deserialize_attribute(default) for default in defaults if default.name}
    given |= node.attributes
    values = {name: value for name, value in zip(function.input, node.inputs, strict=False) if name}
    for step in function.node:
        settings: dict[str, Any] = {}
        for entry in step.attribute:
            source = given.get(entry.ref_attr_name) if entry.ref_attr_name else ir.serde.deserialize_attribute(entry)
            if source is not None:
                settings[entry.name] = ir.Attr(entry.name, source.type, source.value)
        if step.op_type == "Constant":
            values[step.output[0]] = builder.context.constant(_array(*settings.values()))
        else:
            made = builder.node(step.op_type, *map(values.get, step.input), outputs=len(step.output), **settings)
            values.update((name, value) for name, value in zip(step.output, made.outputs, strict=True) if name)
    results = [values.get(name) or old for name, old in zip(function.output, node.outputs, strict=False)]
    need(not any(is_used(value) and value in results for value in node.outputs), "its definition lacks an output")
    return results


def _function(definition: Any, node: ir.Node, opset: int) -> onnx.FunctionProto:
    need(definition is not None, "it has no definition")
    versions = [version for version in definition.all_function_opset_versions if version <= opset]
    need(versions, "ONNX does not define it by other operators")
    if max(versions) in definition.function_opset_versions:
        return onnx.FunctionProto.FromString(definition.get_function_with_opset_version(max(versions)))
    types = [onnx.TypeProto() for _ in node.inputs]
    for kind, value in zip(types, node.inputs, strict=True):
        if value is not None and value.type is not None:
            ir.serde.serialize_type_into(kind, value.type)
            if value.shape is not None:
                ir.serde.serialize_shape_into(kind, value.shape)
    body = definition.get_context_dependent_function_with_opset_version(
        max(versions), ir.serde.serialize_node(node).SerializeToString(), [kind.SerializeToString() for kind in types]
    )
    need(body, "ONNX does not define it for these inputs")
    return onnx.FunctionProto.FromString(body)


def _array(content: ir.Attr) -> np.ndarray:
    if content.type == ir.AttributeType.TENSOR:
        return content.value.numpy()
    whole = content.type in (ir.AttributeType.INT, ir.AttributeType.INTS)
    return np.array(content.value, np.int64 if whole else np.float32)
