"""The loss: how wrong the picture is, plus what the masks cost.

Learnt masks are Gumbel softmax samples, and pay a price for each feature that they compute. The paper fixes that
price (lambda). Given a density to reach, a controller steers it instead, below zero if too little is on, so that
masks cannot die before the layers behind them are of use. Taught masks are hard, and their heads learn by
cross-entropy to predict where bicubic's error is high.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanpix.quality.metrics import LUMA_WEIGHTS
from leanpix.smsr.masks import Sampler, argmax, gumbel_softmax
from leanpix.smsr.network import SMSR
from leanpix.smsr.recipe import Recipe

# The controller reads the density of about 20 batches: one batch's says more of its pictures than of the masks.
_SMOOTHING, _PROPORTIONAL, _INTEGRAL = 0.05, 1.5, 0.01
_TEACHING_WEIGHT = 0.2
_TAUGHT_SPREAD = 0.1  # the first module is taught this much more density than the mean, the last this much less


class Losses(NamedTuple):
    """Scalars of one batch."""

    total: Tensor
    picture: Tensor  # in grey levels
    density: Tensor  # of the spatial masks, as inference would decide them


class Objective(nn.Module):
    """A network with its loss. The buffers are what the loss remembers; DDP copies them from the first process."""

    price: Tensor
    usual_density: Tensor
    thresholds: Tensor
    luma: Tensor

    def __init__(self, network: SMSR, recipe: Recipe, mixed_precision: bool) -> None:
        super().__init__()
        self.network, self.recipe, self.mixed_precision = network, recipe, mixed_precision
        self.density = recipe.density if network.architecture.has_mask_heads else None
        self.register_buffer("price", torch.tensor(recipe.sparsity_weight))
        self.register_buffer("usual_density", torch.tensor(self.density or 0.0))
        self.register_buffer("thresholds", torch.zeros(network.architecture.modules, 1, 1))
        self.register_buffer("luma", torch.tensor(LUMA_WEIGHTS).view(3, 1, 1) / sum(LUMA_WEIGHTS), persistent=False)

    def forward(self, low: Tensor, high: Tensor, temperature: Tensor, weight: Tensor, teaching: bool) -> Losses:
        """The losses on (N, 3, H, W) patches in 0..255, with `weight` as the paper's lambda."""
        teaching = teaching and self.density is not None
        sample = partial(gumbel_softmax, temperature=temperature)
        sampler = Sampler(argmax if teaching else sample, sample, detach_heads=self.recipe.method == "fast")
        with torch.autocast(low.device.type, torch.bfloat16, enabled=self.mixed_precision):
            output = self.network(low, sampler)
        picture = self._picture_loss(output.image - high)
        if teaching:
            hard_tiles = (self._bicubic_error(low, high) > self.thresholds).float()
            cost = _TEACHING_WEIGHT * functional.binary_cross_entropy_with_logits(
                torch.cat(output.logits, 1), hard_tiles
            )
        elif self.density is not None:
            cost = (self.price + _PROPORTIONAL * (self.usual_density - self.density)) * output.sparsity_term
        else:
            cost = weight * output.sparsity_term
        decided = argmax(torch.stack(output.logits)) if output.logits else output.masks[0]
        return Losses(picture + cost, picture.detach(), decided.mean())

    def steer(self, density: Tensor, teaching: bool) -> None:
        """Move the price after a step, by how far the masks are from the wanted density."""
        if self.density is not None:
            self.usual_density.lerp_(density, _SMOOTHING)
            if not teaching:
                self.price.add_(self.usual_density - self.density, alpha=_INTEGRAL)

    def set_thresholds(self, batches: list[tuple[Tensor, Tensor]]) -> None:
        """Find, for each module, the error of bicubic above which lies its share of these batches' tiles."""
        if self.density is not None:
            errors = torch.cat([self._bicubic_error(*batch).flatten() for batch in batches]).sort().values
            modules = len(self.thresholds)
            shares = self.density + _TAUGHT_SPREAD * torch.linspace(1, -1, modules) * (modules > 1)
            self.thresholds.copy_(errors[((1 - shares.clamp(0, 1)) * (len(errors) - 1)).long()].view(-1, 1, 1))

    def _picture_loss(self, error: Tensor) -> Tensor:
        if self.recipe.method == "paper":
            return error.abs().mean()
        # The root is taken per patch, as PSNR is per picture: easy patches count too. Luma counts for more than colour.
        squares = torch.lerp(error.square().mean((1, 2, 3)), (error * self.luma).sum(1).square().mean((1, 2)), 0.75)
        return (squares + 0.01).sqrt().mean()

    def _bicubic_error(self, low: Tensor, high: Tensor) -> Tensor:
        architecture = self.network.architecture
        error = functional.interpolate(low, scale_factor=architecture.scale, mode="bicubic") - high
        return functional.avg_pool2d(error.square().mean(1, keepdim=True), architecture.tile * architecture.scale)
