"""A draft with real memory behind it: a fixed series of launches on fixed addresses, as a CUDA graph needs."""

from dataclasses import replace
from typing import Any

import torch

from leanpix.engine.cuda.arena import Part
from leanpix.engine.cuda.launches import Draft, Launch

_OPTIONS = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True}


class Program:
    """Fill `inputs`, `launch`, then read `outputs`, the last of which are the counters. Both hold flat bytes."""

    def __init__(self, draft: Draft, arena: torch.Tensor) -> None:
        def bound(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(bound, value))
            return draft.layout.view(arena, value) if isinstance(value, Part) else value

        def ready(launch: Launch) -> Launch:
            arguments = {name: bound(value) for name, value in launch.arguments.items()}
            return replace(launch, arguments=arguments | _OPTIONS)

        self.draft = draft
        self.inputs = [bound(part).view(torch.uint8) for part in draft.inputs]
        self.outputs = [bound(part).view(torch.uint8) for part in [*draft.outputs, draft.counters.whole]]
        self.launches = [ready(launch) for launch in draft.launches]
        self.runs = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def launch(self) -> None:
        """Queue every kernel on the current stream. Nothing is allocated, and the host waits for nothing."""
        self.outputs[-1].zero_()
        for launch in self.launches:
            launch.kernel[launch.grid](**launch.arguments)
