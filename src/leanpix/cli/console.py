"""What every command prints the same way. The level of the "leanpix" logger is what --quiet sets."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger("leanpix")


class _PlainLines(logging.Handler):
    """Looks up stderr anew for each message, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def showing_messages(quiet: bool) -> Iterator[None]:
    """Show what the library logs as plain lines on stderr while the block runs, unless `quiet`."""
    handler, level = _PlainLines(), _LOGGER.level
    _LOGGER.addHandler(handler)
    _LOGGER.setLevel(logging.ERROR if quiet else logging.INFO)
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.setLevel(level)


def is_quiet() -> bool:
    """Whether the user asked for errors only."""
    return _LOGGER.level >= logging.ERROR


def printable(text: str) -> str:
    """One line that is safe on a terminal: control characters and undecodable bytes in names become escapes."""
    line = " ".join(text.splitlines())
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def say(line: str) -> None:
    """Print one line about what was done on stdout, unless --quiet."""
    if not is_quiet():
        print(printable(line), flush=True)


def complain(problem: BaseException | str) -> None:
    """Print a problem as one line on stderr."""
    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}"
    print("leanpix:", printable(str(problem)), file=sys.stderr)
