"""Packing blocks of pixels into channels before a Conv is that Conv with a wider kernel and a longer stride.

The packing is a SpaceToDepth, PyTorch's pixel_unshuffle, or the strided Slices and Concat of YOLO's Focus layer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END
from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import data
from leanpix.graph.passes.arithmetic.convolution import read_convolution
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.symbols import product
from leanpix.graph.values import attribute, dims, producer, slices_of, sole_consumer

# Whether all the offsets of one channel come together, by the Transpose of [n, c, h, row, w, column].
_CHANNEL_BY_CHANNEL = {(0, 1, 3, 5, 2, 4): True, (0, 3, 5, 1, 2, 4): False}


class _Packing(NamedTuple):
    picture: ir.Value
    block: int
    offsets: list[tuple[int, ...]]
    """The rows and columns within a block, in the order in which they are packed."""
    channel_by_channel: bool = False


@rule("Conv")
def fold_pixel_packing(context: Context, node: ir.Node) -> bool:
    """Tap j of the channels that hold offset r is tap j * block + r of the picture."""
    maker = producer(node.inputs[0], *_READERS) if sole_consumer(node.inputs[0]) else None
    if maker is None or not (packing := _READERS[maker.op_type](maker)) or (found := read_convolution(node)) is None:
        return False
    (x, block, offsets, channel_by_channel), convolution = packing, found[1]
    if convolution.group > 1 or (convolution.dilations > 1).any():
        return False
    places = np.arange(convolution.inputs).reshape(block**2, -1, order="F" if channel_by_channel else "C")
    weight = np.zeros((convolution.outputs, places.shape[1], *(block * convolution.extent)), convolution.weight.dtype)
    for (row, column), channels in zip(offsets, places, strict=True):
        weight[:, :, row::block, column::block] = convolution.weight[:, channels]
    geometry = {name: block * getattr(convolution, name) for name in ("strides", "before", "after")}
    trial = Trial(context, node)
    wide = replace(convolution, weight=weight, **geometry).write(trial, x)
    return trial.commit({node.outputs[0]: wide}, "Pixel packing folded into Conv")


def _space_to_depth(node: ir.Node) -> _Packing:
    block = attribute(node, "blocksize")
    return _Packing(data(node), block, list(np.ndindex(block, block)), attribute(node, "mode") == "CRD")


def _unshuffle(node: ir.Node) -> _Packing | None:
    transpose = producer(node.inputs[0], "Transpose")
    if transpose is None or (split := producer(transpose.inputs[0], "Reshape")) is None:
        return None
    order, blocks = _CHANNEL_BY_CHANNEL.get(tuple(attribute(transpose, "perm", ()))), dims(split.outputs[0])
    if order is None or blocks is None or not isinstance(block := blocks[3], int) or blocks[5] != block:
        return None
    batch, channels, height, _, width, _ = blocks
    whole = (batch, channels, product([height, block]), product([width, block]))
    if dims(data(split)) != whole or dims(node.outputs[0]) != (batch, product([channels, block**2]), height, width):
        return None
    return _Packing(data(split), block, list(np.ndindex(block, block)), order)


def _focus(node: ir.Node) -> _Packing | None:
    block = round(len(node.inputs) ** 0.5)
    if block < 2 or attribute(node, "axis") not in (1, -3):
        return None
    phases = [phase for index in range(len(node.inputs)) if (phase := _phase(data(node, index), block))]
    offsets: list[tuple[int, ...]] = [offset for _, offset in phases]
    # With every offset there, the parts can have one size only if the blocks divide the picture.
    if sorted(offsets) != list(np.ndindex(block, block)) or len(phases) != len(node.inputs):
        return None
    return _Packing(phases[0][0], block, offsets) if len({picture for picture, _ in phases}) == 1 else None


def _phase(value: ir.Value, block: int) -> tuple[ir.Value, tuple[int, int]] | None:
    """The picture and the offsets, if `value` is picture[:, :, row::block, column::block], in one Slice or two."""
    starts: dict[int, int] = {}
    while len(starts) < 2 and (node := producer(value, "Slice")) and (cuts := slices_of(node)):
        value = data(node)
        for axis, cut in cuts.items():
            size = (dims(value) or ())[axis]
            if axis in starts or cut.step != block or cut.stop < (size if isinstance(size, int) else END >> 32):
                return None
            starts[axis] = cut.start
    return (value, (starts[2], starts[3])) if set(starts) == {2, 3} and len(dims(value) or ()) == 4 else None


_READERS: dict[str, Callable[[ir.Node], _Packing | None]] = {
    "Concat": _focus,
    "Reshape": _unshuffle,
    "SpaceToDepth": _space_to_depth,
}
