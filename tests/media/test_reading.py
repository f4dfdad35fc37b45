import io

import numpy as np
import pytest
import pyvips
from PIL import Image

from leanpix.errors import LeanpixError
from leanpix.media import images
from leanpix.media.reading import read_picture
from tests.media import samples


def encoded(format, image=None, **options):
    file = io.BytesIO()
    (image or samples.photo()).save(file, format, **options)
    return file.getvalue()


ANIMATED = {"save_all": True, "append_images": samples.frames()[1:]}


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *((format, {}) for format in ("PNG", "JPEG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")),
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
        *((format, ANIMATED) for format in ("PNG", "WEBP", "TIFF", "GIF")),
    ],
)
def test_a_file_cut_anywhere_fails_or_has_lost_nothing(format, options, capfd, recwarn):
    data = encoded(format, **options)
    whole = [frame.pixels for frame in read_picture(data).frames]
    for length in range(0, len(data), len(data) // 60 + 1):
        try:
            frames = read_picture(data[:length]).frames
        except LeanpixError as error:
            assert "\n" not in str(error)
        else:
            assert np.array_equal([frame.pixels for frame in frames], whole), length
    assert capfd.readouterr() == ("", "")
    assert not recwarn


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_a_hole_fails_but_one_with_stray_bytes_is_read(options, capfd):
    data = encoded("JPEG", quality=95, **options)
    for stray in (data.replace(b"\xff\xda", b"\0\0\0\xff\xda"), data[:-2] + bytes(99) + data[-2:]):
        assert np.array_equal(images.read_rgb(stray), images.read_rgb(data))
    with pytest.raises(LeanpixError, match="damaged"):
        read_picture(data[:-100] + data[-2:])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "empty"), (b"<svg></svg>", "not a picture"), (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC")],
)
def test_other_files_are_named_with_the_cause(tmp_path, data, message):
    (tmp_path / "x.png").write_bytes(data)
    with pytest.raises(LeanpixError, match=rf"x\.png: .*{message}"):
        images.read_rgb(tmp_path / "x.png")


def test_a_huge_picture_is_refused_from_its_header():
    data = bytearray(encoded("JPEG"))
    place = data.index(b"\xff\xc0") + 5
    data[place : place + 4] = (60000).to_bytes(2) * 2
    with pytest.raises(LeanpixError, match="3,600 megapixels"):
        read_picture(bytes(data))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16", "CMYK", "F"])
def test_read_rgb_gives_rgb_for_any_kind(mode):
    grey = np.asarray(samples.photo().convert("L"))
    deep = {"I;16": grey.astype(np.uint16) * 257, "F": grey.astype(np.float32) / 255}
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)
    assert np.array_equal(images.read_rgb(encoded("TIFF", image)), np.dstack([grey] * 3))


def test_cmyk_with_a_profile_is_converted_through_it():
    colours = pyvips.Image.new_from_array(np.asarray(samples.photo()), interpretation="srgb")
    frame = read_picture(colours.icc_transform("cmyk", input_profile="srgb").tiffsave_buffer()).frames[0]
    assert samples.difference(Image.fromarray(frame.pixels), samples.photo()) < 12
    assert "icc-profile-data" not in frame.metadata


def test_an_animated_avif_gives_all_its_frames():
    assert len(read_picture(encoded("AVIF", **ANIMATED)).frames) == 3


def test_the_still_before_an_animated_png_is_no_frame():
    assert len(read_picture(encoded("PNG", default_image=True, **ANIMATED)).frames) == 2


def test_find_pictures_follows_links_but_not_in_circles(tmp_path):
    for name in ("in/b.PNG", "in/deep/a.jpg", "in/._b.png", "in/.cache/c.png", "in/notes.txt", "elsewhere/d.gif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/deep/up").symlink_to(tmp_path)
    found = [path.relative_to(tmp_path / "in").as_posix() for path in images.find_pictures(tmp_path / "in")]
    assert found == ["b.PNG", "deep/a.jpg", "linked/d.gif"]
