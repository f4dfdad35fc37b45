import json

import numpy as np
import pytest

from leanpix import models
from leanpix.media import testcard
from leanpix.media.images import write_rgb


@pytest.fixture
def folder(tmp_path):
    write_rgb(tmp_path / "[red]card.png", testcard.draw(161, 103))
    write_rgb(tmp_path / "more/card.png", testcard.draw(96, 64))
    return tmp_path


def scores(leanpix_cli, *arguments):
    outcome = leanpix_cli("eval", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize(("scale", "psnr", "ssim"), [(2, 33.66, 0.9299), (3, 30.39, 0.8682), (4, 28.42, 0.8104)])
def test_bicubic_scores_as_published(leanpix_cli, shared, scale, psnr, ssim):
    result = scores(leanpix_cli, shared / "sr/benchmarks/Set5/HR", "--model", "bicubic", "--scale", scale)
    assert result["psnr"] == pytest.approx(psnr, abs=0.03)
    assert result["ssim"] == pytest.approx(ssim, abs=0.001)


def test_authors_checkpoint_scores_as_published(leanpix_cli, shared):
    model = shared / "sr/checkpoints/smsr_x2_authors.pt"
    assert scores(leanpix_cli, shared / "sr/benchmarks/Set5/HR", "--model", model)["psnr"] >= 37.98


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_shipped_model_beats_bicubic_and_skips_work(leanpix_cli, folder, scale):
    ours = scores(leanpix_cli, folder, "--scale", scale)
    assert ours["psnr"] > scores(leanpix_cli, folder, "--scale", scale, "--model", "bicubic")["psnr"] + 0.3
    assert ours["psnr"] == pytest.approx(np.mean([image["psnr"] for image in ours["images"]]))
    assert 0 < ours["density"] < 1
    assert 0 < ours["multiply_adds"] < ours["dense_multiply_adds"]
    assert ours["seconds"] > 0


def test_table_shows_names_as_they_are(leanpix_cli, folder):
    outcome = leanpix_cli("eval", folder)
    assert "[red]card.png" in outcome.out
    assert "density" in outcome.out


def test_bad_pictures_are_named_and_the_rest_scored(leanpix_cli, folder):
    (folder / "broken.png").write_bytes(b"not a picture")
    write_rgb(folder / "tiny.png", np.zeros((15, 40, 3), np.uint8))
    outcome = leanpix_cli("eval", folder, "--model", "bicubic", "--json")
    assert outcome.status == 1
    assert json.loads(outcome.out)["failed"] == ["broken.png", "tiny.png"]
    assert len(json.loads(outcome.out)["images"]) == 2
    assert "tiny.png: too small" in outcome.err


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_smallest_flat_picture_scores_a_finite_number(leanpix_cli, tmp_path, scale):
    write_rgb(tmp_path / "flat.png", np.full((12 + 2 * scale,) * 2 + (3,), 90, np.uint8))
    assert scores(leanpix_cli, tmp_path / "flat.png", "--model", "bicubic", "--scale", scale)["psnr"] == 100


def test_a_file_has_its_own_scale(leanpix_cli, folder):
    model = models.locate("lite", 3)
    assert scores(leanpix_cli, folder, "--model", model)["scale"] == 3
    assert leanpix_cli("eval", folder, "--model", model, "--scale", 2).status == 2


@pytest.mark.parametrize(("name", "message"), [("", "holds no pictures"), ("absent", "no such folder")])
def test_nothing_to_score(leanpix_cli, tmp_path, name, message):
    outcome = leanpix_cli("eval", tmp_path / name)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
