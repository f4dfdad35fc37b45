import onnx
import pytest

from tests.graph import fuzz
from tests.graph.random_graphs.cases import generate

BATCH = 40


@pytest.mark.parametrize("first", range(0, 8 * BATCH, BATCH))
def test_random_graphs_are_optimized_rightly(first):
    done = set()
    for seed in range(first, first + BATCH):
        try:
            done.update(fuzz.check(seed))
        except Exception as error:
            error.add_note(f"python -m tests.graph.fuzz 1 --first {seed} -v")
            raise
    assert len(done) > 10


def test_a_seed_always_gives_the_same_valid_graph():
    assert generate(5).model == generate(5).model != generate(6).model
    onnx.checker.check_model(generate(5).model, full_check=True)


def test_a_wrong_result_is_noticed():
    want = generate(0).feeds[0]["x"]
    with pytest.raises(AssertionError, match="off by"):
        fuzz.assert_close("y", want, want * 1.001, step=0)
