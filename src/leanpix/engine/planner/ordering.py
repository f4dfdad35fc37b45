"""Walking and rebuilding a graph of steps."""

from collections.abc import Callable
from dataclasses import replace

from leanpix.engine.plan import Channels, Conv, Formula, Mask, Mean, Operand, Step, walk


def upstream(last: Step) -> list[Step]:
    """`last` and all that it needs, each step as soon after its sources as can be."""
    order: list[Step] = []
    seen, path = {last}, [(last, iter(last.needs))]
    while path:
        rest = path[-1][1]
        need = next((need for need in rest if need not in seen), None)
        if need is None:
            order.append(path.pop()[0])
        else:
            seen.add(need)
            path.append((need, iter(need.needs)))
    return order


def phase_after(needs: list[Step], phases: dict[Step, int]) -> int:
    """The first phase in which all of `needs` are there."""
    return max((phases[need] + isinstance(need, Mean) for need in needs), default=0)


def phases_of(steps: list[Step]) -> dict[Step, int]:
    """How many Means each step waits for. What comes straight from the picture waits until it is wanted."""
    phases: dict[Step, int] = {}
    for step in steps:
        phases[step] = phase_after(step.needs, phases)
    wanted: dict[Step, int] = {}
    for step in reversed(steps):
        if phases[step] == 0 and not isinstance(step, Mean) and _is_cheap_to_delay(step):
            phases[step] = wanted.get(step, 0)
        for need in step.needs:
            wanted[need] = min(wanted.get(need, phases[step]), phases[step])
    return phases


def _is_cheap_to_delay(step: Step) -> bool:
    """Whether delaying the step keeps no map alive but the picture."""
    return all(not need.needs for need in step.needs)


def substitute(operand: Operand, change: Callable[[Operand], Operand]) -> Operand:
    """A formula with `change` applied to each leaf. Shared parts stay shared."""
    made: dict[int, Operand] = {}
    for part in walk(operand):
        if isinstance(part, Formula):
            made[id(part)] = Formula(part.operation, tuple(made[id(inner)] for inner in part.operands))
        else:
            made[id(part)] = change(part)
    return made[id(operand)]


def rewired(step: Step, new: Callable[[Step], Step]) -> Step:
    """A copy of `step` that reads `new(need)` in place of each of its needs."""
    step = replace(
        step,
        sources=tuple(Channels(new(source.step), source.start, source.stop) for source in step.sources),
        epilogue=substitute(step.epilogue, lambda leaf: new(leaf) if isinstance(leaf, Step) else leaf),
    )
    if isinstance(step, Conv) and (gate := step.gate):
        mask, narrow = new(gate.mask), gate.narrow and rewired(gate.narrow, new)
        assert isinstance(mask, Mask) and (narrow is None or isinstance(narrow, Conv))
        step = replace(step, gate=replace(gate, mask=mask, narrow=narrow))
    return step
