import threading

import pytest

from leanpix.media.overlap import overlap


def test_reading_working_and_writing_happen_at_once():
    meeting, finished = threading.Barrier(3, timeout=60), []

    def stage(item, meets):
        if item == meets:
            meeting.wait()
        return item

    items = (stage(item, 2) for item in range(4))
    overlap(items, lambda item: stage(item, 1), lambda item: finished.append(stage(item, 0)))
    assert finished == [0, 1, 2, 3]


def test_several_workers_work_at_once_and_results_keep_their_order():
    meeting, finished = threading.Barrier(3, timeout=60), []
    overlap(iter(range(30)), lambda item: (meeting.wait(), item)[1], finished.append, workers=3)
    assert finished == list(range(30))


@pytest.mark.parametrize("workers", [1, 3])
def test_an_error_stops_it_before_it_has_read_far_ahead(workers):
    items = iter(range(1000))
    with pytest.raises(ZeroDivisionError):
        overlap(items, lambda item: item, lambda item: 1 / (item - 5), backlog=2, workers=workers)
    assert next(items) <= 5 + 2 + workers + 1
