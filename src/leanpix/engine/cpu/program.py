"""Everything that the kernels need to run one size of picture: its schedule, its memory and its tables."""

import functools
from typing import Any

import numpy as np

from leanpix.engine.cpu.allocation import Extents, allocate
from leanpix.engine.cpu.formulas import assemble
from leanpix.engine.cpu.host import BLOCK, FLOAT, LANES, LINE, PIXELS, TILE, VECTOR, tiles_for, vectors_for
from leanpix.engine.cpu.memory import Keeper, address_of, aligned
from leanpix.engine.cpu.passes import Piece, Work
from leanpix.engine.cpu.reach import OUTSIDE, Reach
from leanpix.engine.cpu.records import RUN_SIZE, Kind, Operand, Pass, Picture, Place, Scratch, Source
from leanpix.engine.cpu.schedule import Task, rounds_for, schedule
from leanpix.engine.cpu.winograd import PLANES
from leanpix.engine.plan import Conv, Mask, Plan, Resample, Shuffle, Step, Store, gate_of, single
from leanpix.errors import LeanpixError

MOST_MEMORY = 16 << 30
_SHARED_FROM = 10**9  # multiply-adds; below this, moving rows between cores can cost all that a second one gains
_FAR_OUTSIDE = -(1 << 61)


class Program:
    """The passes of a plan, bound to a size and to memory. It runs one picture at a time.

    `spare` is the `memory` of a program that is no longer needed: fresh pages cost as much as a layer.
    """

    def __init__(
        self, plan: Plan, works: list[Work], size: tuple[int, int], threads: int, spare: np.ndarray | None
    ) -> None:
        self.size, self._reach, self._keeper = size, Reach(size), Keeper()
        rows, columns = map(tiles_for, size)
        threads = min(threads, rows, -(-len(works) // 2))  # a pass has one thread at a time
        weights = sum(step.weight.size for step in plan.steps if isinstance(step, Conv))
        threads = threads if rows * columns * PIXELS * weights >= _SHARED_FROM else 1
        tasks = [
            Task(work.step, plan.phases[work.step], self._reach.rows(work), self._reach.reads(work)) for work in works
        ]
        done = schedule(tasks, rounds_for(rows, columns, threads))
        self.rounds, self.threads = done.shape[1] - 1, threads
        self._lay_out(plan, tasks, done, spare)
        self._valid = functools.cache(self._valid_pixels)
        self._masks = {mask: np.zeros_like(self._valid(self._reach.pixels(mask))) for mask in plan.masks}
        passes = [self._pass(work, rows) for work, rows in zip(works, done, strict=True)]
        self.passes, self.pass_count = self._keeper.records(passes), len(passes)
        self.picture = np.zeros(len(Picture._fields), np.int64)
        self.positions = aligned(2 * LINE * threads).reshape(threads, -1)
        self.scratches = [self._scratch(passes, np.diff(done).max(axis=1), thread) for thread in range(threads)]

    def masks(self) -> list[np.ndarray]:
        """The masks of the last picture, as bool."""
        found = []
        for mask, bits in self._masks.items():
            (rows, columns), (height, width) = self._reach.tiles(mask), self._reach.pixels(mask)
            pixels = np.unpackbits(bits[1:-1, 1:-1].astype("<u2").view(np.uint8), bitorder="little")
            found.append(
                pixels.reshape(rows, columns, TILE, TILE).swapaxes(1, 2).reshape(rows * TILE, -1)[:height, :width] > 0
            )
        return found

    def _lay_out(self, plan: Plan, tasks: list[Task], done: np.ndarray, spare: np.ndarray | None) -> None:
        """Give each map the address of each of its tile rows, with one more that is never used at either end."""
        maps = {step: self._reach.tiles(step) for step in plan.steps if not isinstance(step, Mask | Store)}
        extents = {step: Extents(rows, columns * _tile_bytes(step)) for step, (rows, columns) in maps.items()}
        offsets, needed = allocate(tasks, done, extents, self.threads)
        if needed > MOST_MEMORY:
            raise LeanpixError(
                f"this model needs {needed / 2**30:.0f} GiB for a picture of {self.size[1]}x{self.size[0]}, and the "
                f"limit is {MOST_MEMORY >> 30} GiB: use a smaller picture, or a model with no global pooling"
            )
        self.memory = (
            spare if spare is not None and needed <= len(spare) <= 4 * needed else aligned(needed, zeroed=False)
        )
        self._rows = {
            step: address_of(self.memory) + np.concatenate([[0], rows, [0]]) for step, rows in offsets.items()
        }

    def _row_table(self, step: Step) -> int:
        return address_of(self._rows[step]) + 8 if step in self._rows else 0

    @staticmethod
    def _valid_pixels(pixels: tuple[int, int]) -> np.ndarray:
        """For each tile, a bit for each pixel that is within the map. There is a border of empty tiles."""
        rows, columns = (np.diff(np.arange(-TILE, size + 2 * TILE, TILE).clip(0, size)) for size in pixels)
        return np.outer((1 << TILE * rows) // 15, (1 << columns) - 1).astype(np.uint16)

    def _bits(self, step: Step, mask: Mask | None) -> tuple[int, int]:
        """The address of the first tile's bits, and their pitch."""
        bits = self._masks[mask] if mask else self._valid(self._reach.pixels(step))
        return address_of(bits) + bits.strides[0] + bits.itemsize, bits.shape[1]

    def _source(self, work: Work, piece: Piece) -> Source:
        step = piece.channels.step
        where = self._row_table(step), _tile_bytes(step), *self._bits(step, piece.mask)
        source = Source(*where, piece.offset, piece.channels.count, piece.position)
        if work.kind in (Kind.WINOGRAD, Kind.MERGE, Kind.MEAN, Kind.STORE):
            return source
        down, across = (self._reach.taps(work.computes, axis) for axis in (0, 1))
        places = (
            self._rows[step][down.index // TILE + 1] + down.index % TILE * TILE * VECTOR,
            across.index // TILE * source.tile + across.index % TILE * VECTOR,
        )
        row_taps, column_taps = (
            self._keeper.keep(
                np.stack(np.broadcast_arrays(np.where(taps.index == OUTSIDE, _FAR_OUTSIDE, place), taps.extra), -1)
            )
            for taps, place in zip((down, across), places, strict=True)
        )
        return source._replace(row_taps=row_taps, column_taps=column_taps)

    def _operand(self, step: Step) -> Operand:
        if step.height is single:
            return Operand(Place.FIXED, int(self._rows[step][1]), 0, BLOCK, 0)
        return Operand(Place.MAP, self._row_table(step), _tile_bytes(step), BLOCK, VECTOR)

    def _pass(self, work: Work, done: np.ndarray) -> Pass:
        step, keeper, gate, vectors = work.step, self._keeper, gate_of(work.step), vectors_for(work.channels)
        instructions = assemble(work.computes, self._operand, keeper)
        valid, pitch = self._bits(step, None)
        maps = [self._operand(operand) for operand in work.computes.operands if operand.height is not single]
        return Pass(
            kind=work.kind,
            done=keeper.keep(done),
            rows=self._row_table(step),
            tile=_tile_bytes(step),
            columns=self._reach.tiles(step)[1],
            channels=work.channels,
            vectors=vectors,
            valid=valid,
            on=self._bits(step, step if isinstance(step, Mask) else gate.mask if gate else None)[0],
            pitch=pitch,
            tiles=work.tiles,
            keep=keeper.floats(np.ones(work.keep), vectors * LANES),
            keeps_own=work.keeps_own,
            instructions=keeper.records(instructions),
            instruction_count=len(instructions),
            sources=keeper.records([self._source(work, piece) for piece in work.pieces]),
            source_count=len(work.pieces),
            residual=keeper.records(maps) if maps else 0,
            **work.fields,
            **self._own_fields(work),
        )

    def _own_fields(self, work: Work) -> dict[str, Any]:
        step = work.step
        if isinstance(step, Resample):
            rows, columns = (self._reach.taps(step, axis).index.shape[1] for axis in (0, 1))
            return {"kernel_rows": rows, "kernel_columns": columns, "maximum": step.maximum}
        if isinstance(step, Shuffle):
            return {"block": step.block, "cell": step.cell if isinstance(step, Mask) else 1}
        if work.kind == Kind.MEAN:
            return {"share": self._keeper.floats([1 / np.prod(self._reach.pixels(step.source))])}
        return {}

    def _scratch(self, passes: list[Pass], most_rows: np.ndarray, thread: int) -> int:
        tile = max(max(each.tile, vectors_for(each.depth) * BLOCK) for each in passes) + BLOCK
        windows = [
            ((TILE - 1) * each.stride_rows + each.kernel_rows)
            * ((TILE - 1) * each.stride_columns + each.kernel_columns)
            * each.depth
            * FLOAT
            for each in passes
        ]
        sizes = {
            "zeros": tile,
            "result": tile,
            "temporaries": tile * max(each.instruction_count for each in passes),
            "tiles": 16 * (max(each.columns * rows for each, rows in zip(passes, most_rows, strict=True)) + 1),
            "runs": RUN_SIZE * max(each.source_count + each.kernel_rows for each in passes),
            "planes": max(*windows, *((PLANES + 1) * each.plane for each in passes)) + VECTOR,
            "staging": max(PLANES * each.tile_pitch + each.source_count * BLOCK for each in passes),
            "factors": VECTOR * (max(each.batch for each in passes) + 1),
            "ahead": 16 * max((each.batch + 1) * (tile // BLOCK * 2 + each.source_count) for each in passes),
        }
        addresses = {name: self._keeper.keep(aligned(size)) for name, size in sizes.items()}
        counters = address_of(self.positions[thread]), address_of(self.positions[thread - 1])
        return self._keeper.records([Scratch(address_of(self.picture), *counters, **addresses)])


def _tile_bytes(step: Step) -> int:
    return vectors_for(step.channels) * BLOCK
