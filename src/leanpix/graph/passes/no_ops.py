"""Nodes that change nothing. Constants are compared exactly: x + 1e-8 is not x."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, Builder
from leanpix.graph.context import Context
from leanpix.graph.rules import rule
from leanpix.graph.values import (
    argument,
    attribute,
    attributes,
    constant,
    dims,
    is_used,
    operand,
    producer,
    scales_place,
)

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
# Types that hold every value of the key exactly.
_WIDER = {
    "BOOL": ("UINT8", "INT8", "INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE"),
    "UINT8": ("INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE"),
    "INT8": ("INT32", "INT64", "FLOAT16", "FLOAT", "DOUBLE"),
    "INT32": ("INT64", "DOUBLE"),
    "FLOAT16": ("FLOAT", "DOUBLE"),
    "FLOAT": ("DOUBLE",),
}


def _same_shape(node: ir.Node, index: int = 0) -> bool:
    sizes = dims(node.inputs[index])
    return sizes is not None and sizes == dims(node.outputs[0])


def _is_inference_dropout(node: ir.Node) -> bool:
    return argument(node, "training_mode", 2, False) is False and not any(map(is_used, node.outputs[1:]))


def _slices_everything(node: ir.Node) -> bool:
    steps = argument(node, "steps", 4)
    if steps is None or any(step != 1 for step in steps):
        return False
    starts, ends = argument(node, "starts", 1), argument(node, "ends", 2)
    return _same_shape(node) or (starts is not None and ends is not None and not any(starts) and set(ends) == {END})


def _gathers_everything(node: ir.Node) -> bool:
    indices = constant(node.inputs[1])
    return (
        indices is not None and indices.ndim == 1 and _same_shape(node) and indices.tolist() == [*range(len(indices))]
    )


def _all_are(number: int, values: list[float] | None) -> bool:
    return values is not None and len(values) > 0 and all(value == number for value in values)


def _resizes_nothing(node: ir.Node) -> bool:
    if attribute(node, "coordinate_transformation_mode", "").startswith("tf_"):
        return False
    scales = argument(node, "scales", scales_place(node))
    by_sizes = scales is not None and not scales and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    return _all_are(1, scales) or (by_sizes and _same_shape(node))


def _pools_nothing(node: ir.Node) -> bool:
    return (
        len(node.outputs) == 1
        and _all_are(1, attribute(node, "kernel_shape"))
        and _same_shape(node)
        and not any(attribute(node, "pads", ()))
    )


_COPIES_ITS_INPUT: dict[str, Callable[[ir.Node], bool]] = {
    **dict.fromkeys(("Expand", "Flatten", "Reshape", "Squeeze", "Tile"), _same_shape),
    **dict.fromkeys(("Concat", "Max", "Mean", "Min", "Sum"), lambda node: len(node.inputs) == 1),
    **dict.fromkeys(("Resize", "Upsample"), _resizes_nothing),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pools_nothing),
    "Cast": lambda node: (x := node.inputs[0]) is not None and x.dtype == attribute(node, "to"),
    "Dropout": _is_inference_dropout,
    "Gather": _gathers_everything,
    "Identity": lambda node: True,
    "Pad": lambda node: _all_are(0, argument(node, "pads", 1)),
    "Relu": lambda node: producer(node.inputs[0], "Relu") is not None,
    "Slice": _slices_everything,
    "Split": lambda node: len(node.outputs) == 1,
}


def bypass(context: Context, node: ir.Node, value: ir.Value | None) -> bool:
    """Use `value` for the output of `node`, unless that would only put another Identity in its place."""
    output = node.outputs[0]
    assert value is not None
    if node.op_type == "Identity" and output.is_graph_output():
        stays = value.producer() is None or value.graph is not node.graph or value.is_graph_output()
        if stays:
            return False
    context.replace(output, value)
    return context.did("nodes that changed nothing removed")


@rule(*_COPIES_ITS_INPUT)
def remove_copies(context: Context, node: ir.Node) -> bool:
    """Identity, and every other operator with settings that make it one."""
    return _COPIES_ITS_INPUT[node.op_type](node) and bypass(context, node, node.inputs[0])


@rule(*_NEUTRAL)
def remove_neutral_arithmetic(context: Context, node: ir.Node) -> bool:
    """x + 0, x - 0, x * 1, x / 1 and x ^ 1 -> x, unless the constant broadcasts x to a larger shape."""
    for kept in (0, 1) if node.op_type in ("Add", "Mul") else (0,):
        array = constant(node.inputs[1 - kept])
        if array is None or not array.size or array.flat[0] != _NEUTRAL[node.op_type]:
            continue
        if (array == array.flat[0]).all() and (array.ndim == 0 or _same_shape(node, kept)):
            return bypass(context, node, node.inputs[kept])
    return False


@rule("Where")
def take_known_side(context: Context, node: ir.Node) -> bool:
    """Where(all true, a, b) -> a, and Where(all false, a, b) -> b."""
    condition = constant(node.inputs[0])
    if condition is None or condition.any() != condition.all():
        return False
    side = 1 if condition.all() else 2
    return _same_shape(node, side) and bypass(context, node, node.inputs[side])


@rule("Cast")
def cast_once(context: Context, node: ir.Node) -> bool:
    """Cast(Cast(x)) -> x where the first loses nothing and the second goes back."""
    inner = producer(node.inputs[0], "Cast")
    x = None if inner is None else operand(inner, 0)
    if inner is None or x is None or x.dtype is None or x.dtype != attribute(node, "to"):
        return False
    return ir.DataType(attribute(inner, "to")).name in _WIDER.get(x.dtype.name, ()) and bypass(context, node, x)


@rule("CastLike")
def cast_to_known_type(context: Context, node: ir.Node) -> bool:
    """CastLike(x, y) -> Cast(x), which needs no y and so can fold."""
    if (dtype := node.outputs[0].dtype) is None:
        return False
    context.replace(
        node.outputs[0], Builder(context, node).op("Cast", node.inputs[0], to=int(dtype), **attributes(node))
    )
    return True


@rule("QuantizeLinear")
def quantize_once(context: Context, node: ir.Node) -> bool:
    """Quantize(Dequantize(q)) -> q where both have the same single scale and zero."""
    inner = producer(node.inputs[0], "DequantizeLinear")
    if inner is None or node.outputs[0].dtype not in (ir.DataType.INT8, ir.DataType.UINT8):
        return False
    scale, zero, first_scale, first_zero = (constant(operand(n, place)) for n in (node, inner) for place in (1, 2))
    if scale is None or zero is None or first_scale is None or first_zero is None or scale.dtype != np.float32:
        return False
    alike = scale.size == first_scale.size == 1 and zero.dtype == first_zero.dtype
    same = alike and scale.item() == first_scale.item() > 0 and zero.item() == first_zero.item()
    return same and bypass(context, node, inner.inputs[0])
