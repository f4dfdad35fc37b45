"""The graph as the layout problem sees it, with every Transpose taken out.

A net is one tensor together with all its transposed copies. Its terminals are the nodes that make and read it,
each in some layout. Every layout beyond the first needs a Transpose.
"""

import heapq
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.contrib import is_quantized, operand_places
from leanpix.graph.passes.layout import last_axis, operators, regrouping, resizing
from leanpix.graph.passes.layout.movers import Mover, Perm, Port, compose, identity, invert
from leanpix.graph.passes.reshapes import permutation
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.values import dims, is_op, operand, producer, rank

_HANDLERS = operators.HANDLERS | last_axis.HANDLERS | regrouping.HANDLERS | resizing.HANDLERS
CHANNELS_FIRST = (
    *("AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "GridSample"),
    *("InstanceNormalization", "LpPool", "LRN", "MaxPool", "QLinearConv", "SpaceToDepth"),
)


@dataclass(eq=False)
class Net:
    """A tensor and its transposed copies. Layouts are given relative to `root`."""

    root: ir.Value
    size: int
    """In bytes."""
    units: frozenset[int]
    """The axes of size 1."""
    fixed: dict[Perm, None] = field(default_factory=dict)
    """The layouts of the terminals that cannot move."""
    movable: list[tuple[Mover, Port, Perm]] = field(default_factory=list)
    channels_first: Perm | None = None
    """The layout in which a Conv or its like makes or reads it."""

    def in_memory(self, layout: Perm) -> Perm:
        """Equal for layouts that differ only in where the axes of size 1 are, between which a Reshape will do."""
        return tuple([axis for axis in layout if axis not in self.units])


class Nets:
    """The nets and movers of one graph, found as they are asked for."""

    def __init__(self, context: Context, graph: ir.Graph, held: Iterable[ir.Node] = ()) -> None:
        """The nodes in `held` keep their layouts."""
        self._context = context
        self._graph = graph
        self._nets: dict[ir.Value, Net] = {}
        self._movers: dict[ir.Node, Mover | None] = dict.fromkeys(held)
        self._ports: dict[Mover, list[tuple[Port, Net, Perm]]] = {}

    def strip(self, value: ir.Value, count: int) -> tuple[ir.Value, Perm]:
        """The tensor that `value` is a transposed copy of, and the layout of that copy."""
        layout = identity(count)
        while (node := producer(value, "Transpose")) is not None and (perm := self._sees_through(node)):
            value, layout = node.inputs[0], compose(perm, layout)  # type: ignore[assignment]
        return value, layout

    def of(self, value: ir.Value) -> tuple[Net, Perm]:
        """The net of a tensor of known rank, and the tensor's layout in it."""
        root, layout = self.strip(value, rank(value) or 0)
        if root not in self._nets:
            self._nets[root] = self._trace(root, len(layout))
        return self._nets[root], layout

    def mover(self, node: ir.Node) -> Mover | None:
        """The mover for `node`, if it can move."""
        if node not in self._movers:
            barred = node.meta.get("keep") or (node.domain and not is_quantized(node))
            handler = None if barred else _HANDLERS.get(node.op_type)
            axes = rank(operand(node, next(iter(operand_places(node)), 0)))
            known = axes is not None and all(value.shape is not None for value in node.outputs)
            ready = handler and known and node.graph is self._graph and (axes or handler is _HANDLERS["Add"])
            self._movers[node] = handler(self._context, node, axes or 0) if handler and ready else None
            if (mover := self._movers[node]) and any(rank(mover.value(port)) is None for port in mover.ports):
                self._movers[node] = None
        return self._movers[node]

    def ports(self, mover: Mover) -> list[tuple[Port, Net, Perm]]:
        """The net at each port of `mover`, and the port's layout now. Constants are turned for free, and have none."""
        if mover not in self._ports:
            values = {port: mover.value(port) for port in mover.ports}
            self._ports[mover] = [(port, *self.of(value)) for port, value in values.items() if not _is_free(value)]
        return self._ports[mover]

    def flood(self, seed: Net, layout: Perm) -> tuple[dict[Mover, Hashable], dict[Net, Perm]]:
        """Spread a layout from `seed` through every mover that can follow it.

        Returns the state that each would take, and the layout that each net was reached in. Large tensors go first,
        since a gate of shape [1, 1, 1, C] says little about the order of the axes around it.
        """
        states: dict[Mover, Hashable] = {}
        reached = {seed: layout}
        order = count()
        queue = [(0, next(order), seed)]
        while queue:
            net = heapq.heappop(queue)[2]
            for mover, port, base in net.movable:
                if mover in states or (state := mover.follow(port, compose(invert(base), reached[net]))) is None:
                    continue
                states[mover] = state
                for other_port, other, other_base in self.ports(mover):
                    if other not in reached:
                        reached[other] = compose(other_base, mover.perm(other_port, state))
                        heapq.heappush(queue, (-other.size, next(order), other))
        return states, reached

    def _sees_through(self, node: ir.Node) -> Perm | None:
        return permutation(node) if node.graph is self._graph and not node.meta.get("keep") else None

    def _trace(self, root: ir.Value, axes: int) -> Net:
        units = frozenset(axis for axis, size in enumerate(dims(root) or ()) if size == 1)
        net = Net(root, nominal_bytes(root), units)
        self._attach(net, root.producer(), Port(True, root.index() or 0), identity(axes))
        copies = [(root, identity(axes))]
        while copies:
            value, layout = copies.pop()
            if value.is_graph_output():
                net.fixed[layout] = None
            for node, place in value.uses():
                if is_op(node, "Transpose") and (perm := self._sees_through(node)):
                    copies.append((node.outputs[0], compose(layout, perm)))
                elif not is_op(node, "Shape", "Size"):
                    self._attach(net, node, Port(False, place), layout)
        return net

    def _attach(self, net: Net, node: ir.Node | None, port: Port, layout: Perm) -> None:
        mover = None if node is None else self.mover(node)
        if mover is not None and port in mover.ports:
            net.movable.append((mover, port, layout))
            return
        net.fixed[layout] = None
        if port.place == 0 and is_op(node, *CHANNELS_FIRST):
            net.channels_first = layout


def _is_free(value: ir.Value) -> bool:
    return value.const_value is not None and not value.is_graph_input()
