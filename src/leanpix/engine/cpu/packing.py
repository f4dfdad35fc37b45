"""A Conv's weights in the order in which its kernel reads them. This is done once, when the model is loaded."""

from dataclasses import dataclass

import numpy as np

from leanpix.engine.cpu.host import FLOAT, LANES
from leanpix.engine.cpu.memory import Keeper
from leanpix.engine.cpu.records import Block
from leanpix.engine.cpu.shapes import DIRECT_SHAPES, FOLDS, WINOGRAD_SHAPES, cut

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


@dataclass(frozen=True)
class Packed:
    """Fields of a Pass."""

    blocks: int
    block_count: int
    depth: int
    plane_weights: int
    last_fold: int


def pack(weight: np.ndarray, bias: np.ndarray, winograd: bool, keeper: Keeper) -> Packed:
    """Lay a [out, in, height, width] weight out as [plane][block][input][lane]. A direct Conv has one plane."""
    outputs, depth = weight.shape[:2]
    if winograd:
        planes = (np.kron(_G, _G) @ weight.T.swapaxes(0, 1).reshape(9, -1)).reshape(-1, depth, outputs)
    else:
        planes = weight.transpose(2, 3, 1, 0).reshape(1, -1, outputs)
    known = WINOGRAD_SHAPES if winograd else DIRECT_SHAPES
    shapes, count, inputs = cut(known, outputs, depth), *planes.shape[:2]
    planes, bias = np.pad(planes.astype(np.float32), [(0, 0), (0, 0), (0, LANES)]), np.pad(bias, (0, LANES))
    pieces, blocks, vector, offset = [], [], 0, 0
    for shape in shapes:
        channels = slice(vector * LANES, vector * LANES + shape.vectors * LANES // shape.fold)
        piece = planes[:, :, channels].reshape(count, inputs // shape.fold, shape.fold, -1).swapaxes(2, 3)
        pieces.append(piece.reshape(count, -1))
        start = np.outer(bias[channels], np.arange(shape.fold) == 0)
        blocks.append(Block(known.index(shape), offset, keeper.floats(start), vector))
        vector, offset = vector + shape.vectors, offset + pieces[-1].shape[1] * FLOAT
    base = keeper.floats(np.hstack(pieces))
    table = keeper.records([block._replace(weights=base + block.weights) for block in blocks])
    return Packed(table, len(blocks), depth, offset, FOLDS.index(shapes[-1].fold))
