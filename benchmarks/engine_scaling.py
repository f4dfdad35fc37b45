"""How time follows the masks' density, and what the command line costs in time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engine_peers
import numpy as np
import onnx
from engine_speed import contests, milliseconds, table, time_ours, time_peers
from onnx import numpy_helper

from leanpix import models
from leanpix.engine import load
from leanpix.media.images import write_rgb

_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""  # a child's peak starts at its parent's size, so the parent must be small


def _with_threshold(threshold: float) -> bytes:
    """The default model with its masks switched on above another logit than zero."""
    model = onnx.load(models.resolve(None, 2))
    names = {node.input[1] for node in model.graph.node if node.op_type == "Greater"}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in names):
        tensor.CopyFrom(numpy_helper.from_array(np.float32(threshold), tensor.name))
    return model.SerializeToString()


def _density(model: Path | bytes, picture: np.ndarray) -> str:
    masks = load(model).trace(picture).masks
    return f"{np.mean(masks):.0%}" if masks else "dense"


def report_density(data: Path, crop: np.ndarray) -> None:
    variants = [_with_threshold(threshold) for threshold in (1e9, 6, 3, 0, -3, -1e9)]
    table(["Mask on", "ms"], ([_density(each, crop), milliseconds(*time_ours(each, [crop], 1))] for each in variants))
    noise, rows = np.random.default_rng(0).integers(0, 256, crop.shape, np.uint8), []
    for contest in contests(data):
        peers = time_peers(contest.peer, noise, 1, contest.white, engine_peers.FLOAT32 | engine_peers.DEFAULT_PRECISION)
        (ours,), (default, _) = time_ours(contest.ours, [noise], 1), peers.pop("OpenVINO default")
        best = min(time for time, _ in peers.values())
        rows.append(
            [
                contest.name,
                _density(contest.ours, noise),
                milliseconds(ours),
                f"{best / ours:.1f}x",
                f"{default / ours:.1f}x",
            ]
        )
    table(["On pure noise", "Mask on", "Ours, ms", "Against the best float32 peer", "Against OpenVINO's default"], rows)


def report_command(photo: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def row(name: str, *arguments: object, runs: int = 1) -> list[object]:
            command = [sys.executable, "-c", _LAUNCHER, Path(sys.executable).with_name("leanpix"), *arguments]
            results = []
            for _ in range(runs):
                result = ["-o", folder / f"{time.monotonic_ns()}.jpg"] if len(arguments) > 1 else []
                printed = subprocess.check_output([*command, *result], env=os.environ | {"NUMBA_CACHE_DIR": scratch})
                results.append([float(number) for number in printed.split()])
            wall, peak = np.median(results, axis=0)
            return [name, f"{wall:.2f}", f"{peak / 1024:.0f}"]

        write_rgb(folder / "small.png", photo[:256, :256])
        large = np.pad(photo, [(0, max(3000 - photo.shape[0], 0)), (0, max(4000 - photo.shape[1], 0)), (0, 0)], "wrap")[
            :3000, :4000
        ]
        write_rgb(folder / "large.jpg", large)
        write_rgb(folder / "tenth.jpg", large[:1080, :1111])
        rows = [
            row("`--help`", "--help", runs=5),
            row("256x256, first run", "upscale", folder / "small.png"),
            row("256x256", "upscale", folder / "small.png", runs=5),
            row("1.2 megapixels", "upscale", folder / "tenth.jpg", runs=3),
            row("12 megapixels", "upscale", folder / "large.jpg"),
        ]
    table(["Command line, x2, all cores", "Seconds", "Peak MiB"], rows)
