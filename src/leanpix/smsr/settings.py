"""What a run is: a network, a recipe and a starting point, put together from a preset and the user's choices."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from leanpix import models
from leanpix.errors import UsageError, unknown_name
from leanpix.smsr import checkpoint
from leanpix.smsr.architecture import Architecture
from leanpix.smsr.recipe import PRESETS, Recipe

_TRAINED_RATE = 0.25  # of the preset's learning rate, for weights that are already good


@dataclass(frozen=True)
class Settings:
    """All that decides a run's result, but for the pictures."""

    preset: str
    architecture: Architecture
    recipe: Recipe
    init: str | None = None  # a shipped model's name, a checkpoint or a run folder

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Settings":
        """The inverse of `dataclasses.asdict`."""
        architecture = Architecture.from_json(record["architecture"])
        return cls(record["preset"], architecture, Recipe(**record["recipe"]), record["init"])

    def differences(self, choices: dict[str, Any]) -> dict[str, Any]:
        """The settings that `choices` would change, with their present values."""
        present = asdict(self.architecture) | asdict(self.recipe) | {"preset": self.preset, "init": self.init}
        return {name: present[name] for name, value in choices.items() if present[name] != value}


def load_start(init: str, scale: int) -> checkpoint.Checkpoint:
    """The checkpoint that `--init` names."""
    return checkpoint.load(models.locate(init, scale))


def choose(preset: str | None = None, init: str | Path | None = None, **choices: Any) -> Settings:
    """A preset, with `choices` in place of the fields of `Architecture` and `Recipe` that they name.

    With `init` and no preset, the network is the checkpoint's, and the recipe that of the preset most like it.
    """
    start = load_start(str(init), choices.get("scale", 2)).architecture if init else None
    name = preset or _nearest_preset(start)
    if name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    if "steps" in choices and "minutes" in choices:
        raise UsageError("give --steps or --minutes, not both")
    architecture, recipe = PRESETS[name]
    if start:
        architecture = replace(architecture, scale=start.scale, mean=start.mean) if preset else start
    shape = {field.name: choices.pop(field.name) for field in fields(Architecture) if field.name in choices}
    architecture = replace(architecture, **shape)
    if start and start.channels != architecture.channels:
        raise UsageError(
            f"{init} has {start.channels} channels and the new network {architecture.channels}, so no weight fits: "
            "leave out --preset and --channels to keep the checkpoint's network"
        )
    if start and recipe.method == "fast":
        recipe = replace(recipe, learning_rate=recipe.learning_rate * _TRAINED_RATE)
        if start.has_mask_heads and start.tile == architecture.tile:
            recipe = replace(recipe, density="keep", teach=0.0)
    if "sparsity_weight" in choices and "density" not in choices:
        recipe = replace(recipe, density=None)
    return Settings(name, architecture, replace(recipe, **choices), str(init) if init else None)


def _nearest_preset(start: Architecture | None) -> str:
    if start and start.tile == 1:
        return "paper"
    return "base" if start and start.channels >= PRESETS["base"].architecture.channels else "lite"
