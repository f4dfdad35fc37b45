import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

from leanpix.smsr import checkpoint
from tests.smsr.networks import random_network

TILED = {"tile": 4, "attention": False, "dense_channels": (8, 0, 0, 0), "mean": (112.0,) * 3}


def assert_same(first, second):
    assert first.architecture == second.architecture
    np.testing.assert_equal(first.weights, second.weights)


def test_round_trip(tmp_path):
    saved = random_network(scale=3).to_checkpoint({"steps": 7})
    checkpoint.save(saved, tmp_path / "model.safetensors")
    assert_same(checkpoint.load(tmp_path), saved)
    assert checkpoint.load(tmp_path).training == {"steps": 7}


@pytest.mark.parametrize(
    "record",
    [
        {"scale": 2, "channels": 16, "modules": 2, "tile": 4, "mean": 112.0, "dense_channels": [8, 0, 0, 0]},
        {
            "format": 1,
            "architecture": {"scale": 2, "channels": 16, "modules": 2, "masks": "both", "gradient_threshold": 30.0}
            | TILED,
        },
    ],
    ids=["format 0", "format 1"],
)
def test_every_released_format_opens(tmp_path, record):
    expected = random_network(**TILED).to_checkpoint()
    metadata = {key: json.dumps(value) for key, value in (record | {"training": {}}).items()}
    safetensors.numpy.save_file(expected.weights, tmp_path / "old.safetensors", metadata)
    assert_same(checkpoint.load(tmp_path / "old.safetensors"), expected)


def test_settings_of_a_pytorch_file_follow_from_its_weights(tmp_path):
    network = random_network(scale=4, modules=3)
    state = network.state_dict() | {"add_mean.bias": network.mean.flatten(), "sub_mean.bias": -network.mean.flatten()}
    torch.save({f"module.{key}": value for key, value in state.items()}, tmp_path / "theirs.pt")
    assert_same(checkpoint.load(tmp_path / "theirs.pt"), network.to_checkpoint())


def write_bad_file(kind, path):
    good = random_network().to_checkpoint()
    checkpoint.save(good, path)
    match kind:
        case "missing":
            path.unlink()
        case "empty":
            path.write_bytes(b"")
        case "text":
            path.write_text("step,loss\n1,0.5\n")
        case "truncated":
            path.write_bytes(path.read_bytes()[:-100])
        case "newer":
            checkpoint.write_tensors(path, good.weights, {"format": 99})
        case "other safetensors":
            safetensors.numpy.save_file({"weight": np.zeros(3)}, path)
        case "other pytorch":
            torch.save({"weight": torch.zeros(3)}, path)
        case "whole module":
            torch.save(torch.nn.Linear(2, 2), path)
        case "diverged":
            checkpoint.save(replace(good, weights=good.weights | {"head.0.bias": np.full(16, np.nan, "f")}), path)
        case "wrong settings":
            checkpoint.save(replace(good, architecture=replace(good.architecture, scale=3)), path)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("missing", "No such file"),
        ("empty", "empty"),
        ("text", "not a checkpoint"),
        ("truncated", "damaged"),
        ("newer", "upgrade leanpix"),
        ("other safetensors", "not an SMSR checkpoint"),
        ("other pytorch", "not an SMSR checkpoint"),
        ("whole module", "pickled code is never run"),
        ("diverged", "NaN"),
        ("wrong settings", "do not fit"),
    ],
)
def test_a_bad_file_gets_one_line_and_no_output(leanpix_cli, tmp_path, kind, message):
    write_bad_file(kind, tmp_path / "in")
    outcome = leanpix_cli("export", tmp_path / "in", "-o", tmp_path / "out.onnx")
    assert outcome.status == 1
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"in"}


def test_export_writes_valid_onnx_but_never_over_its_input(leanpix_cli, tmp_path):
    checkpoint.save(random_network().to_checkpoint(), tmp_path / "model.safetensors")
    assert leanpix_cli("export", tmp_path, "-o", tmp_path / "model.safetensors").status == 2
    assert leanpix_cli("export", tmp_path, "-o", tmp_path / "model.onnx").status == 0
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
