"""Finding the cheapest layouts.

Where the terminals of a net disagree, each of their layouts is spread as far as movers can follow it. A minimum cut
then picks the movers that should take it. With two layouts in play, as channels-first and channels-last, that finds
the best choice there is; with more it is repeated until nothing improves (the expansion moves of Boykov, Veksler
and Zabih).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from leanpix.graph.passes.layout.cut import Choices
from leanpix.graph.passes.layout.movers import Mover, Perm, Port, compose
from leanpix.graph.passes.layout.nets import Net, Nets

# Costs are counted in parts of a byte, which leaves room below one byte for breaking ties.
_BYTE = 1024
# What running one more node costs beside the data that it moves, in bytes.
_PER_TRANSPOSE = 8192
_PER_RESHAPE = 256
# With Transposes to be avoided, one of them outweighs any number of bytes.
_PER_AVOIDED_TRANSPOSE = 2**44
# Of equal places for a Transpose the one furthest from a Conv is best: what lies between can fuse with the Conv.
_NEAR_A_CONV = 15
_PER_STEP_NEARER = 64
_SWEEPS = 4

States = dict[Mover, Hashable]


class Search:
    """Holds the best states found so far."""

    def __init__(self, nets: Nets, avoid_transposes: bool) -> None:
        self.states: States = {}
        self._nets = nets
        self._per_transpose = _PER_AVOIDED_TRANSPOSE if avoid_transposes else _PER_TRANSPOSE
        self._nearness: dict[Net, int] = {}

    def run(self, seeds: Iterable[Net]) -> States:
        """The new state of every mover that should change, starting from the nets that have Transposes now."""
        pending = list(dict.fromkeys(seeds))
        for _ in range(_SWEEPS):
            tried: set[tuple[Net, Perm]] = set()
            changed: dict[Net, None] = {}
            for net in sorted(pending, key=lambda net: -net.size):
                layouts = self._layouts(net, {})
                for layout in layouts if len(layouts) > 1 and net.movable else ():
                    if (net, layout) not in tried:
                        proposal, reached = self._nets.flood(net, layout)
                        tried.update(reached.items())
                        if self._improve(proposal, reached):
                            changed |= dict.fromkeys(reached)
            pending = list(changed)
        return {mover: state for mover, state in self.states.items() if state != mover.unchanged}

    def _improve(self, proposal: States, reached: Iterable[Net]) -> bool:
        proposal = {mover: state for mover, state in proposal.items() if state != self._state(mover)}
        if not proposal:
            return False
        self._measure_nearness(reached)
        nets = list(dict.fromkeys(net for mover in proposal for _, net, _ in self._nets.ports(mover)))
        choices = Choices()
        for mover, state in proposal.items():
            choices.pay_if_any([mover], True, _own_cost(mover, state) - _own_cost(mover, self._state(mover)))
        for net in nets:
            self._add_terms(choices, net, proposal)
        chosen: States = {mover: proposal[mover] for mover in choices.cheapest(proposal)}  # type: ignore[index,misc]
        # The cut counts a layout twice where some movers would leave it just as others come to it.
        if not chosen or self._cost(nets, chosen, chosen) >= self._cost(nets, chosen, {}):
            return False
        self.states |= chosen
        return True

    def _add_terms(self, choices: Choices, net: Net, proposal: States) -> None:
        """Each layout of `net` is paid for if any terminal ends up in it."""
        ends = [
            (m, self._layout(m, port, base, {}), self._layout(m, port, base, proposal)) for m, port, base in net.movable
        ]
        for kind, price in self._prices(net):
            certain = set(map(kind, net.fixed))
            users: dict[tuple[Perm, bool], dict[Mover, None]] = defaultdict(dict)
            for mover, *layouts in ends:
                old, new = map(kind, layouts)
                if old == new:
                    certain.add(old)
                else:
                    users[old, False][mover] = users[new, True][mover] = None
            for (layout, switches), movers in users.items():
                if layout not in certain:
                    choices.pay_if_any(list(movers), switches, price)

    def _prices(self, net: Net) -> Iterator[tuple[Callable[[Perm], Perm], int]]:
        yield net.in_memory, (net.size + self._per_transpose) * _BYTE
        yield tuple, _PER_RESHAPE * _BYTE + self._nearness.get(net, 0) * _PER_STEP_NEARER

    def _cost(self, nets: list[Net], movers: Iterable[Mover], changes: States) -> int:
        total = sum(_own_cost(mover, changes.get(mover, self._state(mover))) for mover in movers)
        for net in nets:
            layouts = self._layouts(net, changes)
            for kind, price in self._prices(net):
                total += price * len({kind(layout) for layout in layouts})
        return total

    def _state(self, mover: Mover) -> Hashable:
        return self.states.get(mover, mover.unchanged)

    def _layout(self, mover: Mover, port: Port, base: Perm, changes: States) -> Perm:
        state = changes.get(mover) or self.states.get(mover)
        return base if state is None else compose(base, mover.perm(port, state))

    def _layouts(self, net: Net, changes: States) -> list[Perm]:
        return list(net.fixed | dict.fromkeys(self._layout(*terminal, changes) for terminal in net.movable))

    def _measure_nearness(self, nets: Iterable[Net]) -> None:
        wave = [net for net in nets if net.channels_first is not None]
        for nearness in range(_NEAR_A_CONV, 0, -1):
            wave = [net for net in dict.fromkeys(wave) if self._nearness.get(net, 0) < nearness]
            self._nearness |= dict.fromkeys(wave, nearness)
            wave = [other for net in wave for mover, _, _ in net.movable for _, other, _ in self._nets.ports(mover)]


def _own_cost(mover: Mover, state: Hashable) -> int:
    """All else being equal, a node stays as it is."""
    return int(mover.slowdown(state) * _BYTE) + (state != mover.unchanged)
