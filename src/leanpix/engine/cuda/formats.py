"""How each map of a plan lies in GPU memory: channels last, in which precision, and what is left unwritten."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from leanpix.engine.plan import Conv, Formula, Load, Mean, Plan, Step, gate_of, single, walk

VECTOR_BYTES = 16  # the widest load, and the unit of an asynchronous copy
SECTOR_BYTES = 32  # memory is written in sectors, and part of one costs a read first
_PROBE = 48  # any size tells whether a Conv keeps the size of its source


@dataclass(frozen=True)
class Format:
    """A pixel takes `stride` values, zeros after the channels. Off a mask, only the first `filled` are written."""

    dtype: torch.dtype
    stride: int
    filled: int


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def readings(step: Step) -> list[Step]:
    """The step, and the narrow Conv that runs in its place off the mask."""
    gate = gate_of(step)
    return [step, gate.narrow] if gate and gate.narrow else [step]


def choose_formats(plan: Plan, half: bool) -> dict[Step, Format]:
    """The format of each map. Unless `half`, all are float32."""
    precise, read_blindly = _precise(plan), _read_blindly(plan)
    formats: dict[Step, Format] = {}
    for step in plan.steps:
        dtype = torch.float16 if half and step not in precise else torch.float32
        vector, sector = VECTOR_BYTES // dtype.itemsize, SECTOR_BYTES // dtype.itemsize
        stride = round_up(step.channels, sector if step.channels > vector else vector)
        stride = formats[step.source].stride if isinstance(step, Mean) else stride
        gate = gate_of(step)
        filled = min(round_up(gate.dense, sector), stride) if gate and step not in read_blindly else stride
        formats[step] = Format(dtype, stride, filled)
    return formats


def _precise(plan: Plan) -> set[Step]:
    """The maps that half precision would harm.

    Those are what reaches the result with no Conv between, such as a bicubic skip, and the picture that it is made
    from; means; and exponentials, which overflow, until a Conv has read them.
    """
    precise = {plan.store.source}
    for step in reversed(plan.steps):
        if step in precise:
            sources = [source.step for source in step.sources]
            precise.update(
                step.operands, (each for each in sources if isinstance(each, Load) or not isinstance(step, Conv))
            )
    unbounded: dict[Step, bool] = defaultdict(bool)
    for step in plan.steps:
        carried = step.operands if isinstance(step, Conv) else step.needs
        unbounded[step] = any(unbounded[each] for each in carried) or any(
            isinstance(part, Formula) and part.operation == "exp" for part in walk(step.epilogue)
        )
    return precise | {step for step in plan.steps if unbounded[step] or step.height is single}


def _read_blindly(plan: Plan) -> set[Step]:
    """The maps with a reader that cannot consult a mask, so that their zeros must be written out."""
    found: set[Step] = set()
    size = plan.fit(_PROBE, _PROBE)
    for reader in (each for step in plan.steps for each in readings(step)):
        found.update(
            reader.operands, (each.step for each in reader.sources if not _sees_mask(reader, each.step, *size))
        )
    return found


def _sees_mask(reader: Step, source: Step, height: int, width: int) -> bool:
    """Whether all that a pixel of `reader` reads lies in the 3x3 neighbourhood of the same pixel of `source`."""
    return (
        isinstance(reader, Conv)
        and (reader.is_pointwise or (reader.kernel, reader.stride, reader.pad) == ((3, 3), (1, 1), (1, 1)))
        and not reader.edge
        and (reader.height(height), reader.width(width)) == (source.height(height), source.width(width))
    )
