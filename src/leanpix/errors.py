"""The errors that users are meant to read: each is one line that names the cause and what to try."""

import difflib
import importlib.util
from collections.abc import Iterable


class LeanpixError(Exception):
    """An input or a check failed. The command line exits with 1."""


class UsageError(LeanpixError, ValueError):
    """The call itself was wrong. The command line exits with 2."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `known`, with the nearest as a suggestion."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Say what to install unless all of `modules`, which the extra brings, can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise LeanpixError(
            f"{purpose} needs the '{extra}' extra ({', '.join(missing)}): "
            f"run pip install '.[{extra}]' in the leanpix checkout"
        )
