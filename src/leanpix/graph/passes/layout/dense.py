"""A dense layer takes and makes its features in any order, so a Transpose beside one can go into its weights."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.passes.layout.operators import BROADCASTING, UNARY
from leanpix.graph.passes.reshapes import permutation
from leanpix.graph.rules import rule
from leanpix.graph.symbols import reshape_target
from leanpix.graph.values import attribute, attributes, constant, dims, is_op, producer, rank, sole_consumer

_REACH = 16


class Slot(NamedTuple):
    """An input of a node that holds weights, and their axis that runs along the features."""

    node: ir.Node
    place: int
    axis: int


def slots_after(value: ir.Value, reach: int = _REACH) -> list[Slot] | None:
    """The weights that depend on the order of the last axis of `value`, if dense layers take in all of it."""
    if value.is_graph_output() or not reach:
        return None
    slots = []
    for node, place in value.uses():
        if place == 0 and _is_dense(node):
            slots.append(Slot(node, 1, attribute(node, "transB", 0)))
            continue
        own = _passing(node, place)
        if own is None or (later := slots_after(node.outputs[0], reach - 1)) is None:
            return None
        slots += own + later
    return slots if all(map(_can_reorder, slots)) else None


def _slots_before(value: ir.Value | None) -> list[Slot] | None:
    """The same for a tensor that a dense layer makes, and that has one reader at each step."""
    slots: list[Slot] = []
    for _ in range(_REACH):
        if value is None or not sole_consumer(value) or (node := value.producer()) is None:
            return None
        if _is_dense(node):
            slots += [Slot(node, 1, 1 - attribute(node, "transB", 0)), *_per_feature(node, range(2, len(node.inputs)))]
            return slots if all(map(_can_reorder, slots)) else None
        place = int(len(node.inputs) > 1 and constant(node.inputs[0]) is not None)
        if (own := _passing(node, place)) is None:
            return None
        slots, value = slots + own, node.inputs[place]
    return None


def _is_dense(node: ir.Node) -> bool:
    return is_op(node, "MatMul", "Gemm") and not attribute(node, "transA") and rank(node.inputs[1]) == 2


def _passing(node: ir.Node, place: int) -> list[Slot] | None:
    """The weights of a node that works on each feature of one input apart."""
    others = [index for index in range(len(node.inputs)) if index != place]
    if is_op(node, "DequantizeLinear", "QuantizeLinear"):
        return [] if place == 0 and dims(node.inputs[1]) in ((), (1,)) else None
    if is_op(node, *UNARY):
        return [] if place == 0 else None
    weighted = is_op(node, *BROADCASTING) or (is_op(node, "BatchNormalization") and rank(node.inputs[0]) == 2)
    if not weighted or len(node.outputs) > 1 or any(constant(node.inputs[index]) is None for index in others):
        return None
    return _per_feature(node, others) if dims(node.inputs[place]) == dims(node.outputs[0]) else None


def _per_feature(node: ir.Node, places: Iterable[int]) -> list[Slot]:
    given = [place for place in places if node.inputs[place] is not None]
    return [Slot(node, place, -1) for place in given if dims(node.inputs[place]) not in ((), (1,), (1, 1))]


def _can_reorder(slot: Slot) -> bool:
    """Weights are a constant, or a quantized constant whose scales do not change along the features."""
    value = slot.node.inputs[slot.place]
    if (stored := producer(value, "DequantizeLinear")) is not None:
        count, scales = rank(value) or 1, rank(stored.inputs[1])
        apart = scales == 1 and (attribute(stored, "axis", 1) - slot.axis) % count != 0
        value = stored.inputs[0] if scales == 0 or apart else None
    return (array := constant(value)) is not None and array.shape[slot.axis] > 1


def reorder(context: Context, slots: Iterable[Slot], sizes: Sequence[int], perm: Sequence[int]) -> None:
    """Make the weights fit features that were a tensor of these sizes, and are now its transpose."""
    order = np.arange(math.prod(sizes)).reshape(sizes).transpose(perm).ravel()
    for node, place, axis in slots:
        stored = producer(node.inputs[place], "DequantizeLinear")
        array = constant(node.inputs[place] if stored is None else stored.inputs[0])
        assert array is not None
        weights: np.ndarray | ir.Value = array.take(order, axis)
        if stored is not None:
            weights = Builder(context, stored).op(stored.op_type, weights, *stored.inputs[1:], **attributes(stored))
        context.set_input(node, place, weights)


@rule("Transpose")
def transpose_into_dense(context: Context, node: ir.Node) -> bool:
    """T(Reshape(x W)) -> Reshape(x W'), as where a decoder makes its first picture from a vector."""
    reshape, perm = producer(node.inputs[0], "Reshape"), permutation(node)
    if reshape is None or not perm or not sole_consumer(node.inputs[0]) or (flat := reshape.inputs[0]) is None:
        return False
    old, new = dims(flat), dims(node.inputs[0])
    if not old or not new or perm[0] != 0 or not all(isinstance(size, int) for size in new[1:]):
        return False
    sizes = [int(size) for size in new[1:]]
    target = reshape_target(old, dims(node.outputs[0]))
    if math.prod(sizes) != old[-1] or target is None or (slots := _slots_before(flat)) is None:
        return False
    reorder(context, slots, sizes, [axis - 1 for axis in perm[1:]])
    context.replace(node.outputs[0], Builder(context, node).reshape(flat, target))
    return context.did("Transposes folded into dense weights")
