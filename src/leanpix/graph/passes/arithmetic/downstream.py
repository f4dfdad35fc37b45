"""Taking an affine map into the weights of the nodes that read its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.passes.arithmetic.affine import Affine, read_affine
from leanpix.graph.passes.arithmetic.commuting import across
from leanpix.graph.passes.arithmetic.convolution import read_convolution, read_weights, response
from leanpix.graph.passes.arithmetic.dense import read_dense, with_bias
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.passes.arithmetic.upstream import REACH, Blocked
from leanpix.graph.values import attribute, dims


@dataclass(frozen=True)
class Plan:
    """A way to rebuild the readers of a value on that value without the map. It returns what replaces what."""

    into: str
    build: Callable[[Trial, ir.Value], dict[ir.Value, ir.Value]]


def absorb(value: ir.Value, affine: Affine, reach: int = REACH) -> Plan:
    """A plan for all the readers of `value`, which is `affine` of something, to read that instead."""
    if value.is_graph_output() or not value.uses():
        raise Blocked("its result is an output")
    plans = []
    for node, index in value.uses():
        plan = None
        if reach and not node.domain and node.graph is value.graph:
            handler = _HANDLERS.get(node.op_type, _through if index == 0 else _nothing)
            plan = _through_affine(node, affine, reach - 1) or handler(node, index, affine, reach - 1)
        if plan is None:
            raise Blocked(f"it cannot move past {node.op_type}")
        plans.append(plan)
    return Plan(
        plans[0].into, lambda trial, x: {old: new for plan in plans for old, new in plan.build(trial, x).items()}
    )


def _rebuilt(node: ir.Node, index: int, rest: Plan) -> Plan:
    return Plan(rest.into, lambda trial, x: rest.build(trial, trial.at(node).copy(node, {index: x})))


def _nothing(node: ir.Node, index: int, affine: Affine, reach: int) -> None:
    return None


def _through(node: ir.Node, index: int, affine: Affine, reach: int) -> Plan | None:
    moved = across(node, affine, forward=True)
    return _rebuilt(node, index, absorb(node.outputs[0], moved, reach)) if moved else None


def _through_affine(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    found = read_affine(node)
    both = found and affine.then(found[1])
    return absorb(node.outputs[0], both, reach) if both else None


def _concat(node: ir.Node, index: int, affine: Affine, reach: int) -> Plan | None:
    """The map goes on as one that leaves the other parts as they are."""
    shapes = [dims(part) for part in node.inputs]
    if None in shapes or node.inputs.count(node.inputs[index]) > 1:
        return None
    axis = attribute(node, "axis") % len(shapes[0] or ())
    sizes = [size for shape in shapes if shape and isinstance(size := shape[axis], int)]
    if not affine.along(axis) or len(sizes) < len(shapes):
        return None
    scale, shift, start = np.ones(sum(sizes)), np.zeros(sum(sizes)), sum(sizes[:index])
    scale[start : start + sizes[index]], shift[start : start + sizes[index]] = affine.scale, affine.shift
    return _rebuilt(node, index, absorb(node.outputs[0], Affine.of(scale, shift, axis), reach))


def _convolution(node: ir.Node, index: int, affine: Affine, reach: int) -> Plan | None:
    """W (s x + t) + b = (W s) x + (W t + b), but only where every tap reads a t."""
    if (found := read_convolution(node)) is None or index or not affine.along(1):
        return None
    convolution = found[1]
    if affine.shifts and convolution.padded:
        raise Blocked("the Conv after it pads with zeros, which must not get its shift")

    def build(trial: Trial, x: ir.Value) -> dict[ir.Value, ir.Value]:
        weight, group = convolution.weight, convolution.group
        scale = np.broadcast_to(affine.scale, convolution.inputs).reshape(group, 1, -1, 1)
        scaled = (weight.reshape(group, len(weight) // group, weight.shape[1], -1) * scale).reshape(weight.shape)
        bias = convolution.bias + response(weight, group, affine.shift)
        return {node.outputs[0]: replace(convolution, weight=scaled, bias=bias).write(trial.at(node), x)}

    return Plan("Conv", build)


def _transposed_convolution(node: ir.Node, index: int, affine: Affine, reach: int) -> Plan | None:
    """A shift would reach each pixel of the result through different taps, so only a scale goes in."""
    if (found := read_weights(node)) is None or index or affine.shifts or not affine.along(1):
        return None
    weight, scale = found[0], affine.scale.reshape(-1, *[1] * (found[0].ndim - 1))
    return Plan(
        "ConvTranspose",
        lambda trial, x: {node.outputs[0]: trial.at(node).copy(node, {0: x, 1: trial.weights(weight * scale, x)})},
    )


def _dense(node: ir.Node, index: int, affine: Affine, reach: int) -> Plan | None:
    if (found := read_dense(node)) is None or index or not affine.along(found[1].axis):
        return None

    def build(trial: Trial, x: ir.Value) -> dict[ir.Value, ir.Value]:
        dense, result = with_bias(found[1], node.outputs[0])
        return {result: dense.after(affine).write(trial.at(node), x)}

    return Plan(node.op_type, build)


_HANDLERS: dict[str, Callable[[ir.Node, int, Affine, int], Plan | None]] = {
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    "Concat": _concat,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
}
