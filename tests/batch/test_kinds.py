"""Each kind of picture, from file to file."""

import io
from pathlib import Path

import numpy as np
import pytest
import pyvips
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin

from tests.media import samples
from tests.media.samples import difference, photo, shown

TAG = ExifTags.Base


@pytest.fixture
def through(upscaler):
    """Save a picture with Pillow, upscale the file, and return the result's path."""

    def call(image, name, to=None, **options):
        if image is not None:
            image.save(name, **options)
        (outcome,) = upscaler.files(name, format=to)
        assert outcome.status == "done", outcome.problem
        return outcome.output

    return call


@pytest.mark.parametrize("suffix", ["png", "JPG", "webp", "tif", "gif", "bmp", "avif"])
def test_each_format_comes_back_as_itself(through, suffix):
    path = through(photo(), f"a.{suffix}", quality=95) if suffix != "tif" else through(photo(), "a.tif")
    with Image.open(path) as result, Image.open(f"a.{suffix}") as source:
        assert (path.name, result.format, result.size) == (f"a_x2.{suffix}", source.format, (96, 64))
        assert difference(result, source) < 3


def test_content_decides_how_a_file_is_read_and_the_name_how_it_is_written(through):
    with Image.open(through(photo(), "a.png", format="JPEG")) as result:
        assert result.format == "PNG"
    assert through(photo(), "scan.v2", format="JPEG").name == "scan.v2_x2.png"


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("L", "a.jpg"), ("LA", "a.png"), ("1", "a.png")])
def test_grey_stays_grey(through, mode, name):
    source = photo().convert("L").convert(mode, dither=Image.Dither.NONE)
    result = shown(through(source, name))
    assert result.mode == mode.replace("1", "L")
    assert difference(result, source) < 6


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.gif", "a.bmp", "palette.png", "key.png"])
def test_transparency_survives_without_a_fringe(through, name):
    sticker, options = Image.fromarray(samples.sticker()), {"lossless": True, "exact": True}
    if name == "palette.png":
        sticker = sticker.quantize(64)
    if name == "key.png":
        sticker, options = sticker.convert("RGB"), {"transparency": (255, 0, 255)}
    result = np.asarray(shown(through(sticker, name, **options)).convert("RGBA"), int)
    assert (result[0, 0, 3], result[32, 48, 3]) == (0, shown(name).convert("RGBA").getpixel((24, 16))[3])
    assert np.abs(result[result[..., 3] > 16, :3] - (20, 200, 20)).max() < 12


def test_a_format_without_transparency_gets_white_and_the_user_is_told(through, caplog):
    result = shown(through(Image.fromarray(samples.sticker()), "a.png", to="jpg"))
    assert result.getpixel((0, 0)) == (255, 255, 255)
    assert "white" in caplog.text


def test_a_palette_is_upscaled_as_colours(through):
    result = shown(through(photo().quantize(32), "a.png"))
    assert result.mode == "RGB"
    assert difference(result, photo().quantize(32)) < 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("bands", "gain"), [(1, 256), (3, 256), (4, 256), (1, 1)])
def test_sixteen_bits_stay_sixteen(through, name, bands, gain):
    source = np.dstack([photo(), np.maximum(samples.disc(), 99)])[..., :bands].astype(np.uint16) * gain
    pyvips.Image.new_from_array(source, interpretation="rgb16" if bands > 1 else "grey16").write_to_file(name)
    result = np.atleast_3d(pyvips.Image.new_from_buffer(through(None, name).read_bytes(), "").numpy())
    assert (result.dtype, result.shape) == (np.uint16, (64, 96, bands))
    assert np.abs(result.reshape(32, 2, 48, 2, bands).mean(axis=(1, 3)) - source).mean() < 2 * gain
    assert gain == 1 or len(np.unique(result)) > 1000


def test_float_tiff_stays_float(through):
    source = np.asarray(photo().convert("L"), np.float32) / 255
    result = shown(through(Image.fromarray(source), "a.tif"))
    assert result.mode == "F"
    assert np.mean(result) == pytest.approx(source.mean(), abs=0.005)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_looks_like_its_rgb(through, name):
    inks = np.dstack([255 - np.asarray(photo()), np.full((32, 48), 51, np.uint8)])
    result = shown(through(Image.frombytes("CMYK", photo().size, inks.tobytes()), name))
    assert result.mode == "RGB"
    assert difference(result, photo().point(lambda level: level * 0.8)) < 4


@pytest.mark.parametrize("to", ["png", "jpg", "webp", "tif", "avif"])
def test_a_profile_is_kept(through, to):
    with Image.open(through(photo(), "a.png", to=to, icc_profile=samples.swapped_profile())) as result:
        assert result.info["icc_profile"] == samples.swapped_profile()
        assert difference(result, photo()) < 3


def test_a_format_without_profiles_gets_srgb(through):
    result = shown(through(photo(), "a.png", to="bmp", icc_profile=samples.swapped_profile()))
    assert difference(result, Image.merge("RGB", photo().split()[::-1])) < 3


def test_a_grey_profile_stays_on_grey_and_never_goes_on_rgb(through):
    grey, profile = photo().convert("L"), samples.grey_profile()
    assert shown(through(grey, "a.png", icc_profile=profile)).info["icc_profile"] == profile
    result = shown(through(grey, "a.png", to="webp", icc_profile=profile))
    embedded = result.info.get("icc_profile")
    assert not embedded or ImageCms.ImageCmsProfile(io.BytesIO(embedded)).profile.xcolor_space == "RGB "
    assert difference(result, grey) < 3


@pytest.mark.parametrize(
    ("name", "orientation"), [*(("a.jpg", turn) for turn in range(1, 9)), ("a.png", 6), ("a.webp", 8), ("a.tif", 5)]
)
def test_a_photo_is_turned_exactly_once(through, name, orientation):
    exif = Image.Exif()
    exif[TAG.Orientation] = orientation
    path = through(photo(), name, exif=exif)
    with Image.open(path) as result:
        assert result.getexif().get(TAG.Orientation, 1) == 1
        assert result.size == ((64, 96) if orientation > 4 else (96, 64))
        assert difference(result, shown(name)) < 3


@pytest.mark.parametrize(("name", "to"), [("a.jpg", to) for to in ("jpg", "png", "webp", "tif")] + [("a.tif", "tif")])
def test_camera_data_is_kept(through, name, to):
    exif = Image.Exif()
    exif.update({TAG.Make: "Pinhole", TAG.Copyright: "Nobody (2020)", TAG.Orientation: 1})
    exif[ExifTags.IFD.Exif] = {TAG.DateTimeOriginal: "2020:01:02 03:04:05"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    with Image.open(through(photo(), name, to=to, exif=exif.tobytes())) as result:
        kept = result.getexif()
        assert (kept[TAG.Make], kept[TAG.Copyright]) == ("Pinhole", "Nobody (2020)")
        assert kept.get_ifd(ExifTags.IFD.Exif)[TAG.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert kept.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        assert difference(result, shown(name)) < 3


def test_xmp_is_kept_but_for_its_orientation(through):
    xmp = b'<x:xmpmeta><rdf:Description xmp:Rating="5" tiff:Orientation="6"/></x:xmpmeta>'
    exif = Image.Exif()
    exif[TAG.Orientation] = 6
    with Image.open(through(photo(), "a.jpg", xmp=xmp, exif=exif)) as result:
        assert result.info["xmp"] == xmp.replace(b'"6"', b'"1"')


def test_png_text_and_gamma_are_kept(through):
    text = PngImagePlugin.PngInfo()
    text.add(b"gAMA", (100_000).to_bytes(4))
    text.add_text("parameters", "a café, seed 1")
    text.add_itxt("Title", "größe 写真")
    with Image.open(through(photo(), "a.png", pnginfo=text)) as result:
        assert (result.text["parameters"], result.text["Title"]) == ("a café, seed 1", "größe 写真")
        assert result.info["gamma"] == 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp"])
def test_the_resolution_is_kept(through, name):
    with Image.open(through(photo(), name, dpi=(300, 300))) as result:
        assert [float(dots) for dots in result.info["dpi"]] == pytest.approx([300, 300], abs=0.1)


@pytest.mark.parametrize("loop", [0, 2])
@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animations_keep_frames_delays_and_loops_and_leave_no_trails(through, name, loop):
    opacity = [np.roll(samples.disc() // 255 * 255, 12 * place - 12, axis=1) for place in range(3)]
    first, *rest = (Image.fromarray(np.dstack(pair)) for pair in zip(samples.frames(), opacity, strict=True))
    options = {"disposal": 2} if name == "a.gif" else {}
    path = through(first, name, save_all=True, append_images=rest, duration=[40, 120, 500], loop=loop, **options)
    with Image.open(path) as result:
        frames = [(np.asarray(frame.convert("RGBA")), dict(frame.info)) for frame in ImageSequence.Iterator(result)]
    assert [info["duration"] for _, info in frames] == [40, 120, 500]
    assert frames[0][1]["loop"] == loop
    for (pixels, _), expected in zip(frames, opacity, strict=True):
        assert np.mean((pixels[::2, ::2, 3] > 127) != (expected > 127)) < 0.02


def test_pages_may_differ(through):
    pages = [photo(), photo().convert("L").resize((20, 30)), samples.frames()[1]]
    with Image.open(through(pages[0], "a.tif", save_all=True, append_images=pages[1:])) as result:
        for page, source in zip(ImageSequence.Iterator(result), pages, strict=True):
            assert (page.mode, page.size) == (source.mode, (2 * source.width, 2 * source.height))
            assert difference(page, source) < 3


@pytest.mark.parametrize(("name", "to", "message"), [("wide.png", "webp", "16383"), ("moving.png", "jpg", "3 frames")])
def test_what_a_format_cannot_hold_is_refused_before_any_work(upscaler, monkeypatch, name, to, message):
    photo().resize((9000, 2)).save("wide.png")
    photo().save("moving.png", save_all=True, append_images=samples.frames()[1:])
    monkeypatch.setattr(upscaler, "to_size", None)
    (outcome,) = upscaler.files(name, format=to)
    assert message in outcome.problem
    assert len(list(Path().iterdir())) == 2
