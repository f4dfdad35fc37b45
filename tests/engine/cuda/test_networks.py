import numpy as np

from leanpix.media.images import read_rgb, write_rgb
from leanpix.media.testcard import draw
from leanpix.quality.metrics import psnr
from tests.engine.cuda.graphs import engine_of
from tests.engine.networks import twin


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
    model, image = (shared / "sr/peers/span_x2.onnx").read_bytes(), draw(21, 16)
    engine = engine_of(model)
    assert psnr(engine(image), twin(model, image / np.float32(255)).clip(0, 1) * 255) > 55
    assert engine.backend.half
