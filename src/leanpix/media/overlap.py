"""Three stages at once: while one item is worked on, the next is decoded and the last is encoded."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlap(
    items: Iterator[Item], work: Callable[[Item], Result], finish: Callable[[Result], None], backlog: int = 1
) -> None:
    """Call `finish(work(item))` for each item, in order, with at most `backlog` results waiting.

    `work` runs on this thread, where Ctrl-C arrives; results that it has already made are still finished.
    """
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "leanpix-read") as reader, ThreadPoolExecutor(1, "leanpix-write") as writer:

        def fetch() -> Item | None:
            return next(items, None)

        upcoming = reader.submit(fetch)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(fetch)
            waiting.append(writer.submit(finish, work(item)))
            while waiting and (len(waiting) > backlog or waiting[0].done()):
                waiting.popleft().result()
        for written in waiting:
            written.result()
