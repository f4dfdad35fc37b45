"""Scores, work and time of a model on each picture, by the benchmark protocol."""

import time
from dataclasses import dataclass, fields
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from leanpix.errors import LeanpixError
from leanpix.quality.metrics import psnr, ssim
from leanpix.quality.protocol import make_pair, scored_plane, smallest_side
from leanpix.quality.resize import enlarge

if TYPE_CHECKING:
    from leanpix.engine import Engine, Trace


@dataclass(frozen=True)
class Scores:
    """Of one picture, or means over several. Density and work are None unless our engine ran the model."""

    psnr: float
    ssim: float
    seconds: float
    density: float | None = None  # the share of the spatial masks that is on
    multiply_adds: float | None = None  # really done
    dense_multiply_adds: float | None = None  # with every mask on


class Judge:
    """Scores an engine, or MATLAB's bicubic at `scale` where there is none."""

    def __init__(self, engine: "Engine | None", scale: int) -> None:
        self.engine, self.scale = engine, engine.scale if engine else scale
        self._enlarge(np.zeros((16, 16, 3), np.uint8))  # loads the kernels, which no picture's time should include

    def score(self, picture: np.ndarray) -> Scores:
        """`picture` is the truth, uint8 HWC RGB."""
        if min(picture.shape[:2]) < (least := smallest_side(self.scale)):
            raise LeanpixError(f"too small to score at x{self.scale}: each side needs {least} pixels")
        low, high = make_pair(picture, self.scale)
        began = time.perf_counter()
        result = self._enlarge(low)
        seconds = time.perf_counter() - began
        planes = scored_plane(result, self.scale), scored_plane(high, self.scale)
        work = _work(self.engine.trace(model_input(self.engine, low))) if self.engine else ()
        return Scores(psnr(*planes), ssim(*planes), seconds, *work)

    def _enlarge(self, low: np.ndarray) -> np.ndarray:
        if self.engine is None:
            return enlarge(low, self.scale)
        result = self.engine(model_input(self.engine, low))
        return result if self.engine.channels == 3 else np.broadcast_to(255 * result, (*result.shape[:2], 3))


def model_input(engine: "Engine", picture: np.ndarray) -> np.ndarray:
    """uint8 HWC RGB as the engine takes it. A one-channel model gets the grey that has the picture's luma."""
    if engine.channels == 3:
        return picture
    return (picture @ np.array([[0.299], [0.587], [0.114]]) / 255).astype(np.float32)


def mean_scores(scores: list[Scores]) -> Scores:
    """The mean of each column."""
    columns = ([getattr(row, field.name) for row in scores] for field in fields(Scores))
    return Scores(*(None if None in column else fmean(column) for column in columns))  # type: ignore[arg-type]


def _work(trace: "Trace") -> tuple[float, ...]:
    if not trace.layers:
        return ()
    density = fmean(mask.mean() for mask in trace.masks) if trace.masks else 1.0
    done, dense = zip(*((layer.multiply_adds, layer.dense_multiply_adds) for layer in trace.layers), strict=True)
    return density, sum(done), sum(dense)
