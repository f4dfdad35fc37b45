"""Folds element-wise steps into the epilogue of the step that feeds them, so that their maps are never stored."""

from collections import defaultdict
from dataclasses import replace

from leanpix.engine.plan import RESULT, Conv, Load, Operand, Pointwise, Resample, Step, single
from leanpix.engine.planner.ordering import phases_of, rewired, substitute, upstream

LONGEST_EPILOGUE = 16


def fuse(last: Step) -> Step:
    """The same graph with each group of element-wise steps, and at most one producer, made one step."""
    steps = upstream(last)
    roots, anchors = _groups(steps)
    formulas: dict[Step, Operand] = dict.fromkeys(anchors.values(), RESULT)
    new: dict[Step, Step] = {}
    for step in steps:
        if isinstance(step, Pointwise):
            formulas[step] = substitute(
                step.epilogue,
                lambda leaf: formulas[leaf] if isinstance(leaf, Step) and roots[leaf] is not leaf else leaf,
            )
        if roots[step] is step:
            fused = replace(anchors.get(step, step), epilogue=formulas.get(step, step.epilogue))
            new[step] = rewired(fused, new.__getitem__)
    return new[last]


def _groups(steps: list[Step]) -> tuple[dict[Step, Step], dict[Step, Step]]:
    """Each step's root, whose map is stored; and for a root, the producer whose epilogue its group becomes."""
    phases = phases_of(steps)
    readers: dict[Step, set[Step]] = defaultdict(set)
    members: dict[Step, int] = defaultdict(int)
    roots: dict[Step, Step] = {}
    anchors: dict[Step, Step] = {}
    for step in reversed(steps):
        root = next(iter(readers[step])) if len(readers[step]) == 1 else step
        alike = (step.channels, step.height is single, phases[step]) == (
            root.channels,
            root.height is single,
            phases[root],
        )
        if isinstance(root, Pointwise) and alike and isinstance(step, Pointwise) and members[root] < LONGEST_EPILOGUE:
            members[root] += 1
        elif isinstance(root, Pointwise) and alike and root not in anchors and _takes_epilogue(step):
            anchors[root] = step
        else:
            root = step
        roots[step] = root
        for need in step.needs:
            readers[need].add(root if isinstance(step, Pointwise) else step)
    return roots, anchors


def _takes_epilogue(step: Step) -> bool:
    return isinstance(step, Load | Resample) or (isinstance(step, Conv) and step.gate is None)
