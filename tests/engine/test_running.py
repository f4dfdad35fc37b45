"""Bands, threads and memory change nothing in the result."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from leanpix import models
from leanpix.engine import load
from leanpix.engine.cpu import program
from leanpix.engine.cpu.backend import CpuBackend
from leanpix.errors import LeanpixError, UsageError
from leanpix.media import testcard
from tests.engine.test_operators import MODELS

LITE = models.resolve(None, 2)
CARD = testcard.draw(150, 333)


def run(backend, image, progress=None):
    result = np.empty((2 * len(image), 2 * image.shape[1], 3), image.dtype)
    backend.run(image, result, 255.0, progress)
    return result


@pytest.mark.parametrize(
    "model", [LITE, MODELS["sum across means"], MODELS["strided"]], ids=["lite", "means", "strided"]
)
def test_bands_and_threads_give_the_bits_of_one_whole_pass(model, monkeypatch):
    monkeypatch.setattr(program, "_SHARED_FROM", 0)
    plan, image = load(model).plan, CARD.astype(np.float32)
    banded = [run(CpuBackend(plan, threads), image) for threads in (1, 2, 3, 7)]
    for rounds in (lambda *_: 1, lambda rows, *_: rows):
        monkeypatch.setattr(program, "rounds_for", rounds)
        other = run(CpuBackend(plan, 2), image)
        assert all(np.array_equal(each, other) for each in banded)


def test_memory_does_not_grow_with_height():
    backend = CpuBackend(load(LITE).plan, 2)
    short, tall = (len(backend._program_for(height, 400).memory) for height in (1000, 20_000))
    assert tall < 1.1 * short


def test_a_picture_past_the_memory_limit_is_refused_at_once():
    with pytest.raises(LeanpixError, match="limit is 16 GiB"):
        CpuBackend(load(MODELS["attention"]).plan, 1)._program_for(20_000, 20_000)


def test_the_callers_floating_point_mode_is_restored():
    load(LITE, threads=1)(CARD[:8, :8])
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_several_callers_at_once():
    engine = load(LITE)
    images = [CARD[: 20 + 7 * n, : 150 - 9 * n] for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(got, engine(image))
            for got, image in zip(list(pool.map(engine, images)), images, strict=True)
        )


def test_an_interrupted_run_stops_its_threads_and_leaves_the_engine_usable():
    backend, shares = CpuBackend(load(LITE).plan, 3), []
    wanted, before = run(backend, CARD, shares.append), threading.active_count()
    assert shares == sorted(shares) and 0 < shares[0] < 0.5 < shares[-1] <= 1

    def interrupt(share):
        if share > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(backend, CARD, interrupt)
    assert threading.active_count() == before
    assert np.array_equal(run(backend, CARD), wanted)


@pytest.mark.parametrize(
    ("allowed", "asked", "used"), [({0}, None, 1), ({0, 1, 2}, None, 3), ({0, 1, 2}, 2, 2), ({5}, 8, 1)]
)
def test_threads_and_affinity_are_honoured(allowed, asked, used, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed, raising=False)
    assert load(LITE, threads=asked).backend._program_for(200, 200).threads == used


@pytest.mark.parametrize("image", [CARD[..., 0], CARD[:0], CARD.astype(np.int32), CARD[..., :2]])
def test_an_array_of_the_wrong_kind_is_refused(image):
    with pytest.raises(UsageError, match="height x width x 3"):
        load(LITE)(image)
