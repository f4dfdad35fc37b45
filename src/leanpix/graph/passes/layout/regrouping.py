"""Reshapes as movers. A Reshape turns runs of axes into other runs; whole runs can change places."""

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.passes.layout import dense
from leanpix.graph.passes.layout.movers import Mover, Perm, Port, identity
from leanpix.graph.passes.layout.operators import FIRST, RESULT, Handler
from leanpix.graph.symbols import product, quotient, reshape_target
from leanpix.graph.values import Dim, dims

Runs = list[tuple[list[int], list[int]]]


def matching_runs(old: Sequence[Dim], new: Sequence[Dim]) -> Runs | None:
    """The shortest runs of old axes and of new axes that hold the same elements. Axes of size 1 are in none."""
    shapes = (old, new)
    waiting = [[axis for axis, size in enumerate(shape) if size != 1] for shape in shapes]
    runs: Runs = []
    while waiting[0] or waiting[1]:
        run: tuple[list[int], list[int]] = ([], [])
        sizes: list[Dim] = [1, 1]
        while not run[0] or sizes[0] != sizes[1]:
            side = int(quotient(sizes[1], sizes[0]) is None or not waiting[0])
            if not waiting[side]:
                return None
            run[side].append(waiting[side].pop(0))
            sizes[side] = product((sizes[side], shapes[side][run[side][-1]]))
        runs.append(run)
    return runs


class _Regrouping(Mover):
    """Its state is the layouts of its input and its output."""

    ports = (FIRST, RESULT)

    def __init__(self, node: ir.Node, old: Sequence[Dim], new: Sequence[Dim], runs: Runs) -> None:
        self.node, self._shapes, self._runs = node, (old, new), runs
        self.unchanged = identity(len(old)), identity(len(new))

    def follow(self, port: Port, perm: Perm) -> Hashable | None:
        side = int(port.is_output)
        wanted = [axis for axis in perm if self._shapes[side][axis] != 1]
        runs = sorted(self._runs, key=lambda run: wanted.index(run[side][0]))
        if [axis for run in runs for axis in run[side]] != wanted:
            return None
        moved = (axis for run in runs for axis in run[1 - side])
        other = tuple(axis if size == 1 else next(moved) for axis, size in enumerate(self._shapes[1 - side]))
        state = (other, perm) if side else (perm, other)
        old, new = self._sizes(state)
        return state if sum(isinstance(size, str) and size not in old for size in new) <= 1 else None

    def perm(self, port: Port, state: Hashable) -> Perm:
        assert isinstance(state, tuple)
        return state[port.is_output]

    def slowdown(self, state: Hashable) -> float:
        return 0 if state == self.unchanged or reshape_target(*self._sizes(state)) else 2048

    def build(self, builder: Builder, inputs: list, state: Hashable) -> Sequence[ir.Value]:
        old, new = self._sizes(state)
        if (target := reshape_target(old, new)) is not None:
            return [builder.reshape(inputs[0], target)]
        numbers = integers([size if isinstance(size, int) else -1 for size in new])
        places = [
            old.index(size) if isinstance(size, str) and size in old else len(old) + axis
            for axis, size in enumerate(new)
        ]
        choices = builder.concat([builder.op("Shape", inputs[0]), numbers], 0)
        return [builder.op("Reshape", inputs[0], builder.op("Gather", choices, integers(places)))]

    def _sizes(self, state: Hashable) -> list[list[Dim]]:
        assert isinstance(state, tuple)
        return [[shape[axis] for axis in perm] for shape, perm in zip(self._shapes, state, strict=True)]


class _IntoDense(Mover):
    """A Flatten read only by dense layers takes its axes in any order: the rows of their weights are reordered."""

    ports = (FIRST,)

    def __init__(self, node: ir.Node, old: Sequence[Dim], start: int) -> None:
        self.node, self._old, self._start = node, old, start
        self.unchanged = identity(len(old))

    def follow(self, port: Port, perm: Perm) -> Hashable | None:
        return perm if perm[: self._start] == identity(self._start) else None

    def perm(self, port: Port, state: Hashable) -> Perm:
        assert isinstance(state, tuple)
        return state

    def build(self, builder: Builder, inputs: list, state: Hashable) -> Sequence[ir.Value]:
        assert isinstance(state, tuple)
        sizes = [int(size) for size in self._old[self._start :]]
        perm = [axis - self._start for axis in state[self._start :]]
        slots = dense.slots_after(self.node.outputs[0])
        target = reshape_target(self._old[: self._start], dims(self.node.outputs[0]))
        assert slots is not None and target is not None
        dense.reorder(builder.context, slots, sizes, perm)
        return [builder.reshape(inputs[0], target)]


def _reshape(context: Context, node: ir.Node, count: int) -> Mover | None:
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    if not old or not new or 0 in old or context.opset < 5 or not (runs := matching_runs(old, new)):
        return None
    merged, last = runs[-1]
    flattens = len(merged) > 1 and last == [len(new) - 1] and isinstance(new[-1], int)
    if flattens and dense.slots_after(node.outputs[0]) and reshape_target(old[: merged[0]], new):
        return _IntoDense(node, old, merged[0])
    return _Regrouping(node, old, new, runs)


HANDLERS: dict[str, Handler] = {"Flatten": _reshape, "Reshape": _reshape}
