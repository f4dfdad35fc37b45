"""Cuts the work on a picture into pieces that give exactly the result of the whole.

A piece is a strip of rows of one map. Walking back through the plan gives the rows of every other map that the strip
depends on, in the coordinates of the whole picture. So halos are exact, whatever the strides and Resizes. A global
mean is summed strip by strip before anything that waits for it, which runs the layers before it once more.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leanpix.engine.cuda.formats import readings
from leanpix.engine.plan import Conv, Mask, Mean, Plan, Resample, Shuffle, Step, gate_of, single


@dataclass(frozen=True, eq=False)
class Piece:
    """The rows that are wanted of some maps, given the `known` Means. For a Mean, they are rows of its source."""

    wanted: dict[Step, range]
    known: frozenset[Step] = frozenset()


def cut(plan: Plan, height: int, result_height: int, count: int, masks: bool) -> Iterator[Piece]:
    """The pieces, in order, of a picture in `count` strips. `height` is as fitted to the plan."""
    means = [step for step in plan.steps if isinstance(step, Mean) and count > 1]
    for done, mean in enumerate(means):
        for rows in filter(None, _shares(mean.source.height(height), count)):
            yield Piece({mean: rows}, frozenset(means[:done]))
    heights = {plan.store.source: -(-result_height // plan.store.block)}
    heights |= {mask: mask.height(height) for mask in plan.masks if masks}
    for shares in zip(*(_shares(rows, count) for rows in heights.values()), strict=True):
        if wanted := {step: rows for step, rows in zip(heights, shares, strict=True) if rows}:
            yield Piece(wanted, frozenset(means))


def _shares(height: int, count: int) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise(height * part // count for part in range(count + 1))]


def rows_needed(plan: Plan, piece: Piece, height: int) -> dict[Step, range]:
    """The rows to compute of each map that the piece depends on, in the plan's order."""
    needed = {step: range(1) if isinstance(step, Mean) else rows for step, rows in piece.wanted.items()}

    def need(step: Step, rows: range) -> None:
        so_far = needed.get(step, rows)
        needed[step] = range(min(so_far.start, rows.start), max(so_far.stop, rows.stop))

    for step in reversed(plan.steps):
        if step not in needed or step in piece.known:
            continue
        if gate := gate_of(step):
            need(gate.mask, needed[step])
        for reader in readings(step):
            for operand in reader.operands:
                need(operand, range(1) if operand.height is single else needed[step])
            for source in reader.sources:
                is_share = isinstance(step, Mean) and step in piece.wanted
                need(source.step, piece.wanted[step] if is_share else rows_read(reader, needed[step], height))
    return {step: needed[step] for step in plan.steps if step in needed}


def rows_read(step: Step, rows: range, height: int) -> range:
    """The rows of its sources that some rows of a step read: at least one, even if they read only padding."""
    available = step.source.height(height)
    if isinstance(step, Conv):
        first, last = (row * step.stride[0] - step.pad[0] for row in (rows[0], rows[-1]))
        last += step.kernel[0] - 1
    elif isinstance(step, Shuffle):
        first, last = (row // magnification(step) for row in (rows[0], rows[-1]))
    elif isinstance(step, Resample):
        positions, weights = row_taps(step, rows, height)
        used = positions[weights != 0] if weights.any() and not step.maximum else positions
        first, last = used.min(), used.max()
    else:
        first, last = 0, available - 1
    first, last = (min(max(int(row), 0), available - 1) for row in (first, last))
    return range(first, last + 1)


def magnification(step: Shuffle) -> int:
    """How many of the step's rows one row of its source makes."""
    return step.block * (step.cell if isinstance(step, Mask) else 1)


def row_taps(step: Resample, rows: range, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights that some rows of a Resample read."""
    positions, weights = step.rows(step.source.height(height), step.height(height))
    return positions[rows.start : rows.stop], weights[rows.start : rows.stop]
