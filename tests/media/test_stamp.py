import numpy as np
import pytest
from PIL import Image

from leanpix.media import formats, images, stamp
from tests.media import samples

STAMP = stamp.Stamp(stamp.digest(b"origin"), stamp.digest(b"recipe"))


@pytest.fixture(params=formats.FORMATS, ids=lambda known: known.name)
def path(request, tmp_path):
    path = tmp_path / f"picture{request.param.suffixes[0]}"
    images.write_rgb(path, np.asarray(samples.photo()))
    return path


def test_a_stamp_is_read_back_and_disturbs_no_reader(path):
    before = images.read_rgb(path), np.asarray(samples.shown(path))
    assert stamp.read(path) is None
    stamp.write(path, STAMP)
    assert stamp.read(path) == STAMP
    assert np.array_equal(images.read_rgb(path), before[0])
    assert np.array_equal(samples.shown(path), before[1])
    with Image.open(path) as image:
        image.verify()


def test_any_change_voids_the_stamp(path):
    stamp.write(path, STAMP)
    data = path.read_bytes()
    for changed in (data[:-1], data + b"\0", data[:40] + bytes([data[40] ^ 1]) + data[41:]):
        path.write_bytes(changed)
        assert stamp.read(path) is None


def test_version_1_stays_readable(tmp_path):
    body = b"BM and so on"
    (tmp_path / "old").write_bytes(body + f"leanpix/1 {'a' * 16} {'b' * 16} {stamp.digest(body)}".encode())
    assert stamp.read(tmp_path / "old") == stamp.Stamp("a" * 16, "b" * 16)
