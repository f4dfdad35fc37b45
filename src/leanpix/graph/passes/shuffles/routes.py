"""Following each channel through the nodes that only move channels about.

Exporters spell a shuffle in many ways, so none is matched as a pattern. Instead the nodes are run on an array that
has a number in place of each plane of pixels, and the result says where every channel of every tensor came from.
"""

import bisect
import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from leanpix.graph.evaluate import MOVES
from leanpix.graph.passes.reshapes import RESHAPES, permutation
from leanpix.graph.symbols import product, quotient
from leanpix.graph.values import Dim, argument, attribute, constant, dims, is_op, is_used, rank

# Stands in for a free batch size. No network has seven groups, so a batch axis cannot pass for a group axis.
_FREE_BATCH = 7
_PER_PICTURE = 2**32
_MOST_PLANES = 2**17


@dataclass(frozen=True)
class Planes:
    """A tensor as planes of pixels: `numbers` has its leading axes, and its other axes are one plane."""

    numbers: np.ndarray
    batch: Dim
    plane: tuple[Dim, ...]


class Routes:
    """Where the channels of one graph go. A source is a picture that a moving node reads and none makes."""

    def __init__(self, nodes: list[ir.Node]) -> None:
        self.sources: list[ir.Value] = []
        self.starts: list[int] = [0]
        """The number of the first channel of each source, and one past the last."""
        self._planes: dict[ir.Value, Planes] = {}
        moving = [node for node in nodes if self._follow(node)]
        self.inside: dict[ir.Node, None] = {}
        """The moving nodes that nothing needs once the pictures that they make are had another way; last first."""
        for node in reversed(moving):
            used = [value for value in node.outputs if is_used(value)]
            onward = any(reader in self.inside for value in used for reader in value.consumers())
            closed = all(self.channels(value) is not None or not self.escapes(value) for value in used)
            if closed and (onward or node.op_type != "Concat"):
                self.inside[node] = None

    def escapes(self, value: ir.Value) -> bool:
        """Whether anything but the nodes `inside` needs `value`."""
        return value.is_graph_output() or any(reader not in self.inside for reader in value.consumers())

    def channels(self, value: ir.Value) -> np.ndarray | None:
        """The number of each channel of `value`, if it is a picture like its sources."""
        planes, sizes = self._planes[value], dims(value) or ()
        if planes.numbers.ndim != 2 or sizes[0] != planes.batch or sizes[2:] != planes.plane:
            return None
        numbers = planes.numbers - _PER_PICTURE * np.arange(len(planes.numbers))[:, None]
        return numbers[0] if (numbers == numbers[0]).all() and numbers.max() < _PER_PICTURE else None

    def origins(self, value: ir.Value) -> list[int]:
        """The places in `sources` that `value` has channels of."""
        numbers = self._planes[value].numbers % _PER_PICTURE
        return sorted({bisect.bisect_right(self.starts, number) - 1 for number in numbers.ravel().tolist()})

    def _follow(self, node: ir.Node) -> bool:
        if not is_op(node, *RESHAPES, "Concat", "Gather", "Slice", "Split", "Transpose") or node.meta.get("keep"):
            return False
        parts = [self._read(value) for value in (node.inputs if node.op_type == "Concat" else node.inputs[:1])]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or len({(part.batch, part.plane, part.numbers.ndim) for part in known}) > 1:
            return False
        shapes = [_leading_sizes(value, known[0]) for value in node.outputs]
        results = None if None in shapes else _move(node, [part.numbers for part in known], shapes)
        if results is None:
            return False
        for value, shape, numbers in zip(node.outputs, shapes, results, strict=True):
            self._planes[value] = Planes(numbers.reshape(shape or ()), known[0].batch, known[0].plane)
        return True

    def _read(self, value: ir.Value | None) -> Planes | None:
        sizes = dims(value)
        if value is None or sizes is None or value in self._planes:
            return None if value is None else self._planes.get(value)
        if len(sizes) < 3 or not isinstance(sizes[1], int) or value.const_value is not None or product(sizes[2:]) == 1:
            return None
        batch = sizes[0] if isinstance(sizes[0], int) else _FREE_BATCH
        if not 0 < batch * sizes[1] <= _MOST_PLANES:
            return None
        numbers = self.starts[-1] + np.arange(sizes[1]) + _PER_PICTURE * np.arange(batch)[:, None]
        self.sources.append(value)
        self.starts.append(self.starts[-1] + sizes[1])
        self._planes[value] = Planes(numbers, sizes[0], sizes[2:])
        return self._planes[value]


def _leading_sizes(value: ir.Value, like: Planes) -> list[int] | None:
    """The sizes of the axes of `value` that come before one whole plane, if it ends in one."""
    sizes, plane = dims(value) or (), product(like.plane)
    last = len(sizes) - len(like.plane) if sizes[-len(like.plane) :] == like.plane else None
    split = last if last is not None else next((k for k in range(len(sizes)) if product(sizes[k:]) == plane), None)
    if split is None:
        return None
    numbers = [
        size if isinstance(size, int) else product((quotient(size, like.batch) or size, _FREE_BATCH))
        for size in sizes[:split]
    ]
    whole = [size for size in numbers if isinstance(size, int)]
    return whole if len(whole) == split and 0 < math.prod(whole) <= _MOST_PLANES else None


def _move(node: ir.Node, parts: list[np.ndarray], shapes: list) -> list[np.ndarray] | None:
    """What `node` makes of the numbers, or None if it does anything within a plane."""
    first, count = parts[0], rank(node.inputs[0]) or 0
    padded = [part.reshape(part.shape + (1,) * (count - part.ndim)) for part in parts]
    settings = [constant(value) for value in node.inputs[len(parts) :]]
    if node.op_type in RESHAPES:
        return [first] if first.size == math.prod(shapes[0]) else None
    if node.op_type == "Transpose":
        axes = [place for place, axis in enumerate(permutation(node) or ()) if place != axis]
    elif node.op_type == "Slice":
        axes = argument(node, "axes", 3) or list(range(len(argument(node, "starts", 1) or ())))
    else:
        axes = [attribute(node, "axis", 0)]
    if any(axis % count >= first.ndim for axis in axes):
        return None
    if node.op_type == "Split":
        axis = axes[0] % count
        fits = all(len(shape) == first.ndim for shape in shapes)
        return np.split(first, np.cumsum([shape[axis] for shape in shapes])[:-1], axis) if fits else None
    if any(array is None and value for array, value in zip(settings, node.inputs[len(parts) :], strict=True)):
        return None
    try:
        result = MOVES[node.op_type](node, *padded, *settings)
    except (IndexError, ValueError):
        return None
    return [result] if result.size == math.prod(shapes[0]) else None
