"""From a target file to a `Target`. A mistake gets a message with the file, the key, and what is allowed there."""

import difflib
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import onnx

from leanpix.errors import UsageError
from leanpix.graph.lowering.catalog import LOWERINGS
from leanpix.graph.lowering.objections import Objection, Severity
from leanpix.graph.targets.files import Table, locate, overlay, read_table
from leanpix.graph.targets.properties import NAMES, WORDS
from leanpix.graph.targets.target import ANY_ITEM, Limit, Target, about_neighbours

_TOP = {"format": int, "name": str, "description": str, "extends": str, "checked": str}
_SECTIONS: dict[str, dict[str, Any]] = {
    "model": {"min_opset": int, "max_opset": int, "max_ir_version": int, "fixed_shapes": bool, "source": str},
    "operators": {"runs": list, "refuses": list, "avoid": list, "source": str},
    "lowerings": {"prefer": list, "last_resort": list, "never": list},
}
_LIMIT = {
    "operators": list,
    "when": dict,
    "require": (dict, list),
    "through": list,
    "otherwise": str,
    "why": str,
    "source": str,
    "enabled": bool,
}
_TESTS = {
    "min": (int, float),
    "max": (int, float),
    "multiple_of": int,
    "power_of_two": bool,
    "not": list,
    ANY_ITEM: list,
}
_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", list: "a list", dict: "a table"}
_LONGEST_LISTING = 80


class _Mistake(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key.lstrip('.')}: {problem}")


def load(target: str | PathLike[str]) -> Target:
    """One of our targets by name, or a user's by path."""
    path = locate(target)
    table = _resolve(path, ())
    sources, model, operators = table["sources"], table["model"], table["operators"]
    limits = defaultdict(list)
    for entry in (entry for entry in table["limits"].values() if entry.get("enabled", True)):
        limit = _limit(entry, sources)
        for name in limit.operators:
            limits[name].append(limit)
    settings: Table = {key: value for key, value in model.items() if key != "source"}
    settings |= {key: tuple(names) for key, names in table["lowerings"].items()}
    return Target(
        name=table.get("name", path.stem),
        description=table.get("description", ""),
        checked=table.get("checked", "documents"),
        operators=frozenset(operators["runs"]),
        operators_source=_cited(operators, sources),
        avoid=frozenset(operators.get("avoid", ())),
        limits=dict(limits),
        model_source=_cited(model, sources),
        **settings,
    )


def _limit(entry: Table, sources: Table) -> Limit:
    when, require = entry.get("when", {}), tuple(_alternatives(entry))
    objection = Objection(
        Severity[entry.get("otherwise", "cpu")], entry["why"], _cited(entry, sources), about_neighbours(when, *require)
    )
    return Limit(frozenset(entry["operators"]), when, require, objection, frozenset(entry.get("through", ())))


def _alternatives(entry: Table) -> list[Table]:
    require = entry.get("require", [])
    return require if isinstance(require, list) else [require]


def _cited(entry: Table, sources: Table) -> str:
    source: str = entry.get("source", "")
    return sources.get(source, source)


def _resolve(path: Path, extended_by: tuple[Path, ...]) -> Table:
    table = read_table(path)
    try:
        _check_layout(table)
        base: Table = {}
        if "extends" in table:
            chain = (*extended_by, path.resolve())
            try:
                parent = locate(table["extends"], path.parent)
            except UsageError as error:
                raise _Mistake("extends", str(error)) from error
            if parent.resolve() in chain:
                raise _Mistake("extends", f"{table['extends']} extends this file in its turn")
            base = _resolve(parent, chain)
        merged = overlay(base, table)
        _check_meaning(merged)
    except _Mistake as mistake:
        raise UsageError(f"{path}: {mistake}") from mistake
    return merged


def _check_layout(table: Table) -> None:
    """The keys of one file, and the kinds of their values."""
    _check_keys("", table, _TOP | dict.fromkeys((*_SECTIONS, "limits", "sources"), dict))
    _check_choice("checked", [table.get("checked", "documents")], ["compiler", "documents"])
    for section, keys in _SECTIONS.items():
        _check_keys(section, table.get(section, {}), keys)
    for section, kind in (("sources", str), ("limits", dict)):
        _check_keys(section, table.get(section, {}), dict.fromkeys(table.get(section, {}), kind))
    for key in ("runs", "refuses", "avoid"):
        _check_operators(f"operators.{key}", table.get("operators", {}).get(key, []))
    for key, names in table.get("lowerings", {}).items():
        _check_choice(f"lowerings.{key}", names, LOWERINGS)
    for name, entry in table.get("limits", {}).items():
        _check_keys(f"limits.{name}", entry, _LIMIT)


def _check_meaning(table: Table) -> None:
    """What can only be judged together with the files that it extends."""
    newest = onnx.defs.onnx_opset_version()
    low, high = table["model"].get("min_opset", 1), table["model"].get("max_opset", newest)
    if not 1 <= low <= newest or high < max(low, 7):
        raise _Mistake("model.max_opset", f"must be 7 or more, and min_opset from 1 to that and to {newest}")
    if table["model"].get("max_ir_version", 4) < 4:
        raise _Mistake("model.max_ir_version", "must be 4 or more")
    if not table["operators"]["runs"]:
        raise _Mistake("operators.runs", 'list the operators that the chip runs, or start from extends = "a target"')
    for name, entry in table["limits"].items():
        key = f"limits.{name}"
        for missing in (needed for needed in ("operators", "why") if not entry.get(needed)):
            known = [other for other, complete in table["limits"].items() if "operators" in complete]
            hint = _nearest(name, known, "To change the inherited limit {!r}, use that name.")
            raise _Mistake(f"{key}.{missing}", f"a new limit needs `operators` and `why`.{hint}")
        _check_operators(f"{key}.operators", entry["operators"])
        _check_operators(f"{key}.through", entry.get("through", []))
        _check_choice(f"{key}.otherwise", [entry.get("otherwise", "cpu")], Severity.__members__)
        _check_conditions(f"{key}.when", entry.get("when", {}), entry["operators"])
        for option in _alternatives(entry):
            _check_conditions(f"{key}.require", option, entry["operators"])


def _check_conditions(key: str, conditions: Any, operators: list[str]) -> None:
    if not isinstance(conditions, dict):
        raise _Mistake(key, "must be a table, or a list of tables")
    attributes = {name: textual for op in operators for name, textual in _attributes().get(op, {}).items()}
    custom = any("." in op for op in operators)
    _check_choice(key, [] if custom else list(conditions), {*NAMES, *attributes})
    for name, wanted in conditions.items():
        textual = name in WORDS or (name not in NAMES and attributes.get(name))
        if isinstance(wanted, dict):
            _check_keys(
                f"{key}.{name}", wanted, {test: _TESTS[test] for test in ("not", ANY_ITEM)} if textual else _TESTS
            )
            if wanted.get("multiple_of", 1) < 1:
                raise _Mistake(f"{key}.{name}.multiple_of", "must be 1 or more")
            wanted = [*wanted.get("not", ()), *wanted.get(ANY_ITEM, ())]
        values = wanted if isinstance(wanted, list) else [wanted]
        if not custom and not all(isinstance(value, str if textual else int | float) for value in values):
            raise _Mistake(f"{key}.{name}", f"takes {'text' if textual else 'numbers, or true or false'}")
        if WORDS.get(name):
            _check_choice(f"{key}.{name}", values, WORDS[name])


def _check_keys(key: str, table: Table, kinds: dict[str, Any]) -> None:
    for name, value in table.items():
        if name not in kinds:
            raise _Mistake(f"{key}.{name}", f"unknown key.{_nearest(name, kinds)} Allowed here: {', '.join(kinds)}")
        allowed = kinds[name] if isinstance(kinds[name], tuple) else (kinds[name],)
        if type(value) not in allowed:
            raise _Mistake(f"{key}.{name}", f"must be {' or '.join(_KINDS[kind] for kind in allowed)}, not {value!r}")


def _check_operators(key: str, names: list[Any]) -> None:
    _check_choice(key, [name for name in names if not (isinstance(name, str) and "." in name)], _attributes())


def _check_choice(key: str, values: list[Any], allowed: Collection[str]) -> None:
    for value in values:
        if not isinstance(value, str) or value not in allowed:
            listing = ", ".join(sorted(allowed))
            if len(allowed) > _LONGEST_LISTING:
                listing = "the names of ONNX's operators, and custom ones as domain.Name"
            raise _Mistake(key, f"unknown name {value!r}.{_nearest(str(value), allowed)} Allowed here: {listing}")


def _nearest(name: str, known: Collection[str], sentence: str = "Did you mean {!r}?") -> str:
    return "".join(" " + sentence.format(match) for match in difflib.get_close_matches(name, list(known), n=1))


@cache
def _attributes() -> dict[str, dict[str, bool]]:
    """Each standard operator's attributes in any opset, and whether they are text."""
    found: dict[str, dict[str, bool]] = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            found[schema.name] |= {name: "STRING" in str(spec.type) for name, spec in schema.attributes.items()}
    return dict(found)
