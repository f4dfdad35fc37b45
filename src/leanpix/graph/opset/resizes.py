"""Resize and Upsample from one opset to another."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.lowering.forms import Declined, data, known_argument, known_rank, need
from leanpix.graph.lowering.resampling import REPETITION, read_resize, sizes_input
from leanpix.graph.lowering.resize_native import respell
from leanpix.graph.lowering.weights import Sampling
from leanpix.graph.opset.encoding import Encoding
from leanpix.graph.values import attribute, attributes, constant, dims


def encode(item: Encoding) -> None:
    """Upsample and the Resize of opset 10 take scales alone, and their coordinates are asymmetric."""
    if item.new < 11:
        _as_early_resize(item)
        return
    if item.old < 11:
        _from_early_resize(item)
    coordinates = item.attributes.get("coordinate_transformation_mode")
    need(item.new >= 19 or coordinates != "half_pixel_symmetric", f"{coordinates} needs opset 19")
    need(item.new < 13 or coordinates != "tf_half_pixel_for_nn", f"opset 13 dropped {coordinates}")
    if item.new < 13:
        for index in (1, 2):
            item.inputs.setdefault(index, np.zeros(0, np.float32))


def _from_early_resize(item: Encoding) -> None:
    scales = item.inputs.pop(1) if 1 in item.inputs else np.array(item.attributes.pop("scales"), np.float32)
    known = constant(scales) if isinstance(scales, ir.Value) else scales
    mode = item.attributes.get("mode", "nearest").removeprefix("bi")
    item.op_type, item.inputs[2] = "Resize", scales
    item.attributes = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest":
        shrinks = known is not None and known.min() < 1
        need(known is None or not shrinks or known.max() <= 1, "it rounds up along one axis and down along another")
        item.attributes["nearest_mode"] = "ceil" if shrinks else "floor"


def _as_early_resize(item: Encoding) -> None:
    mode = item.attributes.get("mode", "nearest").removeprefix("bi")
    scales = item.inputs.get(1 if item.old < 11 else 2, np.array(item.attributes.get("scales", ()), np.float32))
    known = constant(scales) if isinstance(scales, ir.Value) else scales
    enlarges = known is not None and known.size > 0 and known.min() >= 1
    if item.old >= 11:
        settings = {"coordinate_transformation_mode": "half_pixel", **item.attributes}
        plain = settings["coordinate_transformation_mode"] == "asymmetric" and not settings.get("antialias")
        rounds_alike = mode == "linear" or (mode == "nearest" and enlarges and settings.get("nearest_mode") == "floor")
        by_scales = "axes" not in settings and isinstance(scales, ir.Value) and dims(scales) != (0,)
        need(plain and rounds_alike and by_scales, "its coordinates need opset 11")
    need(item.new == 10 or item.op_type == "Upsample" or enlarges, "shrinking needs opset 10")
    item.op_type, item.attributes = "Resize" if item.new == 10 else "Upsample", {"mode": mode}
    item.inputs = {0: item.inputs[0], 1: scales}
    if item.new < 9:
        need(known is not None, "its `scales` are computed at run time, which needs opset 9")
        item.attributes["scales"] = np.asarray(known).tolist()
        del item.inputs[1]


def spell(builder: Builder, node: ir.Node, version: int) -> ir.Value:
    """A Resize that gives the same result with only the settings that opset `version` has."""
    if "axes" in node.attributes and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
        return _on_every_axis(builder, node)
    resize = read_resize(builder.context, node)
    own, coordinates = resize.sampling, resize.sampling.coordinate_transformation_mode
    need(coordinates != "tf_crop_and_resize", "it crops")
    enlarges = all((stretch.factor or 0) >= 1 for stretch in resize.axes)
    shrinks_since = {REPETITION: 11, Sampling("linear", "asymmetric"): 10}
    candidates = [sampling for sampling, since in shrinks_since.items() if enlarges or version >= since]
    if version >= 11:
        known = "half_pixel" if coordinates in ("half_pixel_symmetric", "tf_half_pixel_for_nn") else coordinates
        candidates.insert(0, replace(own, coordinate_transformation_mode=known, antialias=0))
    for sampling in candidates if builder.opset >= 11 else ():
        for by_sizes in (False, True)[: 1 + (version >= 11)]:
            with suppress(Declined):
                return cast(ir.Value, respell.build(builder, node, sampling, by_sizes))
    raise Declined("no other attributes give its weights")


def _on_every_axis(builder: Builder, node: ir.Node) -> ir.Value:
    """Without `axes`, the other axes are given a scale of 1, their own size, and the whole as their region."""
    x, sizes = data(node), sizes_input(node)
    count = known_rank(x)
    axes = [axis % count for axis in attribute(node, "axes")]
    roi, scales = np.array([[0] * count, [1] * count], np.float32), np.ones(count, np.float32)
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops:
        roi[:, axes] = np.reshape(known_argument(node, "roi", 1), (2, -1))
    settings: dict[str, Any] = {**attributes(node), "axes": None}
    if sizes is None:
        scales[axes] = known_argument(node, "scales", 2)
        return builder.op("Resize", x, roi.ravel() if crops else None, scales, **settings)
    picks = [count + axes.index(axis) if axis in axes else axis for axis in range(count)]
    every = builder.op("Gather", builder.concat([builder.op("Shape", x), sizes], 0), integers(picks))
    return builder.op("Resize", x, roi.ravel() if crops else None, None, every, **settings)
