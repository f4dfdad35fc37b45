"""Inputs to verify on: noise, something like a picture, and the user's own samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import onnx_ir as ir

from leanpix.errors import LeanpixError

Feed = dict[str, np.ndarray]
Sample = str | PathLike[str] | np.ndarray | Mapping[str, np.ndarray]
_LARGEST_SAMPLE_SIDE = 1024


@dataclass(frozen=True)
class Input:
    """An input to feed. A size is None where it is free."""

    name: str
    dtype: np.dtype
    sizes: tuple[int | None, ...]
    symbols: tuple[str | None, ...]

    @classmethod
    def of(cls, value: ir.Value) -> "Input":
        """An input of unknown rank is taken for a colour picture."""
        if not isinstance(value.type, ir.TensorType) or value.dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
            raise LeanpixError(f"its input {value.name!r} is not a tensor of numbers")
        declared = (1, 3, None, None) if value.shape is None else value.shape.dims
        sizes = tuple(size if isinstance(size, int) and size > 0 else None for size in declared)
        symbols = tuple(getattr(size, "value", None) for size in declared)
        return cls(value.name or "", value.type.dtype.numpy(), sizes, symbols)

    @property
    def channel_axis(self) -> int | None:
        """Where a picture would have its channels; None if this has too few or too many axes to be one."""
        if len(self.sizes) not in (3, 4):
            return None
        first, last = self.sizes[-3], self.sizes[-1]
        is_last = last is not None and last <= 4 and (first is None or first > 4)
        return len(self.sizes) - (1 if is_last else 3)

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether an array of this shape can be fed."""
        return len(shape) == len(self.sizes) and all(a in (None, b) for a, b in zip(self.sizes, shape, strict=True))


def choose_shapes(inputs: Sequence[Input], batch: int, height: int, width: int) -> dict[str, tuple[int, ...]]:
    """A size for each free one. Those of different inputs that share a name get the same."""
    agreed: dict[str, int] = {}
    shapes = {}
    for entry in inputs:
        count = len(entry.sizes)
        guesses = [batch, *[height] * (count - 2), width][:count]
        if entry.channel_axis == count - 1:
            guesses[-2] = width
        elif count == 4:
            guesses[1] = 3
        shape = tuple(
            size or agreed.get(symbol or "", guess)
            for size, symbol, guess in zip(entry.sizes, entry.symbols, guesses, strict=True)
        )
        agreed |= {symbol: size for symbol, size in zip(entry.symbols, shape, strict=True) if _is_a_name(symbol)}  # type: ignore[misc]
        shapes[entry.name] = shape
    return shapes


def _is_a_name(symbol: str | None) -> bool:
    return symbol is not None and symbol.isidentifier() and symbol != "None"


def noise(entry: Input, shape: Sequence[int], generator: np.random.Generator) -> np.ndarray:
    """Standard normal numbers. Wide integers are usually indices or counts, and get 0 and 1."""
    if entry.dtype.kind in "iu" and entry.dtype.itemsize == 1:
        return generator.integers(0, 256, shape).astype(entry.dtype)
    if entry.dtype.kind in "iub":
        return np.asarray(generator.integers(0, 2, shape)).astype(entry.dtype)
    return np.asarray(generator.standard_normal(tuple(shape), np.float32)).astype(entry.dtype, copy=False)


def picture(entry: Input, shape: Sequence[int], generator: np.random.Generator, white: float = 1) -> np.ndarray:
    """Gradients, flat patches, sharp edges and rows of marks like print, from 0 to `white`."""
    axis = entry.channel_axis
    if entry.dtype.kind in "iub" and (axis is None or entry.dtype.itemsize > 1):
        return noise(entry, shape, generator)
    if axis is None:
        return np.asarray(generator.random(tuple(shape)) * white).astype(entry.dtype)
    *batch, height, width = (size for place, size in enumerate(shape) if place != axis)
    planes = (*batch, shape[axis], 1, 1)
    rows, columns = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    shades = generator.random((9, *planes), np.float32)
    image = shades[0] * rows.astype(np.float32) * 0.5 + shades[1] * columns.astype(np.float32) * 0.5
    for shade, (y, x, radius) in zip(shades[2:], generator.random((7, 3)), strict=True):
        np.copyto(image, shade, where=(rows - y) ** 2 + (columns - x) ** 2 < (0.05 + radius / 5) ** 2)
    page = image[..., height * 5 // 8 : height * 7 // 8, width // 8 : width * 7 // 8]
    marks = generator.random((page.shape[-2] // 2 + 1, page.shape[-1] // 2 + 1)) < 0.45
    marks[np.arange(len(marks)) % 10 > 5] = False
    page[...] = ~marks.repeat(2, 0).repeat(2, 1)[: page.shape[-2], : page.shape[-1]]
    return _as_pixels(np.moveaxis(image, -3, axis), entry, white)


def _as_pixels(image: np.ndarray, entry: Input, white: float) -> np.ndarray:
    if entry.dtype.kind in "iu":
        image = (image * 255).round().astype(np.int16) - (128 if entry.dtype == np.int8 else 0)
        return np.ascontiguousarray(image, entry.dtype)
    return np.ascontiguousarray(image * white, entry.dtype)


def sample_feeds(sample: Sample, inputs: Sequence[Input]) -> Iterator[tuple[str, Feed]]:
    """What a sample gives the inputs, with a phrase for it. A picture is fed as 0 to 1, then as 0 to 255."""
    if isinstance(sample, np.ndarray | Mapping):
        yield "your array", _match("the sample", sample, inputs)
        return
    path = Path(sample)
    if path.suffix.lower() not in (".npy", ".npz"):
        for white in (1, 255):
            yield f"{path.name} (0 to {white})", _read_picture(path, inputs, white)
        return
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, BadZipFile) as error:
        raise LeanpixError(f"{path}: not a NumPy file of plain arrays") from error
    yield path.name, _match(str(path), arrays, inputs)


def _match(origin: str, arrays: np.ndarray | Mapping[str, np.ndarray], inputs: Sequence[Input]) -> Feed:
    by_name = {entry.name: entry for entry in inputs}
    if isinstance(arrays, np.ndarray):
        arrays = {"": arrays}
    if len(inputs) == len(arrays) == 1:
        arrays = {inputs[0].name: next(iter(arrays.values()))}
    if not arrays or set(arrays) - set(by_name):
        raise LeanpixError(f"{origin}: give an .npz file whose arrays are named as the inputs: {', '.join(by_name)}")
    feed = {}
    for name, given in arrays.items():
        entry, array = by_name[name], np.asarray(given)
        if array.ndim == len(entry.sizes) - 1:
            array = array[None]
        if not entry.fits(array.shape) or array.dtype.kind not in "biuf":
            wanted = [size or "any" for size in entry.sizes]
            raise LeanpixError(f"{origin}: {name!r} takes numbers of shape {wanted}, not {list(np.shape(given))}")
        feed[name] = np.asarray(array, entry.dtype, order="C")
    return feed


def _read_picture(path: Path, inputs: Sequence[Input], white: float) -> Feed:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise LeanpixError(f"{path}: not a picture that can be read, nor an .npy or .npz file") from error
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    shrink = max(1, max(image.size) / _LARGEST_SAMPLE_SIDE)
    # Most networks with free sizes still need a multiple of their total stride.
    width, height = (max(1, round(side / shrink / 64)) * 64 for side in image.size)
    shapes, feed = choose_shapes(inputs, 1, height, width), {}
    for entry in inputs:
        shape, axis = shapes[entry.name], entry.channel_axis
        if axis is not None and (mode := {1: "L", 3: "RGB", 4: "RGBA"}.get(shape[axis])):
            *_, rows, columns = (size for place, size in enumerate(shape) if place != axis)
            pixels = np.atleast_3d(np.asarray(image.convert(mode).resize((columns, rows)), np.float32)) / 255
            planes = np.moveaxis(pixels, -1, axis - len(shape))
            feed[entry.name] = _as_pixels(np.broadcast_to(planes, shape), entry, white)
    if not feed:
        raise LeanpixError(f"{path}: no input of the model is a picture; give an .npy or .npz file")
    return feed
