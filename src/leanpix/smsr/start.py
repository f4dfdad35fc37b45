"""The weights and the optimizer that a run starts with."""

import logging

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanpix.smsr.architecture import Architecture
from leanpix.smsr.checkpoint import Checkpoint
from leanpix.smsr.network import SMSR
from leanpix.smsr.recipe import Recipe
from leanpix.smsr.soap import Soap

# Pixels spread over about 64 levels and the detail that is added to them over 16, while features stay near 1.
# Channel logits must travel several units. A pace goes by the end of a weight's name.
_PACES = {"head.0.weight": 1 / 64, "tail.0.weight": 16.0, "tail.0.bias": 16.0, "body.ch_mask": 10.0}


def initial_network(architecture: Architecture, recipe: Recipe, start: Checkpoint | None) -> SMSR:
    """A network with every weight of `start` that fits it, and seeded random ones elsewhere."""
    torch.manual_seed(recipe.seed)
    network = SMSR(architecture)
    weights = network.state_dict()
    if recipe.method == "fast":
        _begin_as_bicubic(weights)
    if start:
        _take_over(weights, start, architecture.scale)
    return network


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Its learning rate is left for the schedule to set."""
    if recipe.method == "paper":
        return torch.optim.Adam(network.parameters(), betas=(0.9, 0.999), fused=True)
    return Soap((parameter, _pace(key)) for key, parameter in network.named_parameters())


def _pace(key: str) -> float:
    return next((pace for ending, pace in _PACES.items() if key.endswith(ending)), 1.0)


def _begin_as_bicubic(weights: dict[str, Tensor]) -> None:
    for key, weight in weights.items():
        if ".body.body." in key:  # PyTorch's default would let the signal fade through four layers with no skip
            nn.init.kaiming_normal_(weight, nonlinearity="linear")
    weights["head.0.weight"].mul_(_PACES["head.0.weight"])
    weights["tail.0.weight"].zero_()
    weights["tail.0.bias"].zero_()


def _take_over(weights: dict[str, Tensor], start: Checkpoint, scale: int) -> None:
    given = {key: torch.tensor(weight) for key, weight in start.weights.items()}
    if start.architecture.scale != scale:
        given |= {
            key: _rescale(given[key], start.architecture.scale, scale) for key in ("tail.0.weight", "tail.0.bias")
        }
    fitting = [key for key, weight in weights.items() if key in given and given[key].shape == weight.shape]
    for key in fitting:
        weights[key].copy_(given[key])
    if len(fitting) < len(weights):
        message = "%d of the network's %d weights come from the checkpoint; the others have no match and start afresh"
        logging.getLogger("leanpix").warning(message, len(fitting), len(weights))


def _rescale(tail: Tensor, old: int, new: int) -> Tensor:
    """The tail has one filter per colour and sub-pixel: interpolate those of the new sub-pixels between the old."""
    grid = tail.view(3, old, old, -1).permute(0, 3, 1, 2)
    return functional.interpolate(grid, (new, new), mode="bilinear").permute(0, 2, 3, 1).reshape(-1, *tail.shape[1:])
