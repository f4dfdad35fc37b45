"""Three stages at once: while one item is worked on, the next is decoded and the last is encoded."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlap(
    items: Iterator[Item],
    work: Callable[[Item], Result],
    finish: Callable[[Result], None],
    *,
    backlog: int = 1,
    workers: int = 1,
) -> None:
    """Call `finish(work(item))` for each item, and finish them in order, with at most `backlog` results waiting.

    With one worker, `work` runs on this thread, where Ctrl-C arrives. Results already made are still finished.
    """
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(workers) as pool, ThreadPoolExecutor(1) as writer:

        def fetch() -> Item | None:
            return next(items, None)

        def start(item: Item) -> Future[None]:
            if workers == 1:
                return writer.submit(finish, work(item))
            return writer.submit(lambda working: finish(working.result()), pool.submit(work, item))

        upcoming = reader.submit(fetch)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(fetch)
            waiting.append(start(item))
            while waiting and (len(waiting) >= backlog + workers or waiting[0].done()):
                waiting.popleft().result()
        for written in waiting:
            written.result()
