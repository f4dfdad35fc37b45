"""A plan as passes, each the work of one kernel. Nothing here depends on the picture's size.

A gated Conv takes two passes over one map: the dense channels where the mask does not fill the tile, then all
channels where the mask touches it. The sparse channels of an untouched tile are neither computed nor stored.
"""

import os
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from leanpix.engine import plan as steps
from leanpix.engine.cpu.host import BLOCK, FLOAT, LANES, VECTOR, vectors_for
from leanpix.engine.cpu.memory import Keeper
from leanpix.engine.cpu.packing import pack
from leanpix.engine.cpu.records import Kind, Tiles
from leanpix.engine.cpu.shapes import WINOGRAD_ROWS
from leanpix.engine.plan import Channels, Conv, Mask, Plan, Step, gate_of

_BATCH_BYTES = int(os.environ.get("BATCH", 6144))  # of one Winograd plane; measured on Zen 5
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


def passes_of(plan: Plan, keeper: Keeper) -> list[Work]:
    """The passes, in order. Their weights live in `keeper`."""
    works = [work for step in plan.steps for work in _passes(step, keeper)]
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


def _passes(step: Step, keeper: Keeper) -> list[Work]:
    if not isinstance(step, Conv):
        kind = next(_KINDS[each] for each in type(step).__mro__ if each in _KINDS)
        return [Work(kind, step, step, step.channels, [Piece(source, 0, None) for source in step.sources])]
    wide = _conv(step, step, step.channels, keeper)
    if step.gate is None or step.gate.dense == 0:
        return [wide]
    dense, narrow = step.gate.dense, step.gate.narrow
    off = replace(_conv(step, narrow or step, dense, keeper), tiles=Tiles.NOT_FILLED if narrow else Tiles.UNTOUCHED)
    return [replace(off, keep=dense), replace(wide, keep=dense, keeps_own=narrow is None)]


def _conv(step: Conv, conv: Conv, channels: int, keeper: Keeper) -> Work:
    if (conv.kernel, conv.stride, conv.pad, conv.edge) == ((3, 3), (1, 1), (1, 1), False) and _keeps_size(conv):
        kind = Kind.WINOGRAD
    else:
        kind = Kind.MERGE if conv.is_pointwise and _keeps_size(conv) else Kind.DIRECT
    fields = asdict(pack(conv.weight[:channels], conv.bias[:channels], kind == Kind.WINOGRAD, keeper))
    if kind == Kind.WINOGRAD:
        # A transform stores whole vectors, so a source that ends within one needs room to run over.
        ragged = any(source.start % LANES or source.count % LANES for source in conv.sources[:-1])
        pitch = (
            max(vectors_for(fields["depth"]) + (ragged or conv.sources[-1].start % LANES > 0), vectors_for(channels))
            * VECTOR
        )
        batch = max(_BATCH_BYTES // (pitch * WINOGRAD_ROWS), 1) * WINOGRAD_ROWS
        fields |= {
            "tile_pitch": pitch,
            "batch": batch,
            "plane": (batch * pitch // 64 | 1) * 64 + 64 * (batch * pitch % 64 > 0) * 2,
        }
    names = ("kernel_rows", "kernel_columns", "stride_rows", "stride_columns")
    fields |= dict(zip(names, conv.kernel + conv.stride, strict=True))
    return Work(kind, step, conv, channels, _pieces(conv, kind), fields=fields)


def _keeps_size(conv: Conv) -> bool:
    return all(
        (conv.height(size), conv.width(size)) == (conv.source.height(size), conv.source.width(size))
        for size in (96, 101)
    )


def _pieces(conv: Conv, kind: Kind) -> list[Piece]:
    """Cut the sources where sparse channels begin, and at the vector boundaries that the kernel cannot cross."""
    pieces, position = [], 0
    for source in conv.sources:
        gate = gate_of(source.step)
        dense = gate.dense if gate else source.stop
        boundaries = np.arange(0, source.stop + LANES, LANES)
        if kind == Kind.WINOGRAD:  # off the mask, the last dense vector is stored whole
            dense, boundaries = vectors_for(dense) * LANES, boundaries[boundaries >= source.start][:1]
        cuts = sorted(
            {min(max(cut, source.start), source.stop) for cut in (0, source.stop, dense, *boundaries.tolist())}
        )
        for start, stop in zip(cuts, cuts[1:], strict=False):
            mask = gate.mask if gate and start >= dense else None
            pieces.append(Piece(Channels(source.step, start, stop), position, mask))
            position += stop - start
    return pieces
