"""From an ONNX file to an engine: plan it and choose a back end."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from leanpix.engine.plan import Plan, Unsupported
from leanpix.engine.probing import model_range, with_safe_precision
from leanpix.engine.running import Engine
from leanpix.errors import LeanpixError, UsageError, require_extra, unknown_name

if TYPE_CHECKING:
    import onnx

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "float32", "int16")


def load(model: Path | bytes, device: str = "cpu", threads: int | None = None, precision: str = "auto") -> Engine:
    """An engine for an ONNX model. It uses at most `threads` of the CPUs that the process may run on.

    `precision` is that of the CPU's products. `auto` takes 16-bit integers for 8-bit pictures, where they are faster.
    """
    from leanpix.engine import model_file

    for kind, choice, known in (("device", device, DEVICES), ("precision", precision, PRECISIONS)):
        if choice not in known:
            raise unknown_name(kind, choice, known)
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    threads = min(threads or usable_cpus(), usable_cpus())
    name = str(model) if isinstance(model, Path) else "the model"
    proto = model_file.read(model, name)
    try:
        plan = _plan(proto)
    except Unsupported as error:
        if device == "cuda":
            raise LeanpixError(f"{name} cannot run on the GPU: the engine does not plan {error}") from None
        from leanpix.engine.fallback import Fallback

        fallback = Fallback(proto, name, threads)
        reason = f"{name} runs on onnxruntime, which is slower: the engine does not plan {error}"
        return Engine(fallback, fallback.scale, fallback.channels, fallback=reason)
    engine = _on_gpu(plan) if device == "cuda" else _on_cpu(plan, threads, precision)
    if model_file.is_ours(proto):
        return engine
    return with_safe_precision(replace(engine, model_range=model_range(plan)))


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _plan(model: "onnx.ModelProto") -> Plan:
    """Plan the model as it is or, if it is channels-last or has functions, as the optimizer leaves it."""
    from leanpix.engine.planner import make_plan

    try:
        return make_plan(model)
    except Unsupported as error:
        if not model.functions and all(node.op_type != "Transpose" for node in model.graph.node):
            raise
        from leanpix.graph.optimizer import optimize

        try:
            return make_plan(optimize(model, io="nchw").model)
        except LeanpixError:
            raise error from None
        except Unsupported as later:
            raise Unsupported(f"{later} in its optimized form") from None


def _on_gpu(plan: Plan) -> Engine:
    require_extra("cuda", "--device cuda", "torch", "triton")
    from leanpix.engine.cuda import CudaBackend

    return Engine(CudaBackend(plan), plan.scale, plan.store.channels, plan)


def _on_cpu(plan: Plan, threads: int, precision: str) -> Engine:
    from leanpix.engine.cpu import host
    from leanpix.engine.cpu.backend import CpuBackend

    if precision == "int16" and not host.HAS_INT16:
        raise LeanpixError("precision int16 needs a CPU with AVX2; use auto")
    backend = CpuBackend(plan, threads, integers=precision == "int16")
    coarse = CpuBackend(plan, threads, integers=True) if precision == "auto" and host.FAST_INT16 else None
    return Engine(backend, plan.scale, plan.store.channels, plan, coarse_backend=coarse)
