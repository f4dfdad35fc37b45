"""Chains of Transposes and of Reshapes, each made as short as it can be."""

import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.rules import rule
from leanpix.graph.symbols import reshape_target
from leanpix.graph.values import attribute, constant, dims, producer, rank, sole_consumer

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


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


@rule("Gemm")
def transpose_inside_gemm(context: Context, node: ir.Node) -> bool:
    """Gemm(T(a), b) -> Gemm(a, b) with transA flipped, and likewise for b."""
    for index, flag in enumerate(("transA", "transB")):
        inner = producer(node.inputs[index], "Transpose")
        if inner is not None and permutation(inner) == (1, 0) and not (index == 0 and context.options.target):
            context.set_attribute(node, flag, 1 - attribute(node, flag, 0))
            context.set_input(node, index, inner.inputs[0])
            return context.did("Transposes folded into Gemm")
    return False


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


@rule("Reshape")
def multiply_without_flattening(context: Context, node: ir.Node) -> bool:
    """Reshape(Reshape(x) W) -> x W, where only the leading axes were flattened. TensorFlow writes Dense so."""
    product = producer(node.inputs[0], "MatMul")
    flatten = None if product is None else producer(product.inputs[0], *RESHAPES)
    if product is None or flatten is None or context.options.target or not sole_consumer(node.inputs[0]):
        return False
    old, flat, new = dims(flatten.inputs[0]), dims(flatten.outputs[0]), dims(node.outputs[0])
    matrix = dims(product.inputs[1])
    if not old or not flat or not new or matrix is None or len(matrix) != 2 or old[-1] != flat[-1]:
        return False
    wide = (*old[:-1], matrix[1])
    target = reshape_target(wide, new)
    if wide != new and target is None:
        return False
    builder = Builder(context, node)
    result = builder.op("MatMul", flatten.inputs[0], product.inputs[1])
    context.replace(node.outputs[0], result if wide == new or target is None else builder.reshape(result, target))
    return context.did("Reshapes around MatMul removed")
