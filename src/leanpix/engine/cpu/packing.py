"""A Conv's weights in the order in which its kernel reads them. This is done once for a model."""

import numpy as np

from leanpix.engine.cpu.host import FLOAT, LANES, vectors_for
from leanpix.engine.cpu.integers import LARGEST
from leanpix.engine.cpu.memory import Keeper
from leanpix.engine.cpu.records import Block
from leanpix.engine.cpu.shapes import FOLDS, Shape, cut

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
WINOGRAD_GAINS = np.linalg.norm(np.kron(_A, _A), axis=0)
"""How much an error in each plane grows on its way to the pixels."""


def winograd_planes(weight: np.ndarray) -> np.ndarray:
    """[out, in, 3, 3] to [plane, in, out].

    One small product for each input: a large one would wake BLAS's threads, which then spin on our cores for a while.
    """
    taps = np.ascontiguousarray(weight.reshape(*weight.shape[:2], 9).transpose(1, 2, 0))
    return (np.kron(_G, _G).astype(np.float32) @ taps).swapaxes(0, 1)


def pack(planes: np.ndarray, known: tuple[Shape, ...], gains: np.ndarray | None, keeper: Keeper) -> dict[str, int]:
    """Lay [plane, in, out] weights out as [plane][block][word][lane], and return the fields of their Pass.

    With `gains`, one for each plane, the weights become 16-bit integers.
    """
    count, depth, outputs = planes.shape
    fields = {"depth": depth}
    planes = np.pad(planes, [(0, 0), (0, 0), (0, LANES)])
    if gains is None:
        words = planes.astype(np.float32)
    else:
        words, scales, input_gains = _quantised(planes, gains)
        fields["gains"] = keeper.floats(np.pad(input_gains, [(0, 0), (0, vectors_for(depth) * LANES - depth)]))
    shapes = cut(known, outputs, words.shape[1], integers=gains is not None)
    pieces, blocks, vector = [], [], 0
    for shape in shapes:
        channels = slice(vector * LANES, vector * LANES + shape.vectors * LANES // shape.fold)
        if shape.integers:
            pieces.append(scales[:, channels].repeat(shape.fold, axis=1))
        blocks.append(Block(known.index(shape), sum(piece.shape[1] for piece in pieces) * FLOAT, vector))
        pieces.append(
            words[:, :, channels]
            .reshape(count, words.shape[1] // shape.fold, shape.fold, -1)
            .swapaxes(2, 3)
            .reshape(count, -1)
        )
        vector += shape.vectors
    packed = np.hstack(pieces)
    base = keeper.floats(packed)
    return fields | {
        "blocks": keeper.records([block._replace(weights=base + block.weights) for block in blocks]),
        "block_count": len(blocks),
        "words": words.shape[1],
        "plane_weights": packed[0].nbytes,
        "last_fold": FOLDS.index(shapes[-1].fold),
    }


def _quantised(planes: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of integers in the bits of float32 words, each output's scale, and each input's gain.

    An output's integers add up to under 2**16 in size, so that no input can overflow its 32-bit sum.
    """
    depth = planes.shape[1]
    input_gains = np.linalg.norm(planes, axis=2) * gains[:, None].astype(np.float32)
    even = planes / np.maximum(input_gains, 1e-30)[:, :, None]
    sizes = np.abs(even)
    scales = np.maximum(np.maximum(sizes.max(axis=1) / LARGEST, sizes.sum(axis=1) / (2**16 - depth)), 1e-30)
    integers = np.pad(np.rint(even / scales[:, None]), [(0, 0), (0, -depth % (2 * max(FOLDS))), (0, 0)])
    pairs = np.stack([integers[:, 0::2], integers[:, 1::2]], axis=-1).astype(np.int16)
    return pairs.view(np.float32)[..., 0], scales.astype(np.float32), input_gains
