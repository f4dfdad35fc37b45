"""Counting what a model costs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.report import Summary
from leanpix.graph.values import attribute, dims, nominal_elements, operand

MOVERS = frozenset({"Einsum", "Gather", "GatherElements", "GatherND", "Transpose"})
"""Operators that reorder data without computing anything new, or can."""


def summarize(context: Context, shapes: Mapping[str, Sequence[int]], file_bytes: int) -> Summary:
    """The counts for one run on inputs of these shapes."""
    free = {
        value: value.shape
        for value in context.graph.inputs
        if value.name in shapes and (value.shape is None or not value.shape.is_static())
    }
    _assume(context, {value: ir.Shape(shapes[value.name or ""]) for value in free})
    nodes = [node for node in context.nodes() if node.op_type != "Constant"]
    operators = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes)
    summary = Summary(
        nodes=len(nodes),
        transposes=operators["Transpose"],
        moved_bytes=sum(nominal_bytes(node.outputs[0]) for node in nodes if node.op_type in MOVERS),
        batchnorms=operators["BatchNormalization"],
        resizes=operators["Resize"] + operators["Upsample"],
        multiply_adds=sum(map(multiply_adds, nodes)),
        file_bytes=file_bytes,
        opset=context.opset,
        operators=dict(operators.most_common()),
    )
    _assume(context, free)
    return summary


def _assume(context: Context, shapes: Mapping[ir.Value, ir.Shape | None]) -> None:
    for value, shape in shapes.items():
        value.shape = shape
    if shapes:
        context.shapes.infer_all()


def nominal_bytes(value: ir.Value) -> int:
    """The size of a tensor, with stand-ins for what is not known."""
    sized = value.dtype not in (None, ir.DataType.STRING, ir.DataType.UNDEFINED)
    return math.ceil(nominal_elements(value) * (value.dtype.itemsize if sized and value.dtype else 4))


def multiply_adds(node: ir.Node) -> int:
    """The work of a convolution or a matrix product; 0 for anything else."""
    if node.op_type in ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose"):
        kernel = dims(operand(node, 3 if node.op_type == "QLinearConv" else 1)) or ()
        places = node.inputs[0] if node.op_type == "ConvTranspose" else node.outputs[0]
        return nominal_elements(places) * math.prod(size for size in kernel[1:] if isinstance(size, int))
    if node.op_type in ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm") and (left := dims(node.inputs[0])):
        inner = left[0] if attribute(node, "transA") else left[-1]
        return nominal_elements(node.outputs[0]) * inner if isinstance(inner, int) else 0
    return 0
