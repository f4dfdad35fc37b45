"""The progress bar: on a terminal it shows the time left; in a pipe, or with --quiet, it shows nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from leanpix.cli.console import is_quiet, printable


@dataclass(frozen=True)
class Bar:
    """A handle on the bar, which any thread may use."""

    _change: Callable[..., None] = lambda **fields: None

    def advance(self, amount: float = 1) -> None:
        """Count more of the work as done."""
        self._change(advance=amount)

    def update(self, completed: float | None = None, *, total: float | None = None, text: str | None = None) -> None:
        """Set how much is done, how much there is, or the free text after the bar."""
        self._change(completed=completed, total=total, **({} if text is None else {"text": printable(text)}))


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Bar]:
    """Show a bar on stderr while the block runs. Lines printed meanwhile appear above it."""
    if is_quiet() or not sys.stderr.isatty():
        yield Bar()
        return
    from rich import progress as parts
    from rich.console import Console
    from rich.table import Column

    with parts.Progress(
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(bar_width=24),
        parts.TaskProgressColumn(),
        parts.TimeRemainingColumn(compact=True),
        parts.TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(stderr=True, soft_wrap=True),
        expand=True,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=120,
        redirect_stdout=sys.stdout.isatty(),
    ) as display:
        task = display.add_task(printable(description), total=total, text="")
        yield Bar(lambda **fields: display.update(task, **fields))
