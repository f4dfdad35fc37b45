"""Runs upscaling networks given as ONNX, and skips the work that their masks switch off."""

from leanpix.engine.loading import load
from leanpix.engine.running import Engine
from leanpix.engine.trace import LayerWork, Trace

__all__ = ["Engine", "LayerWork", "Trace", "load"]
