import io
import tarfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from leanpix.media.images import write_rgb
from leanpix.quality.resize import shrink
from leanpix.smsr.patches import Patches, cut_side
from leanpix.smsr.pictures import Library, find_sources
from leanpix.smsr.recipe import Recipe
from leanpix.smsr.synthetic import Drawing

RECIPE = Recipe(batch=64, patch=8)


def open_patches(folder, recipe=RECIPE, scale=2, device="cpu"):
    library = Library(find_sources(folder, folder), cut_side(recipe.patch, scale), threads=2)
    return closing(Patches(library, range(len(library.sources)), recipe, scale, torch.device(device), rank=0))


@pytest.fixture
def coordinates(tmp_path):
    """Pictures of several sizes whose red is the row, green the column and blue the picture's number."""
    for number in range(12):
        rows, columns = np.indices((50 + number, 70 - number))
        write_rgb(tmp_path / f"{number:02}.png", np.dstack([rows, columns, 0 * rows + number]).astype(np.uint8))
    return tmp_path


def test_patches_are_squares_of_one_picture_in_all_eight_orientations(coordinates):
    torch.manual_seed(0)
    with open_patches(coordinates) as patches:
        patches.prepare(0)
        _, high = patches.draw()
    down, right = high.diff(dim=2), high.diff(dim=3)
    assert (down == down[..., :1, :1]).all()
    assert (right == right[..., :1, :1]).all()
    assert not down[:, 2].any()
    assert len(torch.cat([down[:, :2, 0, 0], right[:, :2, 0, 0]], 1).unique(dim=0)) == 8


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_low_patch_is_the_benchmarks_shrinking_of_the_high_one(pictures, scale):
    with open_patches(pictures, scale=scale) as patches:
        patches.prepare(0)
        low, high = (batch.permute(0, 2, 3, 1).numpy() for batch in patches.draw())
    expected = np.stack([shrink(patch.astype(np.uint8), scale) for patch in high])
    difference = np.abs(low - expected)[:, 2:-2, 2:-2]
    assert difference.max() <= (1 if scale == 3 else 0)  # thirds round differently in float32


def test_a_folder_larger_than_the_pool_is_all_seen_a_few_pictures_at_a_time(coordinates):
    room_for_three = 2 * 3 * 3700 * 3 / 1e9
    seen = set()
    with open_patches(coordinates, replace(RECIPE, memory=room_for_three)) as patches:
        for step in range(60):
            patches.prepare(step)
            numbers = set(patches.draw()[1][:, 2, 0, 0].tolist())
            assert len(numbers) <= 3
            seen |= numbers
    assert len(seen) == 12


def test_cutting_reads_nothing_back_from_the_device(coordinates):
    with open_patches(coordinates, device="meta") as patches:  # meta tensors have no values to read
        patches.prepare(0)
        low, high = patches.draw()
    assert (low.shape, high.shape, low.device.type) == ((64, 3, 8, 8), (64, 3, 16, 16), "meta")


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_tar_files_read_like_folders(pictures, tmp_path, suffix):
    with tarfile.open(tmp_path / f"set.{suffix}", "w:" + suffix[4:]) as archive:
        archive.add(pictures, "set")
        archive.addfile(tarfile.TarInfo("set/._00.png"), io.BytesIO())
    (tmp_path / "scratch").mkdir()
    packed, loose = (find_sources(folder, tmp_path / "scratch") for folder in (tmp_path, pictures))
    np.testing.assert_equal([source.read() for source in packed], [source.read() for source in loose])


def test_a_truncated_tar_gives_the_pictures_before_the_cut(pictures, tmp_path, caplog):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(pictures, "set")
    whole = find_sources(tmp_path, tmp_path)
    (tmp_path / "set.tar").write_bytes((tmp_path / "set.tar").read_bytes()[: whole[5].offset + 20])
    library = Library(find_sources(tmp_path, tmp_path), 1, threads=1)
    assert len(list(library.read(range(len(library.sources))))) == 5
    assert "skipped the rest of" in caplog.text
    assert "skipped set/05.png in" in caplog.text


@pytest.mark.parametrize("number", [0, 1])
def test_drawings_repeat_have_edges_and_fit_any_patch(number):
    picture = Drawing(number, 300).read()
    assert (picture.shape, picture.dtype) == ((300, 300, 3), np.uint8)
    assert np.abs(np.diff(picture.astype(int), axis=1)).max() > 40
    np.testing.assert_array_equal(picture, Drawing(number, 300).read())
