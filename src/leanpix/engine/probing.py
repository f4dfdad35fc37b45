"""What an ONNX file does not say about someone else's network, found out by running it on a small made-up picture."""

from dataclasses import replace

import numpy as np

from leanpix.engine.running import Engine

_SIDE = 32
_UPSCALES_WITHIN = 0.03  # mean difference between a picture and its result shrunk again
_LEAST_PSNR = 65  # against a picture of 40 dB, this much noise costs 0.014 dB


def _picture(channels: int) -> np.ndarray:
    """Flat patches with sharp edges between them, under a slow wave."""
    patches = np.random.default_rng(0).uniform(0.3, 0.7, (4, 4, channels)).repeat(_SIDE // 4, 0).repeat(_SIDE // 4, 1)
    wave = np.sin(np.add.outer(np.arange(_SIDE) / 3, np.arange(_SIDE) / 5))[..., None]
    return (patches + 0.15 * wave).astype(np.float32)


def with_its_range(engine: Engine) -> Engine:
    """Feed 0..255 to a network that upscales only in that range."""
    picture = _picture(engine.channels)

    def upscales(candidate: Engine) -> bool:
        shrunk = candidate(picture).reshape(_SIDE, engine.scale, _SIDE, engine.scale, -1).mean(axis=(1, 3))
        return bool(np.abs(shrunk - picture).mean() < _UPSCALES_WITHIN)

    wider = replace(engine, model_range=255.0)
    return wider if not upscales(engine) and upscales(wider) else engine


def with_safe_precision(engine: Engine) -> Engine:
    """Drop the coarse back end if this network magnifies its errors."""
    if engine.coarse_backend is None:
        return engine
    picture = _picture(engine.channels)
    error = np.square(replace(engine, backend=engine.coarse_backend)(picture) - engine(picture)).mean()
    return engine if error < 10 ** (-_LEAST_PSNR / 10) else replace(engine, coarse_backend=None)
