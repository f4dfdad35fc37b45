"""What the user asked of one run of the optimizer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
TURNED_KEY = "leanpix.channels_first"
"""The graph's metadata under this key names the inputs and outputs that `io="nchw"` turned round, one to a line."""


@dataclass(frozen=True)
class Options:
    """The settings that passes may consult. They decide what is worth doing, never what is legal."""

    avoid: frozenset[str] = frozenset()
    """Operators to remove even at a cost in time."""
    target: Any = None
    """A loaded target, or None for a CPU."""
    opset: int | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Sizes to fix, by input name."""
    io: str | None = None
