"""The SMSR network. Attribute names are the keys of the authors' checkpoint.

A masked layer makes one choice per position, between the whole kernel and its dense-to-dense corner:

    y = relu(m * conv(x, W) + (1 - m) * conv(x, W_narrow))

This class computes both everywhere, which is what training needs. The engine is what skips the work.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanpix.smsr.architecture import LAYERS, TILE, Architecture
from leanpix.smsr.checkpoint import Checkpoint
from leanpix.smsr.masks import INFERENCE, Sampler, gradient_strength, spread

_TILE_HEAD_WIDTH = 16


class Output(NamedTuple):
    """One forward pass. Masks and logits have one value per tile, and one (N, 1, rows, columns) entry per module."""

    image: Tensor  # (N, 3, H * scale, W * scale) float32 RGB, about 0..255
    masks: list[Tensor]
    logits: list[Tensor]  # empty where the network has no mask heads
    sparsity_term: Tensor  # the paper's: the share of the masked layers' features that are computed


def _conv(inputs: int, outputs: int, size: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)


def _pixel_head(channels: int) -> nn.Sequential:
    width = channels // 4
    return nn.Sequential(
        _conv(channels, width, 3),
        nn.ReLU(),
        nn.AvgPool2d(2, ceil_mode=True),
        _conv(width, width, 3),
        nn.ReLU(),
        nn.ConvTranspose2d(width, 2, 3, stride=2, padding=1, output_padding=1),
    )


def _tile_head(channels: int) -> nn.Sequential:
    width = _TILE_HEAD_WIDTH
    return nn.Sequential(
        _conv(channels, width, 1), nn.ReLU(), nn.AvgPool2d(TILE), _conv(width, width, 3), nn.ReLU(), _conv(width, 1, 1)
    )


class _Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        width = max(1, channels // 16)
        self.conv_du = nn.Sequential(_conv(channels, width, 1), nn.ReLU(), _conv(width, channels, 1), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        return features * self.conv_du(features.mean((2, 3), keepdim=True))


class _MaskedLayers(nn.Module):
    """A module's masked layers, and the 1x1 conv that merges their outputs."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        channels = architecture.channels
        self.counts = architecture.fixed_dense_channels
        if self.counts is None:
            self.ch_mask = nn.Parameter(torch.randn(1, channels, LAYERS, 2))
        self.body = nn.ModuleList(_conv(channels, channels, 3, bias=False) for _ in range(LAYERS))
        self.collect = _conv(LAYERS * channels, channels, 1)

    def forward(self, features: Tensor, mask: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor | float]:
        """The merged features, and the share of channels that are dense."""
        outputs = [features]
        if self.counts is None:
            dense = sampler.channel(self.ch_mask[0, :, :, 0] - self.ch_mask[0, :, :, 1]).T
            for conv, dense_in, dense_out in zip(self.body, [None, *dense], dense, strict=False):
                outputs.append(_learnt_layer(outputs[-1], conv, mask, dense_in, dense_out))
            return self.collect(torch.cat(outputs[1:], 1)), dense.mean()
        channels = features.shape[1]
        for conv, count_in, count_out in zip(self.body, [channels, *self.counts], self.counts, strict=False):
            outputs.append(_fixed_layer(outputs[-1], conv, mask, count_in, count_out))
        return self.collect(torch.cat(outputs[1:], 1)), sum(self.counts) / (LAYERS * channels)


def _learnt_layer(features: Tensor, conv: nn.Module, mask: Tensor, dense_in: Tensor | None, dense: Tensor) -> Tensor:
    """A masked layer whose channels are dense by a share in 0..1 each. `dense_in` is None if all inputs are dense."""
    wide = narrow = conv(features)
    if dense_in is not None:
        narrow = functional.conv2d(features, conv.get_parameter("weight") * dense_in[:, None, None], padding=1)
    return functional.relu(torch.lerp(narrow * dense.to(wide.dtype)[:, None, None], wide, mask))


def _fixed_layer(features: Tensor, conv: nn.Module, mask: Tensor, dense_in: int, dense: int) -> Tensor:
    """The same layer where the leading channels are the dense ones, so the narrow conv really is narrow."""
    wide = conv(features)
    channels = wide.shape[1]
    if dense == 0 or dense_in == 0:
        return functional.relu(wide * mask)
    if dense_in == channels:
        is_dense = torch.arange(channels, device=wide.device)[:, None, None] < dense
        return functional.relu(torch.where(is_dense, wide, wide * mask))
    narrow = functional.conv2d(features[:, :dense_in], conv.get_parameter("weight")[:dense, :dense_in], padding=1)
    return functional.relu(torch.lerp(functional.pad(narrow, (0, 0, 0, 0, 0, channels - dense)), wide, mask))


class _SparseMaskModule(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.tile = architecture.tile
        if architecture.has_mask_heads and self.tile == TILE:
            self.tile_mask = _tile_head(architecture.channels)
        elif architecture.has_mask_heads:
            self.spa_mask = _pixel_head(architecture.channels)
        self.body = _MaskedLayers(architecture)
        self.ca = _Attention(architecture.channels) if architecture.attention else nn.Identity()

    def mask_logits(self, features: Tensor) -> Tensor:
        if self.tile == TILE:
            return self.tile_mask(features).float()
        off, on = self.spa_mask(features)[..., : features.shape[2], : features.shape[3]].float().split(1, dim=1)
        return on - off

    def forward(self, features: Tensor, mask: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        merged, dense_share = self.body(features, spread(mask.to(features.dtype), self.tile), sampler)
        return features + self.ca(merged), dense_share + (1 - dense_share) * mask.mean()


class SMSR(nn.Module):
    """The paper's network, the tile variant or an ablation, as `architecture` says."""

    mean: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        channels = architecture.channels
        self.register_buffer("mean", torch.tensor(architecture.mean).view(3, 1, 1), persistent=False)
        self.head = nn.Sequential(_conv(3, channels, 3), nn.ReLU(), _conv(channels, channels, 3))
        self.body = nn.ModuleList(_SparseMaskModule(architecture) for _ in range(architecture.modules))
        merge = _conv(architecture.modules * channels, channels, 1)
        self.collect = nn.Sequential(merge, nn.ReLU(), _conv(channels, channels, 3))
        self.tail = nn.Sequential(_conv(channels, 3 * architecture.scale**2, 3), nn.PixelShuffle(architecture.scale))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "SMSR":
        """The network that a checkpoint describes, with its weights."""
        network = cls(checkpoint.architecture)
        network.load_state_dict({key: torch.tensor(weight) for key, weight in checkpoint.weights.items()})
        return network

    def to_checkpoint(self, training: dict | None = None) -> Checkpoint:
        """A copy of the weights, with a record of how they were trained."""
        weights = {key: weight.cpu().numpy().copy() for key, weight in self.state_dict().items()}
        return Checkpoint(self.architecture, weights, training or {})

    def forward(self, low: Tensor, sampler: Sampler = INFERENCE) -> Output:
        """Enlarge (N, 3, H, W) float32 RGB in 0..255, of any size."""
        scale, tile = self.architecture.scale, self.architecture.tile
        height, width = low.shape[2:]
        if height % tile or width % tile:
            low = functional.pad(low, (0, -width % tile, 0, -height % tile), mode="replicate")
        centred = (low - self.mean).contiguous(memory_format=torch.channels_last)
        fixed_mask = self._fixed_mask(centred)
        features, masks, logits, terms = [self.head(centred)], [], [], []
        for module in self.body:
            assert isinstance(module, _SparseMaskModule)
            if fixed_mask is None:
                logits.append(module.mask_logits(features[-1].detach() if sampler.detach_heads else features[-1]))
            masks.append(sampler.spatial(logits[-1]) if fixed_mask is None else fixed_mask)
            output, term = module(features[-1], masks[-1], sampler)
            features.append(output)
            terms.append(term)
        detail = self.tail(self.collect(torch.cat(features[1:], 1)) + features[0])
        image = detail.float() + functional.interpolate(low, scale_factor=scale, mode="bicubic")
        return Output(image[..., : height * scale, : width * scale], masks, logits, torch.stack(terms).mean())

    @torch.no_grad()
    def shift_masks(self, amounts: Tensor) -> None:
        """Add to each module's spatial logits: more of its mask is then on, or less if its amount is negative."""
        biases = (bias for key, bias in self.named_parameters() if key.endswith("_mask.5.bias"))
        for bias, amount in zip(biases, amounts, strict=True):
            bias[-1].add_(amount)

    def _fixed_mask(self, centred: Tensor) -> Tensor | None:
        """The spatial mask of the ablations that do not predict one."""
        architecture, tile = self.architecture, self.architecture.tile
        if architecture.has_mask_heads:
            return None
        if architecture.masks == "gradient":
            return (gradient_strength(centred, tile) > architecture.gradient_threshold).float()
        return torch.full_like(centred[:, :1, ::tile, ::tile], float(architecture.masks == "none"))
