import json

import numpy as np
import pytest

from leanpix.media import testcard
from leanpix.media.images import read_rgb, write_rgb
from leanpix.smsr import checkpoint
from tests.smsr.networks import random_network


@pytest.fixture
def half_flat(tmp_path):
    picture = testcard.draw(360, 200)
    picture[:, :180] = 128
    write_rgb(tmp_path / "photo.png", picture)
    return tmp_path / "photo.png"


def test_masks_are_drawn_over_detail_and_not_over_flat_grey(leanpix_cli, half_flat):
    outcome = leanpix_cli("masks", half_flat, "--json")
    masks = json.loads(outcome.out)["masks"]
    assert len(masks) == 3
    for mask in masks:
        assert 0 < mask["density"] < 0.55
        off = 1 - mask["density"]
        assert [layer["sparsity"] for layer in mask["layers"]] == pytest.approx([0.75 * off, off, off, off])
    sheet = read_rgb(half_flat.with_name("photo_masks.png")).astype(int)
    tint = (sheet[..., 0] - sheet[..., 2])[60:200]
    assert not tint[:, 40:160].any()
    assert tint[:, 200:360].max() > 60


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (70, 5)])
def test_any_size_has_a_sheet(leanpix_cli, tmp_path, size):
    write_rgb(tmp_path / "odd.png", np.zeros((*size, 3), np.uint8))
    assert leanpix_cli("masks", tmp_path / "odd.png", "-o", tmp_path / "sheet.png").status == 0
    assert min(read_rgb(tmp_path / "sheet.png").shape[:2]) > 100


def test_the_picture_is_never_overwritten(leanpix_cli, half_flat):
    before = half_flat.read_bytes()
    assert leanpix_cli("masks", half_flat, "-o", half_flat).status == 2
    assert half_flat.read_bytes() == before


def test_a_model_without_masks_is_an_error(leanpix_cli, half_flat, tmp_path):
    checkpoint.save(random_network(masks="none").to_checkpoint(), tmp_path / "dense.safetensors")
    outcome = leanpix_cli("masks", half_flat, "--model", tmp_path / "dense.safetensors")
    assert outcome.status == 1
    assert "no spatial masks" in outcome.err
