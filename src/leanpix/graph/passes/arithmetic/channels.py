"""Reordering or repeating channels before a Conv is a change to its weights.

This is how exports swap RGB and BGR, or feed a grey picture to a colour network.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic.affine import Affine, read_affine
from leanpix.graph.passes.arithmetic.convolution import read_convolution
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.values import attribute, constant, dims, is_op, producer, rank, slices_of, sole_consumer

Picks = tuple[ir.Value, np.ndarray]
"""A tensor, and which of its channels each channel of another is."""


@rule("Conv")
def fold_channel_picks(context: Context, node: ir.Node) -> bool:
    """W x[picks] = W' x, also with a Transpose and per-channel arithmetic in between."""
    value, axis, between = node.inputs[0], 1, list[ir.Node]()
    while value is not None and sole_consumer(value) and (maker := value.producer()) and len(between) < 4:
        if is_op(maker, "Transpose") and attribute(maker, "perm"):
            value, axis = maker.inputs[0], attribute(maker, "perm")[axis]
        elif (scaled := read_affine(maker)) and scaled[1].along(axis):
            value = scaled[0]
        else:
            break
        between.append(maker)
    if value is None or (picked := _picks(value, axis)) is None or (found := read_convolution(node)) is None:
        return False
    (x, picks), convolution = picked, found[1]
    channels = _channels(x, axis)
    scales = any(not is_op(step, "Transpose") for step in between)
    if x is value or convolution.group > 1 or len(set(picks)) < channels or (scales and len(picks) > channels):
        return False
    trial = Trial(context, node)
    for step in reversed(between):
        if (scaled := read_affine(step)) is None:
            x = trial.copy(step, {0: x})
        else:
            order = np.argsort(picks) if scaled[1].axis is not None else slice(None)
            x = Affine.of(scaled[1].scale[order], scaled[1].shift[order], scaled[1].axis).write(trial, x)
    weight = np.zeros((convolution.outputs, channels, *convolution.kernel))
    np.add.at(weight.swapaxes(0, 1), picks, convolution.weight.swapaxes(0, 1))
    merged = replace(convolution, weight=weight).write(trial, x)
    return trial.commit({node.outputs[0]: merged}, "Channel order folded into Conv")


def _channels(value: ir.Value | None, axis: int) -> int:
    """The size of `axis`, or 0 where it is not known."""
    size = shape[axis] if (shape := dims(value)) else 0
    return size if isinstance(size, int) else 0


def _picks(value: ir.Value, axis: int) -> Picks | None:
    """`value` as picks from one tensor: by one operator, or by a Concat of such picks."""
    concat = producer(value, "Concat")
    if concat is None or attribute(concat, "axis") % (rank(value) or 1) != axis:
        return _taken(value, axis)
    parts = [picked for part in concat.inputs if part is not None and (picked := _taken(part, axis))]
    if len(parts) != len(concat.inputs) or len({source for source, _ in parts}) != 1:
        return None
    return parts[0][0], np.concatenate([picks for _, picks in parts])


def _taken(value: ir.Value, axis: int) -> Picks | None:
    node, count = producer(value, "Gather", "Slice", "Split"), rank(value) or 1
    source = node.inputs[0] if node is not None else None
    if node is None or source is None or rank(source) != count:
        return (value, np.arange(size)) if (size := _channels(value, axis)) else None
    channels = np.arange(_channels(source, axis))
    if not channels.size:
        return None
    if node.op_type == "Slice":
        if set(cuts := slices_of(node) or {}) != {axis}:
            return None
        picks = channels[cuts[axis]]
    elif attribute(node, "axis", 0) % count != axis:
        return None
    elif node.op_type == "Split":
        picks = channels[sum(_channels(part, axis) for part in node.outputs[: value.index()]) :][
            : _channels(value, axis)
        ]
    elif (indices := constant(node.inputs[1])) is not None:
        picks = channels[indices]
    else:
        return None
    return (source, picks) if len(picks) == _channels(value, axis) > 0 else None
