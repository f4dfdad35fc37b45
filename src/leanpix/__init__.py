"""Fast image models on edge devices: `optimize` rewrites ONNX graphs, `Upscaler` enlarges pictures."""

import importlib
from typing import TYPE_CHECKING, Any

from leanpix.errors import LeanpixError

if TYPE_CHECKING:
    from leanpix.graph.optimizer import optimize
    from leanpix.graph.targets.check import check
    from leanpix.graph.verify import verify
    from leanpix.upscale import Upscaler

__version__ = "0.1.0"
__all__ = ["LeanpixError", "Upscaler", "check", "optimize", "verify"]

# Loaded on first use, so that neither job pays for the other's imports.
_HOMES = {
    "Upscaler": "leanpix.upscale",
    "check": "leanpix.graph.targets.check",
    "optimize": "leanpix.graph.optimizer",
    "verify": "leanpix.graph.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leanpix' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
