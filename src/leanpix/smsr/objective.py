"""The loss: how wrong the picture is, plus what the masks cost.

Learnt masks are Gumbel softmax samples. In the paper they pay a fixed price, lambda, for each feature that they
compute. Given a density instead, tiles compete for their places (`masks.competing_sample`), and after each step the
heads' biases move so that the density holds: no mask can die before the layers behind it are of use.
Taught masks are hard, and their heads learn by cross-entropy to predict where bicubic's error is high.
"""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanpix.quality.metrics import LUMA_WEIGHTS
from leanpix.smsr.masks import INFERENCE, Decide, Sampler, argmax, competing_sample, gumbel_softmax
from leanpix.smsr.network import SMSR, Output
from leanpix.smsr.recipe import Recipe

_TEACHING_WEIGHT = 0.2
_TAUGHT_DENSITY = 0.5  # in a run that has a price and no density of its own


class Losses(NamedTuple):
    """Of one batch."""

    total: Tensor
    picture: Tensor  # in grey levels
    excess: Tensor | None  # per module, what to take off its logits for this batch to have the wanted density


class Objective(nn.Module):
    """A network with its loss. `densities` and `thresholds` have one entry per module."""

    densities: Tensor
    thresholds: Tensor
    luma: Tensor

    def __init__(self, network: SMSR, recipe: Recipe, mixed_precision: bool) -> None:
        super().__init__()
        self.network, self.recipe, self.mixed_precision = network, recipe, mixed_precision
        modules = network.architecture.modules
        density = recipe.density if isinstance(recipe.density, float) else _TAUGHT_DENSITY
        self.register_buffer("densities", torch.full((modules,), density))
        self.register_buffer("thresholds", torch.zeros(modules))
        self.register_buffer("luma", torch.tensor(LUMA_WEIGHTS).view(3, 1, 1) / sum(LUMA_WEIGHTS), persistent=False)

    def forward(self, low: Tensor, high: Tensor, temperature: Tensor, weight: Tensor, teaching: bool) -> Losses:
        """The losses on (N, 3, H, W) patches in 0..255, with `weight` as the paper's lambda."""
        spatial: Decide = partial(gumbel_softmax, temperature=temperature)
        channel, steered = spatial, self.steers(teaching)
        if steered:
            spatial = argmax if teaching else partial(competing_sample, temperature=temperature)
        output = self._run(low, Sampler(spatial, channel, detach_heads=self.recipe.method == "fast"))
        picture = self._picture_loss(output.image - high)
        total = picture + weight * output.sparsity_term
        if not steered:
            return Losses(total, picture.detach(), None)
        logits = torch.stack(output.logits).flatten(1)
        if teaching:
            hard_tiles = (self._bicubic_error(low, high) > self.thresholds[:, None]).float()
            total = total + _TEACHING_WEIGHT * functional.binary_cross_entropy_with_logits(logits, hard_tiles)
        return Losses(total, picture.detach(), self._levels(logits.detach()))

    @torch.no_grad()
    def calibrate(self, batches: list[tuple[Tensor, Tensor]]) -> None:
        """Measure the densities to keep, and the error of bicubic above which lies each module's share of tiles."""
        if self.recipe.density == "keep":
            masks = torch.cat([torch.stack(self._run(low).masks).flatten(1) for low, _ in batches], 1)
            self.densities.copy_(masks.mean(1))
        errors = torch.cat([self._bicubic_error(*batch) for batch in batches])
        self.thresholds.copy_(self._levels(errors.expand(len(self.densities), -1)))

    def steers(self, teaching: bool) -> bool:
        """Whether the spatial masks are held to `densities`."""
        return self.network.architecture.has_mask_heads and (teaching or self.recipe.density is not None)

    def steer(self, excess: Tensor, done: float) -> None:
        """Answer a batch's `excess`. One batch says more of its pictures than of the masks, so only in small part."""
        self.network.shift_masks(-excess * (0.1 * (1 - done) + 0.005))

    def _levels(self, values: Tensor) -> Tensor:
        """For each module's row of `values`, the level that its density's share of them lies above."""
        count = values.shape[1]
        places = ((1 - self.densities) * count).long().clamp(max=count - 1)
        return values.sort().values.gather(1, places[:, None])[:, 0]

    def _run(self, low: Tensor, sampler: Sampler = INFERENCE) -> Output:
        with torch.autocast(low.device.type, torch.bfloat16) if self.mixed_precision else nullcontext():
            return self.network(low, sampler)

    def _picture_loss(self, error: Tensor) -> Tensor:
        if self.recipe.method == "paper":
            return error.abs().mean()
        # The root is taken per patch, as PSNR is per picture: easy patches count too. Luma counts for more than colour.
        squares = torch.lerp(error.square().mean((1, 2, 3)), (error * self.luma).sum(1).square().mean((1, 2)), 0.75)
        return (squares + 0.01).sqrt().mean()

    def _bicubic_error(self, low: Tensor, high: Tensor) -> Tensor:
        architecture = self.network.architecture
        error = functional.interpolate(low, scale_factor=architecture.scale, mode="bicubic") - high
        return functional.avg_pool2d(error.square().mean(1), architecture.tile * architecture.scale).flatten()
