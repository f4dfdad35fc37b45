"""Frames a second at x2 on a GPU: the sparse engine beside the same network dense in PyTorch, in one run.

    python benchmarks/gpu.py DATA [--models base authors lite] [--json]
    TRITON_INTERPRET=1 python benchmarks/gpu.py DATA --smoke

DATA holds photos/ (all of one size), benchmarks/Set5/HR/ and checkpoints/smsr_x2_authors.pt. A model is authors, a
shipped name, a checkpoint, or a training preset. A preset that is not shipped gets random weights, with its masks set
to the density that it trains for. Exits with 1 if a goal is missed. A smoke run checks this script on thumbnails
without a GPU, and its times mean nothing.
"""

import argparse
import functools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from gpu_dense import DenseProgram
from rich.console import Console
from rich.table import Table
from rich.text import Text

from leanpix import models
from leanpix.engine import load
from leanpix.engine.cuda.devices import WARM_UPS, find_device
from leanpix.errors import LeanpixError
from leanpix.media.images import find_pictures, read_rgb
from leanpix.quality.evaluation import Judge
from leanpix.quality.metrics import psnr
from leanpix.smsr import checkpoint as checkpoints
from leanpix.smsr.export import export
from leanpix.smsr.network import SMSR
from leanpix.smsr.recipe import PRESETS

SPEED_GOALS = {"base": 2.0, "authors": 1.5}
MOST_PSNR_CHANGE = 0.02
CALLERS = 3
SMOKE_SIDE = 24


def untrained(name, photo, place):
    """A preset with random weights, and each mask's threshold where the preset's density of `photo` passes it."""
    torch.manual_seed(0)
    architecture, recipe = PRESETS[name]
    network = SMSR(architecture).requires_grad_(False).to(place)
    low = torch.tensor(photo, device=place).permute(2, 0, 1)[None].float()
    for index, module in enumerate(network.body):
        head = module.tile_mask if architecture.tile > 1 else module.spa_mask
        head[5].bias[-1] -= network(low).logits[index].quantile(1 - recipe.density)
    return network.to_checkpoint()


def find_checkpoint(name, data, photo, place):
    """The checkpoint, and whether it was trained."""
    if name in PRESETS and name not in models.shipped():
        return untrained(name, photo, place), False
    path = data / "checkpoints/smsr_x2_authors.pt" if name == "authors" else models.locate(name, 2)
    return checkpoints.load(path), True


def rate(run_all, frames, rounds):
    """Frames a second: the median over some rounds."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        run_all(frames)
        times.append(time.perf_counter() - began)
    return len(frames) / statistics.median(times)


def on_device(device, program, frames):
    """Run frames that are on the device already, and leave the results there."""
    with device.turn():
        for frame in frames:
            program.inputs[0].copy_(frame)
            device.launch(program)
        if device.place.type == "cuda":
            torch.cuda.synchronize()


def measure(device, program, call, photos, options):
    """Start-up time and frame rates, and the first photo's result."""
    began = time.perf_counter()
    for _ in range(1 if options.smoke else WARM_UPS + 2):
        result = call(photos[0])
    figures = {"start-up s": time.perf_counter() - began}
    resident = [torch.tensor(photo.reshape(-1), device=device.place) for photo in photos] * options.repeats
    figures["fps, no transfers"] = rate(functools.partial(on_device, device, program), resident, options.rounds)
    for callers in (1, CALLERS):
        with ThreadPoolExecutor(callers) as pool:
            figures[f"fps, transfers, {callers} at once"] = rate(
                lambda frames: sum(each.size for each in pool.map(call, frames)),
                photos * options.repeats,
                options.rounds,
            )
    return figures, result


def compare(name, device, photos, truths, options):
    checkpoint, trained = find_checkpoint(name, options.data, photos[0], device.place)
    torch.cuda.empty_cache()
    model = export(checkpoint).SerializeToString()
    engine = load(model, "cuda")
    program, *more = engine.backend.programs(engine.backend.job(photos[0], 255.0))
    if more:
        raise LeanpixError(f"{name} does not fit this card in one piece, so it cannot be timed without transfers")
    ours, result = measure(device, program, engine, photos, options)
    peer = DenseProgram(checkpoint, photos[0].shape, device.place)
    theirs, wanted = measure(device, peer, functools.partial(peer.call, device), photos, options)
    masks = [mask.mean() for photo in photos for mask in engine.trace(photo).masks]
    on_gpu, on_cpu = (
        statistics.fmean(judge.score(truth).psnr for truth in truths)
        for judge in (Judge(engine, 2), Judge(load(model, "cpu", precision="float32"), 2))
    )
    return {
        "model": name,
        "weights": "trained" if trained else "random",
        "mask density": statistics.fmean(masks or [1]),
        **{f"{key}: {who}": figures[key] for key in ours for who, figures in (("leanpix", ours), ("PyTorch", theirs))},
        "speed-up, no transfers": ours["fps, no transfers"] / theirs["fps, no transfers"],
        "dB from PyTorch's result": psnr(result, wanted),
        "Set5 dB": on_gpu,
        "Set5 dB less the CPU engine's": on_gpu - on_cpu,
    }


def missed_goals(row):
    if row["speed-up, no transfers"] < (goal := SPEED_GOALS.get(row["model"], 0)):
        yield f"{row['model']}: less than {goal} times as fast as PyTorch"
    if abs(row["Set5 dB less the CPU engine's"]) >= MOST_PSNR_CHANGE:
        yield f"{row['model']}: Set5 changes by {MOST_PSNR_CHANGE} dB or more"


def show(setting, rows):
    table = Table(box=None, show_header=False)
    for key in rows[0]:
        table.add_row(key, *(Text(row[key] if isinstance(row[key], str) else f"{row[key]:.3f}") for row in rows))
    print(setting)
    Console().print(table)


def thumbnail(picture):
    step = max(min(picture.shape[:2]) // SMOKE_SIDE, 1)
    return np.ascontiguousarray(picture[::step, ::step])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["base", "authors", "lite"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=15, help="how often a round runs each photo")
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    device = find_device()
    if device.place.type != "cuda" and not options.smoke:
        parser.error("the interpreter is only for --smoke; unset TRITON_INTERPRET")
    photos, truths = (
        [read_rgb(path) for path in find_pictures(options.data / folder)] for folder in ("photos", "benchmarks/Set5/HR")
    )
    if options.smoke:
        photos, truths = ([thumbnail(each) for each in kind[:1]] for kind in (photos, truths))
        options.rounds = options.repeats = 1
    if len({photo.shape for photo in photos}) != 1 or not truths:
        parser.error(f"{options.data} needs pictures of one size in photos/, and Set5 in benchmarks/Set5/HR/")
    card = torch.cuda.get_device_name() if device.place.type == "cuda" else "Triton's interpreter"
    setting = f"{card}, PyTorch {torch.__version__}, {len(photos)} x {photos[0].shape[1]}x{photos[0].shape[0]} in"
    setting += ": a smoke run, whose times mean nothing" * options.smoke
    rows = [compare(name, device, photos, truths, options) for name in options.models]
    missed = [] if options.smoke else [line for row in rows for line in missed_goals(row)]
    if options.json:
        print(json.dumps({"setting": setting, "models": rows, "missed": missed}))
    else:
        show(setting, rows)
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    try:
        main()
    except (LeanpixError, OSError) as error:
        sys.exit(str(error))
