"""A plan's weights and formulas in the form that the kernels read. Nothing here depends on the picture's size."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from leanpix.engine.cuda import raw
from leanpix.engine.cuda.formats import VECTOR_BYTES, Format, choose_formats, readings, round_up
from leanpix.engine.cuda.kernels import Term
from leanpix.engine.plan import RESULT, Channels, Conv, Formula, Mask, Plan, Step, gate_of, single, walk

WIDEST_BLOCK = 64  # channels; rows of weights and constants are padded to it, so that kernels load them unmasked
_SLICE_BYTES = (128, 64, 32)  # of one pixel, for one matrix product; tensor cores take at least 16 values
_SLICE_OVERHEAD = 16  # a turn of the loop is taken to cost as much as this many columns


@dataclass(frozen=True)
class PackedFormula:
    """An epilogue as lines, with a table of its per-channel constants and the maps that it reads."""

    terms: tuple[Term, ...]
    constants: torch.Tensor | None
    operands: list[Step]


@dataclass(frozen=True)
class PackedConv:
    """For each source a matrix [out, taps x channels] of the source's type, which is the weight divided by `factor`."""

    window: raw.Window
    weights: list[torch.Tensor]
    bias: torch.Tensor
    factor: float
    masks: list[Mask]  # those whose neighbourhoods it consults


class Packed:
    """A plan on a device, in half precision or in float32 throughout."""

    def __init__(self, plan: Plan, half: bool, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.formats = choose_formats(plan, half)
        readers = {reader: step for step in plan.steps for reader in readings(step)}
        rows = {reader: round_up(self.formats[step].stride, WIDEST_BLOCK) for reader, step in readers.items()}
        self.formulas = {step: self._formula(step, rows[step]) for step in readers}
        self.convs = {step: self._conv(step, rows[step]) for step in readers if isinstance(step, Conv)}

    def upload(self, array: np.ndarray, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype).to(self.device)

    def _formula(self, step: Step, rows: int) -> PackedFormula:
        lines, operands = {id(RESULT): 0}, step.operands
        terms: list[Term] = []
        constants: list[np.ndarray] = []
        for part in walk(step.epilogue):
            if isinstance(part, Formula):
                terms.append(Term(part.operation, lines[id(part.operands[0])], lines[id(part.operands[-1])]))
            elif isinstance(part, Step):
                stride = self.formats[part].stride
                terms.append(
                    Term("operand", operands.index(part), stride, part.height is not single, part.channels > 1)
                )
            elif not isinstance(part, np.ndarray):
                continue
            elif (part == part[0]).all() and np.isfinite(part[0]):
                terms.append(Term("number", float(part[0])))
            else:
                terms.append(Term("constants", len(constants) * rows))
                constants.append(np.pad(part, (0, rows - len(part)), "edge"))
            lines[id(part)] = len(terms)
        return PackedFormula(tuple(terms), self.upload(np.stack(constants)) if constants else None, operands)

    def _conv(self, conv: Conv, rows: int) -> PackedConv:
        # A power of two brings the largest weight to about 1,000, clear of both ends of half precision's range.
        factor = 2.0 ** max(math.frexp(np.abs(conv.weight).max())[1] - 10, -100)
        blocks = np.split(conv.weight / factor, np.cumsum([source.count for source in conv.sources])[:-1], axis=1)
        masks: list[Mask] = []
        shapes, weights = [], []
        for source, block in zip(conv.sources, blocks, strict=True):
            form = self.formats[source.step]
            shape = _source_shape(conv, source, form)
            if (gate := gate_of(source.step)) and shape.start + shape.count > form.filled:
                masks += [gate.mask] * (gate.mask not in masks)
                shape = replace(shape, neighbours=1 + 2 * len(conv.sources) + masks.index(gate.mask))
            shapes.append(shape)
            weights.append(self.upload(_matrix(block, source, shape, rows), form.dtype))
        window = raw.Window(conv.kernel[0], conv.kernel[1], *conv.stride, conv.pad[1], conv.edge, tuple(shapes))
        return PackedConv(window, weights, self.upload(np.pad(conv.bias, (0, rows - conv.channels))), factor, masks)


def _source_shape(conv: Conv, source: Channels, form: Format) -> raw.Source:
    """The source widened to whole vectors, in the slices that waste least.

    In a merge it gets two or more: Triton pipelines only loops, and lone slices would all wait in registers.
    """
    vector, taps = VECTOR_BYTES // form.dtype.itemsize, math.prod(conv.kernel)
    start = source.start // vector * vector
    count = round_up(source.stop, vector) - start
    sizes = [size // form.dtype.itemsize for size in _SLICE_BYTES if size // form.dtype.itemsize >= 16]
    if len(conv.sources) > 1:
        sizes = [size for size in sizes if size < taps * count] or sizes[-1:]
    size = min(sizes, key=lambda size: -(-taps * count // size) * (size + _SLICE_OVERHEAD))
    return raw.Source(form.stride, start, count, vector, round_up(taps * count, size), size, form.filled, 0)


def _matrix(weight: np.ndarray, source: Channels, shape: raw.Source, rows: int) -> np.ndarray:
    """[out, in, height, width] as [rows, depth], with zeros for all that was added to fill vectors and slices."""
    widening = source.start - shape.start, shape.start + shape.count - source.stop
    matrix = np.pad(weight.transpose(0, 2, 3, 1), [(0, 0), (0, 0), (0, 0), widening]).reshape(len(weight), -1)
    return np.pad(matrix, [(0, rows - len(matrix)), (0, shape.depth - matrix.shape[1])])
