"""Chains of Transposes and of Reshapes, each made as short as it can be."""

from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.rules import rule
from leanpix.graph.symbols import product, reshape_target
from leanpix.graph.values import attribute, attributes, constant, dims, producer, rank, sole_consumer

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_PIXEL_SHUFFLES: dict[tuple[int, ...] | None, str] = {(0, 1, 4, 2, 5, 3): "CRD", (0, 3, 4, 1, 5, 2): "DCR"}


def permutation(transpose: ir.Node) -> tuple[int, ...] | None:
    """The perm of a Transpose. An omitted one reverses the axes, and so needs their number."""
    if "perm" in transpose.attributes:
        return tuple(attribute(transpose, "perm"))
    count = rank(transpose.inputs[0])
    return None if count is None else tuple(reversed(range(count)))


@rule("Transpose")
def merge_transposes(context: Context, node: ir.Node) -> bool:
    """T(q)(T(p)(x)) -> T(p[q])(x), and T(0, 1, 2...)(x) -> x."""
    perm, x = permutation(node), node.inputs[0]
    if perm is None or x is None:
        return False
    inner = producer(x, "Transpose")
    if inner is not None and (first := permutation(inner)) is not None:
        perm, x = tuple(first[axis] for axis in perm), inner.inputs[0]
    elif perm != tuple(range(len(perm))):
        return False
    assert x is not None
    from_the_file = "stem" not in node.meta and (inner is None or "stem" not in inner.meta)
    context.replace(node.outputs[0], Builder(context, node).transpose(x, perm))
    return context.did("Transposes merged or cancelled") if from_the_file else True


@rule("Transpose")
def reshape_instead_of_transpose(context: Context, node: ir.Node) -> bool:
    """A Transpose that moves only axes of size 1 leaves the data as it is, and is a Reshape."""
    perm, x = permutation(node), node.inputs[0]
    sizes = dims(x)
    if perm is None or sizes is None or x is None or "Reshape" in context.options.avoid:
        return False
    moved = [axis for axis in perm if sizes[axis] != 1]
    if moved != sorted(moved):
        return False
    builder = Builder(context, node)
    if (target := reshape_target(sizes, [sizes[axis] for axis in perm])) is not None:
        result = builder.reshape(x, target)
    else:
        units = [axis for axis, size in enumerate(sizes) if size == 1 and (axis or perm[0])]
        result = builder.unsqueeze(builder.squeeze(x, units), sorted(map(perm.index, units)))
    context.replace(node.outputs[0], result)
    return context.did("Transposes of size-1 axes made Reshapes")


@rule("Reshape")
def join_pixel_shuffle(context: Context, node: ir.Node) -> bool:
    """Reshape(T(Reshape(x))) -> DepthToSpace(x), where it is one spelt out."""
    transpose = producer(node.inputs[0], "Transpose")
    split = transpose and producer(transpose.inputs[0], "Reshape")
    if not transpose or not split or not sole_consumer(node.inputs[0]) or node.outputs[0].dtype != ir.DataType.FLOAT:
        return False
    mode, blocks = _PIXEL_SHUFFLES.get(permutation(transpose)), dims(transpose.outputs[0])
    if mode is None or blocks is None or context.options.target or "DepthToSpace" in context.options.avoid:
        return False
    batch, channels, height, block, width, other = blocks
    if not isinstance(block, int) or block != other:
        return False
    old = batch, product((channels, block, block)), height, width
    new = batch, channels, product((height, block)), product((width, block))
    if (dims(split.inputs[0]), dims(node.outputs[0])) != (old, new):
        return False
    x, builder = split.inputs[0], Builder(context, node)
    if mode == "CRD" and context.opset < 11 and channels != 1:
        # Only the other order exists, so the channels are picked in that order. The pick folds into the Conv.
        conv = producer(x, "Conv")
        foldable = conv and attribute(conv, "group", 1) == 1 and constant(conv.inputs[1]) is not None
        if not foldable or not sole_consumer(x) or not isinstance(channels, int):
            return False
        x = builder.op("Gather", x, integers(np.arange(channels * block**2).reshape(channels, -1).T.ravel()), axis=1)
    named = mode if context.opset >= 11 else None
    context.replace(node.outputs[0], builder.op("DepthToSpace", x, blocksize=block, mode=named))
    return context.did("spelt-out pixel shuffles made DepthToSpace")


@rule("Reshape")
def make_shape_constant(context: Context, node: ir.Node) -> bool:
    """A shape computed at run time becomes a constant, with 0 and -1 for its free sizes."""
    if len(node.inputs) < 2 or constant(node.inputs[1]) is not None:
        return False
    target = reshape_target(dims(node.inputs[0]), dims(node.outputs[0]))
    if target is None:
        return False
    context.set_attribute(node, "allowzero", None)
    context.set_input(node, 1, integers(target))
    return context.did("computed shapes made constant")


@rule(*RESHAPES)
def merge_reshapes(context: Context, node: ir.Node) -> bool:
    """Any two of Reshape, Flatten, Squeeze and Unsqueeze in a row -> one Reshape, or nothing."""
    inner = producer(node.inputs[0], *RESHAPES)
    x = None if inner is None else inner.inputs[0]
    if inner is None or x is None or inner.meta.get("keep") or context.opset < 5:
        return False
    old, new = dims(x), dims(node.outputs[0])
    if old is not None and old == new:
        result = x
    elif (target := reshape_target(old, new)) is not None and "Reshape" not in context.options.avoid:
        result = Builder(context, node).reshape(x, target)
    else:
        return False
    context.replace(node.outputs[0], result)
    return context.did("Reshapes merged")


@rule("Split")
def reshape_before_split(context: Context, node: ir.Node) -> bool:
    """Where all parts of the last axis are given the same leading axes, the whole is given them instead."""
    old = dims(node.inputs[0])
    if not old or attribute(node, "axis", 0) % len(old) != len(old) - 1 or context.options.target:
        return False
    readers = [reader for part in node.outputs if (reader := sole_consumer(part, "Reshape"))]
    shapes = [dims(reader.outputs[0]) or () for reader in readers]
    if len(readers) < len(node.outputs) or len({shape[:-1] for shape in shapes}) > 1:
        return False
    if any(shape[-1:] != (dims(part) or "?")[-1:] for shape, part in zip(shapes, node.outputs, strict=True)):
        return False
    if (target := reshape_target(old, (*shapes[0][:-1], old[-1]))) is None:
        return False
    builder = Builder(context, node)
    whole = builder.op("Reshape", node.inputs[0], integers(target))
    settings: dict[str, Any] = attributes(node) | {"axis": len(target) - 1}
    parts = builder.node("Split", whole, *node.inputs[1:], outputs=len(readers), **settings).outputs
    for reader, part in zip(readers, parts, strict=True):
        context.replace(reader.outputs[0], part)
    return context.did("Reshapes merged", len(readers) - 1)
