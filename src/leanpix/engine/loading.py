"""From an ONNX file to an engine: plan it and choose a back end."""

import os
from pathlib import Path

import numpy as np

from leanpix.engine.backend import Backend
from leanpix.engine.plan import Plan, Unsupported
from leanpix.engine.trace import Trace, account
from leanpix.errors import LeanpixError, UsageError, require_extra, unknown_name

DEVICES = ("auto", "cpu", "cuda")
_WHITE = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0, np.dtype(np.float32): 1.0}


class Engine:
    """Upscales HWC pictures of `channels` channels by `scale`. It can be called from several threads.

    `fallback` is None, or a sentence that says why the model runs on onnxruntime.
    """

    def __init__(self, backend: Backend, scale: int, channels: int, plan: Plan | None, fallback: str | None) -> None:
        self.backend, self.scale, self.channels, self.plan, self.fallback = backend, scale, channels, plan, fallback
        self.model_range = 1.0

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """uint8, uint16 or float32 (0..1) in, the same out. Whole numbers are rounded and clipped; floats are not."""
        image, result, white = self._prepare(image)
        self.backend.run(image, result, white)
        return result

    def trace(self, image: np.ndarray) -> Trace:
        """The masks of a picture and the work that it takes. Both lists are empty for a model on onnxruntime."""
        if self.plan is None:
            return Trace([], [])
        return account(self.plan, self.backend.masks(*self._prepare(image)), *image.shape[:2])

    def _prepare(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        if image.ndim != 3 or image.shape[2] != self.channels or image.dtype not in _WHITE or not image.size:
            raise UsageError(
                f"the model takes a height x width x {self.channels} array of uint8, uint16 or float32, "
                f"not {image.shape} of {image.dtype}"
            )
        result = np.empty((image.shape[0] * self.scale, image.shape[1] * self.scale, self.channels), image.dtype)
        return np.ascontiguousarray(image), result, _WHITE[image.dtype] / self.model_range


def load(model: Path | bytes, device: str = "cpu", threads: int | None = None) -> Engine:
    """An engine for an ONNX model. By default it uses every CPU that the process may run on."""
    from leanpix.engine import model_file
    from leanpix.engine.planner import make_plan

    if device not in DEVICES:
        raise unknown_name("device", device, DEVICES)
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    threads = min(threads or usable_cpus(), usable_cpus())
    name = str(model) if isinstance(model, Path) else "the model"
    proto = model_file.read(model, name)
    try:
        plan = make_plan(proto)
    except Unsupported as error:
        if device == "cuda":
            raise LeanpixError(f"{name} cannot run on the GPU: the engine does not plan {error}") from None
        from leanpix.engine.fallback import Fallback

        fallback = Fallback(proto, name, threads)
        reason = f"{name} runs on onnxruntime, which is slower: the engine does not plan {error}"
        engine = Engine(fallback, fallback.scale, fallback.channels, None, reason)
    else:
        engine = Engine(_backend(plan, device, threads), plan.scale, plan.store.channels, plan, None)
    if not model_file.is_ours(proto):
        engine.model_range = _model_range(engine)
    return engine


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _backend(plan: Plan, device: str, threads: int) -> Backend:
    if device == "cuda":
        require_extra("cuda", "--device cuda", "torch", "triton")
        from leanpix.engine.cuda import CudaBackend

        return CudaBackend(plan)
    from leanpix.engine.cpu.backend import CpuBackend

    return CpuBackend(plan, threads)


def _model_range(engine: Engine) -> float:
    """255 for a network that was trained on 0..255, else 1. ONNX does not record which, so try both on a ramp."""
    ramp = np.linspace(0.1, 0.9, 16 * 16, dtype=np.float32).reshape(16, 16, 1).repeat(engine.channels, axis=2)
    errors = []
    for engine.model_range in (1.0, 255.0):
        shrunk = engine(ramp).reshape(16, engine.scale, 16, engine.scale, -1).mean(axis=(1, 3))
        errors.append(np.abs(shrunk - ramp).mean())
    return 255.0 if errors[1] < 0.02 < errors[0] else 1.0
