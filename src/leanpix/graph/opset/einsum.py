"""Einsum as Transposes, sums and MatMuls. It needs ranks, but no sizes."""

from collections import Counter
from typing import NamedTuple

import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.forms import data, known_rank, lowering, need
from leanpix.graph.values import attribute

# Names for the axes under an ellipsis, and for the rows, columns and inner axis of a product that lacks them.
_ELLIPSIS = "0123456789"
_ROW, _COLUMN, _INNER = "<>="


class _Term(NamedTuple):
    value: ir.Value
    axes: str


@lowering("Einsum", into="MatMuls")
def einsum(builder: Builder, node: ir.Node) -> ir.Value:
    """Operands are multiplied from left to right, and an axis is summed as soon as nothing later names it."""
    given, arrow, wanted = attribute(node, "equation").replace(" ", "").partition("->")
    terms = [_term(data(node, index), axes) for index, axes in enumerate(given.split(","))]
    need(all(len(set(term.axes)) == len(term.axes) for term in terms), "it takes a diagonal")
    counts = Counter("".join(term.axes for term in terms))
    if not arrow:
        wanted = "..." + "".join(sorted(axis for axis, count in counts.items() if count == 1 and axis.isalpha()))
    wanted = wanted.replace("...", "".join(axis for axis in _ELLIPSIS if axis in counts))
    result, *rest = terms
    while rest:
        other, *rest = rest
        result = _product(builder, result, other, wanted + "".join(term.axes for term in rest))
    return _arranged(builder, _summed(builder, result, wanted), wanted)


def _term(value: ir.Value, axes: str) -> _Term:
    hidden = known_rank(value) - len(axes.replace("...", ""))
    return _Term(value, axes.replace("...", _ELLIPSIS[len(_ELLIPSIS) - hidden :]))


def _summed(builder: Builder, term: _Term, kept: str) -> _Term:
    gone = [place for place, axis in enumerate(term.axes) if axis not in kept]
    value = builder.reduce("ReduceSum", term.value, gone, keepdims=False) if gone else term.value
    return _Term(value, "".join(axis for axis in term.axes if axis in kept))


def _arranged(builder: Builder, term: _Term, axes: str) -> ir.Value:
    """With a size of 1 for each of `axes` that the term lacks."""
    turned = builder.transpose(term.value, [term.axes.index(axis) for axis in axes if axis in term.axes])
    return builder.unsqueeze(turned, [place for place, axis in enumerate(axes) if axis not in term.axes])


def _product(builder: Builder, left: _Term, right: _Term, kept: str) -> _Term:
    """One axis of each side is the matrix's own. The others broadcast as its batch."""
    left, right = _summed(builder, left, kept + right.axes), _summed(builder, right, kept + left.axes)
    inner = "".join(axis for axis in left.axes if axis not in kept) or _INNER
    row = next((axis for axis in reversed(left.axes) if axis not in right.axes), _ROW)
    column = next((axis for axis in reversed(right.axes) if axis not in left.axes), _COLUMN)
    batch = "".join(axis for axis in dict.fromkeys(left.axes + right.axes) if axis not in row + column + inner)
    sides = [_arranged(builder, term, batch + own + inner) for term, own in ((left, row), (right, column))]
    count = len(batch)
    if len(inner) > 1:
        sides = [builder.reshape(side, [*[0] * (count + 1), -1]) for side in sides]
    product = builder.op("MatMul", sides[0], builder.transpose(sides[1], [*range(count), count + 1, count]))
    axes = batch + row + column
    added = [place for place, axis in enumerate(axes) if axis in (_ROW, _COLUMN)]
    return _Term(builder.squeeze(product, added), axes.replace(_ROW, "").replace(_COLUMN, ""))
