"""Why a node is not wanted, and how much that matters."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Severity(IntEnum):
    """What becomes of the node, from bad to worse. Target files use these names."""

    slow = 1
    cpu = 2
    wrong = 3
    fails = 4


OUTCOMES = {
    Severity.slow: "runs slowly",
    Severity.cpu: "falls back to the CPU",
    Severity.wrong: "gives wrong values",
    Severity.fails: "fails the build",
}


@dataclass(frozen=True)
class Objection:
    """`source` says where a target has the fact from."""

    severity: Severity
    why: str
    source: str = ""
    about_neighbours: bool = False
    """The node itself would do, in another place."""


def worst(objections: Iterable[Objection | None]) -> Objection | None:
    """The first of the gravest."""
    return max(filter(None, objections), key=lambda found: found.severity, default=None)
