"""Element-wise operators, spelt in the plan's few operations."""

import functools
from collections.abc import Callable

import numpy as np
import onnx

from leanpix.engine.plan import Formula, Pointwise, Step, Unsupported
from leanpix.engine.planner.node import Node, Value

Handler = Callable[[Node], Value | list[Value]]


def _plain(operation: str, *constants: float) -> Handler:
    return lambda node: node.algebra.apply(operation, node.map(), *constants)


def _folded(operation: str) -> Handler:
    def handler(node: Node) -> Value:
        operands = [node.operand(index) for index in range(len(node.inputs))]
        return functools.reduce(functools.partial(node.algebra.apply, operation), operands)

    return handler


def _multiply(node: Node) -> Step:
    a, b = node.operand(0), node.operand(1)
    for x, gate in ((a, b), (b, a)):
        match gate:
            case Pointwise(epilogue=Formula("sigmoid", (inner,))) if inner is x:
                return node.algebra.apply("silu", x)
    return node.algebra.apply("mul", a, b)


def _clip(node: Node) -> Step:
    result = node.map()
    for operation, bound in (("max", node.array(1, "min")), ("min", node.array(2, "max"))):
        if bound is not None:
            result = node.algebra.apply(operation, result, bound)
    return result


def affine(node: Node, x: Step, factor: np.ndarray | float, offset: np.ndarray | float) -> Step:
    """factor * x + offset."""
    scaled = x if np.all(factor == 1) else node.algebra.apply("mul", x, factor)
    return node.algebra.apply("add", scaled, offset)


def _hard_sigmoid(node: Node, alpha: float) -> Step:
    line = affine(node, node.map(), node.attributes.get("alpha", alpha), node.attributes.get("beta", 0.5))
    return node.algebra.apply("min", node.algebra.apply("max", line, 0.0), 1.0)


def _tanh(node: Node) -> Step:
    return affine(node, node.algebra.apply("sigmoid", node.algebra.apply("mul", node.map(), 2.0)), 2.0, -1.0)


def _gelu(node: Node) -> Step:
    if node.attributes.get("approximate", "none") != "none":
        raise Unsupported("an approximation")
    apply, x = node.algebra.apply, node.map()
    return apply("mul", x, affine(node, apply("erf", apply("mul", x, 0.5**0.5)), 0.5, 0.5))


def _power(node: Node) -> Step:
    x, exponent = node.map(), node.array(1).item()
    if exponent not in (0.5, 2):
        raise Unsupported("an exponent other than 2 or a half")
    return node.algebra.apply("mul", x, x) if exponent == 2 else node.algebra.apply("sqrt", x)


def _batch_norm(node: Node) -> Step:
    if node.attributes.get("training_mode") or node.outputs > 1:
        raise Unsupported("training mode")
    scale, shift, mean, variance = (node.array(index) for index in range(1, 5))
    factor = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return affine(node, node.map(), factor, shift - mean * factor)


def _greater(node: Node, larger: int) -> Step:
    a, b = node.operand(larger), node.operand(1 - larger)
    is_zero = isinstance(b, np.ndarray) and b.size == 1 and not b.any()
    return node.algebra.apply("positive", a if is_zero else node.algebra.apply("sub", a, b))


def _where(node: Node) -> Step:
    apply, mask, on, off = node.algebra.apply, node.map(), node.operand(1), node.operand(2)
    if isinstance(off, np.ndarray) and off.size == 1 and not off.any():
        return apply("mul", on, mask)
    return apply("add", apply("mul", on, mask), apply("mul", off, apply("sub", 1.0, mask)))


def _cast(node: Node) -> Step:
    if node.attributes["to"] not in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
        raise Unsupported("a type other than float")
    return node.map()


OPERATORS: dict[str, Handler] = {
    "Abs": _plain("abs"),
    "Add": _folded("add"),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Div": _folded("div"),
    "Erf": _plain("erf"),
    "Exp": _plain("exp"),
    "Gelu": _gelu,
    "Greater": lambda node: _greater(node, 0),
    "HardSigmoid": lambda node: _hard_sigmoid(node, 0.2),
    "HardSwish": lambda node: node.algebra.apply("mul", node.map(), _hard_sigmoid(node, 1 / 6)),
    "Identity": Node.map,
    "LeakyRelu": lambda node: node.algebra.apply("leaky", node.map(), node.attributes.get("alpha", 0.01)),
    "Less": lambda node: _greater(node, 1),
    "Max": _folded("max"),
    "Min": _folded("min"),
    "Mul": _multiply,
    "Neg": _plain("mul", -1.0),
    "Pow": _power,
    "PRelu": _folded("leaky"),
    "Relu": _plain("max", 0.0),
    "Sigmoid": _plain("sigmoid"),
    "Sqrt": _plain("sqrt"),
    "Sub": _folded("sub"),
    "Sum": _folded("add"),
    "Tanh": _tanh,
    "Where": _where,
}
