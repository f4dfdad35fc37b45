"""The peer of the GPU benchmark: the same SMSR network run densely by PyTorch, as fast as we know how to make it.

Half precision, channels last, `torch.compile` with autotuning and frozen weights, and narrow convs that really are
narrow. It goes through the engine's own device, so it has the same CUDA graph, streams and pinned transfers.
"""

import numpy as np
import torch
from torch._inductor import config as inductor

from leanpix.smsr.export import dense_masks
from leanpix.smsr.network import SMSR


def inference_network(checkpoint):
    """The network with each layer's dense channels first, which spares it a second full conv in every layer."""
    network = SMSR.from_checkpoint(checkpoint).requires_grad_(False).eval()
    for module, dense in zip(network.body, dense_masks(checkpoint), strict=True):
        layers, channels = module.body, dense.shape[1]
        orders = np.argsort(~dense, axis=1, kind="stable")
        for conv, order_in, order in zip(layers.body, [np.arange(channels), *orders], orders, strict=False):
            conv.weight.copy_(conv.weight[order][:, order_in])
        columns = (orders + channels * np.arange(len(orders))[:, None]).ravel()
        layers.collect.weight.copy_(layers.collect.weight[:, columns])
        layers.counts = tuple(dense.sum(axis=1).tolist())
    return network


class DenseProgram:
    """What a device needs of a program, for uint8 pictures of one shape."""

    def __init__(self, checkpoint, shape, place):
        network = inference_network(checkpoint).to(place, torch.float16, memory_format=torch.channels_last)

        def enlarge(picture):
            image = network(picture[None].permute(0, 3, 1, 2).half()).image
            return image[0].permute(1, 2, 0).round().clamp(0, 255).to(torch.uint8).contiguous()

        torch.backends.cudnn.benchmark = True
        torch.compiler.reset()
        best = {"mode": "max-autotune-no-cudagraphs"}  # the device captures the graph
        how = best if place.type == "cuda" else {"backend": "eager"}  # a smoke run only shows that it traces whole
        self._enlarge = torch.compile(enlarge, fullgraph=True, dynamic=False, **how)
        scale = checkpoint.architecture.scale
        self._picture = torch.zeros(shape, dtype=torch.uint8, device=place)
        self._result = torch.zeros((shape[0] * scale, shape[1] * scale, 3), dtype=torch.uint8, device=place)
        self.inputs, self.outputs = [self._picture.view(-1)], [self._result.view(-1)]
        self.runs, self.graph = 0, None

    @torch.no_grad()
    def launch(self):
        with inductor.patch(freezing=True):  # tracing reads this too, so it cannot be one of compile's options
            self._result.copy_(self._enlarge(self._picture))

    def call(self, device, picture):
        """From an array to a new array, as an engine does it."""
        return device.run(self, [picture.reshape(-1)])[0].reshape(self._result.shape).copy()
