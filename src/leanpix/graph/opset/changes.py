"""What changed in each operator from one opset to the next, and how a node is carried across that."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import integers
from leanpix.graph.lowering.forms import Declined, data, known_argument, known_rank, need
from leanpix.graph.opset import resizes
from leanpix.graph.opset.encoding import Encoding, fit_to_schema, schema
from leanpix.graph.passes.arithmetic.commuting import pad_widths
from leanpix.graph.values import attribute, constant, dims, is_used, numpy_type, operand, rank

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)


def encode(node: ir.Node, old: int, new: int) -> Encoding | None:
    """`node` in opset `new`, or None if it is the same there. Raises `Declined` if no single node will do."""
    source, destination = schema(node.op_type, old), schema(node.op_type, new)
    if source is not None and destination is not None and source.since_version == destination.since_version:
        return None
    need(source is not None, f"opset {old} has no such operator")
    inputs: dict[int, Any] = {index: value for index, value in enumerate(node.inputs) if value is not None}
    result = Encoding(node, old, new, node.op_type, inputs, {name: attribute(node, name) for name in node.attributes})
    if (change := _CHANGES.get(node.op_type)) is not None:
        change(result)
    _move_arguments(result)
    if result.falls_below(11):
        _count_axes_from_the_front(result)
    fit_to_schema(result)
    return result


def _like_the_data(node: ir.Node, number: float) -> np.ndarray:
    need(numpy_type(node.inputs[0]) is not None, "the type of its input is unknown")
    with np.errstate(over="ignore"):
        return np.array(number, numpy_type(node.inputs[0]))


def _int64(node: ir.Node, numbers: Any) -> np.ndarray:
    return integers(numbers)


def _float32(node: ir.Node, numbers: Any) -> np.ndarray:
    return np.array(numbers, np.float32)


# Operator: the opset in which its attributes became inputs, and each one's name and array, in the inputs' order.
_MOVED: dict[str, tuple[int, dict[str, Callable[[ir.Node, Any], np.ndarray]]]] = {
    **dict.fromkeys(REDUCTIONS, (18, {"axes": _int64})),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, {"axes": _int64})),
    "Clip": (11, {"min": _like_the_data, "max": _like_the_data}),
    "Dropout": (12, {"ratio": _float32}),
    "Pad": (11, {"pads": _int64, "value": _like_the_data}),
    "Slice": (10, {"starts": _int64, "ends": _int64, "axes": _int64}),
    "Split": (13, {"split": _int64}),
    "TopK": (10, {"k": lambda node, count: integers([count])}),
}


def _move_arguments(item: Encoding) -> None:
    version, arguments = _MOVED.get(item.op_type, (0, {}))
    for index, (name, as_array) in enumerate(arguments.items(), 1):
        if item.rises_to(version) and name in item.attributes:
            item.inputs[index] = as_array(item.node, item.attributes.pop(name))
        elif item.falls_below(version) and (value := item.inputs.pop(index, None)) is not None:
            array = constant(value) if isinstance(value, ir.Value) else value
            if array is None:
                raise Declined(f"its `{name}` is computed at run time, which needs opset {version}")
            if array.size:
                item.attributes[name] = array.tolist() if as_array is _int64 else array.item()


def _count_axes_from_the_front(item: Encoding) -> None:
    """Negative axes came with opset 11."""
    numbered = item.node.outputs[0] if item.op_type in ("Unsqueeze", "OneHot") else operand(item.node, 0)
    for name in {"axis", "axes"} & item.attributes.keys():
        if numbered is not None and (np.array(axes := item.attributes[name]) < 0).any():
            item.attributes[name] = np.where(np.array(axes) < 0, np.add(axes, known_rank(numbered)), axes).tolist()


def _softmax(item: Encoding) -> None:
    """Before opset 13 it runs over all the axes from `axis` on; since then, over that one alone."""
    if not item.crosses(13):
        return
    axis = item.attributes.setdefault("axis", 1 if item.old < 13 else -1)
    if axis == -1:
        return
    shape = (dims(data(item.node)) or ())[axis:]
    long_axes = [place for place, size in enumerate(shape) if size != 1] or [0]
    need(
        shape and (len(long_axes) == 1 if item.old < 13 else long_axes == [0]), "`axis` changed its meaning in opset 13"
    )
    item.attributes["axis"] += long_axes[0]


def _reduction(item: Encoding) -> None:
    if item.falls_below(_MOVED[item.op_type][0]) and known_argument(item.node, "axes", 1):
        item.attributes.pop("noop_with_empty_axes", None)


def _reshape(item: Encoding) -> None:
    """`allowzero` matters only to a shape that has a 0, which at run time means a tensor with no elements."""
    shape = constant(item.node.inputs[1])
    if item.falls_below(14) and (shape is None or shape.all()):
        item.attributes.pop("allowzero", None)


def _split(item: Encoding) -> None:
    count = len(item.node.outputs)
    if item.rises_to(18) and "split" not in item.attributes and 1 not in item.inputs:
        item.attributes["num_outputs"] = count
    if item.falls_below(18) and item.attributes.pop("num_outputs", None):
        known_rank(data(item.node))
        size = (dims(data(item.node)) or ())[item.attributes.get("axis", 0)]
        if not isinstance(size, int):
            raise Declined("its parts may be uneven, and their size is free: fix it with --shape")
        part = -(-size // count)
        item.inputs[1] = integers([*[part] * (count - 1), size - part * (count - 1)])


def _pad(item: Encoding) -> None:
    need(item.new >= 19 or item.attributes.get("mode") != "wrap", "wrapping needs opset 19")
    if item.falls_below(18) and item.inputs.pop(3, None) is not None:
        if (widths := pad_widths(item.node)) is None:
            raise Declined("its pads are computed at run time, so its `axes` need opset 18")
        item.inputs[1] = integers(widths.ravel())


def _slice(item: Encoding) -> None:
    if item.falls_below(10):
        need(set(known_argument(item.node, "steps", 4)) <= {1}, "steps need opset 10")
        item.inputs.pop(4, None)
    elif item.falls_below(11) and (axes := constant(operand(item.node, 3))) is not None and (axes < 0).any():
        item.inputs[3] = axes % known_rank(data(item.node))


def _gather(item: Encoding) -> None:
    indices, shape = constant(item.node.inputs[1]), dims(item.node.inputs[0])
    if item.falls_below(11) and indices is not None and (indices < 0).any():
        size = shape[item.attributes.get("axis", 0)] if shape else None
        need(isinstance(size, int), "negative indices into a free size need opset 11")
        item.inputs[1] = np.asarray(indices % size, indices.dtype)


def _gemm(item: Encoding) -> None:
    if item.falls_below(11):
        item.inputs.setdefault(2, _like_the_data(item.node, 0).reshape(1))


def _quantization(item: Encoding) -> None:
    _cast(item)
    if item.falls_below(13):
        need(rank(item.node.inputs[1]) == 0 or dims(item.node.inputs[1]) == (1,), "a scale per channel needs opset 13")
        item.attributes.pop("axis", None)


def _cast(item: Encoding) -> None:
    """Both settings concern only 8-bit floats, which the older opset refuses anyway."""
    for name, version in (("saturate", 19), ("round_mode", 24)):
        if item.falls_below(version):
            item.attributes.pop(name, None)


def _dropout(item: Encoding) -> None:
    need(not (item.crosses(12) and any(map(is_used, item.node.outputs[1:]))), "its mask differs before opset 12")
    if item.falls_below(12) and not known_argument(item.node, "training_mode", 2, False):
        item.inputs.pop(2, None)
        item.attributes.pop("seed", None)


def _grid_sample(item: Encoding) -> None:
    if item.crosses(20):
        need(item.new >= 20 or rank(item.node.inputs[0]) == 4, "only pictures can be sampled before opset 20")
        mode = item.attributes.get("mode", "linear").removeprefix("bi")
        item.attributes["mode"] = mode if item.new >= 20 or mode == "nearest" else f"bi{mode}"


def _roi_align(item: Encoding) -> None:
    if item.rises_to(16):
        item.attributes["coordinate_transformation_mode"] = "output_half_pixel"
    elif item.falls_below(16):
        mode = item.attributes.pop("coordinate_transformation_mode", "half_pixel")
        need(mode == "output_half_pixel", "half_pixel coordinates need opset 16")


def _fourier(item: Encoding) -> None:
    if item.rises_to(20):
        item.inputs[2] = np.array(item.attributes.pop("axis", 1), np.int64)
    elif item.falls_below(20):
        item.attributes["axis"] = known_argument(item.node, "axis", 2, -2)
        item.inputs.pop(2, None)


def _scatter(item: Encoding) -> None:
    item.op_type = "Scatter" if item.new < 11 else "ScatterElements"
    need(item.new >= 18 or item.attributes.get("reduction") not in ("min", "max"), "its reduction needs opset 18")


def _redefined_in(version: int) -> Callable[[Encoding], None]:
    return lambda item: need(not item.crosses(version), f"its inputs changed their meaning in opset {version}")


_CHANGES: dict[str, Callable[[Encoding], None]] = {
    **dict.fromkeys(SOFTMAXES, _softmax),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("Resize", "Upsample"), resizes.encode),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantization),
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "DFT": _fourier,
    "Dropout": _dropout,
    "Gather": _gather,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "GroupNormalization": _redefined_in(21),
    "Pad": _pad,
    "Reshape": _reshape,
    "RoiAlign": _roi_align,
    "Scan": _redefined_in(9),
    "Slice": _slice,
    "Split": _split,
}
