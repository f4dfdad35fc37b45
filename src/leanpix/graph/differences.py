"""How far apart two outputs of onnxruntime are."""

from typing import Any

import numpy as np


def flatten(output: Any) -> np.ndarray:
    """The numbers in a tensor, a sequence or a map, in a row."""
    if isinstance(output, list | dict):
        parts = output.values() if isinstance(output, dict) else output
        return np.concatenate([np.zeros(0), *map(flatten, parts)])
    array = np.ravel(() if output is None else output)
    if array.dtype.kind in "OUS":
        return np.array([hash(item) % 2**20 for item in array], float)
    return array if array.dtype == np.float32 else array.astype(float)


def mismatch(want: Any, got: Any) -> str | None:
    def form(output: Any) -> str:
        if isinstance(output, list):
            return f"a sequence of ({', '.join(map(form, output))})"
        return f"{output.dtype} {list(output.shape)}" if isinstance(output, np.ndarray) else type(output).__name__

    return None if form(want) == form(got) else f"{form(got)} instead of {form(want)}"


def peak(values: np.ndarray) -> float:
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    return largest if np.isfinite(largest) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def gaps(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Absolute differences: 0 where both are NaN or the same infinity, and infinite where only one is."""
    if want.shape != got.shape:
        return np.array([np.inf])
    with np.errstate(all="ignore"):
        apart = np.abs(want - got)
    if np.isnan(apart.max(initial=0)):
        apart = np.where(np.isnan(apart), np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.inf), apart)
    return apart
