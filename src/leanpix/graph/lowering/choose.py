"""Choosing among lowerings: build each in place of the node, ask what objects to its operators, and take it out again.

Operators that meet an objection are lowered in their turn, so short lowerings add up to long recipes.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.lowering.catalog import CPU_PREFERENCES, lowerings_of
from leanpix.graph.lowering.forms import Declined, Lowering, need
from leanpix.graph.lowering.objections import Objection, Severity, worst
from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import ANY
from leanpix.graph.summary import multiply_adds
from leanpix.graph.values import attribute, constant, is_used, nominal_elements, operand, producer

_DEEPEST = 4
_HEAVY_BYTES = 1 << 19
"""New constants beyond this, for one node, are a last resort: they would swell the file."""
_MULTIPLY_ADDS_PER_ELEMENT = 32
"""Roughly what an accelerator computes in the time that it moves one element."""
_DEPTHWISE_WASTE = 8
"""A depthwise Conv leaves most of a chip's multipliers idle."""


class _Score(NamedTuple):
    """Smaller is better."""

    severity: int
    heavy: bool
    preference: int
    cost: float


@dataclass(frozen=True)
class _Choice:
    form: Lowering
    variant: tuple[Any, ...]


def objection_to(context: Context, node: ir.Node) -> Objection | None:
    """Why the user or the target does not want this node, if so."""
    target = context.options.target
    objections = [target.objection(context, node)] if target else []
    if context.options.avoid.intersection(RESIZES if node.op_type in RESIZES else [node.op_type]):
        objections.append(Objection(Severity.cpu, f"{node.op_type} is to be avoided"))
    return worst(objections)


def lower(context: Context, node: ir.Node, only: Collection[str] | None = None) -> bool:
    """Replace `node` by its best lowering, of those named in `only` if given, or record why none will do."""
    try:
        choice = _best(context, node, (), only)
    except Declined as reason:
        node.meta["not_lowered"] = str(reason)
        return context.left(node, str(reason))
    context.did(f"{node.op_type} lowered to {choice.form.description}")
    _replace(context, node, choice, ())
    return True


def _best(context: Context, node: ir.Node, within: tuple[Lowering, ...], only: Collection[str] | None) -> _Choice:
    """`within` holds the lowerings that made this node, which may not be used again."""
    objection = objection_to(context, node)
    to_beat = objection.severity if objection else Severity.slow
    forms = [*lowerings_of(node.op_type), *(lowerings_of(ANY) if objection and objection.about_neighbours else ())]
    ranks = _ranked(context, [form for form in forms if form not in within and (only is None or form.name in only)])
    scores: dict[_Choice, _Score] = {}
    reasons: dict[Lowering, str] = {}
    for form in sorted(ranks, key=ranks.__getitem__):
        if any(score[:3] < (0, False, ranks[form]) for score in scores.values()):
            break
        for choice in (_Choice(form, variant) for variant in form.variants):
            try:
                found, heavy, cost = _try(context, node, choice, within)
            except Declined as reason:
                reasons.setdefault(form, str(reason))
                continue
            if found is None or found.severity < to_beat:
                scores[choice] = _Score(found.severity if found else 0, heavy, ranks[form], cost)
            else:
                reasons.setdefault(form, _no_better(form, found, objection))
    if not scores:
        raise Declined(next((reasons[form] for form in ranks), "no exact replacement is known"))
    return min(scores, key=scores.__getitem__)


def _no_better(form: Lowering, found: Objection, objection: Objection | None) -> str:
    same = objection is not None and found.why == objection.why
    return "no lowering does better" + ("" if same else f" (with {form.description}, {found.why})")


def _ranked(context: Context, forms: list[Lowering]) -> dict[Lowering, int]:
    """The place of each lowering that the target allows. Cost decides among those of one place."""
    target = context.options.target
    first, last, never = (target.prefer, target.last_resort, target.never) if target else (CPU_PREFERENCES, (), ())
    return {
        form: first.index(form.name) if form.name in first else len(first) + (form.name in last)
        for form in forms
        if form.name not in never
    }


def _try(
    context: Context, node: ir.Node, choice: _Choice, within: tuple[Lowering, ...]
) -> tuple[Objection | None, bool, float]:
    """The worst objection to a replacement, whether it is heavy, and its cost."""
    results, made = _build(context, node, choice)
    with _standing_in(context, node, results):
        context.prune(part.outputs[0] for part in made)
        parts = _lower_parts(context, made, (*within, choice.form))
        if _is_quantized(node) and [part.op_type for part in parts] not in ([node.op_type], ["Expand"]):
            need(not context.options.target, "it is quantized, and its parts would not be: start from the float model")
            need(not _blends(node), "it is quantized, and a sum in another order would round halves the other way")
        # Of two routes to the same nodes, the more direct wins, and names the rewrite.
        cost = sum(map(_cost, parts)) + sum(part not in made for part in parts)
        heavy = _constant_bytes(parts) - 2 * _constant_bytes([node]) > _HEAVY_BYTES
        return worst(objection_to(context, part) for part in parts), heavy, cost


def _replace(context: Context, node: ir.Node, choice: _Choice, within: tuple[Lowering, ...]) -> list[ir.Node]:
    """Apply a choice for good, and return the nodes that it adds."""
    results, made = _build(context, node, choice)
    for old, new in zip(tuple(node.outputs), results, strict=False):
        context.replace(old, new)
    context.prune(part.outputs[0] for part in made)
    return _lower_parts(context, made, (*within, choice.form))


def _build(context: Context, node: ir.Node, choice: _Choice) -> tuple[Sequence[ir.Value], list[ir.Node]]:
    """The new outputs, not yet in use, and the nodes that make them."""
    trial = Trial(context, node)
    try:
        built = choice.form.build(trial, node, *choice.variant)
        results = [built] if isinstance(built, ir.Value) else built
        need(not any(map(is_used, node.outputs[len(results) :])), "its optional outputs are used")
    except Declined:
        trial.discard()
        raise
    return results, trial.added


def _lower_parts(context: Context, made: list[ir.Node], within: tuple[Lowering, ...]) -> list[ir.Node]:
    parts = list(made)
    for part in made if len(within) < _DEEPEST else ():
        if part.graph is not None and objection_to(context, part):
            with suppress(Declined):
                parts += _replace(context, part, _best(context, part, within, None), within)
    return [part for part in parts if part.graph is not None]


@contextmanager
def _standing_in(context: Context, node: ir.Node, results: Sequence[ir.Value]) -> Iterator[None]:
    """Let the readers of `node` read `results` for a while, since a target may judge a node by its neighbours."""
    builder = Builder(context, node)
    pairs = [(old, builder.op("Identity", new)) for old, new in zip(node.outputs, results, strict=False)]
    for old, stand_in in pairs:
        _redirect(old, stand_in)
    try:
        yield
    finally:
        for old, stand_in in pairs:
            _redirect(stand_in, old)
        context.prune(stand_in for _, stand_in in pairs)


def _redirect(old: ir.Value, new: ir.Value) -> None:
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def _is_quantized(node: ir.Node) -> bool:
    x = operand(node, 0)
    while (mover := producer(x, "Transpose", "Relu", "Concat")) is not None and mover.inputs:
        x = mover.inputs[0]
    return producer(x, "DequantizeLinear") is not None


def _blends(node: ir.Node) -> bool:
    return node.op_type in RESIZES and attribute(node, "mode", "nearest") != "nearest"


def _constant_bytes(nodes: Sequence[ir.Node]) -> int:
    values = {value for node in nodes for value in node.inputs}
    return sum(array.nbytes for value in values if (array := constant(value)) is not None)


def _cost(node: ir.Node) -> float:
    """Elements read and written, and the arithmetic on the same scale. Only the order of two costs means anything."""
    moved = sum(nominal_elements(value) for value in (*node.inputs, *node.outputs) if value is not None)
    work = multiply_adds(node)
    if node.op_type == "ConvTranspose":  # chips fill the input with zeros, and convolve at the size of the output
        work *= math.prod(attribute(node, "strides", ()))
    if attribute(node, "group", 1) > 1:
        work *= _DEPTHWISE_WASTE
    return moved + work / _MULTIPLY_ADDS_PER_ELEMENT
