"""One sheet that shows where a network worked: each mask over the picture, and below it the layers that it gates."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from leanpix.engine import LayerWork, Trace

_PANEL_SIDES = (360, 960)  # the longer side of a panel is brought into this range
_COLUMNS, _GAP, _LINE = 3, 12, 20
_PAPER, _INK, _DENSE, _SPARSE, _SKIPPED = "white", "#202020", "#2a6fbb", "#f08a24", "#dddddd"
_LEGEND = "Orange: computed only on the mask.  Blue: dense channels, computed everywhere.  Grey: skipped."


@dataclass(frozen=True)
class LayerSparsity:
    """A masked layer on one picture. `sparsity` is the paper's: the share of its features that are not computed."""

    name: str
    channels: int
    dense_channels: int
    sparsity: float


@dataclass(frozen=True)
class MaskSummary:
    """A spatial mask, by the share of it that is on, and the layers that it gates."""

    density: float
    layers: list[LayerSparsity]


def summarise(trace: Trace) -> list[MaskSummary]:
    """One summary for each mask, in the network's order."""
    densities = [float(mask.mean()) for mask in trace.masks]
    return [
        MaskSummary(density, [_sparsity(layer, density) for layer in trace.layers if layer.mask == index])
        for index, density in enumerate(densities)
    ]


def _sparsity(layer: LayerWork, density: float) -> LayerSparsity:
    sparse_share = 1 - layer.dense_channels / layer.channels
    return LayerSparsity(layer.name, layer.channels, layer.dense_channels, sparse_share * (1 - density))


def draw_sheet(picture: np.ndarray, trace: Trace) -> np.ndarray:
    """The sheet for a uint8 HWC RGB picture and its trace, as uint8 HWC RGB."""
    summaries, longer = summarise(trace), max(picture.shape[:2])
    zoom = min(math.ceil(_PANEL_SIDES[0] / longer), _PANEL_SIDES[1] / longer)
    size = (max(1, round(picture.shape[1] * zoom)), max(1, round(picture.shape[0] * zoom)))
    grey = _fit(Image.fromarray(picture).convert("L"), size)
    width = max(size[0], _PANEL_SIDES[0])
    height = size[1] + _LINE * (1 + max(len(summary.layers) for summary in summaries)) + _GAP
    columns, rows = min(_COLUMNS, len(summaries)), math.ceil(len(summaries) / _COLUMNS)
    sheet = Image.new("RGB", (max(2, columns) * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP + _LINE), _PAPER)
    pen = ImageDraw.Draw(sheet)
    pen.font = ImageFont.load_default(13)
    for index, (mask, summary) in enumerate(zip(trace.masks, summaries, strict=True)):
        left, top = _GAP + index % columns * (width + _GAP), _GAP + index // columns * (height + _GAP)
        pen.text((left, top), f"mask {index + 1}: {summary.density:.0%} on", _INK)
        sheet.paste(_overlay(grey, mask), (left, top + _LINE))
        for line, layer in enumerate(summary.layers, 1):
            _draw_layer(pen, (left, top + size[1] + _GAP // 2 + line * _LINE), width, line, layer)
    pen.text((_GAP, sheet.height - _LINE - _GAP // 2), _LEGEND, _INK)
    return np.asarray(sheet)


def _fit(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.BOX)


def _overlay(grey: Image.Image, mask: np.ndarray) -> Image.Image:
    strength = _fit(Image.fromarray(mask * np.uint8(130)), grey.size)
    return Image.composite(Image.new("RGB", grey.size, _SPARSE), grey.convert("RGB"), strength)


def _draw_layer(
    pen: ImageDraw.ImageDraw, corner: tuple[int, int], width: int, number: int, layer: LayerSparsity
) -> None:
    """A label, and a bar of the layer's features: dense, sparse but on the mask, and skipped."""
    (left, top), label_width = corner, 250
    label = f"layer {number}: {layer.sparsity:.0%} skipped, {layer.dense_channels}/{layer.channels} dense"
    pen.text(corner, label, _INK)
    for share, colour in (
        (1, _SKIPPED),
        (1 - layer.sparsity, _SPARSE),
        (layer.dense_channels / layer.channels, _DENSE),
    ):
        if length := round(share * (width - label_width)):
            pen.rectangle((left + label_width, top + 2, left + label_width + length - 1, top + _LINE - 6), colour)
