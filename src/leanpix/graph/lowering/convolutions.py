"""Convolutions and matrix products that are too large, too sparse or of the wrong shape for a chip."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, Builder
from leanpix.graph.lowering.forms import (
    Declined,
    convolve,
    data,
    known_array,
    known_rank,
    known_shape,
    lowering,
    need,
    numbers_like,
    swapped,
    total,
)
from leanpix.graph.lowering.geometry import window_pads
from leanpix.graph.passes.arithmetic.convolution import Convolution, read_convolution, read_weights
from leanpix.graph.values import attribute, attributes, operand, producer

_MOST_WEIGHTS = 1 << 24
_MOST_TILES = 32


def write_convolution(builder: Builder, x: ir.Value, convolution: Convolution) -> ir.Value:
    """Apply a two-dimensional `convolution` to `x`."""
    return convolve(
        builder,
        x,
        convolution.weight,
        convolution.bias if convolution.bias.any() else None,
        group=convolution.group,
        strides=convolution.strides.tolist(),
        dilations=convolution.dilations.tolist(),
        pads=[*convolution.before.tolist(), *convolution.after.tolist()],
    )


def _read(node: ir.Node) -> tuple[ir.Value, Convolution]:
    found = read_convolution(node)
    if found is None or len(found[1].kernel) != 2:
        raise Declined("it is no two-dimensional Conv with constant weights")
    return found


@lowering("Conv", into="a sum of smaller Convs on shifted Slices", variants=[(7,), (3,), (1,)])
def conv_in_tiles(builder: Builder, node: ir.Node, side: int) -> ir.Value:
    """The kernel is cut into tiles of at most `side` taps. With single taps, no dilation is left."""
    x, whole = _read(node)
    corners = list(product(*(range(0, size, side) for size in whole.kernel)))
    need(1 < len(corners) <= _MOST_TILES)
    padded = builder.pad(x, [0, 0, *whole.before, 0, 0, *whole.after]) if whole.padded else x
    plain = replace(whole, before=0 * whole.before, after=0 * whole.after)
    terms = []
    for row, column in corners:
        weight = whole.weight[:, :, row : row + side, column : column + side]
        dilations = np.where(np.array(weight.shape[2:]) > 1, whole.dilations, 1)
        tile = replace(plain, weight=weight, bias=whole.bias * (row == column == 0), dilations=dilations)
        starts = np.array([row, column]) * whole.dilations
        ends = [int(cut) or END for cut in starts + tile.extent - whole.extent]
        terms.append(write_convolution(builder, builder.slice(padded, starts.tolist(), ends, [2, 3]), tile))
    return total(builder, terms)


@lowering("Conv", into="a Conv with zeros between its taps")
def conv_undilated(builder: Builder, node: ir.Node) -> ir.Value:
    """The same kernel, written out."""
    x, dilated = _read(node)
    need(dilated.dilations.max() > 1)
    need(np.prod([*dilated.weight.shape[:2], *dilated.extent]) <= _MOST_WEIGHTS, "it would have too many weights")
    weight = np.zeros((*dilated.weight.shape[:2], *dilated.extent), dilated.weight.dtype)
    dilated.taps_in(weight, np.zeros(2, int))[...] = dilated.weight
    return write_convolution(builder, x, replace(dilated, weight=weight, dilations=np.ones(2, int)))


@lowering("Conv", into="a Conv without groups")
def conv_ungrouped(builder: Builder, node: ir.Node) -> ir.Value:
    """Channels that did not meet get zero weights."""
    x, grouped = _read(node)
    need(grouped.group > 1)
    need(grouped.weight.size * grouped.group <= _MOST_WEIGHTS, "it would have too many weights")
    return write_convolution(builder, x, grouped.regrouped(1))


@lowering("Conv", into="a Conv with a square kernel of odd size")
def conv_squared(builder: Builder, node: ir.Node) -> ir.Value:
    """Zero taps are added, with as much padding."""
    x, found = _read(node)
    extra = max(*found.kernel, 3) // 2 * 2 + 1 - np.array(found.kernel)
    need(extra.any())
    ahead = extra // 2
    weight = np.pad(found.weight, [(0, 0), (0, 0), *zip(ahead, extra - ahead, strict=True)])
    before, after = found.before + ahead * found.dilations, found.after + (extra - ahead) * found.dilations
    return write_convolution(builder, x, replace(found, weight=weight, before=before, after=after))


@lowering("Conv", into="SpaceToDepth + a 1x1 Conv")
def conv_on_patches(builder: Builder, node: ir.Node) -> ir.Value:
    """For a kernel that is as large as its stride, as in a patch embedding."""
    x, found = _read(node)
    side = found.kernel[0]
    need(side > 1 and {*found.kernel, *found.extent, *found.strides} == {side} and not found.padded)
    need(found.group == 1 and not any(size % side for size in known_shape(x)[2:]))
    weights = found.weight.transpose(0, 2, 3, 1).reshape(found.outputs, -1)
    return convolve(builder, builder.op("SpaceToDepth", x, blocksize=side), weights, found.bias)


@lowering("Conv", into="a Conv of stride 1 + Slice")
def conv_unstrided(builder: Builder, node: ir.Node) -> ir.Value:
    """Every position is computed, and some are kept."""
    x, strided = _read(node)
    need(strided.strides.max() > 1)
    y = write_convolution(builder, x, replace(strided, strides=np.ones(2, int)))
    return builder.slice(y, [0, 0], [END, END], [2, 3], strided.strides.tolist())


@lowering("Conv", "ConvTranspose", "MaxPool", "AveragePool", into="the same in two dimensions")
def signal_as_image(builder: Builder, node: ir.Node) -> ir.Value:
    """A signal is a picture with one row."""
    need(known_rank(data(node)) == 3 and "output_shape" not in node.attributes)
    settings: dict[str, Any] = attributes(node) | {"auto_pad": None}
    for name, neutral in (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 0)):
        settings[name] = attribute(node, name) and [neutral, *attribute(node, name)]
    start, end = window_pads(builder.context, node)
    weights = [] if operand(node, 1) is None else [known_array(node, 1)[:, :, None], operand(node, 2)]
    y = builder.op(
        node.op_type, builder.unsqueeze(data(node), [2]), *weights, **settings | {"pads": [0, start, 0, end]}
    )
    return builder.squeeze(y, [2])


def _read_transposed(builder: Builder, node: ir.Node) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Weights, bias, strides, and what is cut from [the start, the end] of each axis of the full result."""
    found = read_weights(node)
    if found is None or found[0].ndim != 4 or max(attribute(node, "dilations", [1])) > 1:
        raise Declined("it is no two-dimensional ConvTranspose with constant weights and no dilation")
    cuts = np.reshape(window_pads(builder.context, node), (2, 2)) - [[0, 0], attribute(node, "output_padding", [0, 0])]
    return *found, np.array(attribute(node, "strides", [1, 1])), cuts


def _cropped(builder: Builder, y: ir.Value, cuts: np.ndarray) -> ir.Value:
    return builder.slice(y, cuts[0].tolist(), [-int(cut) or END for cut in cuts[1]], [2, 3]) if cuts.any() else y


@lowering("ConvTranspose", into="ConvTranspose without pads + Slice")
def conv_transpose_then_crop(builder: Builder, node: ir.Node) -> ir.Value:
    """Its pads only cut the result. Zero taps stand in for `output_padding`."""
    weight, _, strides, cuts = _read_transposed(builder, node)
    need(cuts.any())
    weight = np.pad(weight, [(0, 0), (0, 0), *((0, max(-cut, 0)) for cut in cuts[1])])
    settings = {"group": attribute(node, "group"), "strides": strides.tolist(), "kernel_shape": list(weight.shape[2:])}
    return _cropped(
        builder, builder.op("ConvTranspose", data(node), weight, operand(node, 2), **settings), cuts.clip(0)
    )


@lowering("ConvTranspose", into="Conv + DepthToSpace")
def conv_transpose_by_blocks(builder: Builder, node: ir.Node) -> ir.Value:
    """Each offset within a stride meets its own few taps, which are an ordinary Conv."""
    weight, bias, strides, cuts = _read_transposed(builder, node)
    group, stride, kernel = attribute(node, "group", 1), int(strides[0]), np.array(weight.shape[2:])
    need(strides[0] == strides[1], "its strides differ")
    need(weight.size * group <= _MOST_WEIGHTS, "it would have too many weights")
    taps = -(-(kernel + (-cuts[1]).clip(0)) // stride)
    cuts[1] += taps * stride - kernel
    weight = np.pad(weight, [(0, 0), (0, 0), *((0, extra) for extra in taps * stride - kernel)])
    blocks = weight.reshape(group, -1, weight.shape[1], taps[0], stride, taps[1], stride)[:, :, :, ::-1, :, ::-1]
    dense = np.einsum("gh,giorpcq->pqgohirc", np.eye(group, dtype=weight.dtype), blocks)
    spared = np.minimum(cuts // stride, taps - 1)
    pads = (taps - 1 - spared).ravel().tolist()
    y = convolve(builder, data(node), dense.reshape(-1, len(weight), *taps), np.tile(bias, stride**2), pads=pads)
    y = builder.op("DepthToSpace", y, blocksize=stride) if stride > 1 else y
    return _cropped(builder, y, cuts - spared * stride)


def _read_dense(node: ir.Node) -> tuple[np.ndarray, np.ndarray | None]:
    """The [inputs, outputs] weights and the bias of a Gemm or a MatMul."""
    weights = known_array(node, 1) * attribute(node, "alpha", 1)
    need(weights.ndim == 2 and not attribute(node, "transA"), "it is no product with a constant matrix")
    bias = None if operand(node, 2) is None else known_array(node, 2) * attribute(node, "beta", 1)
    return weights.T if attribute(node, "transB") else weights, bias


@lowering("Gemm", into="MatMul + Add")
def gemm_by_matmul(builder: Builder, node: ir.Node) -> ir.Value:
    """As the specification defines it."""
    a, b = (
        builder.transpose(data(node, side), [1, 0] if attribute(node, f"trans{name}") else [0, 1])
        for side, name in enumerate("AB")
    )

    def times(x: ir.Value, name: str) -> ir.Value:
        return x if (factor := attribute(node, name, 1)) == 1 else builder.op("Mul", x, numbers_like(x, factor))

    y = times(builder.op("MatMul", a, b), "alpha")
    return y if operand(node, 2) is None else builder.op("Add", y, times(data(node, 2), "beta"))


@lowering("Gemm", "MatMul", into="a 1x1 Conv")
def dense_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """The last axis takes the place of the channels."""
    x, (weights, bias) = data(node), _read_dense(node)
    need(bias is None or bias.shape in (weights.shape[1:], (1, weights.shape[1])), "its bias is not one row")
    bias = None if bias is None else bias.ravel()
    if known_rank(x) == 4:
        return builder.transpose(convolve(builder, builder.transpose(x, [0, 3, 1, 2]), weights.T, bias), [0, 2, 3, 1])
    need(math.prod(known_shape(x)[:-1]) == 1)
    y = convolve(builder, builder.reshape(x, [-1, len(weights), 1, 1]), weights.T, bias)
    return builder.reshape(y, known_shape(node.outputs[0]))


@lowering("MatMul", into="MatMul without flattening")
def dense_unflattened(builder: Builder, node: ir.Node) -> ir.Value:
    """TensorFlow writes Dense on one long list of rows, which may be too long an axis."""
    flatten = producer(data(node), "Reshape", "Flatten")
    x = data(flatten or node)
    need(known_rank(x) > known_rank(data(node)) == known_rank(data(node, 1)) == 2)
    need(known_shape(x)[-1] == known_shape(data(node))[-1])
    return builder.reshape(builder.op("MatMul", x, data(node, 1)), known_shape(node.outputs[0]))


@lowering("CumSum", into="a triangular matrix")
def running_sum_by_matrix(builder: Builder, node: ir.Node) -> ir.Value:
    """A 1x1 Conv along the channels of NCHW, else a MatMul."""
    x, rank = data(node), known_rank(data(node))
    axis = int(known_array(node, 1).ravel()[0]) % rank
    size = known_shape(x)[axis]
    need(size**2 <= _MOST_WEIGHTS, "it would have too many weights")
    triangle = np.tri(size, k=-attribute(node, "exclusive", 0), dtype=bool)
    triangle = triangle.T if attribute(node, "reverse") else triangle
    if (rank, axis) == (4, 1):
        return convolve(builder, x, triangle)
    order = swapped(axis, rank - 1, rank)
    return builder.transpose(builder.op("MatMul", builder.transpose(x, order), numbers_like(x, triangle.T)), order)
