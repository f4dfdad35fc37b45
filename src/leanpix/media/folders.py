"""Listing what a folder holds."""

import os
from collections.abc import Callable
from pathlib import Path


def _raise(error: OSError) -> None:
    raise error


def find_files(folder: Path, *, avoid: Path | None = None, on_error: Callable[[OSError], None] = _raise) -> list[Path]:
    """The files in a folder and its subfolders, sorted, without hidden ones or the subfolder `avoid`.

    Links to folders are followed, unless they lead back up to a folder that holds them.
    """
    found = []
    avoided = os.path.realpath(avoid) if avoid else None
    waiting: list[tuple[Path, frozenset[str]]] = [(folder, frozenset())]
    while waiting:
        current, above = waiting.pop()
        real = os.path.realpath(current)
        if above and (real == avoided or any(Path(parent).is_relative_to(real) for parent in above)):
            continue
        try:
            entries = [entry for entry in os.scandir(current) if not entry.name.startswith(".")]
        except OSError as error:
            on_error(error)
            continue
        for entry in entries:
            if os.path.isdir(entry):  # noqa: PTH112 - unlike the others, it does not raise on a loop of links
                waiting.append((current / entry.name, above | {real}))
            else:
                found.append(current / entry.name)
    return sorted(found)
