"""The one place that imports onnxruntime, whose Linux builds send telemetry unless told not to before they load."""

import os
from pathlib import Path
from typing import TypeAlias

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

Session: TypeAlias = onnxruntime.InferenceSession
_FATAL_ONLY = 4


def open_session(model: bytes | Path, *, optimized: bool = False, threads: int = 1) -> Session:
    """A CPU session that logs nothing. Unless `optimized`, it runs the graph exactly as written."""
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
