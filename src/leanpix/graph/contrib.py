"""onnxruntime's own quantized operators, which its quantizer writes. Each is a standard one, with scales and zeros."""

import onnx_ir as ir

from leanpix.graph.values import attribute

# The standard operator, and which inputs are its operands.
_QUANTIZED = {
    "QLinearAdd": ("Add", slice(0, 4, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QLinearLeakyRelu": ("LeakyRelu", slice(1)),
    "QLinearMul": ("Mul", slice(0, 4, 3)),
    "QLinearSigmoid": ("Sigmoid", slice(1)),
    "QLinearSoftmax": ("Softmax", slice(1)),
}


def is_quantized(node: ir.Node) -> bool:
    """Whether `node` is one of them, in the standard layout."""
    return node.domain == "com.microsoft" and node.op_type in _QUANTIZED and not attribute(node, "channels_last")


def operand_places(node: ir.Node) -> range:
    """The places of the inputs of any node, without the scales and zeros of a quantized one."""
    places = range(len(node.inputs))
    return places[_QUANTIZED[node.op_type][1]] if is_quantized(node) else places


def in_floats(node: ir.Node) -> ir.Node:
    """The standard node whose output has the same shape. It is in no graph, and its inputs are stand-ins."""
    operands = [node.inputs[place] for place in operand_places(node)]
    inputs = [ir.Value(shape=value.shape, type=ir.TensorType(ir.DataType.FLOAT)) for value in operands if value]
    settings = [setting for name, setting in node.attributes.items() if name not in ("channels_last", "opset")]
    return ir.Node("", _QUANTIZED[node.op_type][0], inputs, settings)
