"""A target, and its verdict on a node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.lowering.objections import Objection, Severity, worst
from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.targets.properties import ABOUT_NEIGHBOURS, Properties

Conditions = Mapping[str, Any]
"""By property: a value, a list of allowed values, or a table of `TESTS`. Each item of a list-valued one must pass."""

TESTS = {
    "min": lambda value, bound: value >= bound,
    "max": lambda value, bound: value <= bound,
    "multiple_of": lambda value, step: math.isclose(value / step, round(value / step), rel_tol=1e-6),
    "power_of_two": lambda value, wanted: (value > 0 and math.log2(value).is_integer()) == wanted,
    "not": lambda value, others: value not in others,
}
ANY_ITEM = "includes"
"""The one test that asks for some item of a list to be among those given."""


@dataclass(frozen=True)
class Limit:
    """Where `when` holds, one of the alternatives in `require` must hold too. With none, `when` alone objects."""

    operators: frozenset[str]
    when: Conditions
    require: tuple[Conditions, ...]
    objection: Objection
    through: frozenset[str] = frozenset()
    """The operators that `follows` and `feeds` look through."""

    def is_broken_by(self, node: Properties) -> bool:
        """What cannot be known about a node is not held against it."""
        node.through = self.through
        return _hold(self.when, node, False) and not any(_hold(option, node, True) for option in self.require)


def about_neighbours(*conditions: Conditions) -> bool:
    """Whether any of them looks beyond the node itself."""
    return any(not ABOUT_NEIGHBOURS.isdisjoint(table) for table in conditions)


@dataclass(frozen=True)
class Target:
    """A target file, with all that it extends. The manual describes each field."""

    name: str
    description: str
    checked: str
    operators: frozenset[str]
    operators_source: str = ""
    avoid: frozenset[str] = frozenset()
    limits: Mapping[str, list[Limit]] = field(default_factory=dict)
    min_opset: int | None = None
    max_opset: int | None = None
    max_ir_version: int | None = None
    fixed_shapes: bool = False
    model_source: str = ""
    prefer: tuple[str, ...] = ()
    last_resort: tuple[str, ...] = ()
    never: tuple[str, ...] = ()

    def objection(self, context: Context, node: ir.Node, *, neighbours: bool = True) -> Objection | None:
        """The gravest reason why the target does not run `node` well, if there is one."""
        name = "Resize" if node.op_type in RESIZES else node.op_type
        name = f"{node.domain}.{name}" if node.domain else name
        if name == "Identity":
            return None
        limits = [limit for limit in self.limits.get(name, ()) if neighbours or not limit.objection.about_neighbours]
        properties = Properties(context, node)
        found = [limit.objection for limit in limits if limit.is_broken_by(properties)]
        if name not in self.operators:
            found.insert(0, Objection(Severity.cpu, f"{self.name} has no {name}", self.operators_source))
        return worst(sorted(found, key=lambda objection: objection.about_neighbours))

    def runs(self, context: Context, node: ir.Node) -> bool:
        """Whether the target runs `node`, whatever its neighbours."""
        found = self.objection(context, node, neighbours=False)
        return found is None or found.severity == Severity.slow

    def opset_for(self, opset: int) -> int:
        """The opset to give a model that has `opset`: its own if that is accepted, else the newest that is."""
        if (self.min_opset or opset) <= opset <= (self.max_opset or opset):
            return opset
        return self.max_opset or self.min_opset or opset


def _hold(conditions: Conditions, node: Properties, unknown: bool) -> bool:
    return all(
        unknown if (value := node[name]) is None else _passes(value, wanted) for name, wanted in conditions.items()
    )


def _passes(value: Any, wanted: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    if not isinstance(wanted, dict):
        return all(item in (wanted if isinstance(wanted, list) else [wanted]) for item in items)
    return all(
        any(item in bound for item in items) if test == ANY_ITEM else all(TESTS[test](item, bound) for item in items)
        for test, bound in wanted.items()
    )
