"""Changing the order of a tensor's channels without moving any data: the weights around it are reordered instead."""

import heapq
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.passes.layout.operators import BROADCASTING, UNARY
from leanpix.graph.values import argument, attribute, constant, dims, is_op, operand, rank, scales_place

# These treat every channel alike and apart from the others, provided that the first two sizes stay as they are.
_CHANNELWISE = (
    *UNARY,
    *("AveragePool", "Flatten", "GlobalAveragePool", "GlobalMaxPool", "LpPool", "MaxPool", "Reshape", "Squeeze"),
)
_NORMS = ("BatchNormalization", "InstanceNormalization")
_REACH = 64


class Edit(NamedTuple):
    """Take the constant at one input of a node in another order along one axis."""

    node: ir.Node
    place: int
    axis: int
    order: np.ndarray

    def apply(self, context: Context) -> None:
        """Edits of one constant are along different axes or of different channels, so their order is free."""
        array = constant(self.node.inputs[self.place])
        assert array is not None
        context.set_input(self.node, self.place, array.take(self.order, self.axis))


class Absorber:
    """Plans edits in one graph. The nodes in `rebuilt` are about to be replaced, and take no edit."""

    def __init__(self, places: Mapping[ir.Node, int], rebuilt: Container[ir.Node]) -> None:
        self._places = places
        self._rebuilt = rebuilt

    def readers(self, value: ir.Value, order: np.ndarray, ends: ir.Value | None = None) -> list[Edit] | None:
        """The edits with which the readers of `value` take `value[:, order]` instead, if there are any.

        Only at the tensor `ends`, by default `value` itself, may the new order reach the rebuilt nodes.
        """
        orders: dict[ir.Value | None, np.ndarray] = {value: order}
        edits: list[Edit] = []
        queue: list[tuple[int, ir.Node]] = []
        seen: set[ir.Node] = set()
        fresh: ir.Value | None = value
        while fresh is not None or queue:
            if fresh is not None and fresh.is_graph_output():
                return None
            for reader in fresh.consumers() if fresh is not None else ():
                if reader not in self._places or (reader in self._rebuilt and fresh is not (ends or value)):
                    return None
                if reader not in seen and reader not in self._rebuilt and not is_op(reader, "Shape"):
                    seen.add(reader)
                    heapq.heappush(queue, (self._places[reader], reader))
            if not queue:
                break
            node = heapq.heappop(queue)[1]
            step = None if node.domain or len(node.outputs) > 1 or len(seen) > _REACH else _step(node, orders)
            if step is None:
                return None
            edits += step[0]
            fresh = None if step[1] is None else node.outputs[0]
            if step[1] is not None:
                orders[node.outputs[0]] = step[1]
        return edits if ends is None or np.array_equal(orders.get(ends, ()), order) else None

    def maker(self, value: ir.Value, order: np.ndarray) -> list[Edit] | None:
        """The edits with which the Conv that `value` comes from makes `value[:, order]` instead."""
        origin: ir.Value | None = value
        for _ in range(_REACH):
            node = None if origin is None else origin.producer()
            if origin is None or node is None or node not in self._places or _channels(origin) != len(order):
                return None
            if is_op(node, "Conv") and attribute(node, "group", 1) == 1:
                own, later = _each_constant(node, order), self.readers(origin, order, ends=value)
                return None if own is None or later is None else own + later
            origin = next((given for given in node.inputs if given is not None and constant(given) is None), None)
        return None


def _channels(value: ir.Value | None) -> int | None:
    sizes = dims(value) or ()
    return sizes[1] if len(sizes) > 1 and isinstance(sizes[1], int) else None


def _each_constant(node: ir.Node, order: np.ndarray) -> list[Edit] | None:
    """Edits for all inputs but the first, which are constants with an entry for each channel."""
    places = [place for place in range(1, len(node.inputs)) if node.inputs[place] is not None]
    if any(constant(node.inputs[place]) is None for place in places):
        return None
    return [Edit(node, place, 0, order) for place in places]


def _step(node: ir.Node, orders: Mapping[ir.Value | None, np.ndarray]) -> tuple[list[Edit], np.ndarray | None] | None:
    """The edits to `node`, and the order of its output, which is None where it has absorbed the change."""
    if node.op_type == "Concat":
        return _concat(node, orders)
    if node.op_type in BROADCASTING:
        return _elementwise(node, orders)
    order = orders.get(node.inputs[0])
    if order is None or any(value in orders for value in node.inputs[1:]):
        return None
    if (axis := _mixing_axis(node)) is not None:
        return [Edit(node, 1, axis, order)], None
    if (dims(node.outputs[0]) or ())[:2] != (dims(node.inputs[0]) or ())[:2]:
        return None
    if node.op_type in _NORMS or (node.op_type == "Conv" and attribute(node, "group", 1) == len(order)):
        edits = _each_constant(node, order)
        return None if edits is None else (edits, order)
    return ([], order) if node.op_type in _CHANNELWISE or _spares_channels(node) else None


def _mixing_axis(node: ir.Node) -> int | None:
    """For a node that sums over all channels, the axis of its weights that runs along them."""
    weights = constant(operand(node, 1))
    if weights is None or attribute(node, "group", 1) != 1 or attribute(node, "transA"):
        return None
    if node.op_type in ("Gemm", "MatMul"):
        return attribute(node, "transB", 0) if rank(node.inputs[0]) == weights.ndim == 2 else None
    return {"Conv": 1, "ConvTranspose": 0}.get(node.op_type)


def _spares_channels(node: ir.Node) -> bool:
    count = rank(node.inputs[0]) or 0
    if node.op_type == "Pad":
        pads = argument(node, "pads", 1)
        return operand(node, 3) is None and bool(pads) and pads[1] == pads[count + 1] == 0
    if node.op_type in ("Resize", "Upsample"):
        scales = argument(node, "scales", scales_place(node))
        plain = not attribute(node, "coordinate_transformation_mode", "").startswith("tf_")
        return plain and scales is not None and (len(scales) != count or scales[1] == 1)
    axes = argument(node, "axes", 1) if node.op_type in ("ReduceMax", "ReduceMean", "ReduceSum") else None
    return all(axis % count > 1 for axis in axes or [0])


def _concat(node: ir.Node, orders: Mapping[ir.Value | None, np.ndarray]) -> tuple[list[Edit], np.ndarray] | None:
    sizes = [size for value in node.inputs if (size := _channels(value)) is not None]
    if len(sizes) < len(node.inputs) or attribute(node, "axis") % (rank(node.inputs[0]) or 1) != 1:
        return None
    starts = np.cumsum([0, *sizes])
    parts = zip(node.inputs, sizes, starts, strict=False)
    return [], np.concatenate([start + orders.get(value, np.arange(size)) for value, size, start in parts])


def _elementwise(node: ir.Node, orders: Mapping[ir.Value | None, np.ndarray]) -> tuple[list[Edit], np.ndarray] | None:
    order = next(orders[value] for value in node.inputs if value in orders)
    count, edits = rank(node.outputs[0]), []
    for place, value in enumerate(node.inputs):
        sizes = dims(value)
        if sizes is None or count is None:
            return None
        axis = 1 - (count - len(sizes))
        if value in orders:
            if axis != 1 or not np.array_equal(orders[value], order):
                return None
        elif axis >= 0 and sizes[axis] != 1:
            if constant(value) is None:
                return None
            edits.append(Edit(node, place, axis, order))
    return edits, order
