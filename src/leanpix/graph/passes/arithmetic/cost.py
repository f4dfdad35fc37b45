"""How much work a few nodes are: counted plainly, and as an estimate of their time on one CPU core.

The rates were measured in onnxruntime 1.32 on an AMD EPYC (Zen 5). Only their ratios matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from leanpix.graph.summary import multiply_adds
from leanpix.graph.values import (
    argument,
    attribute,
    constant,
    dims,
    nominal_elements,
    producer,
    scales_place,
    sole_consumer,
)

_NANOSECONDS_PER_NODE = 700
# Vector kernels work on whole blocks of channels, and are chosen only for a multiple of four.
_BLOCK = 16
_ALIGNMENT = 4
_MULTIPLY_ADDS_PER_NANOSECOND = {"dense": 135, "unaligned": 60, "depthwise": 70, "unaligned depthwise": 11}
_NANOSECONDS_PER_ELEMENT = {"Pad": 0.15, "Slice": 0.15, "DepthToSpace": 0.75, "Transpose": 0.4, "PRelu": 3.0}
_NANOSECONDS_PER_PLAIN_ELEMENT = 0.08
_RESIZE_NANOSECONDS_PER_ELEMENT = {"nearest": 0.3, "linear": 1.05, "cubic": 42.0}
_BLOCKED_RESIZE_NANOSECONDS_PER_ELEMENT = 0.2
_REDUCE_NANOSECONDS_PER_ELEMENT = 0.15
_REORDER_NANOSECONDS_PER_ELEMENT = 0.12
_SCATTER_NANOSECONDS_PER_ELEMENT = 0.35


@dataclass(frozen=True)
class Work:
    """What it takes to run some nodes once."""

    nodes: int
    multiply_adds: float
    elements: float
    """Numbers written."""
    nanoseconds: float

    def within(self, other: "Work") -> bool:
        """Whether it is no more than `other` by any count, and so on any processor."""
        return (
            self.nodes <= other.nodes and self.multiply_adds <= other.multiply_adds and self.elements <= other.elements
        )


def work(nodes: Sequence[ir.Node]) -> Work:
    """The work of `nodes`, which are listed readers first."""
    sizes = _Sizes(nodes)
    return Work(
        len(nodes),
        sum(_multiply_adds(node, sizes) for node in nodes),
        sum(sizes[value] for node in nodes for value in node.outputs),
        sum(_NANOSECONDS_PER_NODE + _nanoseconds(node, sizes) for node in nodes),
    )


class _Sizes:
    """Counts of elements. Free sizes get a stand-in at the last node, which the others keep in proportion to."""

    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self._zoom: dict[ir.Value | None, float] = {}
        for node in nodes:
            zoom = self._zoom.get(node.outputs[0], 1.0) * _pixels_read_per_pixel(node)
            self._zoom.update(dict.fromkeys(node.inputs, zoom))

    def __getitem__(self, value: ir.Value | None) -> float:
        return nominal_elements(value) * self.zoom(value)

    def zoom(self, value: ir.Value | None) -> float:
        """How many times larger than its stand-in `value` is."""
        free = any(isinstance(size, str) for size in (dims(value) or ())[1:])
        return self._zoom.get(value, 1.0) if free else 1.0


def _pixels_read_per_pixel(node: ir.Node) -> float:
    match node.op_type:
        case "DepthToSpace":
            return attribute(node, "blocksize") ** -2
        case "SpaceToDepth":
            return attribute(node, "blocksize") ** 2
        case "Resize" | "Upsample":
            return 1 / math.prod(_scales(node))
        case "ConvTranspose":
            return 1 / math.prod(attribute(node, "strides", ()))
    return math.prod(attribute(node, "strides", ()))


def _scales(node: ir.Node) -> list[float]:
    """A Resize's factors. One that is decided at run time is taken to be 1."""
    if scales := argument(node, "scales", scales_place(node)):
        return scales
    pairs = zip(dims(node.inputs[0]) or (), dims(node.outputs[0]) or (), strict=False)
    return [
        new / old if isinstance(old, int) and isinstance(new, int) and old and new else _multiple(new) / _multiple(old)
        for old, new in pairs
    ]


def _multiple(size: int | str) -> int:
    """The 2 of a free size that is spelt "2*h"."""
    factor, times, _ = str(size).partition("*")
    return int(factor) if times and factor.isdigit() else 1


def _weight_shape(node: ir.Node) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in dims(node.inputs[1]) or (1, 1)]


def _multiply_adds(node: ir.Node, sizes: _Sizes) -> float:
    return multiply_adds(node) * sizes.zoom(node.inputs[0] if node.op_type == "ConvTranspose" else node.outputs[0])


def _nanoseconds(node: ir.Node, sizes: _Sizes) -> float:
    written = sum(sizes[value] for value in node.outputs)
    read = sum(sizes[value] for value in node.inputs if value is not None and constant(value) is None)
    memory = max(read, written) * _NANOSECONDS_PER_PLAIN_ELEMENT
    match node.op_type:
        case "Conv":
            memory += (read + written) * _REORDER_NANOSECONDS_PER_ELEMENT if _unblocked(node) else 0
            return memory + _multiply_adds(node, sizes) * _nanoseconds_per_multiply_add(node)
        case "ConvTranspose":
            summed_over = _weight_shape(node)[0] / attribute(node, "group", 1)
            each = 1 / _MULTIPLY_ADDS_PER_NANOSECOND["dense"] + _SCATTER_NANOSECONDS_PER_ELEMENT / summed_over
            return memory + _multiply_adds(node, sizes) * each
        case "Add" if any(producer(value, "Conv") and sole_consumer(value) for value in node.inputs):
            return memory / 2  # the Conv adds as it writes
        case "Gemm" | "MatMul":
            return memory + _multiply_adds(node, sizes) / _MULTIPLY_ADDS_PER_NANOSECOND["dense"]
        case "Resize" | "Upsample":
            return written * _resize_nanoseconds_per_element(node)
        case "ReduceMean":
            return read * _REDUCE_NANOSECONDS_PER_ELEMENT
    return max(memory, written * _NANOSECONDS_PER_ELEMENT.get(node.op_type, 0))


def _nanoseconds_per_multiply_add(node: ir.Node) -> float:
    outputs, inputs, *kernel = _weight_shape(node)
    group, rates = attribute(node, "group", 1), _MULTIPLY_ADDS_PER_NANOSECOND
    if group == 1 and (inputs < _BLOCK or inputs % _ALIGNMENT == 0):
        return _waste(outputs) * (_waste(inputs) if inputs > _BLOCK else 1) / rates["dense"]
    if group == 1:
        return _waste(outputs) / rates["dense" if math.prod(kernel) == 1 else "unaligned"]
    if inputs == 1 and outputs == group and group % _ALIGNMENT == 0:
        return _waste(outputs) / rates["depthwise"]
    if inputs % _BLOCK == 0 and outputs // group % _BLOCK == 0:
        return 1 / rates["dense"]
    # Each group unfolds its input into columns, which its few outputs must pay for.
    return max(1 / rates["unaligned"], group / outputs / rates["unaligned depthwise"])


def _unblocked(node: ir.Node | None) -> bool:
    """Whether `node` is a Conv that works outside the blocked layout, for its number of channels."""
    inputs = _weight_shape(node)[1] * attribute(node, "group", 1) if node is not None else 0
    return inputs > _BLOCK and inputs % _ALIGNMENT > 0


def _waste(channels: int) -> float:
    return math.ceil(channels / _BLOCK) * _BLOCK / max(channels, 1)


def resizes_slowly(node: ir.Node) -> bool:
    """Whether a Resize interpolates one number at a time."""
    return _resize_nanoseconds_per_element(node) >= _RESIZE_NANOSECONDS_PER_ELEMENT["linear"]


def _resize_nanoseconds_per_element(node: ir.Node) -> float:
    mode, scales = attribute(node, "mode", "nearest"), _scales(node)
    channels, convolution = (*(dims(node.inputs[0]) or ()), 0, 0)[1], producer(node.inputs[0], "Conv")
    plain = _RESIZE_NANOSECONDS_PER_ELEMENT.get(mode, _RESIZE_NANOSECONDS_PER_ELEMENT["linear"])
    whole = scales[:2] == [1, 1] and all(scale == int(scale) for scale in scales)
    if mode == "cubic" or not whole or not isinstance(channels, int) or _unblocked(convolution):
        return plain
    blocked = _BLOCKED_RESIZE_NANOSECONDS_PER_ELEMENT * _waste(channels)
    # Straight after a Conv it works on whole blocks even for one channel. Elsewhere the layout is not known.
    return blocked if convolution else min(blocked, plain)
