"""The cheapest answer to many linked yes-or-no questions, as a minimum cut."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

_STAY, _SWITCH = "stay", "switch"


class Choices:
    """Each thing either stays or switches. Costs are added one term at a time, and are whole numbers.

    The things on the source's side of the cut stay. An edge from a to b is paid for if a stays and b switches.
    """

    def __init__(self) -> None:
        self._gain: Counter[Hashable] = Counter()
        self._edges: Counter[tuple[Hashable, Hashable]] = Counter()
        self._unbreakable: list[tuple[Hashable, Hashable]] = []

    def pay_if_any(self, things: Sequence[Hashable], switches: bool, cost: int) -> None:
        """Pay `cost` once if any of `things` switches or, with `switches` false, if any stays."""
        leader, *others = things if len(things) <= 2 else (object(), *things)
        self._gain[leader] += -cost if switches else cost
        for other in others:
            edge = (leader, other) if switches else (other, leader)
            if len(things) == 2:
                self._edges[edge] += cost
            else:
                self._unbreakable.append(edge)

    def cheapest(self, things: Iterable[Hashable]) -> list[Hashable]:
        """Which of `things` switch."""
        if all(gain <= 0 for gain in self._gain.values()):
            return []
        if all(gain >= 0 for gain in self._gain.values()):
            return list(things)
        import networkx

        numbers: dict[Hashable, int] = {_STAY: 0, _SWITCH: 1}
        edges: list[tuple[tuple[Hashable, Hashable], dict[str, int]]] = [(edge, {}) for edge in self._unbreakable]
        edges += [(edge, {"capacity": cost}) for edge, cost in self._edges.items()]
        edges += [((t, _SWITCH) if g > 0 else (_STAY, t), {"capacity": abs(g)}) for t, g in self._gain.items() if g]
        network = networkx.DiGraph()
        for ends, capacity in edges:
            network.add_edge(*(numbers.setdefault(end, len(numbers)) for end in ends), **capacity)
        _, (_, switched) = networkx.minimum_cut(network, 0, 1, flow_func=networkx.flow.boykov_kolmogorov)
        return [thing for thing in things if numbers.get(thing) in switched]
