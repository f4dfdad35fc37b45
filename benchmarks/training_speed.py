"""Where a training step's time goes, in each precision, and with --compile under torch.compile too.

    python benchmarks/training_speed.py PICTURES [--preset lite] [--device cpu] [--compile]

A CPU is timed by the process's CPU time, so run it with OMP_NUM_THREADS=1. A GPU is timed by the clock, and waited
for after each stage, which training itself never does.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from leanpix.smsr.hardware import Hardware, open_hardware
from leanpix.smsr.objective import Objective
from leanpix.smsr.patches import Patches, cut_side
from leanpix.smsr.pictures import Library, find_sources
from leanpix.smsr.settings import Settings, choose
from leanpix.smsr.start import initial_network, make_optimizer

STAGES = ("patches", "forward", "backward", "optimizer")
WARM_UP_STEPS = 5


def now(device: torch.device) -> float:
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def time_steps(settings: Settings, hardware: Hardware, patches: Patches, mixed: bool, steps: int) -> np.ndarray:
    """Seconds per step and stage."""
    network, device = initial_network(settings.architecture, settings.recipe, None), hardware.device
    model = hardware.wrap(Objective(network, settings.recipe, mixed).to(device))
    optimizer, half, marks = make_optimizer(network, settings.recipe), torch.full((), 0.5, device=device), []
    for group in optimizer.param_groups:
        group["lr"] = settings.recipe.learning_rate / 10
    for _ in range(WARM_UP_STEPS + steps):
        marks.append([now(device)])
        batch = patches.draw()
        marks[-1].append(now(device))
        losses = model(*batch, half, half, False)
        marks[-1].append(now(device))
        losses.total.backward()
        marks[-1].append(now(device))
        optimizer.step()
        optimizer.zero_grad()
        marks[-1].append(now(device))
    return np.diff(marks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--preset", default="lite")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    settings = choose(options.preset)
    recipe, scale = settings.recipe, settings.architecture.scale
    with tempfile.TemporaryDirectory() as scratch, open_hardware(options.device) as hardware:
        library = Library(find_sources(options.pictures, Path(scratch)), cut_side(recipe.patch, scale), threads=1)
        with closing(Patches(library, range(len(library.sources))[:200], recipe, scale, hardware.device, 0)) as patches:
            patches.prepare(0)
            print(f"{options.preset} on {hardware.device}: {recipe.batch} patches of {recipe.patch}x{recipe.patch}, ms")
            print(f"{'':20}", *(f"{stage:>10}" for stage in (*STAGES, "step", "warm-up")))
            for mixed, compiled in [(False, False), (True, False), (True, True)][: 2 + options.compile]:
                seconds = time_steps(settings, Hardware(hardware.device, compiled), patches, mixed, options.steps)
                means = seconds[WARM_UP_STEPS:].mean(axis=0)
                name = ("bfloat16" if mixed else "float32") + (", compiled" if compiled else "")
                figures = (*means, means.sum(), seconds[:WARM_UP_STEPS].sum())
                print(f"{name:20}", *(f"{1000 * figure:10.1f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
