import numpy as np
import pytest
import torch

from leanpix.engine.cuda import backend, strips
from leanpix.engine.cuda.arena import Buffer, Layout
from leanpix.errors import LeanpixError
from leanpix.smsr.export import export
from tests.engine.cuda.graphs import SMALL, assert_like_twin, engine_of, programs_of, quantized
from tests.engine.networks import masked_network, picture
from tests.engine.test_operators import MODELS
from tests.smsr.networks import random_network


@pytest.fixture
def halves(monkeypatch):
    """Cut every picture in two."""
    cut = strips.cut
    monkeypatch.setattr(strips, "cut", lambda plan, height, result, count, masks: cut(plan, height, result, 2, masks))


@pytest.mark.parametrize("name", MODELS)
def test_every_operator_in_pieces(name, halves):
    assert_like_twin(MODELS[name], picture(15, 7))


@pytest.mark.parametrize(
    "settings",
    [{"scale": 3}, {"scale": 4, "tile": 4, "attention": False, "dense_channels": (16, 8, 0, 8)}],
    ids=["paper", "tile"],
)
def test_smsr_in_pieces(settings, halves):
    assert_like_twin(export(random_network(modules=1, **settings).to_checkpoint()).SerializeToString(), picture(53, 7))


def test_a_memory_limit_changes_no_mask_and_no_sample():
    image, results = quantized(picture(41, 10)), np.zeros((2, 82, 20, 3), np.uint8)
    whole = engine_of(masked_network())
    limited = engine_of(masked_network(), memory=programs_of(whole, image)[0].draft.layout.size * 3 // 4)
    assert len(programs_of(limited, image)) == 2
    for engine, result in zip((whole, limited), results, strict=True):
        np.testing.assert_array_equal(engine.backend.masks(image, result, 255.0), [image[..., 0] > 127])
    np.testing.assert_array_equal(*results)


def test_progress_is_told_after_each_piece(halves):
    shares = []
    engine_of(SMALL)(picture(24, 9), shares.append)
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
    free_memory[0] = 20_000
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
