import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from leanpix.media.images import write_rgb
from leanpix.media.testcard import draw
from leanpix.smsr.recipe import PRESETS
from tests.engine.cuda.graphs import EVERYTHING
from tests.smsr.networks import as_batch, noise_picture, random_network

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    (tmp_path / "model.onnx").write_bytes(EVERYTHING)
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, BENCHMARKS / "gpu_kernels.py", tmp_path / "model.onnx", "--json"]
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr or outcome.stdout
    masked = {row["arch"]: row for row in json.loads(outcome.stdout) if row["step"] == "masked"}
    assert masked[80]["mma"] and masked[90]["wgmma"]
    assert all(row["async 16 B"] and row["store 16 B"] for row in masked.values())


def test_the_peer_is_the_same_network():
    network, low = random_network(), as_batch(noise_picture(9, 12))
    peer = runpy.run_path(str(BENCHMARKS / "gpu_dense.py"))["inference_network"](network.to_checkpoint())
    torch.testing.assert_close(peer(low).image, network(low).image, atol=1e-3, rtol=0)


def test_the_benchmark_runs(tmp_path, monkeypatch, capsys):
    for folder in ("photos", "benchmarks/Set5/HR"):
        write_rgb(tmp_path / folder / "card.png", draw(24, 24))
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(sys, "argv", ["gpu.py", str(tmp_path), "--smoke", "--json", "--models", "tiny"])
    tiny = random_network(modules=1, tile=4, attention=False, dense_channels=(8, 0, 0, 0)).architecture
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["base"]._replace(architecture=tiny))
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(BENCHMARKS / "gpu.py"), run_name="__main__")
    [row] = json.loads(capsys.readouterr().out)["models"]
    assert stopped.value.code is None
    assert row["mask density"] == pytest.approx(PRESETS["base"].recipe.density, abs=0.1)
    assert row["dB from PyTorch's result"] > 50
