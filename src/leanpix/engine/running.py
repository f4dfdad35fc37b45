"""The object that callers hold: it checks a picture and hands it to the right back end."""

from dataclasses import dataclass

import numpy as np

from leanpix.engine.backend import Backend, Progress
from leanpix.engine.plan import Plan
from leanpix.engine.trace import Trace, account
from leanpix.errors import UsageError

_WHITE = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0, np.dtype(np.float32): 1.0}


@dataclass(frozen=True)
class Engine:
    """Upscales HWC pictures of `channels` channels by `scale`. It can be called from several threads."""

    backend: Backend
    scale: int
    channels: int
    plan: Plan | None = None
    fallback: str | None = None
    """Why the model runs on onnxruntime, as a sentence, if it does."""
    coarse_backend: Backend | None = None
    """A faster one, whose errors are too small to show in 8 bits."""
    model_range: float = 1.0
    """What the network takes for white."""

    def __call__(self, image: np.ndarray, progress: Progress = None) -> np.ndarray:
        """uint8, uint16 or float32 (0..1) in, the same out. Whole numbers are rounded and clipped; floats are not."""
        image, result, white = self._prepare(image)
        self._backend_for(image).run(image, result, white, progress)
        return result

    def trace(self, image: np.ndarray) -> Trace:
        """The masks of a picture and the work that it takes. Both lists are empty for a model on onnxruntime."""
        if self.plan is None:
            return Trace([], [])
        return account(self.plan, self._backend_for(image).masks(*self._prepare(image)), *image.shape[:2])

    def _backend_for(self, image: np.ndarray) -> Backend:
        return self.coarse_backend if self.coarse_backend and image.dtype == np.uint8 else self.backend

    def _prepare(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        if image.ndim != 3 or image.shape[2] != self.channels or image.dtype not in _WHITE or not image.size:
            raise UsageError(
                f"the model takes a height x width x {self.channels} array of uint8, uint16 or float32, "
                f"not {image.shape} of {image.dtype}"
            )
        result = np.empty((image.shape[0] * self.scale, image.shape[1] * self.scale, self.channels), image.dtype)
        return np.require(image, requirements=["C", "A"]), result, _WHITE[image.dtype] / self.model_range
