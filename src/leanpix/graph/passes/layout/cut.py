"""The cheapest answer to many linked yes-or-no questions, as a minimum cut.

A thing with at most two neighbours, or whose choice is clear whatever they do, is first taken out, and what it costs
them put in its place. That is exact and takes linear time, and most models then need no search for a flow at all.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

_MANY = 16
_Links = list[tuple[Hashable, int, int]]
"""For each neighbour of a thing: what is paid if only the neighbour switches, and if only the thing does."""


class Choices:
    """Each thing either stays or switches. Costs are added one term at a time, and are whole numbers."""

    def __init__(self) -> None:
        self._prices: Counter[Hashable] = Counter()
        """What switching costs a thing, beyond staying."""
        self._edges: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        """`[a][b]` is paid if a stays and b switches. `[b][a]` is always there too."""
        self._leaders: defaultdict[tuple, object] = defaultdict(object)
        """A stand-in for each group that is paid for as one."""

    def pay_if_any(self, things: Sequence[Hashable], switches: bool, cost: int) -> None:
        """Pay `cost` once if any of `things` switches or, with `switches` false, if any stays."""
        leader, *others = things
        if len(things) > 2:
            leader, others = self._leaders[switches, *things], list(things)
        self._prices[leader] += cost if switches else -cost
        for other in others:
            self._link(*((leader, other) if switches else (other, leader)), cost)

    def cheapest(self, things: Iterable[Hashable]) -> list[Hashable]:
        """Which of `things` switch. It can be asked once."""
        taken: list[tuple[Hashable, int, _Links]] = []
        pending = list(dict.fromkeys((*self._prices, *self._edges)))
        gone = set()
        while pending:
            thing = pending.pop()
            if thing not in gone and self._is_simple(thing):
                gone.add(thing)
                pending += self._edges[thing]
                taken.append(self._take_out(thing))
        switched = self._cut() if self._edges else set()
        for thing, price, links in reversed(taken):
            staying, switching = _costs(price, links, [other in switched for other, _, _ in links])
            if switching < staying:
                switched.add(thing)
        return [thing for thing in things if thing in switched]

    def _link(self, stays: Hashable, switches: Hashable, cost: int) -> None:
        self._edges[stays][switches] = self._edges[stays].get(switches, 0) + cost
        self._edges[switches].setdefault(stays, 0)

    def _links(self, thing: Hashable) -> _Links:
        return [(other, cost, self._edges[other][thing]) for other, cost in self._edges[thing].items()]

    def _is_simple(self, thing: Hashable) -> bool:
        """Whether it has at most two neighbours, or a price that outweighs them all."""
        count = len(self._edges[thing])
        if count <= 2 or count > _MANY:
            return count <= 2
        price, links = self._prices[thing], self._links(thing)
        return price >= sum(link[1] for link in links) or -price >= sum(link[2] for link in links)

    def _take_out(self, thing: Hashable) -> tuple[Hashable, int, _Links]:
        price, links = self._prices.pop(thing, 0), self._links(thing)
        for other in self._edges.pop(thing):
            del self._edges[other][thing]

        def cost(*switched: int) -> int:
            return min(_costs(price, links, switched))

        if len(links) == 2:
            self._prices[links[0][0]] += cost(1, 0) - cost(0, 0)
            self._prices[links[1][0]] += cost(1, 1) - cost(1, 0)
            if surplus := cost(1, 0) + cost(0, 1) - cost(0, 0) - cost(1, 1):
                self._link(links[0][0], links[1][0], surplus)
        elif len(links) == 1:
            self._prices[links[0][0]] += cost(1) - cost(0)
        else:
            for other, if_it_stays, if_it_switches in links:
                self._prices[other] += if_it_stays if price >= sum(link[1] for link in links) else -if_it_switches
        return thing, price, links

    def _cut(self) -> set[Hashable]:
        """The things on the source's side of the cut stay."""
        import networkx

        source, sink = 0, 1
        numbers = {thing: number for number, thing in enumerate(self._edges, 2)}
        network = networkx.DiGraph()
        network.add_nodes_from((source, sink))
        for thing, number in numbers.items():
            price = self._prices[thing]
            network.add_edge(*((source, number) if price > 0 else (number, sink)), capacity=abs(price))
            network.add_edges_from((number, numbers[to], {"capacity": cost}) for to, cost in self._edges[thing].items())
        _, (_, switched) = networkx.minimum_cut(network, source, sink, flow_func=networkx.flow.boykov_kolmogorov)
        return {thing for thing, number in numbers.items() if number in switched}


def _costs(price: int, links: _Links, switched: Sequence[int]) -> tuple[int, int]:
    """What a thing pays if it stays and if it switches, given which of its neighbours switch."""
    staying, switching = 0, price
    for (_, if_it_stays, if_it_switches), other in zip(links, switched, strict=True):
        if other:
            staying += if_it_stays
        else:
            switching += if_it_switches
    return staying, switching
