"""The GPU back end: a plan as Triton kernels. Importing it needs the `cuda` extra."""

from leanpix.engine.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
