import pytest

from leanpix import Upscaler


@pytest.fixture(scope="session")
def upscaler():
    return Upscaler(threads=1)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
