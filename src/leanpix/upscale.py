"""`Upscaler`: a model on an engine, for arrays of any kind and at any scale."""

import hashlib
import logging
import math
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leanpix import channels, models, sizing
from leanpix.engine import Engine, load
from leanpix.errors import LeanpixError, UsageError
from leanpix.media import alpha
from leanpix.media.arrays import Size, resized, size_of, to_array, to_image
from leanpix.media.formats import check_pixels

if TYPE_CHECKING:
    from leanpix.batch.run import Outcome

_DEFAULT_SCALE = 2
_GPU_CALLERS = 3  # one picture going up, one being computed, one coming down


class Upscaler:
    """Enlarges pictures with one model. Make it once and call it many times, from any number of threads.

    Args:
        model: The name of a shipped model, or the path of an ONNX file or a checkpoint. None is the default model.
        scale: From 1 to 64, whole or not. None is a model file's own scale, and 2 for a shipped model.
        device: "cpu", "cuda", or "auto" to leave the choice to leanpix.
        threads: How many CPU threads the engine uses. None is one for each core.
        precision: "float32", "int16", or "auto" for the faster one that is safe for the model.
        lazy: Put off loading a shipped model until there is work for it.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        scale: float | None = None,
        device: str = "cpu",
        threads: int | None = None,
        *,
        precision: str = "auto",
        lazy: bool = False,
    ) -> None:
        if scale is not None:
            sizing.check_scale(scale)
        self._device, self._threads, self._precision = device, threads, precision
        self.callers = _GPU_CALLERS if device == "cuda" else 1
        """How many threads must call it at once to keep the device busy."""
        self._lock = threading.Lock()
        self._engines: dict[int, Engine] = {}
        name = models.DEFAULT if model is None else model
        self._models: dict[int, Path | bytes] = dict(models.shipped().get(name, {}) if isinstance(name, str) else {})
        if self._models:
            self.scale: float = scale or _DEFAULT_SCALE
        else:
            source = models.resolve(model, _DEFAULT_SCALE)
            loaded = self._load(source)
            if loaded.scale == 1 and scale != 1:
                raise LeanpixError(f"{model}: this model does not enlarge; to run it all the same, ask for scale 1")
            self._models[loaded.scale], self._engines[loaded.scale] = source, loaded
            self.scale = scale or loaded.scale
        if not lazy:
            self.load()

    def load(self) -> None:
        """Load the networks that `scale` needs, if that is still to do."""
        for step in sizing.passes(self.scale, self._models):
            self.engine(step)

    def __call__(self, image: np.ndarray, *, width: int | None = None, height: int | None = None) -> np.ndarray:
        """Enlarge one picture, by `scale` or to fit a wanted width, height or both.

        `image` is HW or HWC, as grey, grey with alpha, RGB or RGBA, in uint8, uint16 or floats from 0 to 1.
        The result is a new array with the same layout and dtype.
        """
        if isinstance(image, str | Path):
            raise UsageError("expected an array; for files and folders, call the method `files`")
        image = np.asarray(image)
        pixels = _checked(image)
        result = self.to_size(pixels, self.result_size(size_of(pixels), width=width, height=height))
        return (result[..., 0] if image.ndim == 2 else result).astype(image.dtype, copy=False)

    def files(self, *inputs: str | Path, output: str | Path | None = None, **options: Any) -> list["Outcome"]:
        """Do what `leanpix upscale` does to pictures, videos and folders, and return what became of each file.

        `options` are the command's: width, height, format, quality, codec, compare and overwrite.
        """
        from leanpix.batch.plan import plan
        from leanpix.batch.run import Run
        from leanpix.batch.settings import Settings

        settings = Settings(**options)
        return Run(self, settings)(plan([Path(path) for path in inputs], output, settings.label(self.scale), settings))

    def result_size(self, size: Size, *, width: int | None = None, height: int | None = None) -> Size:
        """The width and height that a call gives for a picture of `size`. Raises if that is past the limit."""
        result = sizing.result_size(size, self.scale, width, height)
        reach = math.prod(self._passes(size, result))
        check_pixels([max(result, (size[0] * reach, size[1] * reach), key=math.prod)])
        return result

    def to_size(
        self, pixels: np.ndarray, size: Size, progress: Callable[[float], None] = lambda share: None
    ) -> np.ndarray:
        """Bring HWC uint8, uint16 or float32 to exactly `size`: passes of the network, then a resize for the rest.

        `progress` is told now and then what share of the work is done.
        """
        if pixels.dtype == np.float32 and not np.isfinite([pixels.min(), pixels.max()]).all():
            raise UsageError("the picture holds NaN or infinity; replace those values first")
        result, steps = pixels, self._passes(size_of(pixels), size)
        for step, stretch in zip(steps, sizing.stretches(steps), strict=True):
            result = channels.enlarge(result, channels.Network(self.engine(step), progress, *stretch))
        if size_of(result) != size:
            image = to_image(result)
            if result is pixels and not alpha.is_opaque(pixels):
                image = alpha.visible_colour(image).bandjoin(image[-1])
            result = to_array(resized(image, size))
        if result is pixels:
            return pixels.copy()
        if result.dtype == np.float32:
            np.clip(result, 0 if pixels.min() >= 0 else None, 1 if pixels.max() <= 1 else np.inf, out=result)
        return result

    def engine(self, scale: int) -> Engine:
        """The engine that runs the model's network for one of its own scales."""
        with self._lock:
            if scale not in self._engines:
                self._engines[scale] = self._load(self._models[scale])
            return self._engines[scale]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model's weights, whatever their file is called, and the precision asked for."""
        digest = hashlib.sha256(self._precision.encode())
        for source in self._models.values():
            digest.update(source if isinstance(source, bytes) else source.read_bytes())
        return digest.hexdigest()

    def _passes(self, size: Size, result: Size) -> tuple[int, ...]:
        # By the longer side, whose ratio is the least disturbed by rounding.
        return sizing.passes(max(result) / max(size), self._models)

    def _load(self, source: Path | bytes) -> Engine:
        loaded = load(source, device=self._device, threads=self._threads, precision=self._precision)
        if loaded.fallback:
            logging.getLogger("leanpix").warning(loaded.fallback)
        return loaded


def _checked(image: np.ndarray) -> np.ndarray:
    """A caller's array as contiguous HWC uint8, uint16 or float32."""
    if image.ndim not in (2, 3) or not image.size or (image.ndim == 3 and image.shape[2] > 4):
        raise UsageError(f"expected height x width, or height x width x 1 to 4 channels, not the shape {image.shape}")
    if image.dtype.kind == "f":
        pixels = np.ascontiguousarray(image, np.float32)
    elif image.dtype.kind == "u" and image.itemsize <= 2:
        pixels = np.ascontiguousarray(image, image.dtype.newbyteorder("="))
    else:
        raise UsageError(f"expected uint8, uint16 or floats from 0 to 1, not {image.dtype}")
    return np.atleast_3d(pixels)
