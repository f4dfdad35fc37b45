"""Passes, and the loop that applies them.

A pass is either a local rule, offered each node of its types, or a function of the whole graph.
Both check fully before they edit, and return whether they changed anything.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import onnx_ir as ir

from leanpix.errors import LeanpixError
from leanpix.graph.context import Context

ANY = "*"
# Far above what rules that converge need; only two that undo each other get here.
_REWRITES_PER_NODE = 50


@dataclass(frozen=True)
class Pass:
    """A named rewrite. Without `op_types` it takes the context alone; with them, the context and a node."""

    name: str
    apply: Callable[..., bool]
    op_types: tuple[str, ...] = ()


def rule(*op_types: str) -> Callable[[Callable[[Context, ir.Node], bool]], Pass]:
    """Make a pass of a function that rewrites around one standard node of these types, or of `ANY`."""
    return lambda function: Pass(function.__name__, function, op_types)


def whole_graph(function: Callable[[Context], bool]) -> Pass:
    """Make a pass of a function that looks at the whole graph."""
    return Pass(function.__name__, function)


class PassFailed(Exception):
    """A pass raised an error that was not meant for the user."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name = name
        self.problem = problem


@dataclass
class Runner:
    """Applies passes to one model, but for those in `skipped`, and remembers which changed it."""

    context: Context
    skipped: frozenset[str] = frozenset()
    fired: dict[str, None] = field(default_factory=dict)

    def run(self, passes: Iterable[Pass]) -> bool:
        """Apply `passes` in order. Neighbouring rules run together until none applies, the earlier ones first."""
        changed = False
        wanted = (step for step in passes if step.name not in self.skipped)
        for local, group in groupby(wanted, key=lambda step: bool(step.op_types)):
            steps = list(group)
            changed |= self._settle(steps) if local else sum(map(self._apply, steps)) > 0
        return changed

    def _settle(self, rules: Sequence[Pass]) -> bool:
        by_type: dict[str, list[Pass]] = defaultdict(list)
        pending = self.context.nodes()[::-1]
        waiting = set(pending)
        budget = allowed = _REWRITES_PER_NODE * (len(pending) + 100)
        while pending:
            node = pending.pop()
            waiting.discard(node)
            if node.graph is None or node.domain:
                continue
            if node.op_type not in by_type:
                by_type[node.op_type] = [step for step in rules if {node.op_type, ANY} & set(step.op_types)]
            self.context.touched.clear()
            step = next((step for step in by_type[node.op_type] if self._apply(step, node)), None)
            if step is None:
                continue
            if (budget := budget - 1) == 0:
                raise PassFailed(step.name, "it never comes to rest")
            again = [other for other in dict.fromkeys((*self.context.touched, node)) if other not in waiting]
            waiting.update(again)
            pending.extend(reversed(again))
        return budget < allowed

    def _apply(self, step: Pass, *node: ir.Node) -> bool:
        try:
            changed = step.apply(self.context, *node)
        except (LeanpixError, PassFailed, MemoryError):
            raise
        except Exception as error:
            raise PassFailed(step.name, f"{type(error).__name__}: {error}") from error
        if changed:
            self.fired[step.name] = None
        return changed
