"""One node as another opset writes it: the same operator, with its settings where that opset wants them.

ONNX's own schemas say which attributes, inputs and types each version has. `changes` adds what they do not say.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leanpix.graph.lowering.forms import Declined, need
from leanpix.graph.values import is_used


@dataclass
class Encoding:
    """A node on its way from opset `old` to `new`. Arrays among the inputs stand for new constants."""

    node: ir.Node
    old: int
    new: int
    op_type: str
    inputs: dict[int, ir.Value | np.ndarray]
    attributes: dict[str, Any]

    def rises_to(self, version: int) -> bool:
        """Whether it gains what `version` brought."""
        return self.old < version <= self.new

    def falls_below(self, version: int) -> bool:
        """Whether it loses what `version` brought."""
        return self.new < version <= self.old

    def crosses(self, version: int) -> bool:
        """Whether it gains or loses what `version` brought."""
        return self.rises_to(version) or self.falls_below(version)


@cache
def schema(op_type: str, version: int) -> Any:
    """The definition of a standard operator in an opset, or None if it has none."""
    try:
        found = onnx.defs.get_schema(op_type, version)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated and op_type != "GroupNormalization" else found


def fit_to_schema(item: Encoding) -> None:
    """Drop attributes that the new opset lacks, if they have their defaults, and refuse whatever else it lacks."""
    source, destination = schema(item.node.op_type, item.old), schema(item.op_type, item.new)
    if destination is None or destination.deprecated:
        since = next((version for version in range(item.new, item.old + 1) if schema(item.op_type, version)), None)
        raise Declined(f"it needs opset {since}" if since and since > item.new else "that opset has dropped it")
    for name in item.attributes.keys() - destination.attributes.keys():
        default = source.attributes[name].default_value if name in source.attributes else None
        usual = ir.serde.deserialize_attribute(default).value if default is not None and default.name else None
        value = item.attributes.pop(name)
        need(value == usual or (name == "dilations" and set(value) == {1}), f"that opset lacks `{name}` = {value}")
    need(max(item.inputs, default=0) < max(destination.max_input, 1), "that opset lacks one of its inputs")
    need(not any(map(is_used, item.node.outputs[destination.max_output :])), "that opset lacks one of its outputs")
    for values, formals in (
        (item.inputs, destination.inputs),
        (dict(enumerate(item.node.outputs)), destination.outputs),
    ):
        for index, value in values.items():
            if isinstance(value, ir.Value) and isinstance(value.type, ir.TensorType) and value.dtype:
                kind = value.dtype.name.lower()
                need(
                    f"tensor({kind})" in formals[min(index, len(formals) - 1)].types,
                    f"it takes no {kind} in that opset",
                )
