"""The arithmetic of ONNX's Resize, for one axis. Every lowering, and the upscaling engine, starts from here.

Whatever its mode, a Resize is separable and linear: along each axis, out[o] = sum of weight[o, k] * in[index[o, k]].
`taps` gives those two tables, `matrix` writes them out densely, and `periodic` finds the short filter that they repeat.
Coordinates are worked out in float32, step by step as onnxruntime does, since a nearest pixel can hang on the last bit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

Taps = tuple[np.ndarray, np.ndarray]
Border = Literal["edge", "rescale"]
"""A read beyond the end takes the edge pixel, or is dropped while the other weights grow to make up for it."""

_HALF = np.float32(0.5)
_TIE = 1e-6  # onnxruntime takes a coordinate this close to the middle of two pixels for a tie
_LONGEST_PERIOD = 64


@dataclass(frozen=True)
class Sampling:
    """How a Resize reads its input. The fields are named and defaulted as ONNX's attributes.

    `nearest_mode="simple"` is the rule of Upsample and opset 10: round down to enlarge and up to shrink.
    """

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0


@dataclass(frozen=True, eq=False)
class Periodic:
    """Taps that repeat: out[up * i + phase] = sum over k of kernel[phase, k] * in[down * i + k - before]."""

    kernel: np.ndarray
    down: int
    before: int

    @property
    def up(self) -> int:
        return self.kernel.shape[0]

    @property
    def after(self) -> int:
        """How far the last step reads past the end of an input that `down` divides."""
        return self.kernel.shape[1] - self.before - self.down

    def reads(self, size_out: int) -> Taps:
        """The same as two tables, whose positions may lie beyond either end of the input."""
        step, phase = np.divmod(np.arange(size_out), self.up)
        return self.down * step[:, None] + np.arange(self.kernel.shape[1]) - self.before, self.kernel[phase]

    def taps(self, size_in: int, size_out: int, border: Border = "edge") -> Taps:
        """The same, with every position within the input."""
        return _bordered(*self.reads(size_out), size_in, border)


def taps(
    sampling: Sampling, size_in: int, size_out: int, scale: float | None = None, roi: tuple[float, float] = (0, 1)
) -> Taps:
    """The input positions (int64, within the axis) and weights (float64) of each output position, both [size_out, k].

    `scale` is the node's entry in `scales`; leave it out for a node with `sizes`. A position that `tf_crop_and_resize`
    puts outside the input has no weight at all: it takes the node's `extrapolation_value`.
    """
    index, weight = _unclamped(sampling, size_in, size_out, scale, roi)
    rescaled = sampling.exclude_outside and sampling.mode != "nearest"
    return _bordered(index, weight, size_in, "rescale" if rescaled else "edge")


def matrix(index: np.ndarray, weight: np.ndarray, size_in: int) -> np.ndarray:
    """Taps as the [size_out, size_in] matrix that multiplies the axis."""
    dense = np.zeros((len(index), size_in))
    np.add.at(dense, (np.arange(len(index))[:, None], index), weight)
    return dense


def periodic(sampling: Sampling, scale: float) -> Periodic | None:
    """The filter that the taps repeat in the middle of an axis, if the scale is a small fraction.

    Whether it also holds at the ends, and at a given size, is for `same_taps` to say.
    """
    ratio = Fraction(float(scale)).limit_denominator(_LONGEST_PERIOD)
    up, down = ratio.numerator, ratio.denominator
    if not 0 < up <= _LONGEST_PERIOD or np.float32(up / down) != np.float32(scale):
        return None
    index, weight = _unclamped(sampling, 2 * down, 2 * up, scale, (0, 1))
    index, weight = index[:up], np.where(np.abs(weight[:up]) < 1e-6, 0, weight[:up])
    first, last = index[weight != 0].min(initial=0), index[weight != 0].max(initial=0)
    return Periodic(matrix((index - first).clip(0, last - first), weight, last - first + 1), down, int(-first))


def same_taps(one: Taps, other: Taps) -> bool:
    """Whether two sets of taps are the same matrix, but for the float32 rounding of their coordinates."""
    index, weight = np.hstack([one[0], other[0]]), np.hstack([one[1], -other[1]])
    offset = index - index.min(axis=1, keepdims=True)
    if offset.max() > 4 * index.shape[1]:  # far apart, and too wide to write out
        return False
    rounding = 4 * np.spacing(np.float32(index.max() + 2))
    return bool(np.abs(matrix(offset, weight, offset.max() + 1)).max() <= min(rounding, 0.01))


def _bordered(index: np.ndarray, weight: np.ndarray, size_in: int, border: Border) -> Taps:
    if border == "rescale":
        weight = _normalized(weight * ((index >= 0) & (index < size_in)))
    return index.clip(0, size_in - 1), weight


def _unclamped(sampling: Sampling, size_in: int, size_out: int, scale: float | None, roi: tuple[float, float]) -> Taps:
    factor = np.float32(size_out) / np.float32(size_in) if scale is None else np.float32(scale)
    if factor == 1 or (sampling.antialias and size_in == size_out):
        return np.arange(size_out)[:, None], np.ones((size_out, 1))
    at = _coordinates(sampling.coordinate_transformation_mode, size_in, size_out, factor, roi)
    if sampling.mode == "nearest":
        rule = sampling.nearest_mode
        rounded = _ROUNDINGS[("ceil" if factor < 1 else "floor") if rule == "simple" else rule](at)
        index, weight = rounded.astype(np.int64)[:, None], np.ones((size_out, 1))
    else:
        index, weight = _filtered(sampling, at.astype(np.float64), float(factor))
    if sampling.coordinate_transformation_mode == "tf_crop_and_resize":
        weight[(at < 0) | (at > size_in - 1)] = 0
    return index, weight


def _coordinates(rule: str, size_in: int, size_out: int, scale: np.float32, roi: tuple[float, float]) -> np.ndarray:
    """Where each output position lies on the input axis."""
    out = np.arange(size_out, dtype=np.float32)
    span_in, span_out = np.float32(size_in - 1), np.float32(size_out - 1)
    start, end = np.float32(roi[0]), np.float32(roi[1])
    match rule:
        case "asymmetric":
            return out / scale
        case "tf_half_pixel_for_nn":
            return (out + _HALF) / scale
        case "align_corners" | "pytorch_half_pixel" if size_out == 1:
            return out
        case "half_pixel" | "pytorch_half_pixel":
            return (out + _HALF) / scale - _HALF
        case "half_pixel_symmetric":
            offset = np.float32(size_in / 2) * (1 - np.float32(size_out) / (scale * np.float32(size_in)))
            return (offset + (out.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "align_corners":
            return out * span_in / span_out
        case "tf_crop_and_resize" if size_out == 1:
            return out + _HALF * (start + end) * span_in
        case "tf_crop_and_resize":
            return start * span_in + out * (end - start) * span_in / span_out
    raise ValueError(f"unknown coordinate_transformation_mode {rule!r}")


_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at.astype(np.float64) + 0.5 + _TIE),
}


def _filtered(sampling: Sampling, at: np.ndarray, scale: float) -> Taps:
    """Linear or cubic taps. To shrink with antialiasing, the filter is stretched by 1 / scale."""
    stretch = min(scale, 1) if sampling.antialias else 1
    reach = int(np.ceil((2 if sampling.mode == "cubic" else 1) / stretch))
    index = np.floor(at).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    x = np.abs(index - at[:, None]) * stretch
    if sampling.mode != "cubic":
        return index, _normalized(np.maximum(1 - x, 0))
    a = sampling.cubic_coeff_a
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return index, _normalized(np.where(x <= 1, near, np.where(x < 2, far, 0)))


def _normalized(weight: np.ndarray) -> np.ndarray:
    total = weight.sum(axis=1, keepdims=True)
    return weight / np.where(total == 0, 1, total)
