"""What a run of the optimizer did, as plain data."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Summary:
    """The size of one model. Bytes and multiply-adds are for one run at `Report.shapes`."""

    nodes: int
    transposes: int
    moved_bytes: int
    batchnorms: int
    resizes: int
    multiply_adds: int
    file_bytes: int
    opset: int
    operators: dict[str, int]


@dataclass(frozen=True)
class Left:
    """A node that stayed, and why."""

    node: str
    operator: str
    why: str


@dataclass(frozen=True)
class Rescue:
    """A pass that was left out because it failed on this model."""

    name: str
    problem: str


@dataclass(frozen=True)
class Verification:
    """How two models compared. `error` is the largest difference, as a share of its output's largest value."""

    agrees: bool
    error: float
    tolerance: float
    inputs: list[str]
    """What they were fed, one phrase for each run."""
    problem: str | None = None
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.agrees


@dataclass(frozen=True)
class Report:
    """Everything that `leanpix optimize` prints."""

    source: str
    before: Summary
    after: Summary
    shapes: dict[str, list[int]]
    did: dict[str, int]
    left: list[Left]
    notes: list[str]
    rescued: list[Rescue]
    verification: Verification | None
    """None if the user asked for an unverified result."""
    seconds: float
    target: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
        return asdict(self)
