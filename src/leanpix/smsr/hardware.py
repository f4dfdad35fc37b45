"""Where a run computes: its device, its precision, and its place among the processes that torchrun started."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import distributed, nn

from leanpix.errors import LeanpixError

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Hardware:
    """One process's view. Rank 0 alone validates, reports and saves."""

    device: torch.device
    compiled: bool
    rank: int = 0
    processes: int = 1

    @property
    def has_bfloat16(self) -> bool:
        """Whether bfloat16 is native here. Emulated, it is slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))

    def wrap(self, module: nn.Module) -> nn.Module:
        """`module` as it should be called: compiled if wanted, and averaging gradients between processes."""
        if self.processes > 1:
            # For 1x1 kernels it complains of strides along axes of length 1, which change nothing.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            module = nn.parallel.DistributedDataParallel(module)
        if self.compiled:
            torch.compiler.reset()  # earlier runs' graphs would count against the limit on recompiling
            module.compile(dynamic=False)
        return module

    def seed(self, value: int) -> None:
        """Seed this device alone: `torch.manual_seed` visits every kind of device, which is slow for each step."""
        (torch.cuda.manual_seed if self.device.type == "cuda" else torch.default_generator.manual_seed)(value)

    def wait_for_all(self) -> None:
        """Return once every process has come here."""
        if self.processes > 1:
            distributed.all_reduce(torch.zeros(()))

    def average(self, values: torch.Tensor) -> torch.Tensor:
        """The mean of each process's `values`, which stay on the device."""
        share = values / self.processes
        if self.processes > 1:
            distributed.all_reduce(share)
        return share

    def agree(self, value: float) -> float:
        """Rank 0's value. It travels between the CPUs, so no GPU waits for it."""
        if self.processes == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64)
        distributed.broadcast(shared, 0)
        return shared.item()


@contextmanager
def open_hardware(wanted: Device, compiled: bool | None = None) -> Iterator[Hardware]:
    """Pick the device, and under torchrun join the other processes. By default only a GPU compiles."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise LeanpixError("--device cuda: PyTorch finds no CUDA GPU; check the driver and the PyTorch build")
    device = torch.device("cpu")
    if wanted != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", distributed.get_node_local_rank(fallback_rank=0))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    compiled = device.type == "cuda" if compiled is None else compiled
    if not distributed.is_torchelastic_launched():
        yield Hardware(device, compiled)
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Hardware(device, compiled, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
