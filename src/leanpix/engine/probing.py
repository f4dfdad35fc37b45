"""What an ONNX file does not say about someone else's network: its range, and how well it bears rounding."""

from dataclasses import replace

import numpy as np

from leanpix.engine.plan import RESULT, Formula, Load, Operand, Plan
from leanpix.engine.running import Engine

_SIDE = 32
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_LEAST_PSNR = 65  # against a picture of 40 dB, this much noise costs 0.014 dB


def _picture(channels: int) -> np.ndarray:
    """Flat patches with sharp edges between them, under a slow wave."""
    patches = np.random.default_rng(0).uniform(0.3, 0.7, (4, 4, channels)).repeat(_SIDE // 4, 0).repeat(_SIDE // 4, 1)
    wave = np.sin(np.add.outer(np.arange(_SIDE) / 3, np.arange(_SIDE) / 5))[..., None]
    return (patches + 0.15 * wave).astype(np.float32)


def model_range(plan: Plan) -> float:
    """255 if the network begins by centring or scaling its input as only one for 0..255 would, else 1.

    Running it cannot tell: fed 0..1, such a network sees a nearly black picture, and gives a plausible blur.
    """
    for load in (step for step in plan.steps if isinstance(step, Load)):
        black, white = (np.mean(_evaluate(load.epilogue, level)) for level in (0.0, 1.0))
        if black < -16 * (white - black) < 0 or 0 < white - black < 1 / 64:
            return 255.0
    return 1.0


def _evaluate(operand: Operand, level: float) -> np.ndarray | float:
    """The value of plain arithmetic on a flat picture, and NaN for anything else."""
    if isinstance(operand, Formula) and operand.operation in _ARITHMETIC:
        a, b = (_evaluate(each, level) for each in operand.operands)
        return _ARITHMETIC[operand.operation](a, b)
    return operand if isinstance(operand, np.ndarray) else level if operand is RESULT else np.nan


def with_safe_precision(engine: Engine) -> Engine:
    """Drop the coarse back end if this network magnifies its errors."""
    if engine.coarse_backend is None:
        return engine
    picture = _picture(engine.channels)
    error = np.square(replace(engine, backend=engine.coarse_backend)(picture) - engine(picture)).mean()
    return engine if error < 10 ** (-_LEAST_PSNR / 10) else replace(engine, coarse_backend=None)
