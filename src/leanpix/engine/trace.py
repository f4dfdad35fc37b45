"""How much arithmetic a picture took, layer by layer.

Work is counted in the multiply-adds of a direct convolution, as papers count it, before Winograd's saving. The engine
skips whole 4x4 tiles, so a tile that a mask merely touches counts in full.
"""

from dataclasses import dataclass

import numpy as np

from leanpix.engine.plan import TILE, Conv, Mask, Plan, gate_of


@dataclass(frozen=True)
class LayerWork:
    """One convolution. A masked one has the index of its `mask`, and computes `dense_channels` off it too."""

    name: str
    multiply_adds: int
    dense_multiply_adds: int
    mask: int | None
    channels: int
    dense_channels: int


@dataclass(frozen=True, eq=False)
class Trace:
    """The masks, bool at the picture's size and in the network's order, and the work of each layer."""

    masks: list[np.ndarray]
    layers: list[LayerWork]


def account(plan: Plan, masks: list[np.ndarray], height: int, width: int) -> Trace:
    """The trace of a picture, from the masks that a back end found for it."""
    fitted = plan.fit(height, width)
    shares = dict(zip(plan.masks, map(_shares, masks), strict=True))
    layers = []
    for conv in (step for step in plan.steps if isinstance(step, Conv)):
        pixels, gate = conv.height(fitted[0]) * conv.width(fitted[1]), conv.gate
        done = _cost(conv, shares)
        if gate:
            touched, full = shares[gate.mask]
            off = (
                _cost(gate.narrow, shares) * (1 - full)
                if gate.narrow
                else done * gate.dense / conv.channels * (1 - touched)
            )
            done = done * touched + off
        mask, dense = (plan.masks.index(gate.mask), gate.dense) if gate else (None, conv.channels)
        layers.append(LayerWork(conv.name, round(done * pixels), conv.weight.size * pixels, mask, conv.channels, dense))
    return Trace([_at_picture_size(mask, fitted, height, width) for mask in masks], layers)


def _shares(mask: np.ndarray) -> tuple[float, float]:
    """The share of tiles that the mask touches, and that it fills."""
    padded = np.pad(mask, [(0, -size % TILE) for size in mask.shape], "edge")
    tiles = padded.reshape(-1, TILE, padded.shape[1] // TILE, TILE)
    return float(tiles.any(axis=(1, 3)).mean()), float(tiles.all(axis=(1, 3)).mean())


def _cost(conv: Conv, shares: dict[Mask, tuple[float, float]]) -> float:
    """Multiply-adds a pixel. A 1x1 Conv passes over the inputs that a mask has made zero."""
    inputs = 0.0
    for source in conv.sources:
        inputs += source.count
        if conv.is_pointwise and (gate := gate_of(source.step)):
            inputs -= max(source.stop - max(source.start, gate.dense), 0) * (1 - shares[gate.mask][0])
    return inputs * conv.weight[:, 0].size


def _at_picture_size(mask: np.ndarray, fitted: tuple[int, int], height: int, width: int) -> np.ndarray:
    rows, columns = (
        np.arange(size) * (own / whole if abs(own - whole) >= TILE else 1)
        for size, own, whole in zip((height, width), mask.shape, fitted, strict=True)
    )
    return mask.take(rows.astype(int), axis=0, mode="clip").take(columns.astype(int), axis=1, mode="clip")
