"""The settings that fix an SMSR network's shape: the paper's network, the tile variant, and the ablations."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from leanpix.errors import UsageError

LAYERS = 4
TILE = 4
SCALES = (2, 3, 4)
DIV2K_MEAN = (114.444, 111.4605, 103.02)

# A gradient mask measures |dx| + |dy| of the grey picture, by central differences: a (2, 3, 3, 3) conv weight.
_DIFFERENCE = np.array([[0, 0, 0], [-1, 0, 1], [0, 0, 0]], np.float32)
GRADIENT_KERNEL = np.stack([[_DIFFERENCE] * 3, [_DIFFERENCE.T] * 3]) / 3

Masks = Literal["both", "spatial", "channel", "none", "gradient"]


@dataclass(frozen=True)
class Architecture:
    """The defaults are the paper's network.

    `masks` picks an ablation: "spatial" makes every channel sparse, "channel" drops the sparse channels everywhere,
    "none" computes everything, and "gradient" is "both" with a fixed spatial mask from image gradients.
    """

    scale: int = 2
    channels: int = 64
    modules: int = 5
    tile: int = 1  # side of the square that shares one spatial decision: 1 or 4
    attention: bool = True
    masks: Masks = "both"
    dense_channels: tuple[int, ...] | None = None  # leading dense channels of each layer; None learns which
    gradient_threshold: float = 30.0  # grey levels
    mean: tuple[float, ...] = DIV2K_MEAN

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise UsageError(f"the scale must be 2, 3 or 4, not {self.scale}")
        if self.tile not in (1, TILE):
            raise UsageError(f"the tile must be 1 or {TILE}, not {self.tile}")
        if not (4 <= self.channels <= 1024 and 1 <= self.modules <= 64):
            raise UsageError(f"use 4 to 1024 channels and 1 to 64 modules, not {self.channels} and {self.modules}")
        dense = self.dense_channels
        if dense is not None and (len(dense) != LAYERS or not all(0 <= count <= self.channels for count in dense)):
            raise UsageError(f"dense channels must be {LAYERS} counts from 0 to {self.channels}, not {dense}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        """The inverse of `dataclasses.asdict` after a trip through JSON, which turns tuples into lists."""
        restored: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**restored)

    @property
    def has_mask_heads(self) -> bool:
        """Whether each module predicts its own spatial mask."""
        return self.masks in ("both", "spatial")

    @property
    def fixed_dense_channels(self) -> tuple[int, ...] | None:
        """How many leading channels of each layer are dense, or None where the network learns which are."""
        return {"spatial": (0,) * LAYERS, "none": (self.channels,) * LAYERS}.get(self.masks, self.dense_channels)
