"""The six runs that make `base` and `lite` at every scale: x2 first, and the other scales from it."""

import math
from pathlib import Path
from typing import Any

from leanpix.errors import UsageError
from leanpix.smsr.recipe import PRESETS

_TIME_SHARES = {"base": 0.75, "lite": 0.25}
_LENGTHS = {2: 1.0, 3: 0.3, 4: 0.3}  # a run that starts from the x2 weights has less to learn
_SYNTHETIC = 0.1
_FIXED = ("preset", "scale", "init", "channels", "modules", "masks")


def family(folder: Path, choices: dict[str, Any]) -> dict[Path, dict[str, Any]]:
    """Each run's folder and choices, in order. Given `minutes` are for all together, `steps` for each x2 run."""
    if fixed := [name for name in _FIXED if name in choices]:
        raise UsageError(f"--all chooses --{fixed[0]} itself")
    runs = {}
    for scale, length in _LENGTHS.items():
        for name, share in _TIME_SHARES.items():
            recipe = PRESETS[name].recipe
            own: dict[str, Any] = {"preset": name, "scale": scale, "learning_rate": recipe.learning_rate}
            if "sparsity_weight" not in choices:
                own["density"] = recipe.density
            if scale != 2:
                own |= {"init": str(folder / f"{name}_x2"), "learning_rate": recipe.learning_rate / 2}
            elif name == "lite":
                own["init"] = name
            own |= {"synthetic": _SYNTHETIC} | choices
            if "minutes" in choices:
                own["minutes"] *= share * length / sum(_LENGTHS.values())
            else:
                own["steps"] = math.ceil(own.get("steps", recipe.steps) * length)
            runs[folder / f"{name}_x{scale}"] = own
    return runs
