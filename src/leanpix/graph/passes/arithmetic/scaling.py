"""BatchNormalization, and Mul, Div, Add, Sub and Neg with a constant, go into the weights around them.

They stay where an activation or a second reader cuts them off on both sides, and where a shift would reach the
zeros that a Conv pads with.
"""

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic import downstream, upstream
from leanpix.graph.passes.arithmetic.affine import AFFINE_OPERATORS, Affine, read_affine
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.passes.arithmetic.upstream import Blocked
from leanpix.graph.rules import rule
from leanpix.graph.values import dims, producer, rank, sole_consumer


@rule(*AFFINE_OPERATORS)
def fold_scales(context: Context, node: ir.Node) -> bool:
    """Into the weights before `node`, or else into those after it."""
    if (found := read_affine(node)) is None:
        return _stays(context, node, "its statistics are not constants, or it is in training mode")
    (x, affine), result = found, node.outputs[0]
    if not affine.scales and producer(x, "MatMul") and rank(x) != 2:
        return False  # It is that layer's bias already.
    name = node.op_type if node.op_type == "BatchNormalization" else "Constant scale or shift"
    reasons = []
    for direction in (_fold_upstream, _fold_downstream):
        trial = Trial(context, node)
        try:
            replacements, into = direction(trial, x, affine, result)
        except Blocked as blocked:
            reasons.append(str(blocked))
            continue
        if trial.commit(replacements, f"{name} folded into {into}"):
            return True
        reasons.append(f"for {into}, {trial.objection}")
    return _stays(context, node, "; ".join(reasons))


def _fold_upstream(trial: Trial, x: ir.Value, affine: Affine, result: ir.Value) -> tuple[dict[ir.Value, ir.Value], str]:
    plan = upstream.absorb(x, affine)
    return {result: plan.build(trial)}, plan.into


def _fold_downstream(
    trial: Trial, x: ir.Value, affine: Affine, result: ir.Value
) -> tuple[dict[ir.Value, ir.Value], str]:
    plan = downstream.absorb(result, affine)
    return plan.build(trial, x), f"the next {plan.into}"


def _stays(context: Context, node: ir.Node, why: str) -> bool:
    return node.op_type == "BatchNormalization" and context.left(node, why)


@rule(*AFFINE_OPERATORS)
def merge_scales(context: Context, node: ir.Node) -> bool:
    """A run of maps that ends at `node` becomes as few nodes as can spell it."""
    if (found := read_affine(node)) is None:
        return False
    (x, affine), run, result = found, [node], node.outputs[0]
    while len(run) < upstream.REACH and sole_consumer(x) and (earlier := read_affine(maker := x.producer())):
        if maker is None or (both := earlier[1].then(affine)) is None:
            break
        x, affine, run = earlier[0], both, [*run, maker]
    if len(run) < 2:
        return False
    if affine.scales and affine.shifts and _fold_scale_alone(Trial(context, node), x, affine, result):
        return True
    normalizes = any(member.op_type == "BatchNormalization" for member in run)
    if not normalizes and affine.scales + affine.shifts >= len(run):
        return False
    trial = Trial(context, node)
    merged = _batch_normalization(trial, x, affine) if normalizes else None
    return trial.commit({result: merged or affine.write(trial, x)}, "Constant scales and shifts merged")


def _fold_scale_alone(trial: Trial, x: ir.Value, affine: Affine, result: ir.Value) -> bool:
    """s x + t = s (x + t / s), and a padded Conv can take the s."""
    if not affine.scale.all():
        return False
    try:
        plan = downstream.absorb(result, affine.unshifted())
    except Blocked:
        return False
    shifted = Affine.of(1, affine.shift / affine.scale, affine.axis).write(trial, x)
    return trial.commit(plan.build(trial, shifted), f"Constant scale or shift folded into the next {plan.into}")


def _batch_normalization(trial: Trial, x: ir.Value, affine: Affine) -> ir.Value | None:
    channels = (dims(x) or ())[1]
    if not (affine.scales and affine.shifts and affine.along(1) and isinstance(channels, int)):
        return None
    vectors = (affine.scale, affine.shift, 0.0, 0.5)
    # Some runtimes refuse an epsilon of 0, so it shares the 1 with the variance.
    stored = [trial.weights(np.broadcast_to(vector, channels), x) for vector in vectors]
    return trial.op("BatchNormalization", x, *stored, epsilon=0.5)
