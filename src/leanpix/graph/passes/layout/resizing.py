"""Resize as a mover."""

from collections.abc import Sequence

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.options import TO_NHWC
from leanpix.graph.passes.layout.movers import Framed, Mover, Perm
from leanpix.graph.passes.layout.operators import Handler, again, moved, picked, whole
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.values import argument, attribute, dims, scales_place

# What it loses channels-last, in Transposes of its output.
_CHANNELS_LAST = 4


def _resize(context: Context, node: ir.Node, count: int) -> Mover | None:
    """Runtimes resize the last axes well and others slowly or not at all, so by default it moves only towards that."""
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    if old is None or new is None or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return None  # onnxruntime extrapolates outside a crop differently in each layout
    listed = attribute(node, "axes")
    place = scales_place(node)
    scales = dict(zip(listed or range(count), argument(node, "scales", place) or (), strict=False))
    resized = {axis % count for axis, scale in scales.items() if scale != 1}
    # With sizes worked out at run time, the batch and the few channels of a picture are taken to stay as they are.
    resized |= {axis for axis in range(count) if not scales and old[axis] != new[axis]}
    if len(resized) > 2 and not scales and count == 4 and isinstance(old[0], str):
        resized.discard(0)

    def is_fast(order: Perm) -> bool:
        return order[0] == 0 and resized <= set(order[max(2, count - 3) :]) and list(order[2:]) == sorted(order[2:])

    options, size = context.options, nominal_bytes(node.outputs[0])
    plain = attribute(node, "mode") != "cubic" and not attribute(node, "antialias") and resized <= {2, 3}
    may_be_last = plain and "Transpose" in options.avoid and "Resize" not in options.avoid and not options.target

    def allows(order: Perm) -> bool:
        return is_fast(order) or (may_be_last and order == TO_NHWC)

    def slowness(order: Perm) -> float:
        return _CHANNELS_LAST * size * (may_be_last and order == TO_NHWC)

    def write(builder: Builder, inputs: list, order: Perm) -> Sequence[ir.Value]:
        if listed:
            return again(builder, node, inputs, axes=moved(order, listed))
        if "scales" in node.attributes:
            return again(builder, node, inputs, scales=[scales[axis] for axis in order])
        for index, value in enumerate(inputs[1:], 1):
            if index >= place and value is not None and dims(value) != (0,):
                inputs[index] = picked(builder, value, order)
        return again(builder, node, inputs)

    return Framed(node, count, whole(node, count), write, allows, slowness)


HANDLERS: dict[str, Handler] = {"Resize": _resize, "Upsample": _resize}
