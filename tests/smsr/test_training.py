import csv
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from leanpix import engine
from leanpix.media.images import read_rgb, write_rgb
from leanpix.quality.evaluation import Judge, mean_scores
from leanpix.smsr import checkpoint, run_folder, training
from leanpix.smsr.export import export
from leanpix.smsr.network import SMSR
from tests.smsr.networks import as_batch
from tests.smsr.shapes import draw_shapes

TINY = {"channels": 16, "modules": 1, "batch": 4, "patch": 16}


def options(**choices):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | choices).items()]


def read_log(folder):
    return list(csv.DictReader((folder / "log.csv").read_text().splitlines()))


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing takes longer than these runs do."""
    monkeypatch.setattr(run_folder, "draw_curves", lambda folder, log: None)


@pytest.fixture(scope="module")
def run(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    training.train(pictures, folder, device="cpu", steps=300, density=0.5, **TINY)
    return folder


def test_tiny_model_beats_bicubic_on_unseen_pictures_with_masks_that_choose(run):
    unseen = [draw_shapes(seed) for seed in range(100, 106)]
    judges = Judge(engine.load(run / "model.onnx"), 2), Judge(None, 2)
    ours, bicubic = (mean_scores([judge.score(picture) for picture in unseen]) for judge in judges)
    assert ours.psnr > bicubic.psnr + 1
    assert 0.2 < ours.density < 0.8


def test_engine_agrees_with_pytorch_on_the_trained_model(run):
    sparse, picture = engine.load(run / "model.onnx"), draw_shapes(200, 45, 38)
    with torch.no_grad():
        expected = SMSR.from_checkpoint(checkpoint.load(run))(as_batch(picture)).image[0].permute(1, 2, 0)
    assert sparse.fallback is None
    np.testing.assert_allclose(255 * sparse(picture.astype(np.float32) / 255), expected, atol=0.02)


def test_run_folder_holds_its_record(run, pictures):
    assert {path.name for path in run.iterdir()} == set(run_folder.FILES)
    settings = json.loads((run / "settings.json").read_text())
    assert settings["versions"]["torch"] == torch.__version__
    assert settings["held_out"] == [str(pictures / "00.png"), str(pictures / "01.png")]
    assert [read_log(run)[index]["step"] for index in (0, -1)] == ["0", "300"]
    assert read_rgb(run / "curves.png").std() > 0


def test_a_run_is_neither_overwritten_nor_changed(leanpix_cli, run, pictures):
    before = (run / "model.safetensors").read_bytes()
    for arguments, message in [((), "add --resume"), (("--resume", "--scale=3"), "keeps the run's own scale (2)")]:
        outcome = leanpix_cli("train", pictures, "-o", run, *arguments)
        assert outcome.status == 2
        assert message in outcome.err
    assert (run / "model.safetensors").read_bytes() == before


def test_killed_and_resumed_run_ends_with_the_same_weights(leanpix_cli, pictures, tmp_path, no_curves):
    # The pool holds four pictures, so the run also goes through several pools, and from taught to learnt masks.
    arguments = options(steps=120, memory=0.000125, device="cpu")
    every_step = "from leanpix import cli; from leanpix.smsr import run_folder, training; import torch; "
    every_step += "training.Run.save_is_due = lambda run: run.position.step % 9 == 0; torch.set_num_threads(1); "
    every_step += "run_folder.draw_curves = lambda *_: None; cli.main()"
    broken = tmp_path / "broken"
    with subprocess.Popen([sys.executable, "-c", every_step, "train", pictures, "-o", broken, *arguments]) as process:
        while not ((broken / "log.csv").exists() and len(read_log(broken)) > 2):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert int(read_log(broken)[-1]["step"]) < 120
    assert "resuming" in leanpix_cli("train", pictures, "-o", broken, "--resume", "--device=cpu").err
    assert leanpix_cli("train", pictures, "-o", tmp_path / "whole", *arguments).status == 0
    np.testing.assert_equal(checkpoint.load(broken).weights, checkpoint.load(tmp_path / "whole").weights)


def test_papers_recipe_resumes_exactly_too(pictures, tmp_path, monkeypatch, no_curves):
    choices = TINY | {"preset": "paper", "steps": 6, "device": "cpu"}
    training.train(pictures, tmp_path / "whole", **choices)

    def interrupt(run):
        if run.position.step == 4:
            raise KeyboardInterrupt
        return True

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Run, "save_is_due", interrupt)
        training.train(pictures, tmp_path / "broken", **choices)
    training.train(pictures, tmp_path / "broken", resume=True, **choices)
    np.testing.assert_equal(*(checkpoint.load(tmp_path / name).weights for name in ("whole", "broken")))


def test_two_processes_share_one_run(pictures, tmp_path, no_curves):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = ["-m", "leanpix", "train", pictures, "-o", tmp_path / "two", *options(steps=40, device="cpu")]
    result = subprocess.run([*torchrun, *command], capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("40 steps took") == 1
    assert json.loads((tmp_path / "two/settings.json").read_text())["processes"] == 2
    log = read_log(tmp_path / "two")
    assert float(log[-1]["psnr"]) > float(log[0]["psnr"])
    alone = training.train(pictures, tmp_path / "one", steps=40, device="cpu", **TINY)
    assert alone[-1].psnr != float(log[-1]["psnr"])  # the first process learnt from the second's patches too


def test_minutes_fit_the_whole_schedule(pictures, tmp_path, monkeypatch, no_curves):
    ticks = iter(range(10_000))
    monkeypatch.setattr(training, "time", type("Clock", (), {"monotonic": lambda: float(next(ticks))}))
    last = training.train(pictures, tmp_path, minutes=0.5, **TINY)[-1]
    assert 25 <= last.seconds <= 31
    assert last.learning_rate == 0


@pytest.mark.parametrize("preset", ["paper", "lite"])
@pytest.mark.parametrize("masks", ["none", "channel", "spatial", "gradient"])
def test_ablations_train_and_export(pictures, tmp_path, no_curves, preset, masks):
    training.train(pictures, tmp_path, preset=preset, masks=masks, steps=2, **TINY)
    trained = checkpoint.load(tmp_path)
    assert trained.architecture.masks == masks
    assert (tmp_path / "model.onnx").read_bytes() == export(trained).SerializeToString()


def test_starting_from_a_run_of_another_scale(leanpix_cli, run, pictures, tmp_path, no_curves):
    outcome = leanpix_cli("train", pictures, "-o", tmp_path, "--init", run, "--scale=3", "--steps=1", "--patch=8")
    assert outcome.status == 0
    assert float(read_log(tmp_path)[0]["psnr"]) > json.loads((tmp_path / "settings.json").read_text())["bicubic_psnr"]


def test_one_command_trains_all_six_models_and_can_be_repeated(leanpix_cli, pictures, tmp_path, no_curves):
    command = ["train", pictures, "-o", tmp_path, "--all", "--resume", "--steps=4", "--batch=1", "--patch=8"]
    assert leanpix_cli(*command, "--hold-out=1").status == 0
    for name, channels in (("base", 64), ("lite", 32)):
        for scale in (2, 3, 4):
            trained = checkpoint.load(tmp_path / f"{name}_x{scale}/model.onnx").architecture
            assert (trained.scale, trained.channels) == (scale, channels)
    assert leanpix_cli(*command).err.count("resuming") == 6


def test_unusable_pictures_are_named_once_and_skipped(leanpix_cli, pictures, tmp_path, no_curves):
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    (folder / "00.png").write_bytes(b"")
    (folder / "10.png").write_bytes((pictures / "10.png").read_bytes()[:300])
    write_rgb(folder / "small.png", draw_shapes(0, 20, 20))
    outcome = leanpix_cli("train", folder, "-o", folder / "run", *options(steps=2))
    assert outcome.status == 0
    assert [outcome.err.count(name) for name in ("00.png", "10.png", "small.png", "01.png")] == [1, 1, 1, 0]


@pytest.mark.parametrize(("files", "message"), [(0, "holds no pictures"), (2, "too few usable pictures")])
def test_a_folder_with_nothing_usable_is_an_error(leanpix_cli, tmp_path, files, message):
    for number in range(files):
        (tmp_path / f"{number}.jpg").write_text("not a picture")
    outcome = leanpix_cli("train", tmp_path, "-o", tmp_path / "run")
    assert outcome.status == 1
    assert message in outcome.err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_divergence_keeps_the_last_good_weights(leanpix_cli, pictures, tmp_path, no_curves):
    outcome = leanpix_cli("train", pictures, "-o", tmp_path, *options(steps=8, learning_rate=1e20))
    assert outcome.status == 1
    assert "diverged" in outcome.err
    assert checkpoint.load(tmp_path).training["steps"] == 0


@pytest.mark.parametrize(
    "wrong",
    [
        "--preset=lit",
        "--scale=5",
        "--minutes=0",
        "--patch=30",
        "--density=1",
        "--init=lite --preset=base",
        "--init=big",
    ],
)
def test_wrong_calls(leanpix_cli, pictures, tmp_path, wrong):
    outcome = leanpix_cli("train", pictures, "-o", tmp_path / "run", *wrong.split())
    assert (outcome.status, len(outcome.err.splitlines())) == (2, 1)
