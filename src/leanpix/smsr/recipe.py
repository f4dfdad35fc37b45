"""How a network is trained: the settings, their named presets, and the schedules that follow from them."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from leanpix.errors import UsageError
from leanpix.smsr.architecture import TILE, Architecture

_PAPER_EPOCHS = 1000
_WARM_UP_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's recipe.

    `method` "paper" is L1, Adam and a rate that halves in steps. "fast" is the root mean square error, SOAP and a rate
    that falls linearly, in mixed precision, with no gradient from the mask heads into the features.
    """

    method: Literal["paper", "fast"] = "paper"
    steps: int = 1_000_000
    minutes: float | None = None  # if given, the schedule follows the clock and `steps` is unused
    batch: int = 16  # per process
    patch: int = 96  # at low resolution
    learning_rate: float = 2e-4
    sparsity_weight: float = 0.1  # the paper's lambda; where `density` is given, it bears on channel masks alone
    density: float | Literal["keep"] | None = None  # share of the spatial masks that is on; "keep": as at the start
    teach: float = 0.0  # share of the run, from its start, in which masks are taught from bicubic's error
    synthetic: float = 0.0  # drawn pictures to add, per real one
    hold_out: int = 48  # most pictures to validate on
    memory: float = 4.0  # GB of decoded pictures per process
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "minutes", "batch", "patch", "learning_rate", "hold_out", "memory"):
            _require(name, value := getattr(self, name), value is None or 0 < value < math.inf, "above 0")
        _require("patch", self.patch, self.patch % TILE == 0, f"a multiple of {TILE}")
        _require(
            "density",
            self.density,
            not isinstance(self.density, float | int) or 0 < self.density < 1,
            "between 0 and 1",
        )
        _require("teach", self.teach, 0 <= self.teach <= 1, "from 0 to 1")
        _require("sparsity_weight", self.sparsity_weight, 0 <= self.sparsity_weight < math.inf, "0 or more")
        _require("synthetic", self.synthetic, 0 <= self.synthetic <= 100, "from 0 to 100")
        _require("seed", self.seed, self.seed >= 0, "0 or more")


def _require(name: str, value: object, holds: bool, wanted: str) -> None:
    if not holds:
        raise UsageError(f"--{name.replace('_', '-')} must be {wanted}, not {value}")


class Preset(NamedTuple):
    """A network and the way to train it."""

    architecture: Architecture
    recipe: Recipe


_LITE = Architecture(
    channels=32, modules=3, tile=TILE, attention=False, dense_channels=(8, 0, 0, 0), mean=(112.0, 112.0, 112.0)
)
_FAST = Recipe(method="fast", steps=200_000, patch=48, learning_rate=4e-3, density=0.55, teach=0.3)
PRESETS = {
    "paper": Preset(Architecture(), Recipe()),
    "base": Preset(
        replace(_LITE, channels=64, modules=5, dense_channels=(16, 8, 0, 0)),
        replace(_FAST, steps=300_000, batch=32, patch=56, learning_rate=2e-3, density=0.5),
    ),
    "lite": Preset(_LITE, _FAST),
}


class Moment(NamedTuple):
    """The scheduled values of one step."""

    learning_rate: float
    temperature: float
    sparsity_weight: float
    teaching: bool


def schedule(recipe: Recipe, step: int, done: float) -> Moment:
    """The values for a step, when the share `done` of the run has passed."""
    teaching = done < recipe.teach
    if recipe.method == "paper":
        epoch = int(done * _PAPER_EPOCHS)
        rate = recipe.learning_rate * 0.5 ** (epoch // 200)
        return Moment(rate, max(0.4, 1 - epoch / 500), recipe.sparsity_weight * min(epoch / 50, 1), teaching)
    warmth = min(1, max((step + 1) / _WARM_UP_STEPS, done * 10))
    return Moment(
        recipe.learning_rate * warmth * (1 - done), 0.25, recipe.sparsity_weight * min(done * 20, 1), teaching
    )
