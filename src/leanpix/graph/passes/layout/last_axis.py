"""Operators made for the last axes: Softmax, LayerNormalization and MatMul.

Elsewhere each is spelt another way, which takes longer. The cut weighs that against the Transposes that it saves.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.passes.layout.movers import Framed, Mover, Perm
from leanpix.graph.passes.layout.operators import Handler, again, whole
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.values import attribute, constant, numpy_type, rank

# What each other spelling loses, in Transposes of its own output: estimates, from the extra passes over the data.
_SOFTMAX_ELSEWHERE = 1.5
_SPELT_OUT_NORM = 4
_DENSE_ELSEWHERE = 0.5


def _ends_with(order: Perm, axes: Sequence[int]) -> bool:
    return set(order[len(order) - len(axes) :]) == set(axes)


def _may_respell(context: Context, *op_types: str) -> bool:
    """A target is given another spelling only if it cannot transpose."""
    options = context.options
    return (not options.target or "Transpose" in options.avoid) and not options.avoid.intersection(op_types)


def _softmax(context: Context, node: ir.Node, count: int) -> Mover:
    """Before opset 13 it spans every axis from `axis` on."""
    modern = context.opset >= 13
    first = attribute(node, "axis", -1 if modern else 1) % count
    axes = [first] if modern else list(range(first, count))
    size = nominal_bytes(node.outputs[0])

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        moved = sorted(map(order.index, axes))
        if modern or _ends_with(order, axes):
            return again(builder, node, inputs, axis=moved[0])
        shifted = builder.op("Sub", inputs[0], builder.reduce("ReduceMax", inputs[0], moved))
        powers = builder.op("Exp", shifted)
        total = builder.reduce("ReduceSum", powers, moved)
        if node.op_type == "Softmax":
            return [builder.op("Div", powers, total)]
        return [builder.op("Sub", shifted, builder.op("Log", total))]

    def allows(order: Perm) -> bool:
        spelling = () if modern else ("ReduceMax", "Sub", "Exp", "ReduceSum", "Div", "Log")
        return _ends_with(order, axes) or _may_respell(context, *spelling)

    def slowness(order: Perm) -> float:
        return 0 if _ends_with(order, axes) or context.options.target else _SOFTMAX_ELSEWHERE * size

    return Framed(node, count, whole(node, count), write, allows, slowness)


def _layer_norm(context: Context, node: ir.Node, count: int) -> Mover | None:
    axes = tuple(range(attribute(node, "axis", -1) % count, count))
    weights = [constant(value) for value in node.inputs[1:] if value is not None]
    if len(node.outputs) > 1 or any(array is None or array.ndim > len(axes) for array in weights):
        return None
    dtype = numpy_type(node.inputs[0])

    def stays_last(order: Perm) -> bool:
        return order[axes[0] :] == axes

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if stays_last(order):
            return again(builder, node, inputs)
        moved = sorted(map(order.index, axes))
        centred = builder.op("Sub", inputs[0], builder.reduce("ReduceMean", inputs[0], moved))
        variance = builder.reduce("ReduceMean", builder.op("Mul", centred, centred), moved)
        deviation = builder.op("Sqrt", builder.op("Add", variance, np.array(attribute(node, "epsilon", 1e-5), dtype)))
        result = builder.op("Div", centred, deviation)
        for op_type, array in zip(("Mul", "Add"), weights, strict=False):
            assert array is not None
            result = builder.op(
                op_type, result, array.reshape((1,) * (count - array.ndim) + array.shape).transpose(order)
            )
        return [result]

    def allows(order: Perm) -> bool:
        # In half precision the operator works in float32 inside, and squares spelt out would overflow.
        spellable = dtype == np.float32 and _may_respell(context, "ReduceMean", "Sub", "Mul", "Sqrt", "Add", "Div")
        return stays_last(order) or spellable

    size = nominal_bytes(node.outputs[0])
    return Framed(
        node, count, whole(node, count), write, allows, lambda order: _SPELT_OUT_NORM * size * (not stays_last(order))
    )


def _matmul(context: Context, node: ir.Node, count: int) -> Mover | None:
    if count >= 2 and rank(node.inputs[1]) == 2 and (count > 2 or constant(node.inputs[1]) is not None):
        return _dense(context, node, count)
    if count < 2 or rank(node.inputs[1]) != count:
        return None

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        """T(a b) = T(b) T(a)."""
        return again(builder, node, inputs if order[-1] == count - 1 else inputs[::-1])

    return Framed(
        node, count, whole(node, count, (0, 1)), write, lambda order: _ends_with(order, (count - 2, count - 1))
    )


def _dense(context: Context, node: ir.Node, count: int) -> Mover:
    """x W works on the last axis, T(W) x on the one before, and a 1x1 Conv on the channels of a picture."""
    matrix = constant(node.inputs[1])
    convolves = count == 4 and numpy_type(node.inputs[0]) == np.float32 and _may_respell(context, "Conv")

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if order[-1] == count - 1:
            return again(builder, node, inputs)
        assert matrix is not None
        if order[-2] == count - 1:
            return [builder.op("MatMul", matrix.T, inputs[0])]
        return [builder.op("Conv", inputs[0], matrix.T[:, :, None, None], kernel_shape=[1, 1])]

    def allows(order: Perm) -> bool:
        if order[-1] == count - 1 or matrix is None:
            return order[-1] == count - 1
        return (order[-2] == count - 1 and not context.options.target) or (convolves and order[:2] == (0, 3))

    size = nominal_bytes(node.outputs[0])
    return Framed(
        node, count, whole(node, count), write, allows, lambda order: _DENSE_ELSEWHERE * size * (order[-1] != count - 1)
    )


HANDLERS: dict[str, Handler] = {
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "MatMul": _matmul,
    "Softmax": _softmax,
}
