"""The progress bar: on a terminal it shows the time left; in a pipe, or with --quiet, it shows nothing."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from leanpix.cli.console import is_quiet, printable

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.5  # a shorter job needs no bar, and so does not wait for rich to load


class Bar:
    """How far a job is. Any thread may use it."""

    def __init__(self, total: float | None = None) -> None:
        self._state: dict[str, Any] = {"completed": 0, "total": total, "text": ""}
        self._display: Progress | None = None
        self._lock = threading.RLock()

    def advance(self, amount: float = 1) -> None:
        """Count more of the work as done."""
        with self._lock:
            self.update(self._state["completed"] + amount)

    def update(self, completed: float | None = None, *, total: float | None = None, text: str | None = None) -> None:
        """Set how much is done, how much there is, or the free text after the bar."""
        changes = {"completed": completed, "total": total, "text": text and printable(text)}
        with self._lock:
            self._state |= {name: value for name, value in changes.items() if value is not None}
            if self._display:
                self._display.update(self._display.task_ids[0], **self._state)

    def _show(self, description: str) -> None:
        display = _make_display()
        with self._lock:
            display.add_task(printable(description), **self._state)
            self._display = display
        display.start()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Bar]:
    """Show a bar on stderr while the block runs. Lines printed meanwhile appear above it."""
    bar = Bar(total)
    if is_quiet() or not sys.stderr.isatty():
        yield bar
        return
    timer = threading.Timer(_PATIENCE_SECONDS, bar._show, [description])
    timer.start()
    try:
        yield bar
    finally:
        timer.cancel()
        timer.join()
        if bar._display:
            bar._display.stop()


def _make_display() -> "Progress":
    from rich import progress as parts
    from rich.console import Console
    from rich.table import Column

    return parts.Progress(
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(bar_width=24),
        parts.TaskProgressColumn(),
        parts.TimeRemainingColumn(compact=True),
        parts.TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        expand=True,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=120,
        redirect_stdout=sys.stdout.isatty(),
    )
