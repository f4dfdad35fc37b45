"""Turns masked Convs into gated ones and gets rid of Views: a Conv reads the pieces of a Concat where they lie."""

import itertools
from dataclasses import replace

import numpy as np

from leanpix.engine.plan import RESULT, Channels, Conv, Formula, Load, Mask, Pointwise, Step
from leanpix.engine.planner.algebra import View, copy_of, like
from leanpix.engine.planner.ordering import phase_after, rewired, upstream
from leanpix.engine.planner.sparsity import Recogniser


def resolve(last: Step) -> Step:
    """The same graph with its gates found and no View left."""
    resolver = _Resolver()
    for step in upstream(last):
        resolver.add(step)
    return resolver.new[last]


class _Resolver:
    def __init__(self) -> None:
        self.recogniser = Recogniser()
        self.new: dict[Step, Step] = {}
        self.copies: dict[Step, Step] = {}
        self.phases: dict[Step, int] = {}

    def add(self, step: Step) -> None:
        found = self.recogniser.gated(step) or step
        if isinstance(found, Conv):
            self.new[step] = self._running_sum(self._conv(found))
        elif isinstance(found, View):
            self.new[step] = replace(found, sources=self._pieces(found.sources))
        else:
            self.new[step] = self._timed(rewired(found, self._map))

    def _timed(self, step: Step) -> Step:
        self.phases[step] = phase_after(step.needs, self.phases)
        return step

    def _map(self, old: Step) -> Step:
        """A step that really holds the map. Each reader of the picture loads it anew, rather than keep it."""
        if isinstance(old, Mask) and old not in self.new:
            self.add(old)
        step = self.new[old]
        if isinstance(step, View):
            return self.copies.setdefault(step, self._timed(copy_of(step.sources, step.name)))
        return self._timed(replace(step)) if isinstance(step, Load) else step

    def _pieces(self, sources: tuple[Channels, ...]) -> tuple[Channels, ...]:
        pieces = []
        for source in sources:
            step, offset = self.new[source.step], 0
            for part in step.sources if isinstance(step, View) else (self._map(source.step).whole,):
                start, stop = max(source.start - offset, 0), min(source.stop - offset, part.count)
                if start < stop:
                    pieces.append(Channels(part.step, part.start + start, part.start + stop))
                offset += part.count
        return tuple(pieces)

    def _conv(self, conv: Conv) -> Conv:
        conv = replace(conv, sources=self._pieces(conv.sources))
        if gate := conv.gate:
            mask = self._map(gate.mask)
            assert isinstance(mask, Mask)
            conv = replace(conv, gate=replace(gate, mask=mask, narrow=gate.narrow and self._conv(gate.narrow)))
        return conv

    def _running_sum(self, conv: Conv) -> Step:
        """A Conv over maps of several phases, as a sum that each phase adds to: one map waits, and not all of them."""
        phases = [phase_after([source.step], self.phases) for source in conv.sources]
        if len(set(phases)) == 1 or conv.gate or conv.epilogue is not RESULT:
            return self._timed(conv)
        columns, total = np.repeat(phases, [source.count for source in conv.sources]), None
        for phase in sorted(set(phases)):
            sources = tuple(itertools.compress(conv.sources, [each == phase for each in phases]))
            bias = conv.bias if total is None else np.zeros_like(conv.bias)
            term = self._timed(replace(conv, sources=sources, weight=conv.weight[:, columns == phase], bias=bias))
            total = (
                term if total is None else self._timed(Pointwise(epilogue=Formula("add", (total, term)), **like(conv)))
            )
        assert total is not None
        return total
