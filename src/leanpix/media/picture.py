"""A picture file in memory: upright frames, and all that should survive a change of size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Frame:
    """A still picture, a page, or one whole frame of an animation."""

    pixels: np.ndarray
    """HWC uint8, uint16 or float32; grey or RGB, then alpha (not premultiplied) if there is any."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Profile, EXIF, XMP, resolution and comments, under libvips' names."""
    delay: int = 100
    """How long an animation shows it, in milliseconds."""


@dataclass(frozen=True)
class Picture:
    """All frames of a file."""

    frames: tuple[Frame, ...]
    plays: int = 0
    """How many times an animation runs; 0 is for ever."""
    lossy: bool = False
    """Whether the file was compressed with loss, so that its result may be too."""
    png_extras: bytes = b""
    """Chunks that only another PNG can hold."""

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Picture":
        """The same picture with new pixels in each frame."""
        return replace(self, frames=tuple(replace(frame, pixels=change(frame.pixels)) for frame in self.frames))
