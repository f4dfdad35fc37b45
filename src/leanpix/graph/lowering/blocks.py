"""DepthToSpace and SpaceToDepth.

Output channel c at offset (i, j) within a block of b x b is input channel (i b + j) C + c in the order DCR,
and (c b + i) b + j in the order CRD.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.convolutions import write_convolution
from leanpix.graph.lowering.forms import (
    along,
    convolve,
    data,
    image_channels,
    known_shape,
    lowering,
    need,
    numbers_like,
)
from leanpix.graph.lowering.movement import pick_channels
from leanpix.graph.lowering.resampling import REPETITION, write_resize
from leanpix.graph.passes.arithmetic.convolution import read_convolution
from leanpix.graph.values import attribute, sole_consumer


def _sources(node: ir.Node) -> np.ndarray:
    """The input channel of each [output channel, row offset, column offset]."""
    block, channels = attribute(node, "blocksize"), np.arange(image_channels(data(node)))
    if attribute(node, "mode", "DCR") == "CRD":
        return channels.reshape(-1, block, block)
    return channels.reshape(block, block, -1).transpose(2, 0, 1)


def _reordered(builder: Builder, x: ir.Value, order: np.ndarray) -> ir.Value:
    """The channels of `x` in another order, at no cost if a Conv makes them. One beyond the last is zeros."""
    order = order.ravel()
    if np.array_equal(order, np.arange(image_channels(x))):
        return x
    found = read_convolution(x.producer()) if sole_consumer(x) else None
    if found is None:
        return pick_channels(builder, x, order)
    source, dense = found[0], found[1].regrouped(1)
    weight, bias = (np.concatenate([rows, 0 * rows[:1]])[order] for rows in (dense.weight, dense.bias))
    return write_convolution(builder, source, replace(dense, weight=weight, bias=bias))


@lowering("DepthToSpace", into="ConvTranspose")
def blocks_by_conv_transpose(builder: Builder, node: ir.Node) -> ir.Value:
    """Each input channel has a single tap."""
    x, sources = data(node), _sources(node)
    weights = numbers_like(x, np.equal.outer(np.arange(sources.size), sources))
    block = list(sources.shape[1:])
    return builder.op("ConvTranspose", x, weights, kernel_shape=block, strides=block)


@lowering("DepthToSpace", into="DepthToSpace in the order DCR, by blocks of 2", variants=[(1,), (4,)])
def blocks_in_steps(builder: Builder, node: ir.Node, multiple: int) -> ir.Value:
    """A block of 4 is two of 2. Channels of zeros make the output's a `multiple`, and are cut off again."""
    x, sources = data(node), _sources(node)
    count, block = sources.shape[:2]
    spare = -count % multiple
    sources = np.pad(sources, [(0, spare), (0, 0), (0, 0)], constant_values=sources.size)
    steps = [2] * (block.bit_length() - 1) if block & (block - 1) == 0 else [block]
    need(spare or len(steps) > 1 or attribute(node, "mode") == "CRD")
    offsets = [1 + place + side * len(steps) for place in range(len(steps)) for side in (0, 1)]
    y = _reordered(builder, x, sources.reshape(-1, *steps, *steps).transpose(*offsets, 0))
    for step in steps:
        y = builder.op("DepthToSpace", y, blocksize=step)
    return builder.slice(y, [0], [count], [1]) if spare else y


@lowering("DepthToSpace", into="nearest Resizes, masks and 1x1 Convs")
def blocks_by_masks(builder: Builder, node: ir.Node) -> ir.Value:
    """Along each axis, repeat every channel, keep it at its own offset alone, and add up the offsets."""
    x, sources = data(node), _sources(node)
    block = sources.shape[1]
    y = _reordered(builder, x, sources)
    for axis in (3, 2):
        y = write_resize(builder, y, REPETITION, scales=[float(block if place == axis else 1) for place in range(4)])
        channels = np.arange(image_channels(y))
        mask = along(1, 4, channels % block) == along(axis, 4, np.arange(known_shape(y)[axis]) % block)
        sums = np.equal.outer(channels[: len(channels) // block], channels // block)
        y = convolve(builder, builder.op("Mul", y, numbers_like(y, mask)), sums)
    return y


@lowering("DepthToSpace", "SpaceToDepth", into="Reshape + Transpose")
def blocks_by_transpose(builder: Builder, node: ir.Node) -> ir.Value:
    """As the specification defines them."""
    x, block = data(node), attribute(node, "blocksize")
    batch, _, height, width = known_shape(x)
    if node.op_type == "SpaceToDepth":
        shape, order = [batch, -1, height // block, block, width // block, block], [0, 3, 5, 1, 2, 4]
        order = [0, 1, 3, 5, 2, 4] if attribute(node, "mode", "DCR") == "CRD" else order
    elif attribute(node, "mode", "DCR") == "CRD":
        shape, order = [batch, -1, block, block, height, width], [0, 1, 4, 2, 5, 3]
    else:
        shape, order = [batch, block, block, -1, height, width], [0, 3, 4, 1, 5, 2]
    return builder.reshape(builder.transpose(builder.reshape(x, shape), order), known_shape(node.outputs[0]))


@lowering("SpaceToDepth", into="a strided Conv")
def blocks_by_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """Each output channel has a single tap."""
    x, block = data(node), attribute(node, "blocksize")
    channels = image_channels(x)
    need(attribute(node, "mode", "DCR") == "DCR", "its order is not DCR")
    taps = np.eye(channels * block**2, dtype=bool).reshape(-1, block, block, channels).transpose(0, 3, 1, 2)
    return convolve(builder, x, taps, strides=[block, block])
