"""Operators that slide a window: convolutions and pools."""

import functools
from dataclasses import dataclass

import numpy as np

from leanpix.engine.plan import Conv, Extent, Mean, Resample, Shuffle, Step, Unsupported, single
from leanpix.engine.planner.algebra import like
from leanpix.engine.planner.elementwise import Handler, affine
from leanpix.engine.planner.node import Node
from leanpix.engine.planner.sizes import extent_of

LARGEST_KERNEL = 15
LARGEST_STRIDE = 4


@dataclass(frozen=True)
class Window:
    """Where a window goes along one axis."""

    size: int
    stride: int
    before: int
    after: int
    round_up: bool

    def count(self, length: int) -> int:
        room = length + self.before + self.after - self.size
        if not self.round_up:
            return room // self.stride + 1
        return min(-(-room // self.stride), (length + self.before - 1) // self.stride) + 1

    def extent(self, source: Extent) -> Extent:
        keeps_size = self.stride == 1 and self.before + self.after == self.size - 1
        return source if keeps_size else extent_of(self.count, source)

    def taps(self, size_in: int, size_out: int, count_padding: bool) -> tuple[np.ndarray, np.ndarray]:
        index = np.arange(size_out)[:, None] * self.stride + np.arange(self.size) - self.before
        inside = (index >= 0) & (index < size_in)
        counted = index < size_in + self.after if count_padding else inside
        return index.clip(0, size_in - 1), inside / np.maximum(counted.sum(axis=1, keepdims=True), 1)


def _windows(node: Node, kernel: tuple[int, ...]) -> tuple[Window, Window]:
    if len(kernel) != 2:
        raise Unsupported("a window that is not two-dimensional")
    strides, pads = node.attributes.get("strides", (1, 1)), node.attributes.get("pads", (0, 0, 0, 0))
    if (rule := node.attributes.get("auto_pad", "NOTSET")).startswith("SAME"):
        if max(strides) > 1:
            raise Unsupported("SAME padding with a stride")
        halves = [(size - 1) // 2 for size in kernel], [size // 2 for size in kernel]
        pads = halves[0] + halves[1] if rule == "SAME_UPPER" else halves[1] + halves[0]
    round_up = bool(node.attributes.get("ceil_mode"))
    rows, columns = (Window(kernel[axis], strides[axis], pads[axis], pads[axis + 2], round_up) for axis in (0, 1))
    return rows, columns


def _dense_weight(node: Node) -> np.ndarray:
    """The weight with groups and dilation written out in zeros."""
    given, groups = node.array(1), node.attributes.get("group", 1)
    if given.ndim != 4:
        raise Unsupported("a window that is not two-dimensional")
    (down, across), (rows, columns) = node.attributes.get("dilations", (1, 1)), given.shape[2:]
    kernel = down * (rows - 1) + 1, across * (columns - 1) + 1
    if max(kernel) > LARGEST_KERNEL or max(node.attributes.get("strides", (1,))) > LARGEST_STRIDE:
        raise Unsupported(f"a kernel over {LARGEST_KERNEL} or a stride over {LARGEST_STRIDE}")
    weight = np.zeros((groups, len(given) // groups, groups, given.shape[1], *kernel), np.float32)
    for group, block in enumerate(np.split(given, groups)):
        weight[group, :, group, :, ::down, ::across] = block
    return weight.reshape(len(given), -1, *kernel)


def _bias(node: Node, channels: int) -> np.ndarray:
    return np.broadcast_to(node.array(2, default=0), channels).astype(np.float32)


def _conv(node: Node) -> Step:
    source, weight = node.map(), _dense_weight(node)
    if weight.shape[1] != source.channels:
        raise Unsupported("channels that do not match")
    (rows, columns), bias = _windows(node, weight.shape[2:]), _bias(node, len(weight))
    height, width = rows.extent(source.height), columns.extent(source.width)
    if weight.shape == (source.channels, source.channels, 1, 1) and (height, width) == (source.height, source.width):
        factors = np.diagonal(weight[:, :, 0, 0])
        if np.count_nonzero(weight) == np.count_nonzero(factors):  # how many networks spell their mean shift
            return affine(node, source, factors, bias)
    return Conv(
        name=node.name,
        channels=len(weight),
        height=height,
        width=width,
        sources=(source.whole,),
        weight=weight,
        bias=bias,
        stride=(rows.stride, columns.stride),
        pad=(rows.before, columns.before),
    )


def _phases(window: Window) -> tuple[np.ndarray, int]:
    """Which tap of a transposed kernel joins each output phase to each neighbouring input, one-hot; and the pad."""
    first, last = (
        -((window.size - 1 - window.before) // window.stride),
        (window.stride - 1 + window.before) // window.stride,
    )
    tap = np.arange(window.stride)[:, None] + window.before - np.arange(first, last + 1) * window.stride
    return (tap[..., None] == np.arange(window.size)).astype(np.float32), -first


def _conv_transpose(node: Node) -> Step:
    """One Conv that computes every phase of the stride, then a Shuffle."""
    source, weight = node.map(), _dense_weight(node)
    rows, columns = _windows(node, weight.shape[2:])
    block, channels = rows.stride, weight.shape[1]
    if columns.stride != block or "output_shape" in node.attributes or len(weight) != source.channels:
        raise Unsupported("unequal strides or a fixed output shape")
    (down, top), (across, left) = _phases(rows), _phases(columns)
    phased = np.einsum("iyk,jxl,cokl->ijocyx", down, across, weight)
    extra = node.attributes.get("output_padding", (0, 0))
    height, width = (
        extent_of(lambda size, more: block * (size - 1) + more, extent, axis.size - axis.before - axis.after + added)
        for extent, axis, added in zip((source.height, source.width), (rows, columns), extra, strict=True)
    )
    low = Conv(
        name=node.name,
        channels=block * block * channels,
        height=extent_of(lambda size: -(-size // block), height),
        width=extent_of(lambda size: -(-size // block), width),
        sources=(source.whole,),
        weight=phased.reshape(-1, *phased.shape[3:]),
        bias=np.tile(_bias(node, channels), block * block),
        pad=(top, left),
    )
    return Shuffle(sources=(low.whole,), block=block, name=node.name, channels=channels, height=height, width=width)


def _pool(node: Node, maximum: bool) -> Step:
    if node.outputs > 1 or max(node.attributes.get("dilations", (1,))) > 1:
        raise Unsupported("dilation or indices")
    source, count_padding = node.map(), bool(node.attributes.get("count_include_pad"))
    rows, columns = _windows(node, tuple(node.attributes["kernel_shape"]))
    return Resample(
        sources=(source.whole,),
        rows=functools.partial(rows.taps, count_padding=count_padding),
        columns=functools.partial(columns.taps, count_padding=count_padding),
        maximum=maximum,
        **like(source, name=node.name, height=rows.extent(source.height), width=columns.extent(source.width)),
    )


def _mean(node: Node) -> Step:
    return Mean(sources=(node.map().whole,), **like(node.map(), name=node.name, height=single, width=single))


def _reduce_mean(node: Node) -> Step:
    if sorted(node.array(1, "axes", ()) % 4) != [2, 3] or not node.attributes.get("keepdims", 1):
        raise Unsupported("axes other than height and width")
    return _mean(node)


OPERATORS: dict[str, Handler] = {
    "AveragePool": lambda node: _pool(node, maximum=False),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _mean,
    "MaxPool": lambda node: _pool(node, maximum=True),
    "ReduceMean": _reduce_mean,
}
