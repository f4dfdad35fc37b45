"""Any Resize, one axis at a time, from its table of weights."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.lowering.forms import (
    along,
    convolve,
    known_rank,
    known_shape,
    lowering,
    need,
    numbers_like,
    swapped,
    total,
)
from leanpix.graph.lowering.resampling import RESIZES, Stretch, read_resize
from leanpix.graph.lowering.resize_filters import axis_length, first_pixel_if_alone, resized_length
from leanpix.graph.lowering.weights import matrix
from leanpix.graph.values import dims

_LARGEST_MATRIX = 1 << 24


@lowering(*RESIZES, into="MatMuls", variants=[(False,), (True,)])
def matmul(builder: Builder, node: ir.Node, transposing: bool) -> ir.Value:
    """out = A @ in @ B.T. With `transposing`, each axis is moved to the end, so that the constant comes second."""

    def multiply(x: ir.Value, stretch: Stretch) -> ir.Value:
        axis, last, weights = stretch.axis, known_rank(x) - 1, numbers_like(x, _matrix(stretch))
        behind = [size for size in (dims(x) or ())[axis + 1 :] if isinstance(size, int)]
        if axis == last or transposing or (axis < last - 1 and len(behind) < last - axis):
            swap = swapped(axis, last, last + 1)
            return builder.transpose(builder.op("MatMul", builder.transpose(x, swap), weights.T), swap)
        if axis == last - 1:
            return builder.op("MatMul", weights, x)
        rows = builder.reshape(x, [0] * (axis + 1) + [math.prod(behind)])
        return builder.reshape(builder.op("MatMul", weights, rows), [0] * (axis + 1) + behind)

    return _axis_by_axis(builder, node, multiply)


@lowering(*RESIZES, into="Transposes and 1x1 Convs")
def transposed_convs(builder: Builder, node: ir.Node) -> ir.Value:
    """Each axis takes the place of the channels, where its matrix is a 1x1 Conv."""

    def multiply(x: ir.Value, stretch: Stretch) -> ir.Value:
        weights = _matrix(stretch)
        need(len(known_shape(x)) == 4, "its input does not have four axes")
        swap = swapped(stretch.axis, 1, 4)
        return builder.transpose(convolve(builder, builder.transpose(x, swap), weights), swap)

    return _axis_by_axis(builder, node, multiply)


@lowering(*RESIZES, into="Gathers")
def gather(builder: Builder, node: ir.Node) -> ir.Value:
    """The taps as they are: a weighted sum of Gathers. Its constants are small, and nearest takes any type."""

    def blend(x: ir.Value, stretch: Stretch) -> ir.Value:
        if stretch.size_in is None and stretch.factor and (stretch.periodic() or stretch.periodic("rescale")):
            return _blend_free_axis(builder, x, stretch)
        index, weight = stretch.taps
        terms = []
        for positions, shares in zip(index.T, weight.T, strict=True):
            if shares.any() or not weight.any():
                term = builder.op("Gather", x, integers(positions), axis=stretch.axis)
                if (shares != 1).any():
                    term = builder.op("Mul", term, numbers_like(x, along(stretch.axis, known_rank(x), shares)))
                terms.append(term)
        return total(builder, terms)

    return _axis_by_axis(builder, node, blend)


def _blend_free_axis(builder: Builder, x: ir.Value, stretch: Stretch) -> ir.Value:
    """The same, with the positions worked out from the period at run time."""
    need(builder.opset >= 11, "this opset cannot count to a free size: raise it with --opset")
    found = stretch.periodic() or stretch.periodic("rescale")
    assert found is not None
    rescaled, op = stretch.periodic() is None, builder.op
    length = builder.squeeze(resized_length(builder, x, stretch), [0])
    x = first_pixel_if_alone(builder, x, stretch)
    count = axis_length(builder, x, stretch.axis)
    out = op("Range", np.int64(0), length, np.int64(1))
    start, phase = (
        op("Mul", op("Div", out, np.int64(found.up)), np.int64(found.down)),
        op("Mod", out, np.int64(found.up)),
    )
    terms, shares = [], []
    for tap in np.flatnonzero(found.kernel.any(axis=0)):
        wanted = op("Add", start, np.int64(tap - found.before))
        positions = op("Where", op("Less", wanted, np.int64(0)), np.int64(0), wanted)
        positions = op("Where", op("Less", positions, count), positions, op("Sub", count, np.int64(1)))
        terms.append(op("Gather", x, positions, axis=stretch.axis))
        if (found.kernel[:, tap] != 1).any():
            share = op("Gather", numbers_like(x, found.kernel[:, tap]), phase)
            share = op("Where", op("Equal", wanted, positions), share, numbers_like(x, 0)) if rescaled else share
            shares.append(builder.unsqueeze(share, range(1, known_rank(x) - stretch.axis)))
            terms[-1] = op("Mul", terms[-1], shares[-1])
    return op("Div", total(builder, terms), total(builder, shares)) if rescaled else total(builder, terms)


def _axis_by_axis(builder: Builder, node: ir.Node, apply: Callable[[ir.Value, Stretch], ir.Value]) -> ir.Value:
    """Shrinking axes come first, so that the tensor in between is the smaller one."""
    resize = read_resize(builder.context, node)
    y = resize.x
    for stretch in sorted(resize.axes, key=lambda stretch: (stretch.factor or 1, -stretch.axis)):
        y = apply(y, stretch)
        if resize.extrapolation_value and stretch.size_in is not None and (outside := ~stretch.taps[1].any(1)).any():
            need(np.isfinite(resize.extrapolation_value), "its extrapolation_value is not a finite number")
            fill = along(stretch.axis, resize.rank, np.where(outside, resize.extrapolation_value, 0))
            y = builder.op("Add", y, numbers_like(y, fill))
    return y


def _matrix(stretch: Stretch) -> np.ndarray:
    need(math.prod(stretch.sizes) <= _LARGEST_MATRIX, "its matrix would be too large")
    return matrix(*stretch.taps, stretch.sizes[0])
