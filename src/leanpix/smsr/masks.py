"""From logits to masks: argmax at inference, a Gumbel softmax sample in training.

With two classes, `softmax((logits + gumbel) / tau)[1] = sigmoid((logit[1] - logit[0] + noise) / tau)`, where the
noise, a difference of two Gumbel draws, is logistic. So every mask here has one logit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from leanpix.smsr.architecture import GRADIENT_KERNEL

Decide = Callable[[Tensor], Tensor]


def argmax(logits: Tensor) -> Tensor:
    """1 where the logit is positive, else 0."""
    return (logits > 0).float()


def gumbel_softmax(logits: Tensor, temperature: Tensor) -> Tensor:
    """A sample in 0..1 that has a gradient. The temperature is a tensor so that changing it recompiles nothing."""
    noise = torch.logit(torch.rand_like(logits, dtype=torch.float32), eps=1e-6)
    return torch.sigmoid((logits.float() + noise) / temperature)


def competing_sample(logits: Tensor, temperature: Tensor) -> Tensor:
    """The same sample, with a gradient that can move the mask but not grow or shrink it.

    A tile is on with probability sigmoid(logit), so a change of the logits adds sum(slope * change) tiles. Taking
    that part out of the gradient charges each tile the mean gain of the undecided ones: a price that needs no tuning.
    """
    slopes = (torch.sigmoid(logits) * torch.sigmoid(-logits)).detach()
    growth = (slopes * logits).sum() / (slopes.sum() + 1e-12)
    return gumbel_softmax(logits - (growth - growth.detach()), temperature)


@dataclass(frozen=True)
class Sampler:
    """How one forward pass turns spatial and channel logits into masks. The default is inference."""

    spatial: Decide = argmax
    channel: Decide = argmax
    detach_heads: bool = False  # keeps the mask heads' gradient out of the features


INFERENCE = Sampler()


def gradient_strength(centred: Tensor, tile: int) -> Tensor:
    """Mean |dx| + |dy| of each tile, in grey levels: (N, 1, H / tile, W / tile) from centred RGB in 0..255."""
    differences = functional.conv2d(centred, centred.new_tensor(GRADIENT_KERNEL), padding=1)
    return functional.avg_pool2d(differences.abs().sum(1, keepdim=True), tile)


def spread(tiles: Tensor, tile: int) -> Tensor:
    """Repeat each decision over its tile."""
    count, _, rows, _ = tiles.shape
    return tiles[:, :, :, None, :, None].expand(-1, -1, -1, tile, -1, tile).reshape(count, 1, rows * tile, -1)
