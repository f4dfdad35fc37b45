"""Where "is it legal?" ends and "is it worth it?" is asked.

A rule that has found an exact rewrite builds it beside the nodes that it would replace. `Trial.commit` weighs the
two, and keeps one. No rule judges worth itself, beyond not building what is hopeless.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, Operand
from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic.cost import work
from leanpix.graph.values import attributes, constant, numpy_type, producer

# Times are estimates, so a rewrite that adds work of some kind must win clearly.
_CLEARLY_FASTER = 0.85
_FLOAT16_ROUNDING = 2.0**-10


class Trial(Builder):
    """Builds a replacement that is not yet in use."""

    def __init__(self, context: Context, anchor: ir.Node) -> None:
        super().__init__(context, anchor)
        self.added: list[ir.Node] = []
        self.objection: str | None = None
        """Why it was not kept."""

    def at(self, anchor: ir.Node) -> "Trial":
        """Go on building just before `anchor`."""
        super().__init__(self.context, anchor)
        return self

    def node(self, op_type: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> ir.Node:
        """Add a node to the trial."""
        self.added.append(super().node(op_type, *inputs, outputs=outputs, **attributes))
        return self.added[-1]

    def copy(self, node: ir.Node, changed: Mapping[int, Operand]) -> ir.Value:
        """The operator of `node` on its own inputs, but for those `changed`."""
        inputs = {**dict(enumerate(node.inputs)), **changed}
        settings: dict[str, Any] = attributes(node)
        return self.op(node.op_type, *(inputs.get(index) for index in range(max(inputs) + 1)), **settings)

    def weights(self, array: np.ndarray, like: ir.Value) -> np.ndarray:
        """`array` in the type of `like`. The trial fails if that type cannot hold it."""
        with np.errstate(all="ignore"):
            stored = np.asarray(array, numpy_type(like))
            if stored is array:
                return stored
            coarse = stored.itemsize < 4 and np.abs(stored - array).max() > _FLOAT16_ROUNDING * np.abs(array).max()
        if coarse or not np.isfinite(stored).all():
            self.objection = f"the new weights would not fit {stored.dtype}"
        return stored

    def commit(self, replacements: Mapping[ir.Value, ir.Value], what: str) -> bool:
        """Put each new value in the place of its old one and report `what`, if that is worth it. Else undo all."""
        added, removed = self.added[::-1], _only_needed_for(replacements)
        growth = _weight_bytes(added) - _weight_bytes(removed)
        self.objection = self.objection or objection(self.context, removed, added)
        if self.objection is None and not self.context.may_grow(growth):
            self.objection = "the weights would grow too much"
        if self.objection is not None:
            return self.discard()
        for old, new in replacements.items():
            self.context.replace(old, new)
        self.discard()
        return self.context.did(what)

    def discard(self) -> bool:
        """Remove what was built and is not in use. Returns False, for a rule to end with."""
        self.context.prune(value for node in self.added for value in node.outputs)
        return False


def objection(context: Context, removed: Sequence[ir.Node], added: Sequence[ir.Node]) -> str | None:
    """Why `added` is not worth having in place of `removed`, or None if it is. Both are listed readers first."""
    target, avoid = context.options.target, context.options.avoid
    if more := avoid & set(Counter(node.op_type for node in added) - Counter(node.op_type for node in removed)):
        return f"it would take a {min(more)}, which is to be avoided"
    before, after = work(removed), work(added)
    plainly_less = after.within(before)
    if target is not None:
        if not plainly_less or before.within(after):
            return "it would not be less work"
        falling_back = [sum(not target.runs(context, node) for node in nodes) for nodes in (removed, added)]
        return f"{target.name} would not run the result" if falling_back[1] > falling_back[0] else None
    if not plainly_less and any(producer(value, "DequantizeLinear") for node in removed for value in node.inputs):
        return "it would split a quantized operator"
    faster = after.nanoseconds < before.nanoseconds * (1 if plainly_less else _CLEARLY_FASTER)
    return None if faster else "it would not be faster"


def _only_needed_for(values: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that die once nothing reads `values`, readers first."""
    unread = set(values)
    pending, dead = list(values), dict[ir.Node, None]()
    while pending:
        node = pending.pop().producer()
        if node is None or node in dead:
            continue
        if all(value in unread or _read_only_by(value, dead) for value in node.outputs):
            dead[node] = None
            pending.extend(value for value in node.inputs if value is not None)
    return list(dead)


def _read_only_by(value: ir.Value, nodes: Mapping[ir.Node, None]) -> bool:
    return not value.is_graph_output() and all(use.node in nodes for use in value.uses())


def _weight_bytes(nodes: Sequence[ir.Node]) -> int:
    """The size of the constants that only `nodes` read."""
    readers = dict.fromkeys(nodes)
    read = {value for node in nodes for value in node.inputs if value is not None}
    return sum(
        array.nbytes for value in read if (array := constant(value)) is not None and _read_only_by(value, readers)
    )
