"""Small random networks, and a way to run them and their exports on the same picture."""

import numpy as np
import torch

from leanpix.smsr.architecture import Architecture
from leanpix.smsr.network import SMSR


def noise_picture(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3)).astype(np.uint8)


def as_batch(picture):
    return torch.from_numpy(picture.transpose(2, 0, 1)[None].astype(np.float32))


def random_network(**settings):
    """Its mask heads are centred, so that about half of each mask is on."""
    torch.manual_seed(0)
    network = SMSR(Architecture(**{"channels": 16, "modules": 2} | settings)).requires_grad_(False)
    for _ in range(network.architecture.modules * network.architecture.has_mask_heads):
        network.shift_masks(-torch.stack(network(as_batch(noise_picture(32, 32))).logits).flatten(1).mean(1))
    return network
