"""Activations and pooling that converters spell out, and those that a CPU runs faster in another spelling."""

import math

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic.affine import IDENTITY, Affine, constant_along, is_float, read_affine
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.values import argument, attribute, is_op, producer, rank, sole_consumer


@rule("Add", "Clip")
def join_hard_sigmoid(context: Context, node: ir.Node) -> bool:
    """Clip(a x + b, 0, top) / top = HardSigmoid(x), also where a product comes between the Clip and the division.

    It starts at the Add too, so as to see it before that is folded into a Conv.
    """
    clip = node if node.op_type == "Clip" else sole_consumer(node.outputs[0], "Clip")
    if clip is None or (x := clip.inputs[0]) is None or not is_float(x):
        return False
    bottom, top = argument(clip, "min", 1, None), argument(clip, "max", 2, None)
    if bottom != 0 or not isinstance(top, float) or not 0 < top < math.inf:
        return False
    if (gate := _divided(clip.outputs[0], top)) is None:
        return False
    scaled = read_affine(x.producer()) if sole_consumer(x) else None
    x, affine = scaled if scaled and scaled[1].axis is None else (x, IDENTITY)
    result, factor = gate
    trial = Trial(context, result.producer() or clip)
    new = trial.op("HardSigmoid", x, alpha=float(affine.scale[0] / top), beta=float(affine.shift[0] / top))
    return trial.commit({result: trial.op("Mul", factor, new) if factor else new}, "Spelt-out HardSigmoid joined")


def _divided(clipped: ir.Value, top: float) -> tuple[ir.Value, ir.Value | None] | None:
    """The value that is `clipped / top`, or that times another factor, and the factor."""
    reader = sole_consumer(clipped)
    if reader is not None and _divides(reader, top):
        return reader.outputs[0], None
    if reader is None or not is_op(reader, "Mul"):
        return None
    product, factor = reader.outputs[0], reader.inputs[reader.inputs[0] is clipped]
    if (last := sole_consumer(product)) is not None and _divides(last, top):
        return last.outputs[0], factor
    early = _divides(factor.producer(), top) if factor is not None and sole_consumer(factor) else None
    return (product, early) if early else None


def _divides(node: ir.Node | None, top: float) -> ir.Value | None:
    """What `node` divides by `top`, if that is all it does."""
    if (found := read_affine(node)) is None or found[1].axis is not None or found[1].shifts:
        return None
    return found[0] if _rounds_to(found[1].scale[0], 1 / top) else None


def _rounds_to(stored: float, exact: float) -> bool:
    return bool(np.float32(stored) == np.float32(exact))


@rule("HardSigmoid")
def join_hard_swish(context: Context, node: ir.Node) -> bool:
    """x * HardSigmoid(x) = HardSwish(x), with the slope 1/6."""
    x, product = node.inputs[0], sole_consumer(node.outputs[0], "Mul")
    if context.opset < 14 or product is None or x not in product.inputs or not is_float(x):
        return False
    if not _rounds_to(attribute(node, "alpha", 0.2), 1 / 6) or attribute(node, "beta", 0.5) != 0.5:
        return False
    trial = Trial(context, product)
    return trial.commit({product.outputs[0]: trial.op("HardSwish", x)}, "Spelt-out HardSwish joined")


@rule("Neg")
def join_prelu(context: Context, node: ir.Node) -> bool:
    """Relu(x) + c * Relu(-x), as Keras writes it, is a PRelu with the slope -c."""
    x, below = node.inputs[0], sole_consumer(node.outputs[0], "Relu")
    product = below and sole_consumer(below.outputs[0], "Mul")
    total = product and sole_consumer(product.outputs[0], "Add")
    if x is None or product is None or total is None or (scaled := read_affine(product)) is None:
        return False
    above = producer(total.inputs[total.inputs[0] is product.outputs[0]], "Relu")
    if above is None or above.inputs[0] is not x:
        return False
    slope = Affine.of(-scaled[1].scale, 0, scaled[1].axis)
    for write in (_leaky_relu, _added_correction):
        trial = Trial(context, total)
        if trial.commit({total.outputs[0]: write(trial, x, slope)}, "Spelt-out PRelu shortened"):
            return True
    return False


@rule("PRelu")
def respell_prelu(context: Context, node: ir.Node) -> bool:
    """onnxruntime's PRelu branches on every element, and takes several times as long as the Conv before it."""
    x = node.inputs[0]
    if x is None or not is_float(x) or (along := constant_along(node.inputs[1], x)) is None:
        return False
    slope = Affine.of(along[0], 0, along[1])
    write = _leaky_relu if slope.axis is None else _added_correction
    trial = Trial(context, node)
    return trial.commit({node.outputs[0]: write(trial, x, slope)}, "PRelu spelt in faster operators")


def _leaky_relu(trial: Trial, x: ir.Value, slope: Affine) -> ir.Value:
    if slope.axis is None:
        return trial.op("LeakyRelu", x, alpha=float(slope.scale[0]))
    return trial.op("PRelu", x, trial.weights(slope.scale.reshape(slope.shape_for(x)), x))


def _added_correction(trial: Trial, x: ir.Value, slope: Affine) -> ir.Value:
    """PRelu(x) = x + (1 - s) Relu(-x), where all of 1 - s but its sign can go inside the Relu."""
    inside = Affine.of(-np.abs(1 - slope.scale), 0, slope.axis)
    sign = Affine.of(np.where(slope.scale > 1, -1, 1), 0, slope.axis)
    return trial.op("Add", x, sign.write(trial, trial.op("Relu", inside.write(trial, x))))


@rule("ReduceMean")
def mean_as_pooling(context: Context, node: ir.Node) -> bool:
    """The mean over height and width is a GlobalAveragePool, which reads a Conv's result as it lies in memory."""
    x, axes = node.inputs[0], argument(node, "axes", 1)
    if not is_float(x) or rank(x) != 4 or not axes or not attribute(node, "keepdims", 1):
        return False
    if sorted(axis % 4 for axis in axes) != [2, 3]:
        return False
    trial = Trial(context, node)
    return trial.commit({node.outputs[0]: trial.op("GlobalAveragePool", x)}, "ReduceMean written as GlobalAveragePool")
