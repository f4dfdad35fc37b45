"""An ONNX node as the operator tables see it: its inputs already read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leanpix.engine.plan import Step, Unsupported
from leanpix.engine.planner.algebra import Algebra

Value = Step | np.ndarray


@dataclass(frozen=True)
class Node:
    name: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    opset: int
    algebra: Algebra
    declared: tuple[int, int] | None
    """The picture's size, if the file fixes it."""

    def map(self, index: int = 0) -> Step:
        if not isinstance(value := self.inputs[index], Step):
            raise Unsupported("a constant in place of a map")
        return value

    def array(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """A constant input, or the attribute that older opsets have in its place, or else `default`."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Step):
            raise Unsupported("a map in place of a constant")
        if value is None or value.size == 0:
            value = self.attributes.get(attribute, default)
        return None if value is None else np.asarray(value)

    def operand(self, index: int) -> Value:
        """An input of an element-wise operator: a map, or a constant that varies at most by channel."""
        if isinstance(value := self.inputs[index], Step):
            return value
        assert value is not None
        if value.dtype == object or value.ndim > 4 or value.size not in (1, (1, 1, 1, *value.shape)[-3]):
            raise Unsupported("a constant that varies with position")
        return value.ravel()
