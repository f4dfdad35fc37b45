"""Matrix products that take in the Transposes and Reshapes around them."""

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.passes.reshapes import RESHAPES, permutation
from leanpix.graph.rules import rule
from leanpix.graph.symbols import reshape_target
from leanpix.graph.values import attribute, attributes, constant, dims, operand, producer, rank, sole_consumer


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


@rule("MatMul")
def transpose_inside_matmul(context: Context, node: ir.Node) -> bool:
    """A product of two float matrices of which one is transposed becomes a Gemm, which can take the Transpose in."""
    options = context.options
    if context.opset < 11 or options.target or "Gemm" in options.avoid or node.outputs[0].dtype != ir.DataType.FLOAT:
        return False
    makers = [maker for value in node.inputs if (maker := producer(value, "Transpose"))]
    if any(rank(value) != 2 for value in node.inputs) or not any(permutation(maker) == (1, 0) for maker in makers):
        return False
    context.replace(node.outputs[0], Builder(context, node).op("Gemm", *node.inputs))
    return True


@rule("Transpose")
def transpose_gemm_itself(context: Context, node: ir.Node) -> bool:
    """T(a b + c) -> T(b) T(a) + T(c), in one Gemm. Weights stay on the right, where runtimes pack them."""
    gemm = producer(node.inputs[0], "Gemm")
    if gemm is None or permutation(node) != (1, 0) or not sole_consumer(node.inputs[0]) or context.options.target:
        return False
    a, b, addend = *gemm.inputs[:2], constant(operand(gemm, 2))
    if constant(b) is not None or (addend is None and operand(gemm, 2) is not None):
        return False
    flags = {"transA": 1 - attribute(gemm, "transB", 0), "transB": 1 - attribute(gemm, "transA", 0)}
    turned = None if addend is None else np.atleast_2d(addend).T
    context.replace(node.outputs[0], Builder(context, node).op("Gemm", b, a, turned, **attributes(gemm) | flags))
    return context.did("Transposes folded into Gemm")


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
