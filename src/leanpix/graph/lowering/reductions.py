"""Reductions and poolings, and Softmax, which is built on them."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.elementwise import negated
from leanpix.graph.lowering.forms import (
    convolve,
    data,
    depthwise,
    image_channels,
    known_rank,
    known_shape,
    lowering,
    need,
    need_floats,
    numbers_like,
    swapped,
)
from leanpix.graph.lowering.geometry import axes_of, window_pads
from leanpix.graph.values import attribute, attributes, dims

_LINEAR = ("ReduceMean", "ReduceSum")


def _finished(builder: Builder, y: ir.Value, node: ir.Node) -> ir.Value:
    """Drop the reduced axes, if the node does."""
    return y if attribute(node, "keepdims", 1) else builder.squeeze(y, axes_of(builder.context, node))


def _reduced(builder: Builder, node: ir.Node) -> tuple[ir.Value, list[int]]:
    need_floats(data(node))
    axes = axes_of(builder.context, node)
    need(axes, "it reduces no axis")
    return data(node), axes


@lowering(*_LINEAR, "ReduceMax", into="one reduction for each axis")
def reduce_axis_by_axis(builder: Builder, node: ir.Node) -> ir.Value:
    """Each keeps its axis."""
    y, axes = _reduced(builder, node)
    need(len(axes) > 1 or not attribute(node, "keepdims", 1))
    for axis in axes[::-1]:
        y = y if (dims(y) or ())[axis] == 1 else builder.reduce(node.op_type, y, [axis])
    return _finished(builder, y, node)


@lowering(*_LINEAR, "ReduceMax", into="pooling and a 1x1 Conv")
def reduce_by_pooling(builder: Builder, node: ir.Node) -> ir.Value:
    """Height and width are pooled, and channels are added by a Conv."""
    y, axes = _reduced(builder, node)
    channels, largest = image_channels(y), node.op_type == "ReduceMax"
    need(min(axes) > largest, "it reduces the batch, or takes the largest channel")
    count = math.prod(known_shape(y)[axis] for axis in axes if axis > 1) if node.op_type == "ReduceSum" else 1
    if {2, 3} <= set(axes):
        y = builder.op("GlobalMaxPool" if largest else "GlobalAveragePool", y)
    elif max(axes) > 1:
        window = [size if axis in axes else 1 for axis, size in enumerate(known_shape(y))][2:]
        y = builder.op("MaxPool" if largest else "AveragePool", y, kernel_shape=window, strides=window)
    if 1 in axes:
        y = convolve(builder, y, np.full((1, channels), count if node.op_type == "ReduceSum" else 1 / channels))
    elif count > 1:
        y = builder.op("Mul", y, numbers_like(y, count))
    return _finished(builder, y, node)


@lowering(*_LINEAR, into="MatMul")
def reduce_by_matmul(builder: Builder, node: ir.Node) -> ir.Value:
    """The last axes, as one, times a column of ones."""
    x, axes = _reduced(builder, node)
    shape = known_shape(x)
    need(axes == list(range(axes[0], len(shape))), "it does not reduce the last axes")
    size = math.prod(shape[axes[0] :])
    rows = x if len(axes) == 1 else builder.reshape(x, [*shape[: axes[0]], *[1] * (len(axes) - 1), size])
    column = np.full((size, 1), 1 if node.op_type == "ReduceSum" else 1 / size)
    return _finished(builder, builder.op("MatMul", rows, numbers_like(x, column)), node)


@lowering("ReduceSum", into="ReduceMean + Mul")
def sum_by_mean(builder: Builder, node: ir.Node) -> ir.Value:
    """The mean, times the count."""
    x, axes = _reduced(builder, node)
    mean = builder.reduce("ReduceMean", x, axes, attribute(node, "keepdims", 1))
    return builder.op("Mul", mean, numbers_like(x, math.prod(known_shape(x)[axis] for axis in axes)))


@lowering("ReduceMax", into="Max of halves")
def largest_by_halves(builder: Builder, node: ir.Node) -> ir.Value:
    """The halves of an odd length overlap, which does no harm."""
    y, axes = _reduced(builder, node)
    for axis in axes:
        while (size := known_shape(y)[axis]) > 1:
            halves = builder.slice(y, [0], [size - size // 2], [axis]), builder.slice(y, [size // 2], [size], [axis])
            y = builder.op("Max", *halves)
    return _finished(builder, y, node)


@lowering("ReduceMin", into="a negated ReduceMax")
def least_by_largest(builder: Builder, node: ir.Node) -> ir.Value:
    """min(x) = -max(-x)"""
    x, axes = _reduced(builder, node)
    return _finished(builder, negated(builder, builder.reduce("ReduceMax", negated(builder, x), axes)), node)


def _norm(builder: Builder, x: ir.Value, axes: list[int], kind: str) -> ir.Value:
    y = builder.reduce("ReduceSum", builder.op("Abs", x) if kind == "ReduceL1" else builder.op("Mul", x, x), axes)
    return builder.op("Sqrt", y) if kind == "ReduceL2" else y


@lowering("ReduceL1", "ReduceL2", "ReduceSumSquare", into="ReduceSum")
def norm_by_sum(builder: Builder, node: ir.Node) -> ir.Value:
    """Of magnitudes or of squares."""
    return _finished(builder, _norm(builder, *_reduced(builder, node), node.op_type), node)


@lowering("LpNormalization", into="ReduceSum + Div")
def normalize_by_sum(builder: Builder, node: ir.Node) -> ir.Value:
    """x / norm, where the least divisor keeps zeros at zero."""
    x, axes = _reduced(builder, node)
    norm = _norm(builder, x, axes, "ReduceL1" if attribute(node, "p", 2) == 1 else "ReduceL2")
    return builder.op("Div", x, builder.clip(norm, float(np.finfo(numbers_like(x, 0).dtype).tiny), None))


@lowering("Softmax", "LogSoftmax", into="Exp and reductions")
def softmax_by_exp(builder: Builder, node: ir.Node) -> ir.Value:
    """With the largest taken off first, so that Exp cannot overflow."""
    x, axes = _reduced(builder, node)
    shifted = builder.op("Sub", x, builder.reduce("ReduceMax", x, axes))
    powers = builder.op("Exp", shifted)
    sums = builder.reduce("ReduceSum", powers, axes)
    if node.op_type == "LogSoftmax":
        return builder.op("Sub", shifted, builder.op("Log", sums))
    return builder.op("Mul", powers, builder.op("Reciprocal", sums))


@lowering("ArgMax", "ArgMin", *_LINEAR, "ReduceMax", into="the same along another axis", variants=[(1,), (-2,), (-1,)])
def reduce_other_axis(builder: Builder, node: ir.Node, place: int) -> ir.Value:
    """The axis is moved to `place` and back."""
    x, axes = _reduced(builder, node)
    rank = known_rank(x)
    need(len(axes) == 1 and rank > 2)
    order = swapped(axes[0], place % rank, rank)
    moved = builder.transpose(x, order)
    if node.op_type.startswith("Arg"):
        settings: dict[str, Any] = attributes(node) | {"axis": place % rank, "keepdims": 1}
        y = builder.op(node.op_type, moved, **settings)
    else:
        y = builder.reduce(node.op_type, moved, [place])
    return _finished(builder, builder.transpose(y, order), node)


def _read_pooling(builder: Builder, node: ir.Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The window, the strides and the [before, after] pads of a pooling of NCHW, with `ceil_mode` made a pad."""
    x = data(node)
    image_channels(x)
    if node.op_type.startswith("Global"):
        return np.array(known_shape(x)[2:]), np.array(known_shape(x)[2:]), np.zeros((2, 2), int)
    need(max(attribute(node, "dilations", [1])) == 1, "it is dilated")
    window, strides = np.array(attribute(node, "kernel_shape")), np.array(attribute(node, "strides", [1, 1]))
    pads = np.reshape(window_pads(builder.context, node), (2, 2))
    if attribute(node, "ceil_mode"):
        reach = (np.array(known_shape(node.outputs[0])[2:]) - 1) * strides + window
        pads[1] = (reach - known_shape(x)[2:] - pads[0]).clip(0)
    return window, strides, pads


@lowering("AveragePool", "GlobalAveragePool", into="a depthwise Conv")
def average_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """Where padding does not count, the border is rescaled."""
    x, (window, strides, pads) = data(node), _read_pooling(builder, node)
    kernel = np.full((1, *window), 1 / window.prod())
    y = depthwise(builder, x, kernel, strides=strides.tolist(), pads=pads.ravel().tolist())
    counted = (
        np.reshape(window_pads(builder.context, node), (2, 2)) if attribute(node, "count_include_pad") else 0 * pads
    )
    if (pads <= counted).all():
        return y
    shares = []
    for axis, (size, count) in enumerate(zip(known_shape(x)[2:], known_shape(y)[2:], strict=True)):
        starts = np.arange(count) * strides[axis] - pads[0, axis]
        inside = np.minimum(starts + window[axis], size + counted[1, axis]) - np.maximum(starts, -counted[0, axis])
        need(inside.min() > 0, "a window lies wholly in the padding")
        shares.append(window[axis] / inside)
    return builder.op("Mul", y, numbers_like(y, np.outer(*shares)[None, None]))


@lowering(
    *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
    into="a cascade of smaller poolings",
    variants=[(7,), (3,)],
)
def pool_in_stages(builder: Builder, node: ir.Node, side: int) -> ir.Value:
    """Windows that tile the picture are pooled by their factors, each at most `side` where it can be."""
    y, (window, strides, pads) = data(node), _read_pooling(builder, node)
    need((window == strides).all() and not pads.any() and window.max() > side, "its windows are small, or overlap")
    op_type = node.op_type.removeprefix("Global")
    while window.max() > side:
        stage = [max(factor for factor in range(1, side + 1) if size % factor == 0) for size in window.tolist()]
        if max(stage) == 1:
            break
        y, window = builder.op(op_type, y, kernel_shape=stage, strides=stage), window // stage
    need(y is not data(node), "its window has no small factor")
    if node.op_type.startswith("Global"):
        return builder.op(node.op_type, y)
    return builder.op(op_type, y, kernel_shape=window.tolist(), strides=window.tolist())


@lowering("MaxPool", into="a cascade of 3x3 MaxPools")
def max_pool_in_threes(builder: Builder, node: ir.Node) -> ir.Value:
    """Each stage widens the window by two pixels."""
    y, (window, strides, pads) = data(node), _read_pooling(builder, node)
    need(window.max() > 3, "its window is small")
    while (window > 1).any():
        stage = np.minimum(window, 3)
        window = window - stage + 1
        # A stage pads no more than it must, lest the later ones find a window that is all padding.
        margins = np.maximum(pads - window + 1, np.minimum(pads, stage // 2))
        pads = pads - margins
        last = strides.tolist() if window.max() == 1 else [1, 1]
        y = builder.op("MaxPool", y, kernel_shape=stage.tolist(), strides=last, pads=margins.ravel().tolist())
    return y


@lowering("AveragePool", "MaxPool", into="a global pooling")
def pool_globally(builder: Builder, node: ir.Node) -> ir.Value:
    """For a window that is the whole picture."""
    x, (window, _, pads) = data(node), _read_pooling(builder, node)
    need(tuple(window) == known_shape(x)[2:] and not pads.any(), "its window is not the whole picture")
    return builder.op(f"Global{node.op_type}", x)


@lowering("GlobalAveragePool", "GlobalMaxPool", into="a reduction")
def pool_by_reduction(builder: Builder, node: ir.Node) -> ir.Value:
    """Over every axis after the channels."""
    op_type = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return builder.reduce(op_type, data(node), range(2, known_rank(data(node))))
