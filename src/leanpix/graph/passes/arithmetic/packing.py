"""Packing blocks of pixels into channels before a Conv is that Conv with a wider kernel and a longer stride.

The packing is a SpaceToDepth, or the strided Slices and Concat of YOLO's Focus layer.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END
from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import data
from leanpix.graph.passes.arithmetic.commuting import slices_of
from leanpix.graph.passes.arithmetic.convolution import read_convolution
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.values import attribute, dims, producer, sole_consumer

Packing = tuple[ir.Value, int, list[tuple[int, int]]]
"""The picture, the side of a block, and the row and column within it that each run of channels holds."""


@rule("Conv")
def fold_pixel_packing(context: Context, node: ir.Node) -> bool:
    """Tap j of the channels that hold offset r is tap j * block + r of the picture."""
    maker = producer(node.inputs[0], "SpaceToDepth", "Concat") if sole_consumer(node.inputs[0]) else None
    if maker is None or (packing := _packing(maker)) is None or (found := read_convolution(node)) is None:
        return False
    (x, block, offsets), convolution = packing, found[1]
    if convolution.group > 1 or (convolution.dilations > 1).any():
        return False
    parts = np.split(convolution.weight, len(offsets), axis=1)
    weight = np.zeros((*parts[0].shape[:2], *(block * convolution.extent)), convolution.weight.dtype)
    for (row, column), part in zip(offsets, parts, strict=True):
        weight[:, :, row::block, column::block] = part
    geometry = {name: block * getattr(convolution, name) for name in ("strides", "before", "after")}
    trial = Trial(context, node)
    wide = replace(convolution, weight=weight, **geometry).write(trial, x)
    return trial.commit({node.outputs[0]: wide}, "Pixel packing folded into Conv")


def _packing(node: ir.Node) -> Packing | None:
    if node.op_type == "SpaceToDepth":
        block = attribute(node, "blocksize")
        return (data(node), block, list(np.ndindex(block, block))) if attribute(node, "mode") != "CRD" else None
    block = round(len(node.inputs) ** 0.5)
    if block < 2 or attribute(node, "axis") not in (1, -3):
        return None
    phases = [_phase(data(node, index), block) for index in range(len(node.inputs))]
    offsets = [phase[1] for phase in phases if phase]
    # With every offset there, the parts can have one size only if the blocks divide the picture.
    if sorted(offsets) != list(np.ndindex(block, block)) or len(offsets) != len(phases):
        return None
    sources = {phase[0] for phase in phases if phase}
    return (sources.pop(), block, offsets) if len(sources) == 1 else None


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
