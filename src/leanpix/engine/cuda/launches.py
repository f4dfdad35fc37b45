"""Writes one piece of a picture down as kernel launches over buffers that do not exist yet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton

from leanpix.engine.cuda import kernels, raw, strips
from leanpix.engine.cuda.arena import Buffer, Layout, Part
from leanpix.engine.cuda.formats import round_up
from leanpix.engine.cuda.kernels import Block, Target
from leanpix.engine.cuda.packing import WIDEST_BLOCK, Packed, PackedFormula
from leanpix.engine.plan import Conv, Load, Mask, Mean, Resample, Shuffle, Step, gate_of, single

_SUMMING_PROGRAMS = 1024  # enough to fill any card
_COUNTER = 4  # int32 values set aside for each counter, which keeps all of them aligned alike

ChooseBlock = Callable[[str, int, int, int], Block]
"""(kind of launch, height, width, channels) -> block. The kinds are half conv, float conv, mask and map."""


def card_block(kind: str, height: int, width: int, channels: int) -> Block:
    """Blocks for four warps, the same at any size, with which no kernel spills registers on sm_80 or sm_90."""
    if kind == "mask":
        return Block(16, 32, 1)
    channels = min(triton.next_power_of_2(channels), WIDEST_BLOCK)
    if kind == "map":
        return Block(4, min(1024 // channels, 64), channels)
    crowded = kind == "float conv" and channels == WIDEST_BLOCK  # float32 is multiplied as two parts, in registers
    return Block(4 if crowded else 8, 16, max(channels, 16))


def interpreter_block(kind: str, height: int, width: int, channels: int) -> Block:
    """The interpreter spends its time on each program and not on each value, so it gets few large ones."""
    rows, columns = (min(max(triton.next_power_of_2(size), 4), 64) for size in (height, width))
    return card_block(kind, height, width, channels)._replace(rows=min(rows, 32), columns=columns)


class Picture(NamedTuple):
    """What the launches depend on of a picture."""

    height: int
    width: int
    dtype: torch.dtype
    white: float


@dataclass(frozen=True)
class Launch:
    """One call of a kernel. Among its arguments, alone or in plain tuples, Parts stand for pointers."""

    name: str
    kernel: Any
    grid: tuple[int, int]
    arguments: dict[str, Any]

    def buffers(self) -> Iterator[Buffer]:
        for value in self.arguments.values():
            yield from (each.buffer for each in (value if type(value) is tuple else [value]) if isinstance(each, Part))


class _List(NamedTuple):
    """A mask's pixels on or off it, and how many they are."""

    pixels: Part
    length: Part


class Draft:
    """The launches of a piece, and its `layout` in memory.

    `inputs` are to be filled first: the picture's `picture_rows`, then each of `known`. `counters` must be zeroed.
    `outputs` then hold what the piece wanted, and the first counter whether a value overflowed half precision.
    """

    def __init__(self, packed: Packed, picture: Picture, piece: strips.Piece, choose_block: ChooseBlock) -> None:
        self.packed, self.picture, self.piece, self.choose_block = packed, picture, piece, choose_block
        plan = packed.plan
        self.height, self.width = plan.fit(picture.height, picture.width)
        self.rows = strips.rows_needed(plan, piece, self.height)
        loads = [self._picture_rows(rows) for step, rows in self.rows.items() if isinstance(step, Load)] or [range(1)]
        self.picture_rows = range(min(rows.start for rows in loads), max(rows.stop for rows in loads))
        self.samples = Buffer(self.picture_rows, picture.width * plan.store.channels, picture.dtype)
        self.counters = Buffer(range(1 + 2 * len(plan.masks)), _COUNTER, torch.int32)
        self.maps = {step: self._buffer(step, rows) for step, rows in self.rows.items()}
        self.lists: dict[Step, list[_List]] = {}
        self.known = [step for step in self.rows if step in piece.known]
        self.launches = [launch for step in self.rows if step not in piece.known for launch in self._launches(step)]
        self.inputs = [self.samples.whole, *(self.maps[mean].whole for mean in self.known)]
        self.outputs = [
            self.maps[step].part(rows) if isinstance(step, Mask) else self.maps[step].whole
            for step, rows in piece.wanted.items()
        ]
        ends = [[self.counters, *(part.buffer for part in parts)] for parts in (self.inputs, self.outputs)]
        self.layout = Layout([ends[0], *(launch.buffers() for launch in self.launches), ends[1]])

    def _picture_rows(self, rows: range) -> range:
        return range(min(rows.start, self.picture.height - 1), min(rows.stop, self.picture.height))

    def _buffer(self, step: Step, rows: range) -> Buffer:
        """The step's map. The Store is fused into the step before it, whose map is therefore the result."""
        plan, form = self.packed.plan, self.packed.formats[step]
        if step is plan.store.source:
            block, picture = plan.store.block, self.picture
            rows = range(rows.start * block, min(rows.stop * block, picture.height * plan.scale))
            return Buffer(rows, picture.width * plan.scale * plan.store.channels, picture.dtype)
        if isinstance(step, Mask):
            return Buffer(rows, step.width(self.width), torch.int16)
        return Buffer(rows, step.width(self.width) * form.stride, form.dtype)

    def _counter(self, index: int) -> Part:
        return self.counters.part(range(index, index + 1))

    def _launches(self, step: Step) -> list[Launch]:
        if isinstance(step, Mask):
            return [self._mask(step)]
        if isinstance(step, Mean):
            return self._mean(step)
        form, gate = self.packed.formats[step], gate_of(step)
        if gate is None:
            return [self._step(step, step, step.channels, form.stride)]
        on, off = self.lists[gate.mask]
        launches = [self._step(step, step, step.channels, form.stride, on)]
        if form.filled:
            launches.append(
                self._step(step, (gate.narrow or step) if gate.dense else None, gate.dense, form.filled, off)
            )
        return launches

    def _step(self, step: Step, maker: Step | None, channels: int, written: int, listed: _List | None = None) -> Launch:
        """Fill the first `channels` of the step's map with what `maker` computes, and zeros up to `written`."""
        plan, rows, width = self.packed.plan, self.rows[step], step.width(self.width)
        formula = self.packed.formulas[maker] if maker else PackedFormula((), None, [])
        covered = listed.pixels.rows if listed else rows
        block = self.choose_block(self._kind(maker), len(covered), width, written)
        target = Target(self.packed.formats[step].stride, written, channels < round_up(written, block.channels))
        if step is plan.store.source:
            target = Target(plan.store.channels, step.channels, channels < step.channels, plan.store.block)
        arguments = {
            "operands": tuple(
                self.maps[each].whole if each.height is single else self.maps[each].part(rows)
                for each in formula.operands
            ),
            "constants_ptr": formula.constants,
            "target_ptr": self.maps[step].whole,
            "overflow_ptr": self._counter(0),
            "pixels_ptr": listed and listed.pixels,
            "count_ptr": listed and listed.length,
            "height": len(rows),
            "width": width,
            "channels": channels,
            "first_pixel": (rows.start - covered.start) * width,
            "picture_height": len(self.maps[step].rows),
            "picture_width": self.picture.width * plan.scale,
            "white": self.picture.white,
            "FORMULA": formula.terms,
            "TARGET": target,
            "BLOCK": block,
        }
        grid = _patches(len(covered), width, block), triton.cdiv(target.written, block.channels)
        return Launch((maker or step).name, kernels.step_kernel, grid, arguments | self._raw(maker, rows))

    def _kind(self, step: Step | None) -> str:
        if not isinstance(step, Conv):
            return "map"
        in_half = all(self.packed.formats[source.step].dtype == torch.float16 for source in step.sources)
        return "half conv" if in_half else "float conv"

    def _raw(self, step: Step | None, rows: range) -> dict[str, Any]:
        """The arguments that say how a step's raw result is computed."""
        if isinstance(step, Load):
            shape = raw.Cells(step.channels, 1, step.channels)
            size = len(self.picture_rows), self.picture.width
            shift = rows.start - self.picture_rows.start
            return _raw(raw.shuffle, shape, [self.samples.whole], size, shift, 1 / self.picture.white)
        if step is None or not step.sources:
            return _raw(None, None, [], (0, 0))
        read, stride = strips.rows_read(step, rows, self.height), self.packed.formats[step.source].stride
        sources = [self.maps[source.step].part(read) for source in step.sources]
        size = len(read), step.source.width(self.width)
        if isinstance(step, Conv):
            conv = self.packed.convs[step]
            pairs = [each for pair in zip(sources, conv.weights, strict=True) for each in pair]
            inputs = [conv.bias, *pairs, *(self.maps[mask].part(rows) for mask in conv.masks)]
            shift = rows.start * step.stride[0] - step.pad[0] - read.start
            return _raw(raw.convolve, conv.window, inputs, size, shift, conv.factor)
        if isinstance(step, Shuffle):
            shape = raw.Cells(stride, step.block, step.channels)
            return _raw(raw.shuffle, shape, sources, size, rows.start - read.start * step.block)
        assert isinstance(step, Resample)
        positions, weights = strips.row_taps(step, rows, self.height)
        axes = [
            ((positions - read.start).clip(0, len(read) - 1), weights),
            step.columns(size[1], step.width(self.width)),
        ]
        upload = self.packed.upload
        tables = [each for where, weight in axes for each in (upload(where, torch.int32), upload(weight))]
        taps = raw.Taps(stride, axes[0][0].shape[1], axes[1][0].shape[1], step.maximum)
        return _raw(raw.resample, taps, sources + tables, size)

    def _mask(self, mask: Mask) -> Launch:
        rows, width = self.rows[mask], mask.width(self.width)
        read, first = strips.rows_read(mask, rows, self.height), 1 + 2 * len(self.lists)
        on, off = self.lists[mask] = [
            _List(Buffer(rows, width, torch.int32).whole, self._counter(first + side)) for side in (0, 1)
        ]
        block = self.choose_block("mask", len(rows), width, 1)
        arguments = {
            "source_ptr": self.maps[mask.source].part(read),
            "neighbours_ptr": self.maps[mask].whole,
            "on_ptr": on.pixels,
            "on_count_ptr": on.length,
            "off_ptr": off.pixels,
            "off_count_ptr": off.length,
            "height": len(rows),
            "width": width,
            "source_width": mask.source.width(self.width),
            "shift": rows.start - read.start * strips.magnification(mask),
            "STRIDE": self.packed.formats[mask.source].stride,
            "SHUFFLE": mask.block,
            "CELL": mask.cell,
            "BLOCK": block,
        }
        return Launch(mask.name, kernels.mask_kernel, (_patches(len(rows), width, block), 1), arguments)

    def _mean(self, mean: Mean) -> list[Launch]:
        """The Mean, or the share of it that a strip of its source adds."""
        height, width = mean.source.height(self.height), mean.source.width(self.width)
        rows, stride = self.piece.wanted.get(mean, range(height)), self.packed.formats[mean.source].stride
        block = self.choose_block("map", len(rows), width, stride)
        programs = min(triton.cdiv(len(rows) * width, block.rows * block.columns), _SUMMING_PROGRAMS)
        sums = Buffer(range(programs), stride, torch.float32).whole
        return [
            Launch(
                mean.name,
                kernels.sum_kernel,
                (len(target.rows), triton.cdiv(stride, block.channels)),
                dict(source_ptr=source, target_ptr=target, count=count, factor=factor, STRIDE=stride, BLOCK=block),  # noqa: C408
            )
            for source, target, count, factor in [
                (self.maps[mean.source].part(rows), sums, len(rows) * width, 1.0),
                (sums, self.maps[mean].whole, programs, 1 / (height * width)),
            ]
        ]


def _patches(height: int, width: int, block: Block) -> int:
    return triton.cdiv(height, block.rows) * triton.cdiv(width, block.columns)


def _raw(
    function: Any, shape: Any, inputs: list[Any], size: tuple[int, int], shift: int = 0, factor: float = 1.0
) -> dict[str, Any]:
    return {
        "RAW": function,
        "SHAPE": shape,
        "inputs": tuple(inputs),
        "source_height": size[0],
        "source_width": size[1],
        "shift": shift,
        "factor": factor,
    }
