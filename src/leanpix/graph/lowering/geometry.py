"""The axes, pads and steps of a node, whichever way its opset writes them. Each raises `Declined` if it cannot tell."""

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import Declined, data, known_argument, known_rank, known_shape, need
from leanpix.graph.passes.arithmetic.commuting import pad_widths
from leanpix.graph.values import attribute, dims, operand, slices_of

_DEFAULT_AXIS = {"LayerNormalization": -1, "LpNormalization": -1, "TopK": -1, "Flatten": 1}


def axes_of(context: Context, node: ir.Node) -> list[int]:
    """The axes that `node` works along, counted from 0 and in order."""
    rank = known_rank(data(node))
    match node.op_type:
        case "Pad":
            return np.flatnonzero(np.reshape(pads_of(context, node), (2, -1)).any(axis=0)).tolist()
        case "Slice":
            return sorted(cuts_of(context, node))
        case "CumSum":
            return [int(np.ravel(known_argument(node, "axis", 1))[0]) % rank]
        case "Expand" | "Tile":
            old, new = dims(data(node)) or (), dims(node.outputs[0]) or ()
            return [axis for axis, size in enumerate((1,) * (len(new) - rank) + old) if new and size != new[axis]]
        case "Softmax" | "LogSoftmax" | "Hardmax" if context.opset >= 13:
            return [attribute(node, "axis", -1) % rank]
        case "Softmax" | "LogSoftmax" | "Hardmax" | "LayerNormalization":
            return list(range(attribute(node, "axis", _DEFAULT_AXIS.get(node.op_type, 1)) % rank, rank))
        case reduction if reduction.startswith("Reduce"):
            everything = () if attribute(node, "noop_with_empty_axes") else range(rank)
            return sorted(axis % rank for axis in known_argument(node, "axes", 1) or everything)
    need(rank, "its input is a scalar")
    return [attribute(node, "axis", _DEFAULT_AXIS.get(node.op_type, 0)) % rank]


def pads_of(context: Context, node: ir.Node) -> list[int]:
    """A Pad's amounts: the start of every axis, then the end of every axis."""
    if node.op_type != "Pad" or (widths := pad_widths(node)) is None:
        raise Declined("its pads are computed at run time")
    return widths.ravel().tolist()


def cuts_of(context: Context, node: ir.Node) -> dict[int, slice]:
    """What a Slice takes of each axis that it names."""
    if (cuts := slices_of(node)) is None:
        raise Declined("its bounds are computed at run time")
    return cuts


def steps_of(context: Context, node: ir.Node) -> list[int]:
    """A Slice's steps."""
    return [cut.step for cut in cuts_of(context, node).values()]


def kernel_of(node: ir.Node) -> list[int]:
    """The window of a convolution or a pooling."""
    if (weights := operand(node, 1)) is not None:
        return list(known_shape(weights)[2:])
    return attribute(node, "kernel_shape")


def window_pads(context: Context, node: ir.Node) -> list[int]:
    """The pads of a convolution or a pooling, with `auto_pad` worked out."""
    kernel, automatic = np.array(kernel_of(node)), attribute(node, "auto_pad", "NOTSET")
    if not automatic.startswith("SAME") and "output_shape" not in node.attributes:
        return attribute(node, "pads") or [0] * 2 * len(kernel)
    if node.op_type == "ConvTranspose":
        raise Declined("its pads are implied")
    strides, dilations = (np.array(attribute(node, name) or 1) for name in ("strides", "dilations"))
    total = np.maximum((kernel - 1) * dilations - (np.array(known_shape(data(node))[2:]) - 1) % strides, 0)
    before = (total + (automatic == "SAME_LOWER")) // 2
    return [*before.tolist(), *(total - before).tolist()]
