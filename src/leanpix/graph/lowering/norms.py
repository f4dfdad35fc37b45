"""Normalizations."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.forms import data, known_array, known_rank, known_shape, lowering, need, numbers_like
from leanpix.graph.lowering.geometry import axes_of
from leanpix.graph.values import attribute, attributes, constant, producer


def _normalized(builder: Builder, node: ir.Node, x: ir.Value, axes: list[int]) -> ir.Value:
    """(x - mean) / sqrt(variance + epsilon), in the spelling that compilers know."""
    need(x.dtype == ir.DataType.FLOAT, "its squares could outgrow its type")
    op = builder.op
    centred = op("Sub", x, builder.reduce("ReduceMean", x, axes))
    variance = builder.reduce("ReduceMean", op("Mul", centred, centred), axes)
    return op("Div", centred, op("Sqrt", op("Add", variance, numbers_like(x, attribute(node, "epsilon", 1e-5)))))


@lowering("InstanceNormalization", into="means and arithmetic")
def instance_norm_by_means(builder: Builder, node: ir.Node) -> ir.Value:
    """Over every axis after the channels."""
    axes = list(range(2, known_rank(data(node))))
    scale, bias = (known_array(node, index).reshape(1, -1, *(1 for _ in axes)) for index in (1, 2))
    return builder.op("Add", builder.op("Mul", _normalized(builder, node, data(node), axes), scale), bias)


@lowering("InstanceNormalization", into="the same on four axes")
def instance_norm_as_image(builder: Builder, node: ir.Node) -> ir.Value:
    """The pixels become as square a picture as they can."""
    shape = known_shape(data(node))
    need(len(shape) != 4 and 0 not in shape)
    pixels = math.prod(shape[2:])
    height = max(side for side in range(1, math.isqrt(pixels) + 1) if pixels % side == 0)
    x = builder.reshape(data(node), [*shape[:2], height, -1])
    settings: dict[str, Any] = attributes(node)
    return builder.reshape(builder.op(node.op_type, x, *node.inputs[1:], **settings), shape)


@lowering("LayerNormalization", into="the same with its defaults written out")
def layer_norm_with_defaults(builder: Builder, node: ir.Node) -> ir.Value:
    """For a compiler that does not know them."""
    settings: dict[str, Any] = {"axis": -1, "epsilon": 1e-5} | attributes(node)
    return builder.op(node.op_type, *node.inputs, **settings)


@lowering("BatchNormalization", into="a layer norm in means and arithmetic")
def batch_norm_as_layer_norm(builder: Builder, node: ir.Node) -> ir.Value:
    """Keras reshapes to [1, rows, last axis, 1], and hands BatchNormalization the statistics of those very rows."""
    rows = data(node)
    x, shape = _before(rows, "Reshape"), known_shape(rows)
    need(len(shape) == 4 and shape[::3] == (1, 1) and known_shape(x)[-1:] == shape[2:3])
    need(_is_all(data(node, 1), 1) and _is_all(data(node, 2), 0) and not attribute(node, "training_mode"))
    mean, divide = _before(data(node, 3), "Squeeze", "Reshape"), producer(data(node, 4), "Div")
    need(divide and _is_all(data(divide, 1), shape[2]))
    assert divide is not None
    centre = producer(_reduced(builder, data(divide), "ReduceSumSquare"), "Sub")
    need(centre and tuple(centre.inputs) == (rows, mean) and _reduced(builder, mean, "ReduceMean") is rows)
    return builder.reshape(_normalized(builder, node, x, [-1]), shape)


def _before(value: ir.Value, *op_types: str) -> ir.Value:
    maker = producer(value, *op_types)
    return value if maker is None else data(maker)


def _is_all(value: ir.Value, number: int) -> bool:
    array = constant(_before(value, "Expand"))
    return array is not None and bool(np.all(array == number))


def _reduced(builder: Builder, value: ir.Value, op_type: str) -> ir.Value | None:
    """What `value` reduces by `op_type` along all axes but the second."""
    maker = producer(value, op_type)
    return data(maker) if maker is not None and axes_of(builder.context, maker) == [0, 2, 3] else None
