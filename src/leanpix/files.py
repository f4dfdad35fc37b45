"""Writing results safely: whole or not at all, and never over an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from leanpix.errors import UsageError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block succeeds.

    The scratch name ends in `.part`, so a writer must be told the format and not left to guess it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".leanpix-{secrets.token_hex(6)}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if any output is one of the inputs, under whatever name or link."""
    taken = {_identity(path): path for path in inputs if path.exists()}
    for output in outputs:
        if output.exists() and (source := taken.get(_identity(output))):
            raise UsageError(f"{output}: the result would replace the input {source}; choose another place with -o")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
