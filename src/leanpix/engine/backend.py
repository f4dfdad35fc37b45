"""What a back end is: something that fills in the result of one picture."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

Progress = Callable[[float], None] | None
"""Told now and then, on the calling thread, what share of the picture is done."""


class Backend(Protocol):
    """Safe to call from several threads. Pictures are C-contiguous HWC arrays of uint8, uint16 or float32."""

    def run(self, image: np.ndarray, result: np.ndarray, white: float, progress: Progress = None) -> None:
        """Fill `result`, which has the type of `image`. The network sees each sample divided by `white`.

        Its output is multiplied by `white` again and, for whole-number types, rounded and clipped.
        """

    def masks(self, image: np.ndarray, result: np.ndarray, white: float) -> list[np.ndarray]:
        """As `run`, and return each Mask of the plan: bool, of the Mask's size at `plan.fit` of the picture."""
