"""Operators made for one place of an axis: Softmax, LayerNormalization and MatMul the last, BatchNormalization 1.

Elsewhere each is spelt another way, which takes longer. The cut weighs that against the Transposes that it saves.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic.affine import read_affine
from leanpix.graph.passes.layout.movers import Framed, Mover, Perm
from leanpix.graph.passes.layout.operators import Handler, again, moved, whole
from leanpix.graph.passes.norms import standardized
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.values import attribute, constant, numpy_type, rank

# What each other spelling loses, in Transposes of its own output: estimates, from the extra passes over the data.
_SOFTMAX_ELSEWHERE = 1.5
_SPELT_OUT_NORM = 4
_DENSE_ELSEWHERE = 0.5
_SCALING_ELSEWHERE = 1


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
        places = sorted(moved(order, axes))
        if modern or _ends_with(order, axes):
            return again(builder, node, inputs, axis=places[0])
        shifted = builder.op("Sub", inputs[0], builder.reduce("ReduceMax", inputs[0], places))
        powers = builder.op("Exp", shifted)
        total = builder.reduce("ReduceSum", powers, places)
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
        result = standardized(builder, inputs[0], sorted(moved(order, axes)), attribute(node, "epsilon", 1e-5))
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


def _batch_norm(context: Context, node: ir.Node, count: int) -> Mover | None:
    """Away from channels-first it is a Mul and an Add."""
    if numpy_type(node.inputs[0]) != np.float32 or not _may_respell(context, "Mul", "Add") or not read_affine(node):
        return None

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        found = read_affine(node)
        if order[1] == 1 or found is None:
            return again(builder, node, inputs)
        shape = [-1 if axis == 1 else 1 for axis in order]
        scale, shift = (part.astype(np.float32).reshape(shape) for part in (found[1].scale, found[1].shift))
        return [builder.op("Add", builder.op("Mul", inputs[0], scale), shift)]

    size = nominal_bytes(node.outputs[0])
    return Framed(node, count, whole(node, count), write, slowness=lambda o: _SCALING_ELSEWHERE * size * (o[1] != 1))


def _matmul(context: Context, node: ir.Node, count: int) -> Mover | None:
    if count == 2 and constant(node.inputs[0]) is not None and (axes := rank(node.inputs[1]) or 0) > 2:
        return _dense_from_the_left(node, axes)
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


def _dense_from_the_left(node: ir.Node, count: int) -> Mover:
    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        """T(W x) = T(x) T(W)."""
        swapped = order[-1] != count - 1
        return again(builder, node, [inputs[1], builder.transpose(inputs[0], (1, 0))] if swapped else inputs)

    return Framed(node, count, whole(node, count, (1,)), write, lambda order: _ends_with(order, (count - 2, count - 1)))


def _dense(context: Context, node: ir.Node, count: int) -> Mover:
    """x W works on the last axis, T(W) x on the one before, and a 1x1 Conv on the channels of a picture."""
    fixed = constant(node.inputs[1]) is not None
    convolves = count == 4 and numpy_type(node.inputs[0]) == np.float32 and _may_respell(context, "Conv")

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if order[-1] == count - 1:
            return again(builder, node, inputs)
        matrix = constant(inputs[1])  # as it is now: a Flatten that moved has reordered it
        assert matrix is not None
        if order[-2] == count - 1:
            return [builder.op("MatMul", matrix.T, inputs[0])]
        return [builder.op("Conv", inputs[0], matrix.T[:, :, None, None], kernel_shape=[1, 1])]

    def allows(order: Perm) -> bool:
        if order[-1] == count - 1 or not fixed:
            return order[-1] == count - 1
        return (order[-2] == count - 1 and not context.options.target) or (convolves and order[:2] == (0, 3))

    size = nominal_bytes(node.outputs[0])
    return Framed(
        node, count, whole(node, count), write, allows, lambda order: _DENSE_ELSEWHERE * size * (order[-1] != count - 1)
    )


HANDLERS: dict[str, Handler] = {
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "MatMul": _matmul,
    "Softmax": _softmax,
}
