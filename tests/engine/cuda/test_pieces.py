import numpy as np
import pytest
import torch

from leanpix.engine.cuda import backend
from leanpix.engine.cuda.arena import Buffer, Layout
from leanpix.errors import LeanpixError
from tests.engine.cuda.graphs import EVERYTHING, assert_like_twin, engine_of, masked, picture
from tests.engine.cuda.test_kernels import DENSE, READERS

SMALL = DENSE["a shuffle inside"]


def programs_of(engine, image):
    return engine.backend.programs(engine.backend.job(image, 1.0))


def in_pieces(model, image, share):
    [whole] = programs_of(engine_of(model), image)
    engine = engine_of(model, memory=int(whole.draft.layout.size * share))
    assert len(programs_of(engine, image)) > 1
    return engine


@pytest.mark.parametrize("name", ["strides and uneven padding", "a shuffle inside", "padding, pooling and a crop"])
def test_pieces_give_the_whole(name):
    image = picture(23, 9)
    assert_like_twin(DENSE[name], image, in_pieces(DENSE[name], image, 0.5))


def test_pieces_give_the_same_masks_and_samples():
    model, image = masked(19, True, READERS["3x3"]), picture(21, 10, np.uint8)
    results = np.zeros((2, 42, 20, 3), np.uint8)
    whole = engine_of(model).backend.masks(image, results[0], 255.0)
    np.testing.assert_array_equal(in_pieces(model, image, 0.7).backend.masks(image, results[1], 255.0), whole)
    np.testing.assert_array_equal(*results)


def test_a_global_mean_is_of_the_whole_picture():
    image = picture(21, 6) * np.linspace(0.1, 1, 21, dtype=np.float32)[:, None, None]
    assert_like_twin(EVERYTHING, image, in_pieces(EVERYTHING, image, 0.8))


def test_progress_is_told_after_each_piece():
    shares, image = [], picture(24, 9)
    in_pieces(SMALL, image, 0.7)(image, shares.append)
    assert shares == [0.5, 1.0]


def test_no_buffer_outgrows_32_bit_offsets(monkeypatch):
    monkeypatch.setattr(backend, "_MOST_VALUES", 5000)
    programs = programs_of(engine_of(SMALL), picture(40, 9))
    assert len(programs) > 1
    assert max(buffer.values for program in programs for buffer in program.draft.layout.places) <= 5000


@pytest.fixture
def free_memory(monkeypatch):
    """A list whose one entry is the largest allocation that succeeds."""
    limit, empty = [0], torch.empty

    def allocate(size, **options):
        if size > limit[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(size, **options)

    monkeypatch.setattr(torch, "empty", allocate)
    return limit


def test_running_out_of_memory_gives_smaller_pieces(free_memory):
    engine, image = engine_of(SMALL), picture(24, 9)
    free_memory[0] = 60_000
    assert_like_twin(SMALL, image, engine)
    assert len(programs_of(engine, image)) > 1


def test_no_memory_at_all_gives_one_line_and_is_not_held_against_the_next_picture(free_memory):
    engine, image = engine_of(SMALL), picture(8, 9)
    with pytest.raises(LeanpixError, match="too little free memory for even one strip of a picture 9 pixels wide"):
        engine(image)
    free_memory[0] = 10**9
    assert_like_twin(SMALL, image, engine)
    assert len(programs_of(engine, image)) == 1


def test_sizes_share_one_arena_and_few_are_kept():
    engine = engine_of(SMALL)
    kept = [programs_of(engine, picture(30 - size, 9))[0] for size in range(12)]
    assert len({program.inputs[0].untyped_storage().data_ptr() for program in kept}) == 1
    assert programs_of(engine, picture(19, 9))[0] is kept[-1]
    assert programs_of(engine, picture(30, 9))[0] is not kept[0]


def test_a_finished_buffer_makes_room():
    a, b, c, d = (Buffer(range(1), size, torch.uint8) for size in (512, 256, 300, 1024))
    layout = Layout([[a], [a, b], [b, c], [c, d]])
    assert [layout.places[each].start for each in (a, b, c, d)] == [0, 512, 0, 512]
    assert layout.size == 1536
