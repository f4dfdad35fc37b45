"""What can be said of free sizes where ONNX's inference gives up: in shapes, and in the tensors that hold them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.evaluate import MOVES, Arrays
from leanpix.graph.symbols import FOUND, Derived, product, quotient
from leanpix.graph.values import Dim, argument, attribute, dims, fixed_dims, operand, scales_place

Sizes = Sequence[Dim | None]
Contents = Callable[[ir.Value | None], np.ndarray | None]

_HOLDS_SIZES = frozenset({ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE})


def measure(node: ir.Node) -> np.ndarray | None:
    """The output of Shape or Size."""
    sizes = dims(node.inputs[0])
    if sizes is None:
        return None
    part = sizes[attribute(node, "start", 0) : attribute(node, "end")]
    return _settled(np.array(part if node.op_type == "Shape" else product(sizes), object), node)


def compute(node: ir.Node, arrays: Arrays, derived: Derived) -> np.ndarray | None:
    """The output of `node` where some of its inputs hold symbols. An element that cannot be worked out is None."""
    if node.outputs[0].dtype not in _HOLDS_SIZES:
        return None
    given = [array for array in arrays if array is not None]
    if any(array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all() for array in given):
        return None
    whole = [array.astype(np.int64) if array is not None and array.dtype.kind == "f" else array for array in arrays]
    result: Any
    parts: list[Any] = [None if array is None else array.astype(object) for array in whole]
    try:
        if node.op_type in MOVES:
            result = MOVES[node.op_type](node, *parts)
        elif node.op_type in ("Add", "Div", "Mul", "Sub"):
            result = np.frompyfunc(functools.partial(_binary, node, derived), 2, 1)(*parts)
        elif node.op_type == "Cast":
            result = parts[0]
        elif node.op_type == "ReduceProd" and given[0].ndim == 1 and not attribute(node, "noop_with_empty_axes"):
            result = np.full(fixed_dims(node.outputs[0]) or (), product(given[0]), object)
        else:
            return None
    except (ValueError, IndexError, TypeError):
        return None
    return _settled(np.asarray(result, object), node)


def _binary(node: ir.Node, derived: Derived, a: Dim | None, b: Dim | None) -> Dim | None:
    if a is None or b is None:
        return None
    if node.op_type == "Mul":
        return product((a, b))
    if node.op_type == "Div":
        # Whole numbers are divided towards zero, which is rounding down only if they are not negative.
        whole = node.outputs[0].dtype in (ir.DataType.INT32, ir.DataType.INT64)
        floors = whole and isinstance(b, int) and b > 0 and derived.least(a) >= 0 and FOUND not in str(a)
        return derived.size(a, 0, int(b)) if floors else quotient(a, b)
    if node.op_type == "Sub":
        return 0 if a == b else _shifted(derived, a, -b) if isinstance(b, int) else None
    return _shifted(derived, a, b) if isinstance(b, int) else _shifted(derived, b, a) if isinstance(a, int) else None


def _shifted(derived: Derived, size: Dim, added: int) -> Dim | None:
    return None if added and FOUND in str(size) else derived.size(size, added)


def _settled(array: np.ndarray, node: ir.Node) -> np.ndarray | None:
    dtype = node.outputs[0].dtype
    if dtype is None:
        return None
    return array if any(item is None or isinstance(item, str) for item in array.flat) else array.astype(dtype.numpy())


def refine(node: ir.Node, sizes: Sizes | None, contents: Contents, derived: Derived) -> Sizes | None:
    """Fill the gaps in `sizes`, the shape that ONNX inferred for the first output of `node`."""
    old = dims(operand(node, 0))
    better: Sizes | None = None
    if node.op_type in ("Reshape", "Flatten", "Expand", "ConstantOfShape"):
        better = _requested(node, old, contents)
    elif old is None:
        better = [None] * len(attribute(node, "perm")) if "perm" in node.attributes else None
    elif node.op_type in ("Conv", "MaxPool", "AveragePool"):
        better = _windows(node, old, derived)
    elif node.op_type in ("Resize", "Upsample"):
        better = _resized(node, old, contents)
    elif node.op_type == "DepthToSpace":
        better = [None, None, *(product((size, attribute(node, "blocksize"))) for size in old[2:])]
    elif (
        node.op_type == "Pad" and len(pads := argument(node, "pads", 1) or ()) == 2 * len(old) and not operand(node, 3)
    ):
        better = [_shifted(derived, size, pads[axis] + pads[axis + len(old)]) for axis, size in enumerate(old)]
    elif node.op_type == "Tile" and (repeats := argument(node, "repeats", 1)):
        better = [product(pair) for pair in zip(old, repeats, strict=False)]
    elif node.op_type == "Slice" and (axes := argument(node, "axes", 3)):
        better = [None if {axis, axis - len(old)} & set(axes) else size for axis, size in enumerate(old)]
    elif node.op_type in ("Pad", "Slice", "Tile"):
        better = [None] * len(old)
    if sizes is None or better is None or len(better) != len(sizes):
        return better if sizes is None else sizes
    return [new if size is None else size for size, new in zip(sizes, better, strict=True)]


def resized_as_run(node: ir.Node, sizes: Sizes | None, contents: Contents) -> Sizes | None:
    """Runtimes multiply by a scale in float32 and ONNX in float64, so 10 x 1.3 is 13 to them and 12 to it."""
    old, scales = dims(node.inputs[0]), contents(operand(node, scales_place(node)))
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if sizes is None or old is None or scales is None or scales.dtype != np.float32 or crops:
        return sizes
    actual = list(sizes)
    for axis, scale in zip(attribute(node, "axes", range(len(old))), scales, strict=False):
        if isinstance(old[axis], int):
            actual[axis] = int(np.float32(old[axis]) * scale)
    return actual


def _requested(node: ir.Node, old: Sequence[Dim] | None, contents: Contents) -> Sizes | None:
    if node.op_type == "Flatten":
        axis = attribute(node, "axis", 1)
        return None if old is None else [product(old[:axis]), product(old[axis:])]
    request = contents(node.inputs[-1])
    if request is None or request.ndim != 1:
        length = fixed_dims(node.inputs[-1])
        return [None] * length[0] if length and node.op_type == "Reshape" else None
    wanted: list[Dim | None] = request.tolist()
    if node.op_type == "ConstantOfShape":
        return wanted
    if node.op_type == "Expand":
        if old is None:
            return None
        pairs = zip([1] * (len(wanted) - len(old)) + list(old), [1] * (len(old) - len(wanted)) + wanted, strict=True)
        return [b if a in (1, b) else a if b == 1 else None for a, b in pairs]
    if not attribute(node, "allowzero"):
        wanted = [(old[axis] if old and axis < len(old) else None) if n == 0 else n for axis, n in enumerate(wanted)]
    others = [size for size in wanted if size is not None and size != -1]
    rest = quotient(product(old), product(others)) if old is not None and None not in wanted else None
    return [rest if size == -1 else size for size in wanted]


def _windows(node: ir.Node, old: Sequence[Dim], derived: Derived) -> Sizes | None:
    kernel = attribute(node, "kernel_shape") or (fixed_dims(operand(node, 1)) or ())[2:]
    count = len(old) - 2
    if len(kernel) != count or attribute(node, "ceil_mode"):
        return None
    strides, dilations = (attribute(node, name, [1] * count) for name in ("strides", "dilations"))
    pads = attribute(node, "pads", [0] * 2 * count)
    same = attribute(node, "auto_pad", "").startswith("SAME")
    if same and max(dilations) > 1:
        return None
    sizes: list[Dim | None] = [None, None]
    for axis, size in enumerate(old[2:]):
        lost = 0 if same else (kernel[axis] - 1) * dilations[axis] - pads[axis] - pads[axis + count]
        sizes.append(derived.size(size, strides[axis] - 1 - lost, strides[axis]))
    return sizes


def _resized(node: ir.Node, old: Sequence[Dim], contents: Contents) -> Sizes:
    sizes: list[Dim | None] = [None] * len(old)
    if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return sizes
    axes = attribute(node, "axes", range(len(old)))
    wanted = contents(operand(node, 3))
    scales = argument(node, "scales", scales_place(node))
    if wanted is not None and wanted.size and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
        new = wanted.tolist()
    elif scales:
        new = [product((old[a], int(s))) if s == int(s) else None for a, s in zip(axes, scales, strict=False)]
    else:
        return sizes
    sizes = list(old)
    for axis, size in zip(axes, new, strict=False):
        sizes[axis] = size
    return sizes
