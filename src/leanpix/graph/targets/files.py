"""Finding target files, and laying each over the one that it extends."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

from leanpix.errors import UsageError, unknown_name

FORMAT = 1
_SHIPPED = Path(__file__).with_name("data")
_LARGEST_FILE = 1 << 20

Table = dict[str, Any]


def shipped_names() -> list[str]:
    """The targets that come with leanpix."""
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def locate(target: str | PathLike[str], folder: Path = Path()) -> Path:
    """The file of one of our targets, or the user's own, whose path may be relative to `folder`."""
    if isinstance(target, str) and target in shipped_names():
        return _SHIPPED / f"{target}.toml"
    path = folder / target
    if path.is_file():
        return path
    if path.suffix == ".toml":
        raise UsageError(f"{path}: there is no such target file")
    raise UsageError(f"{unknown_name('target', str(target), shipped_names())}, or the path of a .toml file")


def read_table(path: Path) -> Table:
    """One file as it is written."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{path}: not a target file: it is over 1 MB")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not a target file: save it as UTF-8 text") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from error
    version = table.get("format")
    if type(version) is int and version > FORMAT:
        raise UsageError(f"{path}: format: {version} needs a newer leanpix; this one reads format = {FORMAT}")
    if type(version) is not int or version != FORMAT:
        raise UsageError(f"{path}: format: a target file must begin with format = {FORMAT}")
    return table


def overlay(base: Table, table: Table) -> Table:
    """`table` on top of `base`. Operator lists add up, and a limit of the same name is changed key by key."""
    merged = {**table}
    for section in ("model", "operators", "lowerings", "sources"):
        merged[section] = base.get(section, {}) | table.get(section, {})
    own, inherited = table.get("operators", {}), base.get("operators", {})
    merged["operators"]["runs"] = sorted({*inherited.get("runs", ()), *own.get("runs", ())} - {*own.get("refuses", ())})
    old, new = base.get("limits", {}), table.get("limits", {})
    merged["limits"] = {name: old.get(name, {}) | new.get(name, {}) for name in old | new}
    return merged
