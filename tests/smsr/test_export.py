import numpy as np
import pytest
import torch

from leanpix import models
from leanpix.errors import LeanpixError
from leanpix.runtime import open_session
from leanpix.smsr import checkpoint
from leanpix.smsr.export import export
from leanpix.smsr.network import SMSR
from tests.smsr.networks import as_batch, noise_picture, random_network

TILED = {"tile": 4, "attention": False}
VARIANTS = {
    "paper": {},
    "paper x3": {"scale": 3, "modules": 1},
    "tile": TILED | {"dense_channels": (8, 0, 0, 0)},
    "tile x4, narrow convs": TILED | {"scale": 4, "dense_channels": (16, 8, 16, 8)},
    "tile, dense after sparse": TILED | {"dense_channels": (0, 8, 8, 0)},
    "tile, learnt channels": TILED,
    "no masks": {"masks": "none"},
    "spatial only": {"masks": "spatial"},
    "channel only": {"masks": "channel"},
    "channel only, empty layers": TILED | {"masks": "channel", "dense_channels": (8, 0, 8, 0)},
    "gradient": {"masks": "gradient", "gradient_threshold": 90.1},
    "gradient by tile": TILED | {"masks": "gradient", "gradient_threshold": 90.1},
}
SIZES = [(1, 1), (1, 6), (2, 2), (3, 1), (5, 7), (8, 12), (17, 22)]


def run_onnx(session, picture):
    return session.run(None, {"input": as_batch(picture).numpy() / 255})[0] * 255


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_export_matches_pytorch_at_any_size(settings):
    network = random_network(**settings)
    session = open_session(export(network.to_checkpoint()).SerializeToString())
    for size in SIZES:
        picture = noise_picture(*size)
        expected = network(as_batch(picture))
        np.testing.assert_allclose(run_onnx(session, picture), expected.image, atol=2e-3)
    if network.architecture.masks not in ("none", "channel"):
        assert all(0 < mask.mean() < 1 for mask in expected.masks)


def test_authors_checkpoint_matches_their_own_graph(shared):
    loaded = checkpoint.load(shared / "sr/checkpoints/smsr_x2_authors.pt")
    theirs = open_session(shared / "sr/peers/smsr_authors_dense_x2.onnx")
    picture = noise_picture(6, 6).repeat(4, 0).repeat(4, 1)
    expected = theirs.run(None, {theirs.get_inputs()[0].name: as_batch(picture).numpy()})[0]
    with torch.no_grad():
        np.testing.assert_allclose(SMSR.from_checkpoint(loaded)(as_batch(picture)).image, expected, atol=5e-3)
    np.testing.assert_allclose(run_onnx(open_session(export(loaded).SerializeToString()), picture), expected, atol=5e-3)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_shipped_models_read_back_as_checkpoints(scale):
    path = models.locate("lite", scale)
    network = SMSR.from_checkpoint(checkpoint.load(path)).requires_grad_(False)
    picture = noise_picture(9, 14)
    np.testing.assert_allclose(run_onnx(open_session(path), picture), network(as_batch(picture)).image, atol=5e-3)


def test_export_that_lost_its_logits_is_no_checkpoint(tmp_path):
    path = tmp_path / "paper.onnx"
    path.write_bytes(export(random_network().to_checkpoint()).SerializeToString())
    with pytest.raises(LeanpixError, match="use the checkpoint"):
        checkpoint.load(path)
