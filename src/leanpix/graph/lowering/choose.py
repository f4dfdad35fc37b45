"""Choosing among lowerings: build each in place of the node, ask what objects to its operators, and take it out again.

Operators that meet an objection are lowered in their turn, so short lowerings add up to long recipes.
"""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.lowering.catalog import CPU_PREFERENCES, lowerings_of
from leanpix.graph.lowering.forms import NONE_KNOWN, Declined, Lowering, need
from leanpix.graph.lowering.objections import Objection, Severity, worst
from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import ANY
from leanpix.graph.saving import weight_bytes
from leanpix.graph.summary import multiply_adds
from leanpix.graph.values import attribute, constant, dims, is_used, nominal_elements, operand, producer

_DEEPEST = 4
_MOST_TRIALS = 300
"""For one node. Beyond this, no further kind of part is searched."""
# All lowerings together may add this much to the weights, unless the build would fail without more.
_GROWTH_SHARE = 0.25
_GROWTH_BYTES = 360_000
_FEW_BYTES = 1 << 14
"""What any one node may add, even when that room is used up."""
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
    target, avoid = context.options.target, context.options.avoid
    objections = [target.objection(context, node)] if target else []
    if (avoid - target.avoid if target else avoid).intersection(RESIZES if node.op_type in RESIZES else [node.op_type]):
        objections.append(Objection(Severity.cpu, f"{node.op_type} is to be avoided"))
    return worst(objections)


def lower(context: Context, node: ir.Node, only: Collection[str] | None = None) -> bool:
    """Replace `node` by its best lowering, of those named in `only` if given, or record why none will do."""
    search = _Search(context)
    try:
        choice = search.best(node, (), only)
    except Declined as reason:
        node.meta["not_lowered"] = str(reason)
        return context.left(node, str(reason))
    context.did(f"{node.op_type} lowered to {choice.form.description}")
    room = _room(context) + _constant_bytes([node])
    context.model.meta["room to lower"] = room - _constant_bytes(search.replace(node, choice, ()))
    return True


def _room(context: Context) -> float:
    """How many bytes of constants lowerings may still add."""
    meta = context.model.meta
    if "room to lower" not in meta:
        meta["room to lower"] = weight_bytes(context.model) * _GROWTH_SHARE + _GROWTH_BYTES
    return meta["room to lower"]


@dataclass
class _Search:
    """The search for one node. `within` holds the lowerings that made a part, which may not be used on it again."""

    context: Context
    trials_left: int = _MOST_TRIALS
    settled: dict[Hashable, _Choice | None] = field(default_factory=dict)
    """The outcome for each kind of part, since a lowering often makes many alike."""

    def best(self, node: ir.Node, within: tuple[Lowering, ...], only: Collection[str] | None = None) -> _Choice:
        """Raises `Declined` unless some lowering meets a milder objection than `node` does, or none."""
        objection = objection_to(self.context, node)
        to_beat = objection.severity if objection else Severity.slow
        forms = [*lowerings_of(node.op_type), *(lowerings_of(ANY) if objection and objection.about_neighbours else ())]
        forms = [form for form in forms if form not in within and (only is None or form.name in only)]
        ranks, scores, reasons = _ranked(self.context, forms), dict[_Choice, _Score](), dict[Lowering, str]()
        for rank in sorted(set(ranks.values())):
            if any(score[:2] == (0, False) for score in scores.values()):
                break
            choices = [_Choice(form, variant) for form in ranks if ranks[form] == rank for variant in form.variants]
            for least, choice in self._cheapest_first(node, choices, reasons):
                if any(score <= (0, False, rank, least) for score in scores.values()):
                    break
                try:
                    found, heavy, cost = self._try(node, choice, within, to_beat)
                except Declined as reason:
                    reasons[choice.form] = str(reason)
                    continue
                if found is None or found.severity < to_beat:
                    scores[choice] = _Score(found.severity if found else 0, heavy, rank, cost)
                else:
                    reasons[choice.form] = _no_better(choice.form, found, objection)
        if not scores:
            raise Declined(next((reasons[form] for form in ranks if reasons[form] != NONE_KNOWN), NONE_KNOWN))
        return min(scores, key=scores.__getitem__)

    def _cheapest_first(
        self, node: ir.Node, choices: list[_Choice], reasons: dict[Lowering, str]
    ) -> list[tuple[float, _Choice]]:
        """Those that apply, each with its cost before any part is lowered, which that seldom brings down."""
        priced = []
        for choice in choices:
            self.trials_left -= 1
            try:
                _, made = _build(self.context, node, choice)
            except Declined as reason:
                reasons.setdefault(choice.form, str(reason))
                continue
            priced.append((sum(map(_cost, made)), choice))
            self.context.prune(part.outputs[0] for part in made)
        return sorted(priced, key=lambda entry: entry[0])

    def _try(
        self, node: ir.Node, choice: _Choice, within: tuple[Lowering, ...], to_beat: Severity
    ) -> tuple[Objection | None, bool, float]:
        """The worst objection to a replacement, whether it is heavy, and its cost."""
        context = self.context
        results, made = _build(context, node, choice)
        with _standing_in(context, node, results):
            context.prune(part.outputs[0] for part in made)
            # Another spelling of the same node must do by itself: its own lowerings are those of the node.
            respelt = [part.op_type for part in made] == [node.op_type]
            parts = made if respelt else self._lower_parts(made, (*within, choice.form), to_beat)
            if _is_quantized(node) and [part.op_type for part in parts] not in ([node.op_type], ["Expand"]):
                need(not context.options.target, "it is quantized, and its parts would not be: use the float model")
                need(not _blends(node), "it is quantized, and a sum in another order would round halves the other way")
            # Of two routes to the same nodes, the more direct wins, and names the rewrite.
            cost = sum(map(_cost, parts)) + sum(part not in made for part in parts)
            found = worst(objection_to(context, part) for part in parts)
            heavy = _constant_bytes(parts) - _constant_bytes([node]) > max(_room(context), _FEW_BYTES)
            need(not heavy or to_beat == Severity.fails, "its new constants would swell the file")
            return found, heavy, cost

    def replace(self, node: ir.Node, choice: _Choice, within: tuple[Lowering, ...]) -> list[ir.Node]:
        """Apply a choice, and return the nodes that it adds."""
        results, made = _build(self.context, node, choice)
        for old, new in zip(tuple(node.outputs), results, strict=False):
            self.context.replace(old, new)
        self.context.prune(part.outputs[0] for part in made)
        return self._lower_parts(made, (*within, choice.form))

    def _lower_parts(
        self, made: list[ir.Node], within: tuple[Lowering, ...], hopeless: Severity | None = None
    ) -> list[ir.Node]:
        """Stops at a part that is stuck with an objection as grave as `hopeless`."""
        parts = list(made)
        for part in made if len(within) < _DEEPEST else ():
            if part.graph is None or (objection := objection_to(self.context, part)) is None:
                continue
            kind = (within, objection, _signature(part))
            if kind not in self.settled:
                self.settled[kind] = None
                with suppress(Declined):
                    self.settled[kind] = self.best(part, within) if self.trials_left > 0 else None
            with suppress(Declined):
                parts += self.replace(part, choice, within) if (choice := self.settled[kind]) else ()
            if part.graph is not None and hopeless is not None and objection.severity >= hopeless:
                break
        return [part for part in parts if part.graph is not None]


def _signature(node: ir.Node) -> Hashable:
    """All that decides which lowering is best, but for the values of weights."""
    arrays = (constant(value) for value in node.inputs)
    settings = tuple(array.tobytes() if array is not None and array.size <= 8 else array is None for array in arrays)
    return node.op_type, repr(list(node.attributes.values())), tuple(map(dims, node.inputs)), settings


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
