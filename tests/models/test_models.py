import json
import re

import onnx
import pytest

from leanpix import models
from leanpix.errors import LeanpixError, UsageError
from leanpix.smsr import checkpoint


def test_default_model_ships_at_every_scale():
    assert [models.resolve(None, scale).name for scale in (2, 3, 4)] == [f"lite_x{scale}.onnx" for scale in (2, 3, 4)]


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_each_card_gives_the_score_of_its_weights(leanpix_cli, shared, scale):
    outcome = leanpix_cli("eval", shared / "sr/benchmarks/Set5/HR", "--scale", scale, "--json")
    card = models.locate("lite", scale).with_suffix(".md").read_text()
    stated = float(re.search(r"\| Set5 \| ([\d.]+)", card)[1])
    assert json.loads(outcome.out)["psnr"] == pytest.approx(stated, abs=0.01)


def test_run_folders_and_checkpoints_are_exported_in_memory(tmp_path):
    checkpoint.save(checkpoint.load(models.locate("lite", 3)), tmp_path / "model.safetensors")
    exported = models.resolve(tmp_path, 2)
    assert exported == models.resolve(str(tmp_path / "model.safetensors"), 2)
    assert onnx.load_from_string(exported).graph.name == "smsr_x3"


@pytest.mark.parametrize(
    ("model", "scale", "error", "message"),
    [
        ("light", 2, UsageError, "Choose from: lite"),
        ("lite", 5, UsageError, "choose from: 2, 3, 4"),
        ("absent.onnx", 2, LeanpixError, "no such model file"),
    ],
)
def test_what_is_no_model(model, scale, error, message):
    with pytest.raises(error, match=message):
        models.resolve(model, scale)


def test_a_folder_that_is_no_run(tmp_path):
    with pytest.raises(LeanpixError, match="not a training run"):
        models.resolve(tmp_path, 2)
