import numpy as np
import onnx
import pytest

from leanpix.media.images import read_rgb, write_rgb
from leanpix.media.testcard import draw
from leanpix.quality.metrics import psnr
from leanpix.smsr.export import export
from tests.engine.cuda.graphs import assert_like_twin, engine_of, picture, twin
from tests.engine.cuda.test_pieces import in_pieces
from tests.smsr.networks import random_network


def through_both_devices(leanpix_cli, folder, photo, *options):
    write_rgb(folder / "photo.png", photo)
    for device in ("cpu", "cuda"):
        outcome = leanpix_cli(
            "upscale", folder / "photo.png", "-o", folder / f"{device}.png", "--device", device, *options
        )
        assert outcome.status == 0, outcome.err
    return psnr(read_rgb(folder / "cpu.png"), read_rgb(folder / "cuda.png"))


def test_the_default_model_agrees_with_the_cpu(leanpix_cli, tmp_path):
    assert through_both_devices(leanpix_cli, tmp_path, draw(45, 30)) > 50


def test_the_authors_checkpoint_agrees_with_the_cpu(leanpix_cli, tmp_path, shared):
    photo = read_rgb(shared / "sr/photos/van.jpg")[::45, ::61]
    model = shared / "sr/checkpoints/smsr_x2_authors.pt"
    assert through_both_devices(leanpix_cli, tmp_path, np.ascontiguousarray(photo), "--model", model) > 50


def test_a_network_whose_inputs_reach_255(shared):
    model, image = onnx.load(shared / "sr/peers/span_x2.onnx"), draw(21, 16)
    engine = engine_of(model)
    assert psnr(engine(image), twin(model, image).round()) > 55
    assert engine.backend.half


@pytest.mark.parametrize(
    "settings",
    [{"scale": 3}, {"scale": 4, "tile": 4, "attention": False, "dense_channels": (16, 8, 0, 8)}],
    ids=["paper", "tile"],
)
def test_smsr_in_pieces_of_an_odd_size(settings):
    model, image = export(random_network(modules=1, **settings).to_checkpoint()), picture(53, 7)
    assert_like_twin(model, image, in_pieces(model, image, 0.9))
