"""Pixel shuffles and unshuffles, both as operators and as exporters spell them: Reshape, Transpose, Reshape.

A chain of such operators is followed on a sample, in which each element holds its own index. Once it has four
dimensions again, the sample shows what the chain did, however it was spelt.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leanpix.engine.plan import Conv, Shuffle, Step, Unsupported
from leanpix.engine.planner.algebra import like, reorder
from leanpix.engine.planner.elementwise import Handler
from leanpix.engine.planner.node import Node
from leanpix.engine.planner.sizes import Size, extent_of
from leanpix.engine.planner.windows import LARGEST_STRIDE

_SAMPLE_SIZE = (48, 72)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rearranged(Step):
    """Its source, partway through such a chain. Only the operators of this module can read it."""

    sample: np.ndarray


def _shuffle(node: Node, step: Step, block: int, order: np.ndarray) -> Step:
    """`order` lists the channels of `step` by the row, the column and the channel that they go to."""
    height, width = (extent_of(operator.mul, extent, block) for extent in (step.height, step.width))
    source, channels = reorder(step, order.ravel()).whole, step.channels // block**2
    if block == 1:
        return source.step
    return Shuffle(sources=(source,), block=block, name=node.name, channels=channels, height=height, width=width)


def _unshuffle(node: Node, step: Step, block: int, order: np.ndarray) -> Step:
    """A strided Conv. `order` lists, for each new channel, the flat index of its channel, row and column in a block."""
    if block > LARGEST_STRIDE:
        raise Unsupported(f"blocks over {LARGEST_STRIDE}")
    height, width = (extent_of(operator.floordiv, extent, block) for extent in (step.height, step.width))
    weight = np.eye(len(order), dtype=np.float32)[order].reshape(-1, step.channels, block, block)
    shape = like(step, name=node.name, channels=len(order), height=height, width=width)
    return Conv(
        sources=(step.whole,), weight=weight, bias=np.zeros(len(order), np.float32), stride=(block, block), **shape
    )


def _depth_to_space(node: Node) -> Step:
    step, block = node.map(), node.attributes["blocksize"]
    order = np.arange(step.channels).reshape(-1, block * block)
    return _shuffle(node, step, block, order.T if node.attributes.get("mode") == "CRD" else order)


def _space_to_depth(node: Node) -> Step:
    step, block = node.map(), node.attributes["blocksize"]
    if node.attributes.get("mode", "DCR") != "DCR":
        raise Unsupported("another mode than DCR")
    return _unshuffle(node, step, block, np.arange(step.channels * block * block).reshape(step.channels, -1).T.ravel())


def _indices(node: Node, step: Step) -> np.ndarray:
    height, width = node.declared or _SAMPLE_SIZE
    shape = 1, step.channels, step.height(height), step.width(width)
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def _recognise(node: Node, step: Step, sample: np.ndarray) -> Step | None:
    _, channels, height, width = _indices(node, step).shape
    if sample.ndim != 4 or len(sample) != 1:
        return None
    if sample.shape[2] >= height and sample.shape[2:] == ((block := sample.shape[2] // height) * height, block * width):
        planes = sample.reshape(-1, height, block, width, block).transpose(2, 4, 0, 1, 3).reshape(channels, -1)
        if (planes - planes[:, :1] == np.arange(height * width)).all():
            return _shuffle(node, step, block, planes[:, 0] // (height * width))
    elif (height, width) == ((block := height // sample.shape[2]) * sample.shape[2], block * sample.shape[3]):
        corners = np.arange(height * width).reshape(height, width)[::block, ::block]
        if (sample - sample[:, :, :1, :1] == corners).all():
            places = np.unravel_index(sample[0, :, 0, 0], (channels, height, width))
            return _unshuffle(node, step, block, np.ravel_multi_index(places, (channels, block, block)))
    return None


def _following(change: Callable[[Node, np.ndarray], np.ndarray]) -> Handler:
    def handler(node: Node) -> Step:
        given = node.map()
        step, sample = (given.source, given.sample) if isinstance(given, Rearranged) else (given, _indices(node, given))
        sample = change(node, sample)
        if found := _recognise(node, step, sample):
            return found
        if sample.ndim <= 4:
            raise Unsupported
        return Rearranged(sources=(step.whole,), sample=sample, **like(step))

    return handler


def _reshape(node: Node, sample: np.ndarray) -> np.ndarray:
    picture = node.declared or _SAMPLE_SIZE
    sizes = [size.extent(picture[size.axis]) if isinstance(size, Size) else size for size in node.array(1)]
    return sample.reshape([size or sample.shape[axis] for axis, size in enumerate(sizes)])


CHAINS: dict[str, Handler] = {
    "Reshape": _following(_reshape),
    "Transpose": _following(lambda node, sample: sample.transpose(node.attributes.get("perm"))),
    "Unsqueeze": _following(lambda node, sample: np.expand_dims(sample, tuple(node.array(1, "axes")))),
    "Squeeze": _following(lambda node, sample: sample.squeeze(tuple(node.array(1, "axes")))),
}
OPERATORS: dict[str, Handler] = CHAINS | {"DepthToSpace": _depth_to_space, "SpaceToDepth": _space_to_depth}
