"""Operators that move pixels or channels about: Concat, Slice, Pad and Resize."""

import dataclasses
import functools
from typing import Any

import numpy as np

from leanpix.engine.plan import Extent, Load, Resample, Shuffle, Step, Unsupported
from leanpix.engine.planner.algebra import Enlarge, like, sliced
from leanpix.engine.planner.elementwise import Handler
from leanpix.engine.planner.node import Node, Value
from leanpix.engine.planner.sizes import Size, along, extent_of
from leanpix.graph.lowering import weights


def picture_extent(size: int) -> int:
    return size


def _extents(step: Step) -> tuple[Extent, Extent]:
    return step.height, step.width


def _shape(node: Node) -> np.ndarray:
    step = node.map()
    shape = np.array([1, step.channels, Size(0, step.height), Size(1, step.width)], dtype=object)
    return shape[node.attributes.get("start") : node.attributes.get("end")]


def _channel_axis(axis: int) -> None:
    if axis % 4 != 1:
        raise Unsupported("an axis other than channels")


def _concat(node: Node) -> Step:
    _channel_axis(node.attributes["axis"])
    return node.algebra.join([node.map(index) for index in range(len(node.inputs))])


def _split(node: Node) -> list[Value]:
    _channel_axis(node.attributes.get("axis", 0))
    step = node.map()
    ends = np.cumsum(node.array(1, "split", [-(-step.channels // node.outputs)] * node.outputs)).clip(0, step.channels)
    return [sliced(step, int(start), int(stop)) for start, stop in zip([0, *ends], ends, strict=False)]


def _shifted(size_in: int, size_out: int, by: Any, mode: str = "edge") -> tuple[np.ndarray, np.ndarray]:
    """The taps of out[i] = in[i + by], with what lies outside the input filled as Pad's `mode` says."""
    before, after = max(-by, 0), max(size_out + by - size_in, 0)
    index = np.pad(np.arange(1, size_in + 1), (before, after), mode)[before + by :][:size_out, None]  # type: ignore[call-overload]
    return np.maximum(index - 1, 0), (index > 0).astype(np.float64)


def _window(step: Step, name: str, starts: list[int], sizes: list[Extent], mode: str) -> Step:
    """A crop or a padded copy."""
    shape = like(step, name=name, height=sizes[0], width=sizes[1])
    is_picture = isinstance(step, Load) and _extents(step) == (picture_extent, picture_extent)
    if starts == [0, 0] and ((mode == "crop" and type(step) is Shuffle) or (mode in ("crop", "edge") and is_picture)):
        return dataclasses.replace(step, **shape)
    rows, columns = (functools.partial(_shifted, by=by, mode=mode.replace("crop", "edge")) for by in starts)
    return Resample(sources=(step.whole,), rows=rows, columns=columns, **shape)


def _slice(node: Node) -> Step:
    step, starts, ends = node.map(), node.array(1, "starts"), node.array(2, "ends")
    if (node.array(4, default=1) != 1).any() or any(isinstance(start, Size) for start in starts):
        raise Unsupported("a step, or a start that depends on the size")
    origin, sizes = [0, 0], list(_extents(step))
    for axis, start, end in zip(
        node.array(3, "axes", range(len(starts))) % 4, starts.tolist(), ends.tolist(), strict=True
    ):
        if axis == 1 and not isinstance(end, Size):
            step = sliced(step, *slice(start, end).indices(step.channels)[:2])
        elif axis > 1 and start >= 0:
            origin[axis - 2] = start
            bounds = sizes[axis - 2], start, along(axis - 2, end)
            sizes[axis - 2] = extent_of(lambda size, first, last: len(range(size)[first:last]), *bounds)
        elif axis or start:
            raise Unsupported("a start counted from the end")
    return step if sizes == list(_extents(step)) else _window(step, node.name, origin, sizes, "crop")


def _pad(node: Node) -> Step:
    step, pads = node.map(), np.zeros((2, 4), object)
    pads[:, node.array(3, default=range(4))] = node.array(1, "pads").reshape(2, -1)
    if pads[:, :2].any() or node.array(2, "value", 0).any() or any(isinstance(pad, Size) for pad in pads[0]):
        raise Unsupported("padding other than zeros or the border, on height and width")
    sizes = [
        extent_of(lambda *terms: sum(terms), extent, pads[0, axis + 2], along(axis, pads[1, axis + 2]))
        for axis, extent in enumerate(_extents(step))
    ]
    return _window(step, node.name, [-pad for pad in pads[0, 2:]], sizes, node.attributes.get("mode", "constant"))


def _sampling(node: Node) -> weights.Sampling:
    known = {field.name for field in dataclasses.fields(weights.Sampling)}
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"} if node.opset < 11 else {}
    given: dict[str, Any] = old | {key: value for key, value in node.attributes.items() if key in known}
    sampling = weights.Sampling(**given)
    stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if sampling.coordinate_transformation_mode == "tf_crop_and_resize" or not stretches:
        raise Unsupported("a crop or a kept aspect ratio")
    return sampling


def _for_each_axis(node: Node, given: np.ndarray, unchanged: list[Any]) -> list[Any]:
    """A Resize's scales or sizes for the height and the width. The other two axes must be as in `unchanged`."""
    values = np.array(unchanged, dtype=object)
    values[node.attributes.get("axes", slice(None))] = given
    if values[:2].tolist() != unchanged[:2]:
        raise Unsupported("axes other than height and width")
    return values[2:].tolist()


def _resized_extent(node: Node, axis: int, source: Extent, size: Any) -> Extent:
    if isinstance(size, Size):
        return along(axis, size)
    if node.declared is None:
        raise Unsupported("a fixed size")
    return extent_of(lambda length: length * size // source(node.declared[axis]), source)  # type: ignore[index]


def _resize(node: Node) -> Step:
    step, sampling = node.map(), _sampling(node)
    scales: list[Any] = [None, None]
    if (given := node.array(1 if node.opset < 11 else 2, "scales")) is not None:
        if given.dtype == object:
            raise Unsupported("scales that depend on the size")
        scales = _for_each_axis(node, given, [1, 1, 1, 1])
        scaled = lambda size, scale: int(np.float32(size) * np.float32(scale))  # noqa: E731
        sizes = [extent_of(scaled, extent, scale) for extent, scale in zip(_extents(step), scales, strict=True)]
    else:
        wanted = _for_each_axis(node, node.array(3), [1, step.channels, Size(0, step.height), Size(1, step.width)])
        sizes = [_resized_extent(node, axis, _extents(step)[axis], wanted[axis]) for axis in (0, 1)]
    rows, columns = (functools.partial(weights.taps, sampling, scale=scale) for scale in scales)
    fields = like(
        step, name=node.name, height=sizes[0], width=sizes[1], sources=(step.whole,), rows=rows, columns=columns
    )
    if repeated := _repeated_filter(Resample(**fields), sampling):
        return Enlarge(filter=repeated, **fields)
    return Resample(**fields)


def _repeated_filter(step: Resample, sampling: weights.Sampling) -> weights.Periodic | None:
    """The filter of a Resize by one whole factor on both axes, if it holds at the borders too."""
    pairs = [
        (sampler, source(size), result(size))
        for sampler, source, result in zip(
            (step.rows, step.columns), _extents(step.source), _extents(step), strict=True
        )
        for size in (96, 101)
    ]
    factor = pairs[0][2] // max(pairs[0][1], 1)
    if factor < 2 or any(size_out != factor * size_in for _, size_in, size_out in pairs):
        return None
    found = weights.periodic(sampling, factor)
    holds = found and all(weights.same_taps(found.taps(a, b), sampler(a, b)) for sampler, a, b in pairs)
    return found if holds else None


OPERATORS: dict[str, Handler] = {
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Upsample": _resize,
}
