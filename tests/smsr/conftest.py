import pytest
import torch

from leanpix.media.images import write_rgb
from tests.smsr.shapes import draw_shapes


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """These networks are too small to gain from threads, and other test processes want the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for seed in range(24):
        write_rgb(folder / f"{seed:02}.png", draw_shapes(seed))
    return folder
