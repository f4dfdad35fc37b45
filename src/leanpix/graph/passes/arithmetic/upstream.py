"""Taking an affine map into the weights of the nodes that made its input."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.passes.arithmetic.affine import Affine, read_affine
from leanpix.graph.passes.arithmetic.commuting import across
from leanpix.graph.passes.arithmetic.convolution import read_weights
from leanpix.graph.passes.arithmetic.dense import read_dense
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.values import attribute, constant, dims, operand, rank, sole_consumer

# How many nodes away weights are looked for, which keeps the search for each node short.
REACH = 12


@dataclass(frozen=True)
class Plan:
    """A way to build a value with the map applied, and the operator that takes the map in."""

    into: str
    build: Callable[[Trial], ir.Value]


class Blocked(Exception):
    """The map cannot go this way. The message says why."""


def absorb(value: ir.Value | None, affine: Affine, reach: int = REACH) -> Plan:
    """A plan for `affine(value)` that adds no node."""
    node = value.producer() if value is not None else None
    if value is None or node is None:
        raise Blocked("no weights come before it")
    if sole_consumer(value) is None:
        raise Blocked(f"the result of the {node.op_type} before it is also used elsewhere")
    plan = None
    if reach and not node.domain and value is node.outputs[0]:
        plan = _through_affine(node, affine, reach - 1) or _HANDLERS.get(node.op_type, _through)(
            node, affine, reach - 1
        )
    if plan is None:
        raise Blocked(f"it cannot move ahead of {node.op_type}")
    return plan


def _rebuilt(node: ir.Node, plans: dict[int, Plan]) -> Plan:
    def build(trial: Trial) -> ir.Value:
        inputs = {index: plan.build(trial) for index, plan in plans.items()}
        return trial.at(node).copy(node, inputs)

    return Plan(next(iter(plans.values())).into, build)


def _reweighted(node: ir.Node, weight: Callable[[], np.ndarray] | None, bias: np.ndarray) -> Plan:
    """`node` with a new bias as its third input, and new weights as its second unless `weight` is None."""

    def build(trial: Trial) -> ir.Value:
        result = node.outputs[0]
        changed = {2: trial.weights(bias, result)} if bias.any() or operand(node, 2) is not None else {}
        return trial.at(node).copy(node, changed | ({1: trial.weights(weight(), result)} if weight else {}))

    return Plan(node.op_type, build)


def _through(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    moved = across(node, affine, forward=False) if node.inputs else None
    return _rebuilt(node, {0: absorb(node.inputs[0], moved, reach)}) if moved else None


def _through_affine(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    found = read_affine(node)
    both = found and found[1].then(affine)
    return absorb(found[0], both, reach) if found and both else None


def _convolution(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    """s * (W x + b) + t = (s W) x + (s b + t)"""
    if (found := read_weights(node)) is None:
        raise Blocked(f"the weights of the {node.op_type} before it are not constants")
    if not affine.along(1):
        return None
    weight, bias = found
    scale, group = np.broadcast_to(affine.scale, len(bias)), attribute(node, "group", 1)

    def scaled() -> np.ndarray:
        if node.op_type == "Conv":
            return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
        # A ConvTranspose's weights are [inputs, outputs / group, ...].
        grouped = weight.reshape(group, len(weight) // group, weight.shape[1], -1)
        return (grouped * scale.reshape(group, 1, -1, 1)).reshape(weight.shape)

    return _reweighted(node, scaled if affine.scales else None, bias * scale + affine.shift)


def _dense(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    if (found := read_dense(node)) is None or not affine.along(found[1].axis):
        return None
    x, dense = found
    return Plan(node.op_type, lambda trial: dense.scaled(affine).write(trial.at(node), x))


def _normalization(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    """InstanceNormalization and LayerNormalization end in a scale and a bias of their own."""
    gain, count = constant(node.inputs[1]), rank(node.inputs[0]) or 1
    bias = np.zeros(1) if operand(node, 2) is None else constant(node.inputs[2])
    if gain is None or bias is None or gain.ndim != 1 or len(node.outputs) > 1:
        return None
    axis = 1 if node.op_type == "InstanceNormalization" else count - 1
    if not affine.along(axis) or attribute(node, "axis", axis) % count != axis or len(affine.scale) > len(gain):
        return None
    return _reweighted(
        node, lambda: gain * affine.scale, np.broadcast_to(bias * affine.scale + affine.shift, gain.shape)
    )


def _concat(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    axis, start, plans = attribute(node, "axis") % (rank(node.outputs[0]) or 1), 0, {}
    for index, part in enumerate(node.inputs):
        share = affine
        if affine.axis == axis:
            size = (dims(part) or ("",) * (axis + 1))[axis]
            if not isinstance(size, int) or not size:
                return None
            share = Affine.of(affine.scale[start : start + size], affine.shift[start : start + size], axis)
            start += size
        plans[index] = absorb(part, share, reach)
    return _rebuilt(node, plans)


def _spans(node: ir.Node, value: ir.Value | None, affine: Affine) -> bool:
    """Whether an operand has the axis of `affine` in full, and not by broadcasting."""
    own, whole = dims(value), dims(node.outputs[0])
    if own is None or whole is None:
        return False
    return affine.axis is None or (len(own) == len(whole) and own[affine.axis] == whole[affine.axis])


def _sum(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    """s * (a + b) + t = (s a + t) + s b, with t on whichever side takes it."""
    if not all(_spans(node, value, affine) for value in node.inputs):
        return None

    def plan(carrier: int) -> Plan:
        carried = replace(affine, shift=-affine.shift) if node.op_type == "Sub" and carrier else affine
        maps = {index: carried if index == carrier else affine.unshifted() for index in range(len(node.inputs))}
        wanted = {index: share for index, share in maps.items() if share.scales or index == carrier}
        return _rebuilt(node, {index: absorb(node.inputs[index], share, reach // 2) for index, share in wanted.items()})

    return _first_of(plan, range(len(node.inputs) if affine.shifts else 1))


def _product(node: ir.Node, affine: Affine, reach: int) -> Plan | None:
    """s * (a b) = (s a) b"""
    sides = [index for index, value in enumerate(node.inputs) if _spans(node, value, affine)]
    if affine.shifts or not sides:
        return None
    return _first_of(lambda side: _rebuilt(node, {side: absorb(node.inputs[side], affine, reach // 2)}), sides)


def _first_of(plan: Callable[[int], Plan], choices: range | list[int]) -> Plan:
    for choice in choices[:-1]:
        try:
            return plan(choice)
        except Blocked:
            continue
    return plan(choices[-1])


_HANDLERS: dict[str, Callable[[ir.Node, Affine, int], Plan | None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization"), _normalization),
    **dict.fromkeys(("Add", "Sub", "Sum"), _sum),
    "Concat": _concat,
    "Mul": _product,
}
