"""Adding nodes, written in whichever form the model's opset takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.values import label, numpy_type, rank

Operand = ir.Value | np.ndarray | np.generic | None
END = np.iinfo(np.int64).max
"""A Slice end that reaches the end of any axis."""


def integers(numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """Numbers as the int64 array that shapes, axes and pads are given in."""
    return np.array(numbers, np.int64)


class Builder:
    """Inserts nodes just before `anchor` (or just after), named after it, with their shapes inferred."""

    def __init__(self, context: Context, anchor: ir.Node, *, after: bool = False) -> None:
        self.context = context
        self.opset = context.opset
        self._anchor = anchor
        self._after = after
        self._stem = anchor.meta.get("stem") or label(anchor)

    def node(self, op_type: str, *inputs: Operand, outputs: int = 1, domain: str = "", **attributes: Any) -> ir.Node:
        """Add a node. Arrays become constants, and attributes that are None are omitted."""
        context = self.context
        name = context.fresh_name(f"{self._stem}/{op_type}")
        values = [
            context.constant(item, f"{name}_in{index}") if isinstance(item, np.ndarray | np.generic) else item
            for index, item in enumerate(inputs)
        ]
        while values and values[-1] is None:
            values.pop()
        results = [ir.Value(name=context.fresh_name(f"{name}_out")) for _ in range(outputs)]
        settings = {key: _typed(key, value) for key, value in attributes.items()}
        node = ir.node(op_type, values, settings, outputs=results, name=name, domain=domain)
        node.meta["stem"] = self._stem
        if self._after:
            self._anchor.append(node)
            self._anchor = node
        else:
            self._anchor.prepend(node)
        context.shapes.infer(node)
        context.touched[node] = None
        return node

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Add a node with one output, and return that."""
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def transpose(self, x: ir.Value, perm: Sequence[int]) -> ir.Value:
        """Axis i of the result is axis perm[i] of `x`."""
        order = [int(axis) for axis in perm]
        return x if order == sorted(order) else self.op("Transpose", x, perm=order)

    def reshape(self, x: ir.Value, shape: Sequence[int]) -> ir.Value:
        """A size of 0 copies that of `x`, and one -1 takes the rest."""
        return self.op("Reshape", x, integers(shape))

    def concat(self, parts: Sequence[Operand], axis: int) -> ir.Value:
        """Join `parts` along `axis`."""
        if len(parts) == 1 and isinstance(parts[0], ir.Value):
            return parts[0]
        return self.op("Concat", *parts, axis=axis)

    def slice(
        self, x: ir.Value, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int], steps: Sequence[int] = ()
    ) -> ir.Value:
        """Steps other than 1 need opset 10."""
        strided = any(step != 1 for step in steps)
        if self.opset < 10 and not strided:
            return self.op("Slice", x, starts=_plain(starts), ends=_plain(ends), axes=_plain(axes))
        settings = (starts, ends, axes, steps if strided else [1] * len(axes))
        return self.op("Slice", x, *map(integers, settings))

    def split(self, x: ir.Value, sizes: Sequence[int], axis: int) -> Sequence[ir.Value]:
        """Cut `x` into parts of these sizes."""
        if self.opset < 13:
            return self.node("Split", x, outputs=len(sizes), axis=axis, split=_plain(sizes)).outputs
        return self.node("Split", x, integers(sizes), outputs=len(sizes), axis=axis).outputs

    def pad(self, x: ir.Value, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> ir.Value:
        """`pads` has the start of every axis, then the end of every axis."""
        if self.opset < 11:
            return self.op("Pad", x, pads=_plain(pads), mode=mode, value=float(value) or None)
        return self.op("Pad", x, integers(pads), np.array(value, numpy_type(x)) if value else None, mode=mode)

    def reduce(self, op_type: str, x: ir.Value, axes: Sequence[int], keepdims: bool = True) -> ir.Value:
        """Any of the Reduce operators."""
        return self._with_axes(op_type, x, axes, 13 if op_type == "ReduceSum" else 18, keepdims=int(keepdims))

    def squeeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Drop these axes of size 1."""
        return self._with_axes("Squeeze", x, axes, 13) if len(axes) else x

    def unsqueeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Insert axes of size 1, numbered as in the result."""
        return self._with_axes("Unsqueeze", x, axes, 13) if len(axes) else x

    def clip(self, x: ir.Value, low: float | None, high: float | None) -> ir.Value:
        """None leaves that side open."""
        if self.opset < 11:
            least, most = (None if bound is None else float(bound) for bound in (low, high))
            return self.op("Clip", x, min=least, max=most)
        return self.op("Clip", x, *(None if bound is None else np.array(bound, numpy_type(x)) for bound in (low, high)))

    def _with_axes(self, op_type: str, x: ir.Value, axes: Sequence[int], input_since: int, **more: int) -> ir.Value:
        count = rank(x)
        if count is not None:
            count += len(axes) if op_type == "Unsqueeze" else 0
            axes = [axis % count for axis in axes]
        if self.opset < input_since:
            return self.op(op_type, x, axes=_plain(axes), **more)
        return self.op(op_type, x, integers(axes), **more)


def _typed(name: str, value: Any) -> Any:
    """onnx_ir is slow to tell the type of an attribute, and most are lists of whole numbers."""
    whole = type(value) is list and value and all(type(item) is int for item in value)
    return ir.AttrInt64s(name, value) if whole else value


def _plain(numbers: Sequence[int]) -> list[int]:
    return [int(number) for number in numbers]
