"""Tensors that are cut apart only to be joined again."""

from typing import NamedTuple

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.rules import rule
from leanpix.graph.symbols import reshape_target
from leanpix.graph.values import argument, attribute, dims, producer, rank, slices_of, sole_consumer


class _Stretch(NamedTuple):
    """The elements from `start` up to `end` along one axis of `source`."""

    source: ir.Value
    axis: int
    start: int
    end: int


def _stretch(value: ir.Value | None) -> _Stretch | None:
    node = producer(value, "Slice", "Split")
    source = None if node is None else node.inputs[0]
    if value is None or node is None or source is None or not (sizes := dims(source)):
        return None
    if node.op_type == "Split":
        axis = attribute(node, "axis", 0) % len(sizes)
        lengths = [shape[axis] for part in node.outputs if (shape := dims(part))]
        known = [length for length in lengths if isinstance(length, int)]
        place = value.index() or 0
        return (
            _Stretch(source, axis, sum(known[:place]), sum(known[: place + 1]))
            if len(known) == len(node.outputs)
            else None
        )
    cuts = slices_of(node) or {}
    if len(cuts) != 1:
        return None
    [(axis, cut)] = cuts.items()
    if cut.step != 1 or not isinstance(size := sizes[axis], int):
        return None
    return _Stretch(source, axis, *cut.indices(size)[:2])


def _tiling(values: list[ir.Value | None]) -> list[_Stretch] | None:
    """The stretches that `values` are, if one after the other they are the whole of one tensor."""
    stretches: list[_Stretch] = []
    for value in values:
        stretch = _stretch(value)
        if stretch is None or stretch.start != (stretches[-1].end if stretches else 0) or stretch.end < stretch.start:
            return None
        if stretches and (stretch.source is not stretches[0].source or stretch.axis != stretches[0].axis):
            return None
        stretches.append(stretch)
    last = stretches[-1]
    return stretches if (dims(last.source) or ())[last.axis] == last.end else None


@rule("Concat")
def rejoin_slices(context: Context, node: ir.Node) -> bool:
    """Concat(x[:a], x[a:b], x[b:]) -> x."""
    stretches = _tiling(list(node.inputs))
    if stretches is None or stretches[0].axis != attribute(node, "axis") % (rank(stretches[0].source) or 1):
        return False
    context.replace(node.outputs[0], stretches[0].source)
    return context.did("slices that were joined again removed", len(stretches))


@rule("Concat")
def restack_slices(context: Context, node: ir.Node) -> bool:
    """A stack of equal slices of x -> T(Reshape(x)). This is how PyTorch exports `unfold`."""
    count = rank(node.outputs[0])
    if count is None or len(node.inputs) < 4 or context.options.target:
        return False
    axis = attribute(node, "axis") % count
    lifts = [producer(value, "Unsqueeze") for value in node.inputs]
    if any(lift is None or argument(lift, "axes", 1) not in ([axis], [axis - count]) for lift in lifts):
        return False
    stretches = _tiling([lift.inputs[0] for lift in lifts if lift is not None])
    if stretches is None or len({stretch.end - stretch.start for stretch in stretches}) > 1:
        return False
    source, cut, _, length = stretches[0]
    sizes = dims(source) or ()
    target = reshape_target(sizes, [*sizes[:cut], len(stretches), length, *sizes[cut + 1 :]])
    if target is None or "Transpose" in context.options.avoid:
        return False
    perm = [place for place in range(count) if place != cut]
    perm.insert(axis, cut)
    builder = Builder(context, node)
    context.replace(node.outputs[0], builder.transpose(builder.reshape(source, target), perm))
    return context.did("stacked slices made one Reshape", len(stretches))


@rule("Concat")
def merge_concats(context: Context, node: ir.Node) -> bool:
    """Concat(a, Concat(b, c)) -> Concat(a, b, c), which copies b and c once."""
    count = rank(node.outputs[0])
    if not count or _same_axis(node, sole_consumer(node.outputs[0], "Concat"), count):
        return False  # the outermost takes in all the others at once
    parts, pending = [], list(reversed(node.inputs))
    while pending:
        value = pending.pop()
        inner = producer(value, "Concat")
        if inner is not None and sole_consumer(value) and _same_axis(inner, node, count) and not inner.meta.get("keep"):
            pending.extend(reversed(inner.inputs))
        else:
            parts.append(value)
    if len(parts) == len(node.inputs):
        return False
    context.replace(node.outputs[0], Builder(context, node).concat(parts, attribute(node, "axis")))
    return context.did("Concats merged")


def _same_axis(first: ir.Node, second: ir.Node | None, count: int) -> bool:
    return second is not None and (attribute(first, "axis") - attribute(second, "axis")) % count == 0
