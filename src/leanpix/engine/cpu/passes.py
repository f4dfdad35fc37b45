"""A plan as passes, each the work of one kernel. Nothing here depends on the picture's size.

A gated Conv takes two passes over one map: the dense channels where the mask does not fill the tile, then all
channels where the mask touches it. The sparse channels of an untouched tile are neither computed nor stored.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from leanpix.engine import plan as steps
from leanpix.engine.cpu.host import BLOCK, FLOAT, LANES, LINE, VECTOR, vectors_for
from leanpix.engine.cpu.memory import Keeper
from leanpix.engine.cpu.packing import WINOGRAD_GAINS, pack, winograd_planes
from leanpix.engine.cpu.records import Kind, Tiles
from leanpix.engine.cpu.shapes import MERGE_SHAPES, WINDOW_SHAPES, WINOGRAD_ROWS, WINOGRAD_SHAPES
from leanpix.engine.plan import Channels, Conv, Mask, Plan, Step, gate_of

_BATCH_BYTES = 4096  # of one Winograd plane; measured on Zen 5
# Converting inputs to integers pays from this many outputs and inputs on; measured on Zen 5.
_INTEGERS_FROM = {Kind.WINOGRAD: LANES // 2 + 1, Kind.MERGE: LANES + 1}
_INTEGER_DEPTH = 24
_KINDS: dict[type, Kind] = {
    steps.Load: Kind.LOAD,
    steps.Pointwise: Kind.POINTWISE,
    steps.Resample: Kind.RESAMPLE,
    steps.Shuffle: Kind.SHUFFLE,
    steps.Mask: Kind.MASK,
    steps.Mean: Kind.MEAN,
    steps.Store: Kind.STORE,
}


@dataclass(frozen=True)
class Piece:
    """Channels that a kernel reads in one go. With a `mask`, they are stored only in the tiles that it touches."""

    channels: Channels
    position: int
    mask: Mask | None

    @property
    def offset(self) -> int:
        vector, lane = divmod(self.channels.start, LANES)
        return vector * BLOCK + lane * FLOAT


@dataclass(frozen=True, eq=False)
class Work:
    """A pass that computes the first `channels` channels of `step`, as `computes` says, into the map of `step`."""

    kind: Kind
    step: Step
    computes: Step
    channels: int
    pieces: list[Piece] = field(default_factory=list)
    tiles: Tiles = Tiles.TOUCHED
    keep: int = 0
    keeps_own: bool = True
    fields: dict[str, int] = field(default_factory=dict)
    """Whatever else its Pass needs."""


def passes_of(plan: Plan, integers: bool, keeper: Keeper) -> list[Work]:
    """The passes, in order. Their weights live in `keeper`."""
    works = [work for step in plan.steps for work in _passes(step, integers, keeper)]
    # Only Winograd and 1x1 Convs know that a tile may be missing. For any other reader, zeros must be written.
    read_whole = {step for work in works for step in work.computes.operands} | {
        piece.channels.step for work in works if work.kind not in (Kind.WINOGRAD, Kind.MERGE) for piece in work.pieces
    }
    cleared = [step for step in plan.steps if gate_of(step) and step in read_whole]
    for step in cleared:
        blank = steps.Pointwise(name=step.name, channels=step.channels, height=step.height, width=step.width)
        place = next(index for index, work in enumerate(works) if work.step is step)
        works.insert(place, Work(Kind.POINTWISE, step, blank, step.channels, tiles=Tiles.UNTOUCHED))
    return works


def _passes(step: Step, integers: bool, keeper: Keeper) -> list[Work]:
    if not isinstance(step, Conv):
        kind = next(_KINDS[each] for each in type(step).__mro__ if each in _KINDS)
        return [Work(kind, step, step, step.channels, [Piece(source, 0, None) for source in step.sources])]
    wide = _conv(step, step, step.channels, integers, keeper)
    if step.gate is None or step.gate.dense == 0:
        return [wide]
    dense, narrow = step.gate.dense, step.gate.narrow
    off = _conv(step, narrow or step, dense, integers, keeper)
    return [
        replace(off, keep=dense, tiles=Tiles.NOT_FILLED if narrow else Tiles.UNTOUCHED),
        replace(wide, keep=dense, keeps_own=narrow is None),
    ]


def _conv(step: Conv, conv: Conv, channels: int, integers: bool, keeper: Keeper) -> Work:
    """The pass for the first `channels` outputs of `conv`."""
    weight, kind = conv.weight[:channels], _kind(conv)
    integers = integers and channels >= _INTEGERS_FROM.get(kind, np.inf) and weight.shape[1] >= _INTEGER_DEPTH
    pieces, padded = _pieces(conv, kind, integers), vectors_for(channels) * LANES
    fields = {"bias": keeper.floats(conv.bias[:channels], padded)}
    if kind == Kind.WINOGRAD:
        conv, floor = _without_floor(conv)
        fields |= pack(winograd_planes(weight), WINOGRAD_SHAPES, WINOGRAD_GAINS if integers else None, keeper)
        fields |= _batching(pieces, channels) | {"floor": keeper.floats(floor[:channels], padded)}
    elif kind == Kind.MERGE:
        plane = np.zeros((1, pieces[-1].position + pieces[-1].channels.count, channels))
        plane[0, [piece.position + at for piece in pieces for at in range(piece.channels.count)]] = weight[:, :, 0, 0].T
        fields |= pack(plane, MERGE_SHAPES, np.ones(1) if integers else None, keeper)
    else:
        fields |= pack(weight.transpose(2, 3, 1, 0).reshape(1, -1, channels), WINDOW_SHAPES, None, keeper)
        names = ("depth", "kernel_rows", "kernel_columns", "stride_rows", "stride_columns")
        fields |= dict(zip(names, weight.shape[1:] + conv.stride, strict=True))
    return Work(kind, step, conv, channels, pieces, fields=fields)


def _kind(conv: Conv) -> Kind:
    sizes = [(each.height(size), each.width(size)) for size in (96, 101) for each in (conv, conv.source)]
    if sizes[0::2] != sizes[1::2]:
        return Kind.DIRECT
    if (conv.kernel, conv.stride, conv.pad, conv.edge) == ((3, 3), (1, 1), (1, 1), False):
        return Kind.WINOGRAD
    return Kind.MERGE if conv.is_pointwise else Kind.DIRECT


def _without_floor(conv: Conv) -> tuple[Conv, np.ndarray]:
    """Take out an epilogue that is only a ReLU: the output transform does that while the tile is in registers."""
    match conv.epilogue:
        case steps.Formula("max", (steps.RESULT, np.ndarray() as floor)):
            return replace(conv, epilogue=steps.RESULT), floor
    return conv, np.full(conv.channels, -np.inf)


def _batching(pieces: list[Piece], outputs: int) -> dict[str, int]:
    """The layout of the Winograd planes. A transform stores whole vectors, so a piece needs room to run over."""
    room = max(piece.position + vectors_for(piece.channels.count) * LANES for piece in pieces)
    pitch = vectors_for(max(room, outputs)) * VECTOR
    batch = max(_BATCH_BYTES // (pitch * WINOGRAD_ROWS), 1) * WINOGRAD_ROWS
    lines = -(-batch * pitch // LINE) | 1  # odd, so that the planes do not share cache sets
    return {"tile_pitch": pitch, "batch": batch, "plane": lines * LINE}


def _pieces(conv: Conv, kind: Kind, integers: bool) -> list[Piece]:
    """Cut the sources where sparse channels begin, and at the vector boundaries that the kernel cannot cross."""
    pieces, position = [], 0
    for source in conv.sources:
        gate = gate_of(source.step)
        dense = gate.dense if gate else source.stop
        if kind == Kind.WINOGRAD or integers:  # off the mask, the last dense vector is stored whole
            dense = vectors_for(dense) * LANES
        boundaries = range(vectors_for(source.start) * LANES, source.stop, LANES)
        cuts = (0, dense, source.stop, *boundaries[: 1 if kind == Kind.WINOGRAD else None])
        for start, stop in itertools.pairwise(sorted({min(max(cut, source.start), source.stop) for cut in cuts})):
            mask = gate.mask if gate and start >= dense else None
            pieces.append(Piece(Channels(source.step, start, stop), position, mask))
            position += LANES if integers and kind == Kind.MERGE else stop - start
    return pieces
