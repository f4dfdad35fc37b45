"""The pass that removes channel shuffles.

In a ShuffleNet stage each channel is made by one Conv and, some shuffles later, read by another. If every Conv
writes its channels sorted by who will read them, one Split and one Concat take them there, and the reader's weights
are put in the order in which they arrive.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.passes.shuffles.absorb import Absorber, Edit
from leanpix.graph.passes.shuffles.routes import Routes
from leanpix.graph.rules import whole_graph
from leanpix.graph.values import all_graphs, is_op, is_used

_SHUFFLERS = ("Gather", "Transpose")
# A source whose channels cannot be reordered is split as it is, if that takes no more parts than this.
_MOST_PARTS = 4


@dataclass
class _Network:
    """Moving nodes that are linked by their sources, last first."""

    nodes: list[ir.Node] = field(default_factory=list)
    sources: set[int] = field(default_factory=set)


@dataclass
class _Plan:
    edits: list[Edit] = field(default_factory=list)
    gathers: dict[ir.Value, np.ndarray] = field(default_factory=dict)
    """The sources and sinks whose order no weights can absorb, with the Gather that each needs."""
    parts: dict[ir.Value, list[np.ndarray]] = field(default_factory=dict)
    """The channel numbers of each part that a source is split into."""
    takes: dict[ir.Value, list[tuple[ir.Value, int]]] = field(default_factory=lambda: defaultdict(list))
    """For each sink, the parts that it is joined from."""


@whole_graph
def fold_channel_shuffles(context: Context) -> bool:
    """Channel shuffles go into the weights around them. Left alone: those between two grouped Convs."""
    folded = 0
    for graph in all_graphs(context.graph):
        nodes = list(graph)
        if not any(is_op(node, *_SHUFFLERS) for node in nodes):
            continue
        routes = Routes(nodes)
        networks = [net for net in _networks(routes) if any(is_op(node, *_SHUFFLERS) for node in net.nodes)]
        rebuilt = {node for network in networks for node in network.nodes}
        absorber = Absorber({node: place for place, node in enumerate(nodes)}, rebuilt)
        plans = [(network, _plan(context, routes, absorber, network)) for network in networks]
        for edit in (edit for _, plan in plans if plan is not None for edit in plan.edits):
            edit.apply(context)
        for network, plan in plans:
            if plan is not None:
                folded += sum(is_op(node, *_SHUFFLERS) for node in network.nodes) - len(plan.gathers)
                _rebuild(context, graph, plan)
    return folded > 0 and context.did("channel shuffles folded into weights", folded)


def _networks(routes: Routes) -> list[_Network]:
    leaders = list(range(len(routes.sources)))

    def leader(source: int) -> int:
        while leaders[source] != source:
            leaders[source] = leaders[leaders[source]]
            source = leaders[source]
        return source

    origins = {
        node: [
            source
            for value in (node.inputs if node.op_type == "Concat" else node.inputs[:1])
            if value
            for source in routes.origins(value)
        ]
        for node in routes.inside
    }
    for first, *others in origins.values():
        for other in others:
            leaders[leader(other)] = leader(first)
    networks: dict[int, _Network] = defaultdict(_Network)
    for node, sources in origins.items():
        networks[leader(sources[0])].nodes.append(node)
        networks[leader(sources[0])].sources.update(sources)
    return list(networks.values())


def _plan(context: Context, routes: Routes, absorber: Absorber, network: _Network) -> _Plan | None:
    sinks = {value: routes.channels(value) for node in network.nodes for value in node.outputs if routes.escapes(value)}
    wanted = {value: numbers for value, numbers in sinks.items() if numbers is not None}
    if any(len(set(numbers.tolist())) < len(numbers) for numbers in wanted.values()):
        return None
    order_of_sinks = list(wanted)
    readers: dict[int, list[int]] = defaultdict(list)
    first_place: dict[int, int] = {}
    for sink, channels in enumerate(wanted.values()):
        for place, number in enumerate(channels.tolist()):
            readers[number].append(sink)
            first_place.setdefault(number, place)
    plan = _Plan()
    plan.takes.update({sink: [] for sink in wanted})
    for index in sorted(network.sources):
        source, start = routes.sources[index], routes.starts[index]
        numbers = list(range(start, routes.starts[index + 1]))
        sorted_numbers = sorted(numbers, key=lambda number: (readers[number], first_place.get(number, 0)))
        if sorted_numbers != numbers:
            order = np.array(sorted_numbers) - start
            if (edits := absorber.maker(source, order)) is not None:
                plan.edits += edits
                numbers = sorted_numbers
            elif len(list(groupby(numbers, readers.__getitem__))) > _MOST_PARTS:
                plan.gathers[source], numbers = order, sorted_numbers
        plan.parts[source] = [np.array(list(part)) for _, part in groupby(numbers, readers.__getitem__)]
        for place, part in enumerate(plan.parts[source]):
            for sink in readers[part[0]]:
                plan.takes[order_of_sinks[sink]].append((source, place))
    for value, channels in wanted.items():
        _plan_sink(plan, absorber, value, channels)
    shufflers = [node for node in network.nodes if is_op(node, *_SHUFFLERS)]
    options = context.options
    if not plan.gathers or (
        len(plan.gathers) < len(shufflers) and not options.target and "Gather" not in options.avoid
    ):
        return None if options.avoid & {"Concat", "Split"} else plan
    for node in shufflers:
        context.left(node, "it shuffles channels, and the nodes around it have no weights that could take the order")
    return None


def _plan_sink(plan: _Plan, absorber: Absorber, sink: ir.Value, channels: np.ndarray) -> None:
    places = {number: place for place, number in enumerate(channels.tolist())}
    plan.takes[sink].sort(key=lambda take: places[plan.parts[take[0]][take[1]][0]])
    order = np.array([places[number] for source, place in plan.takes[sink] for number in plan.parts[source][place]])
    if (order == np.arange(len(order))).all():
        return
    if (edits := absorber.readers(sink, order)) is None:
        plan.gathers[sink] = np.argsort(order)
    else:
        plan.edits += edits


def _rebuild(context: Context, graph: ir.Graph, plan: _Plan) -> None:
    pieces = {}
    for source, parts in plan.parts.items():
        maker = source.producer()
        here = maker is not None and maker.graph is graph
        builder = Builder(context, maker if maker is not None and here else graph[0], after=here)
        ordered = _gathered(builder, source, plan.gathers.get(source))
        pieces[source] = [ordered] if len(parts) == 1 else builder.split(ordered, [len(part) for part in parts], 1)
    results = {}
    for sink, takes in plan.takes.items():
        maker = sink.producer()
        assert maker is not None
        builder = Builder(context, maker)
        joined = builder.concat([pieces[source][place] for source, place in takes], 1)
        results[sink] = _gathered(builder, joined, plan.gathers.get(sink))
    for sink, result in results.items():
        if is_used(sink):
            context.replace(sink, result)
    context.prune([*results.values(), *(piece for parts in pieces.values() for piece in parts)])


def _gathered(builder: Builder, value: ir.Value, order: np.ndarray | None) -> ir.Value:
    return value if order is None else builder.op("Gather", value, integers(order), axis=1)
