"""Computing each thing once, and storing each constant once."""

import hashlib
from collections.abc import Hashable

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.evaluate import is_deterministic
from leanpix.graph.rules import whole_graph
from leanpix.graph.shapes import SMALL
from leanpix.graph.values import all_graphs, constant, is_used

_PLAIN = frozenset(ir.AttributeType[name] for name in ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS"))


@whole_graph
def merge_duplicate_nodes(context: Context) -> bool:
    """Nodes of one type, with the same settings and inputs, become one.

    Left alone: random draws, and quantization nodes, of which runtimes want a copy for each reader.
    """
    merged = 0
    for graph in all_graphs(context.graph):
        rivals: dict[Hashable, list[ir.Node]] = {}
        first: dict[Hashable, ir.Node] = {}
        for node in list(graph):
            if node.graph is None or node.op_type.endswith("uantizeLinear"):
                continue
            # Only nodes that read the same computed values are worth the full comparison.
            computed = tuple(value for value in node.inputs if value is None or value.const_value is None)
            group = rivals.setdefault((node.op_type, computed), [])
            group.append(node)
            if len(group) == 2:
                first.setdefault(_signature(group[0]), group[0])
            if len(group) > 1 and (twin := first.setdefault(_signature(node), node)) is not node:
                merged += _merge(context, node, twin)
    return merged > 0 and context.did("duplicate nodes merged", merged)


def _merge(context: Context, node: ir.Node, twin: ir.Node) -> bool:
    if twin.graph is None or (node.op_type == "Identity" and node.outputs[0].is_graph_output()):
        return False
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        if is_used(old):
            context.replace(old, new)
    return True


def _signature(node: ir.Node) -> Hashable:
    settings = node.attributes.values()
    if not is_deterministic(node) or any(setting.type not in _PLAIN for setting in settings):
        return node
    inputs = tuple(value if value is None else _identity(value) for value in node.inputs)
    named = tuple(bool(value.name) for value in node.outputs)
    return node.op_type, inputs, named, frozenset((setting.name, repr(setting.value)) for setting in settings)


def _identity(value: ir.Value) -> Hashable:
    """Equal for constants of the same type, shape and bytes."""
    array = constant(value)
    if array is None or value.dtype == ir.DataType.STRING:
        return value
    data = array.tobytes()
    return value.dtype, array.shape, data if array.size <= SMALL else hashlib.sha256(data).digest()


@whole_graph
def merge_duplicate_weights(context: Context) -> bool:
    """Large constants that are equal are stored once. Small ones stay apart: some compilers edit them in place."""
    candidates: dict[Hashable, list[ir.Value]] = {}
    for value in context.graph.initializers.values():
        tensor = value.const_value
        if tensor is not None and tensor.size > 16 * SMALL and not value.is_graph_output() and is_used(value):
            array = constant(value)
            if array is not None and value.dtype != ir.DataType.STRING:
                candidates.setdefault((array.shape, array.flat[:SMALL].tobytes()), []).append(value)
    merged = 0
    for group in (group for group in candidates.values() if len(group) > 1):
        first: dict[Hashable, ir.Value] = {}
        for value in group:
            if (twin := first.setdefault(_identity(value), value)) is not value:
                context.replace(value, twin)
                merged += 1
    return merged > 0 and context.did("duplicate weights merged", merged)
