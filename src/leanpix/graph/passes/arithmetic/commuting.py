"""Which operators an affine map can be moved across: `op(x * a + b) = op(x) * a' + b'`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.passes.arithmetic.affine import Affine
from leanpix.graph.values import argument, attribute, dims, is_used, scales_place

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def across(node: ir.Node, affine: Affine, *, forward: bool) -> Affine | None:
    """What `affine` becomes on the other side of `node`, between its first input and its output, if anything."""
    source, destination = (node.inputs[0], node.outputs[0])[:: 1 if forward else -1]
    if node.domain or any(map(is_used, node.outputs[1:])) or dims(destination) is None:
        return None
    if node.op_type == "Transpose":
        perm = attribute(node, "perm") or list(range(len(dims(source) or ())))[::-1]
        if affine.axis is None:
            return affine
        return replace(affine, axis=perm.index(affine.axis) if forward else perm[affine.axis])
    if node.op_type in _RESHAPES:
        return _reshaped(affine, source, destination)
    if node.op_type == "DepthToSpace" and not forward and affine.along(1):
        spread, phases = np.repeat if attribute(node, "mode") == "CRD" else np.tile, attribute(node, "blocksize") ** 2
        return Affine.of(spread(affine.scale, phases), spread(affine.shift, phases), 1)
    commutes = _COMMUTES.get(node.op_type)
    return affine if commutes and commutes(node, affine) else None


def keeps_axis(node: ir.Node, axis: int) -> bool:
    """Whether a Resize or Upsample leaves `axis` as it is, and gives each result weights that sum to 1."""
    before, after = dims(node.inputs[0]), dims(node.outputs[0])
    if before is None or after is None or before[axis] != after[axis]:
        return False
    if attribute(node, "coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
        return False
    scales = argument(node, "scales", scales_place(node))
    axes = [index % len(before) for index in attribute(node, "axes") or range(len(before))]
    if axis not in axes:
        return True
    if scales:
        return scales[axes.index(axis)] == 1
    return scales is not None and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"


def pad_widths(node: ir.Node) -> np.ndarray | None:
    """What a Pad adds before and after each axis, as [2, rank], if that is known."""
    shape, pads, axes = dims(node.inputs[0]), argument(node, "pads", 1), argument(node, "axes", 3)
    if shape is None or pads is None or axes is None:
        return None
    widths = np.zeros((2, len(shape)), int)
    widths[:, axes or slice(None)] = np.reshape(pads, (2, -1))
    return widths


def pads_with_zeros(node: ir.Node) -> bool:
    """Whether a Pad fills with the constant 0."""
    fill = argument(node, "value", 2, 0)
    return attribute(node, "mode", "constant") == "constant" and fill is not None and not np.any(fill)


def averages_in_padding(node: ir.Node) -> bool:
    """Whether an AveragePool may count zeros from beyond the border."""
    overhangs = any(attribute(node, "pads", ())) or attribute(node, "auto_pad", "").startswith("SAME")
    return bool(attribute(node, "count_include_pad") and (overhangs or attribute(node, "ceil_mode")))


def _reshaped(affine: Affine, source: ir.Value | None, destination: ir.Value | None) -> Affine | None:
    """The axis must end up inside one axis of the destination."""
    if affine.axis is None:
        return affine
    trailing = (dims(source) or ())[affine.axis + 1 :]
    if not all(isinstance(size, int) and size for size in trailing):
        return None
    run, inner = math.prod(map(int, trailing)), 1
    for axis, size in reversed(list(enumerate(dims(destination) or ()))):
        if not isinstance(size, int) or not size or run % inner:
            return None
        if inner * size % (run * len(affine.scale)) == 0:
            places = np.arange(size) * inner // run % len(affine.scale)
            return Affine.of(affine.scale[places], affine.shift[places], axis)
        inner *= size
    return None


def _resize(node: ir.Node, affine: Affine) -> bool:
    if affine.axis is not None:
        return keeps_axis(node, affine.axis)
    return attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize"


def _pad(node: ir.Node, affine: Affine) -> bool:
    if (widths := pad_widths(node)) is None or (affine.axis is not None and widths[:, affine.axis].any()):
        return False
    return attribute(node, "mode", "constant") != "constant" or (pads_with_zeros(node) and not affine.shifts)


def _average_pool(node: ir.Node, affine: Affine) -> bool:
    return affine.along(1) and not (affine.shifts and averages_in_padding(node))


def _max_pool(node: ir.Node, affine: Affine) -> bool:
    return affine.along(1) and bool((affine.scale > 0).all())


def _mean(node: ir.Node, affine: Affine) -> bool:
    axes, shape = argument(node, "axes", 1), dims(node.inputs[0]) or ()
    if affine.axis is None or not axes:
        return affine.axis is None
    reduced = [axis % len(shape) for axis in axes]
    return affine.axis not in reduced and bool(attribute(node, "keepdims", 1) or affine.axis < min(reduced))


def _rectifier(node: ir.Node, affine: Affine) -> bool:
    return not affine.shifts and bool((affine.scale > 0).all())


_COMMUTES: dict[str, Callable[[ir.Node, Affine], bool]] = {
    **dict.fromkeys(RESIZES, _resize),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), _average_pool),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), _max_pool),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu"), _rectifier),
    "Pad": _pad,
    "ReduceMean": _mean,
}
