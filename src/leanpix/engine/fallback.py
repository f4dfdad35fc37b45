"""Runs on onnxruntime the models that have no plan, whatever their layout and whether or not their size is fixed."""

import itertools

import numpy as np
import onnx

from leanpix.engine.backend import Progress
from leanpix.engine.model_file import fed_inputs
from leanpix.errors import LeanpixError
from leanpix.runtime import open_session

MOST_PIXELS = 16_000_000  # onnxruntime holds whole maps: 256 bytes a pixel for each of 64 channels
_MULTIPLE = 64  # a size that windowed and U-shaped networks accept


class Fallback:
    """A `Backend` that also finds out the model's `scale` and `channels`, by running it."""

    def __init__(self, model: onnx.ModelProto, name: str, threads: int) -> None:
        fed = fed_inputs(model)[0]
        batch, *dims = (max(dim.dim_value, 0) for dim in fed.type.tensor_type.shape.dim)
        self._name, self._input = name, fed.name
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(fed.type.tensor_type.elem_type)
        self._channels_last = dims[0] not in (1, 3) and dims[2] in (1, 3)
        channels, *self._fixed = np.roll(dims, self._channels_last).tolist()
        self.channels = channels or 3
        if self.channels not in (1, 3) or batch > 1:
            raise LeanpixError(f"{name}: not an upscaling model, which takes one picture of 1 or 3 channels")
        try:
            self._session = open_session(model.SerializeToString(), optimized=True, threads=threads)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise LeanpixError(f"{name}: onnxruntime cannot load it: {error}") from None
        height, width = (size or _MULTIPLE for size in self._fixed)
        shape = self._call(np.zeros((height, width, self.channels), np.float32)).shape
        self.scale = shape[0] // height
        if shape != (self.scale * height, self.scale * width, self.channels) or not self.scale:
            raise LeanpixError(f"{name}: not an upscaling model: its output is no whole multiple of its input")

    def run(self, image: np.ndarray, result: np.ndarray, white: float, progress: Progress = None) -> None:
        if not all(self._fixed) and image.shape[0] * image.shape[1] > MOST_PIXELS:
            raise LeanpixError(
                f"{self._name} runs on onnxruntime, where the limit is {MOST_PIXELS // 10**6} megapixels"
            )
        for (rows, new_rows), (columns, new_columns) in itertools.product(*map(_windows, image.shape, self._fixed)):
            big = self._padded_call(image[rows, columns] / np.float32(white)) * white
            if result.dtype.kind == "u":
                big = np.clip(big + 0.5, 0, np.iinfo(result.dtype).max)
            target = result[
                rows.start * self.scale : rows.stop * self.scale, columns.start * self.scale : columns.stop * self.scale
            ]
            top, left = new_rows * self.scale, new_columns * self.scale
            target[top:, left:] = big[top : target.shape[0], left : target.shape[1]]

    def masks(self, image: np.ndarray, result: np.ndarray, white: float) -> list[np.ndarray]:
        self.run(image, result, white)
        return []

    def _padded_call(self, image: np.ndarray) -> np.ndarray:
        """Run at the picture's own size if the model takes that, and else with its edges repeated."""
        sizes = list(zip(image.shape, self._fixed, strict=False))
        if all(fixed in (0, size) for size, fixed in sizes):
            try:
                big = self._call(image)
                if big.shape[0] >= self.scale * image.shape[0] and big.shape[1] >= self.scale * image.shape[1]:
                    return big
            except LeanpixError:
                pass
        lacking = [(0, -size % (fixed or _MULTIPLE)) for size, fixed in sizes]
        return self._call(np.pad(image, [*lacking, (0, 0)], "edge"))

    def _call(self, image: np.ndarray) -> np.ndarray:
        fed = np.ascontiguousarray(image if self._channels_last else image.transpose(2, 0, 1), self._dtype)
        try:
            big = self._session.run(None, {self._input: fed[None]})[0]
        except Exception as error:
            raise LeanpixError(f"{self._name}: onnxruntime cannot run it: {error}") from None
        if np.ndim(big) != 4:
            raise LeanpixError(f"{self._name}: not an upscaling model: its output is no picture")
        return (big[0] if self._channels_last else big[0].transpose(1, 2, 0)).astype(np.float32, copy=False)


def _windows(size: int, fixed: int) -> list[tuple[slice, int]]:
    """Overlapping windows of a model's fixed size, each with the place in it from which its result is used."""
    if not fixed or size <= fixed:
        return [(slice(0, size), 0)]
    margin = fixed // 4
    starts = [*range(0, size - fixed, fixed - 2 * margin), size - fixed]
    return [(slice(start, start + fixed), margin if start else 0) for start in starts]
