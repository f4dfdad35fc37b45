from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leanpix import LeanpixError, Upscaler
from leanpix.media import testcard
from tests.media import networks, samples


@pytest.fixture(scope="module")
def upscaler():
    return Upscaler(threads=1)


@pytest.mark.parametrize("scale", [2, 3, 4, 1.5, 6])
def test_the_card_comes_out_truer_than_by_bicubic(scale):
    truth = testcard.draw(288, 192)
    small = Image.fromarray(truth).resize((round(288 / scale), round(192 / scale)), Image.Resampling.BICUBIC)
    ours, plain = (
        Upscaler(scale=scale, threads=1)(np.asarray(small)),
        small.resize((288, 192), Image.Resampling.BICUBIC),
    )
    errors = [np.square(np.asarray(result, float) - truth).mean() for result in (ours, plain)]
    assert errors[0] < 0.9 * errors[1]


@given(
    st.integers(1, 19),
    st.integers(1, 19),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from([np.uint8, np.uint16, ">u2", np.float16, np.float32, np.float64]),
)
def test_any_size_layout_and_dtype_comes_back_as_it_went_in(upscaler, height, width, channels, dtype):
    white = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    image = (np.random.default_rng(0).random((height, width, *channels)) * white).astype(dtype)
    untouched = image.copy()
    result = upscaler(image[:, ::-1])
    assert (result.shape, result.dtype) == ((2 * height, 2 * width, *channels), image.dtype)
    assert 0 <= result.min() <= result.max() <= white
    assert result.flags.writeable
    assert np.array_equal(image, untouched)


def test_depths_agree(upscaler):
    image = np.asarray(samples.photo())
    expected = upscaler(image)
    assert np.abs(upscaler(image * np.uint16(257)) / 257 - expected).max() < 0.6
    assert np.abs(upscaler(image / 255) * 255 - expected).max() < 0.6


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_values_far_from_the_usual_range_keep_their_picture(upscaler, dtype):
    image = np.asarray(samples.photo())
    assert np.abs(upscaler(image.astype(dtype)) - upscaler(image).astype(float)).mean() < 1.5


def test_grey_gains_no_tint_and_one_colour_stays_that_colour(upscaler):
    grey = np.asarray(samples.photo().convert("L"))
    assert np.array_equal(upscaler(np.dstack([grey] * 3)), np.dstack([upscaler(grey)] * 3))
    assert (upscaler(np.full((3, 5, 3), (9, 99, 199), np.uint8)) == (9, 99, 199)).all()


@pytest.mark.parametrize("width", [24, 72, 96, 240])
def test_hidden_colour_leaves_no_fringe_and_flat_opacity_stays_exact(upscaler, width):
    result = upscaler(samples.sticker(), width=width)
    colour, opacity = result[..., :3].astype(int), result[..., 3]
    assert np.abs(colour[opacity > 0] - (20, 200, 20)).max() <= 3
    height, eighth = len(opacity), width // 8
    assert not opacity[:, :eighth].any()
    assert (opacity[height // 2, 4 * eighth - 1 : 4 * eighth + 1] == 255).all()
    assert len(np.unique(opacity)) > 8


def test_hidden_colour_changes_nothing(upscaler):
    first = np.dstack([samples.photo(), samples.disc()])
    second = first * (samples.disc()[..., None] > 0)
    assert np.array_equal(upscaler(first), upscaler(second))


def test_opaque_alpha_changes_nothing_and_costs_no_second_run(upscaler, monkeypatch):
    expected = np.dstack([upscaler(samples.photo()), np.full((64, 96), 255)])
    engine = Mock(wraps=upscaler.engine(2), scale=2, channels=3)
    monkeypatch.setattr(upscaler, "engine", lambda scale: engine)
    assert np.array_equal(upscaler(samples.photo().convert("RGBA")), expected)
    assert engine.call_count == 1


def test_progress_only_rises_through_alpha_and_passes(upscaler):
    shares = []
    upscaler.to_size(samples.sticker(), (384, 256), shares.append)
    assert len(shares) >= 4
    assert shares == sorted(shares)
    assert 0 <= shares[0] < 0.2 < shares[-1] <= 1


def test_a_dark_ramp_shows_no_grid(upscaler):
    ramp = np.tile(np.linspace(0, 60, 150).round().astype(np.uint8), (140, 1))
    result = upscaler(ramp).astype(int)[8:-8, 8:-8]
    assert np.abs(np.diff(result, axis=0)).max() <= 1
    assert np.abs(np.diff(result, axis=1)).max() <= 2


def test_a_file_has_its_own_scale_and_is_repeated_for_more(tmp_path):
    path, image = networks.write_repeater(tmp_path / "x3.onnx", scale=3), np.asarray(samples.photo())
    assert Upscaler(path).scale == 3
    assert np.array_equal(Upscaler(str(path), scale=9)(image), image.repeat(9, 0).repeat(9, 1))
    assert Upscaler(path, scale=2)(image).shape == (64, 96, 3)


def test_a_model_that_does_not_enlarge_runs_only_at_scale_1(tmp_path):
    path = networks.write_repeater(tmp_path / "x1.onnx", scale=1, offset=3 / 255)
    with pytest.raises(LeanpixError, match="does not enlarge"):
        Upscaler(path, scale=2)
    image = np.asarray(samples.photo()) // 2
    assert np.array_equal(Upscaler(path, scale=1)(image), image + 3)


def test_a_luma_network_gives_the_luma_and_bicubic_the_colour(tmp_path):
    upscaler = Upscaler(networks.write_repeater(tmp_path / "luma.onnx", channels=1))
    image = samples.photo().point(lambda level: 40 + level * 2 // 3)
    luma, *chroma = np.moveaxis(np.asarray(Image.fromarray(upscaler(image)).convert("YCbCr"), int), 2, 0)
    source = image.convert("YCbCr")
    assert np.abs(luma - np.asarray(source)[..., 0].repeat(2, 0).repeat(2, 1)).max() <= 2
    assert np.abs(np.dstack(chroma) - np.asarray(source.resize((96, 64)))[..., 1:]).max() <= 3
    grey = np.asarray(image.convert("L"))
    assert np.array_equal(upscaler(grey), grey.repeat(2, 0).repeat(2, 1))


def test_the_user_hears_when_a_model_leaves_the_engine(tmp_path, caplog):
    path = networks.write_repeater(tmp_path / "odd.onnx")
    model = onnx.load(path)
    model.graph.node[-1].output[0] = "large"
    model.graph.node.append(onnx.helper.make_node("Asinh", ["large"], ["output"]))
    onnx.save(model, path)
    assert Upscaler(path)(samples.photo()).shape == (64, 96, 3)
    assert "Asinh" in caplog.text


def test_threads_can_share_one(upscaler):
    images = [np.asarray(frame) for frame in samples.frames()] * 2
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(upscaler, images)), [upscaler(image) for image in images])


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), {}, "shape"),
        (np.zeros((0, 8, 3), np.uint8), {}, "shape"),
        (np.zeros((8, 8), np.int64), {}, "int64"),
        (np.full((8, 8), np.nan), {}, "NaN"),
        (np.zeros((8, 8), np.uint8), {"width": 0}, "width"),
        (np.zeros((8, 8), np.uint8), {"width": 100_000}, "limit"),
        ("photo.png", {}, "files"),
    ],
)
def test_bad_calls_name_the_cause(upscaler, image, options, message):
    with pytest.raises(LeanpixError, match=message):
        upscaler(image, **options)


@pytest.mark.parametrize("options", [{"scale": 0}, {"scale": float("nan")}, {"scale": 65}, {"model": "light"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=r"scale|Did you mean 'lite'"):
        Upscaler(**options)
