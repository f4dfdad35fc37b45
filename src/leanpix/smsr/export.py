"""A checkpoint as plain ONNX (opset 11) that any runtime runs, on float32 RGB in 0..1 of any size.

Masks are spelt as multiplications, in the forms that the engine recognises and skips. Each layer's channels are
reordered so that the dense ones come first, which turns a channel mask into a Slice.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from leanpix.errors import LeanpixError
from leanpix.smsr.architecture import GRADIENT_KERNEL, LAYERS, TILE, Architecture
from leanpix.smsr.builder import Builder
from leanpix.smsr.checkpoint import FORMAT, Checkpoint, Weights, check_format

METADATA_KEY = "leanpix.smsr"
# The network works in 0..255 and the file in 0..1: these weights take the factor.
_RANGE_FACTORS = {"head.0.weight": 255.0, "tail.0.weight": 1 / 255, "tail.0.bias": 1 / 255}


def export(checkpoint: Checkpoint) -> onnx.ModelProto:
    """The ONNX model of a checkpoint. Its metadata records the settings, each layer's dense channels, and training."""
    shape = checkpoint.architecture
    try:
        if checkpoint.weights["tail.0.weight"].shape[:2] != (3 * shape.scale**2, shape.channels):
            raise KeyError("tail.0.weight")
        exporter = _Exporter(checkpoint)
        model = exporter.build()
        onnx.checker.check_model(model, full_check=True)
    except (KeyError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise LeanpixError(f"the checkpoint's weights do not fit its settings ({error})") from error
    record = {
        "format": FORMAT,
        "architecture": asdict(shape),
        "dense_channels": exporter.dense.sum(axis=2).tolist(),
        "training": checkpoint.training,
    }
    helper.set_model_props(model, {METADATA_KEY: json.dumps(record)})
    return model


def read_export(path: Path) -> Checkpoint:
    """The checkpoint that an export of the tile variant was made from, so that training can start from it."""
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError as error:
        raise LeanpixError(f"{path}: damaged, or not an ONNX model") from error
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY not in metadata:
        raise LeanpixError(f"{path}: not a model written by leanpix export, so it holds no checkpoint")
    record = json.loads(metadata[METADATA_KEY])
    check_format(path, record["format"])
    architecture = Architecture.from_json(record["architecture"])
    if architecture.tile != TILE or architecture.fixed_dense_channels is None or architecture.masks == "channel":
        raise LeanpixError(f"{path}: its export dropped mask logits or channels; use the checkpoint it was made from")
    weights = {
        tensor.name: numpy_helper.to_array(tensor) / _RANGE_FACTORS.get(tensor.name, 1.0)
        for tensor in model.graph.initializer
        if tensor.name.endswith((".weight", ".bias")) and "/" not in tensor.name
    }
    return Checkpoint(architecture, weights, record["training"])


def dense_masks(checkpoint: Checkpoint) -> np.ndarray:
    """Which channels are dense at inference: bool (modules, layers, channels)."""
    architecture = checkpoint.architecture
    if (counts := architecture.fixed_dense_channels) is not None:
        return np.array([[np.arange(architecture.channels) < count for count in counts]] * architecture.modules)
    logits = np.stack([checkpoint.weights[f"body.{index}.body.ch_mask"][0] for index in range(architecture.modules)])
    return (logits[..., 0] > logits[..., 1]).transpose(0, 2, 1)


class _Exporter:
    """Follows `SMSR.forward` step by step. Values are passed around by their names in the graph."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.architecture = checkpoint.architecture
        self.weights: Weights = {
            key: weight * _RANGE_FACTORS.get(key, 1.0) for key, weight in checkpoint.weights.items()
        }
        self.dense = dense_masks(checkpoint)
        self.graph = Builder()

    def build(self) -> onnx.ModelProto:
        graph, architecture, scale = self.graph, self.architecture, self.architecture.scale
        tiled = architecture.tile == TILE
        if tiled or architecture.has_mask_heads:
            graph.node("Gather", "size", graph.node("Shape", "shape", "input"), graph.integers(2, 3))
        low = self.pad("input") if tiled else "input"
        mean = graph.constant("mean", np.reshape(architecture.mean, (1, 3, 1, 1)) / 255)
        centred = graph.node("Sub", "centre", low, mean)
        features = [self.conv("head.2", graph.relu(self.conv("head.0", centred)))]
        fixed_mask = self.gradient_mask(centred) if architecture.masks == "gradient" else None
        for index in range(architecture.modules):
            mask = self.predicted_mask(f"body.{index}", features[-1]) if architecture.has_mask_heads else fixed_mask
            features.append(self.module(index, features[-1], mask))
        merged = graph.relu(self.conv("collect.0", graph.concat("collect/concat", features[1:])))
        trunk = graph.node("Add", "collect/add", self.conv("collect.2", merged), features[0])
        detail = graph.node("DepthToSpace", "tail.1", self.conv("tail.0", trunk), blocksize=scale, mode="CRD")
        bicubic = graph.resize("bicubic", low, scale, mode="cubic", cubic_coeff_a=-0.75)
        whole = graph.node("Add", "uncropped" if tiled else "output", detail, bicubic)
        if tiled:
            graph.crop("output", whole, graph.node("Mul", "output_size", "size", graph.integers(scale, scale)))
        return graph.finish(f"smsr_x{scale}", "input", "output")

    def conv(self, key: str, source: str) -> str:
        return self.graph.conv(key, source, self.weights[f"{key}.weight"], self.weights[f"{key}.bias"])

    def pad(self, source: str) -> str:
        """Repeat the last row and column up to a whole number of tiles."""
        graph, tile = self.graph, self.graph.integers(TILE, TILE)
        lacking = graph.node("Sub", "pad/lacking", tile, graph.node("Mod", "pad/over", "size", tile))
        ends = graph.node("Mod", "pad/ends", lacking, tile)
        pads = graph.node("Concat", "pad/pads", graph.integers(0, 0, 0, 0, 0, 0), ends, axis=0)
        return graph.node("Pad", "pad", source, pads, mode="edge")

    def predicted_mask(self, module: str, features: str) -> str:
        graph, tiled = self.graph, self.architecture.tile == TILE
        head = f"{module}.tile_mask" if tiled else f"{module}.spa_mask"
        hidden = graph.relu(self.conv(f"{head}.0", features))
        if tiled:
            pooled = graph.node("AveragePool", f"{head}.2", hidden, kernel_shape=[TILE] * 2, strides=[TILE] * 2)
            return self.decide(head, self.conv(f"{head}.5", graph.relu(self.conv(f"{head}.3", pooled))))
        pool = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1], "count_include_pad": 0}
        hidden = graph.relu(self.conv(f"{head}.3", graph.node("AveragePool", f"{head}.2", hidden, **pool)))
        weight = graph.constant(f"{head}.5.weight", np.diff(self.weights[f"{head}.5.weight"], axis=1))
        bias = graph.constant(f"{head}.5.bias", np.diff(self.weights[f"{head}.5.bias"]))
        doubling = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
        logit = graph.node("ConvTranspose", f"{head}.5", hidden, weight, bias, **doubling)
        return self.decide(head, graph.crop(f"{head}/crop", logit, "size"))

    def gradient_mask(self, centred: str) -> str:
        graph, tile = self.graph, self.architecture.tile
        differences = graph.conv("gradient/differences", centred, GRADIENT_KERNEL * 255)
        sizes = graph.node("Abs", "gradient/abs", differences)
        if tile == TILE:
            sizes = graph.node("AveragePool", "gradient/pool", sizes, kernel_shape=[tile] * 2, strides=[tile] * 2)
        threshold = np.array([-self.architecture.gradient_threshold])
        return self.decide("gradient", graph.conv("gradient/logit", sizes, np.ones((1, 2, 1, 1)), threshold))

    def decide(self, head: str, logit: str) -> str:
        """The float mask, (1, 1, H, W), of one logit per tile."""
        graph = self.graph
        positive = graph.node("Greater", f"{head}/on", logit, graph.constant("zero", 0))
        mask = graph.node("Cast", f"{head}/mask", positive, to=onnx.TensorProto.FLOAT)
        if self.architecture.tile == 1:
            return mask
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return graph.resize(f"{head}/spread", mask, TILE, **nearest)

    def module(self, index: int, features: str, mask: str | None) -> str:
        graph, name, channels = self.graph, f"body.{index}", self.architecture.channels
        outputs = [features]
        columns: list[int] = []
        order_in, dense_in = np.arange(channels), np.ones(channels, bool)
        for layer in range(LAYERS):
            key, dense = f"{name}.body.body.{layer}", self.dense[index, layer]
            weight, order = self.weights[f"{key}.weight"], np.argsort(~dense, kind="stable")
            if mask is None:  # sparse channels are never computed, so they go; a Conv needs one, if only of zeros
                order = order[: max(1, dense.sum())]
                narrow = (weight * np.outer(dense, dense_in)[..., None, None])[np.ix_(order, order_in)]
                outputs.append(graph.relu(graph.conv(key, outputs[-1], narrow)))
            else:
                weight = weight[np.ix_(order, order_in)]
                outputs.append(self.masked_layer(key, outputs[-1], weight, mask, dense_in.sum(), dense.sum()))
            columns.extend(layer * channels + order)
            order_in, dense_in = order, dense
        key = f"{name}.body.collect"
        joined = graph.concat(f"{key}/concat", outputs[1:])
        merged = graph.conv(key, joined, self.weights[f"{key}.weight"][:, columns], self.weights[f"{key}.bias"])
        if self.architecture.attention:
            merged = self.attend(f"{name}.ca", merged)
        return graph.node("Add", f"{name}/add", features, merged)

    def masked_layer(self, key: str, source: str, weight: np.ndarray, mask: str, dense_in: int, dense: int) -> str:
        graph, channels = self.graph, len(weight)
        wide = graph.relu(graph.conv(key, source, weight))
        if dense == 0 or dense_in == 0:
            return graph.node("Mul", f"{key}/masked", wide, mask)
        parts = [graph.channels(f"{key}/dense", wide, 0, dense) if dense < channels else wide]
        if dense_in < channels:
            inputs = graph.channels(f"{key}/dense_inputs", source, 0, dense_in)
            narrow = graph.relu(graph.conv(f"{key}/narrow", inputs, weight[:dense, :dense_in]))
            unmasked = graph.node("Sub", f"{key}/unmasked", graph.constant("one", 1), mask)
            on, off = graph.node("Mul", f"{key}/on", parts[0], mask), graph.node("Mul", f"{key}/off", narrow, unmasked)
            parts = [graph.node("Add", f"{key}/choice", on, off)]
        if dense < channels:
            sparse = graph.channels(f"{key}/sparse", wide, dense, channels)
            parts.append(graph.node("Mul", f"{key}/masked", sparse, mask))
        return graph.concat(f"{key}/concat", parts)

    def attend(self, name: str, features: str) -> str:
        graph = self.graph
        hidden = graph.relu(self.conv(f"{name}.conv_du.0", graph.node("GlobalAveragePool", f"{name}/mean", features)))
        gate = graph.node("Sigmoid", f"{name}.conv_du.3", self.conv(f"{name}.conv_du.2", hidden))
        return graph.node("Mul", f"{name}/scaled", features, gate)
