"""Reports as one HTML page that needs no network and runs no script.

The page is built as a tree and escaped when it is written, so that names from a model can only ever be text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from leanpix import __version__
from leanpix.graph.report import Report

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --faint: #8882; --soft: light-dark(#5d6670, #9aa4af); --before: #8b949e;
  --after: light-dark(#0b62c4, #62aaff); --good: light-dark(#15702f, #5bd07c); --bad: light-dark(#b3261e, #ff8a80) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.1rem; color: var(--soft) } h2 { margin: 2.5rem 0 0 } h3 { margin: 1.8rem 0 .4rem }
h2, p, li, td { overflow-wrap: anywhere; unicode-bidi: plaintext }
table { border-collapse: collapse; width: 100% }
th, td { padding: .3rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid var(--faint) }
th, .soft, footer { color: var(--soft); font-weight: normal } footer { margin: 3rem 0 } p { margin: .4rem 0 }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; width: 1% }
.bars { width: 30%; vertical-align: middle } .bars div { height: 5px; margin: 2px 0; border-radius: 2px }
.before { background: var(--before) } .after { background: var(--after) }
.good { color: var(--good) } .bad { color: var(--bad) } summary { cursor: pointer } a { color: var(--after) }
.word { white-space: nowrap }
"""

Child = Element | str | None


def _bytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"


def _count(count: float) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 1e6 else f"{count:,}"


_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "nodes": ("Nodes", _count),
    "transposes": ("Transposes", _count),
    "moved_bytes": ("Data moved", _bytes),
    "batchnorms": ("BatchNormalizations", _count),
    "resizes": ("Resizes", _count),
    "multiply_adds": ("Multiply-adds", _count),
    "file_bytes": ("File", _bytes),
}


def render(reports: Sequence[Report]) -> str:
    """The page for one or more models."""
    subject = reports[0].source if len(reports) == 1 else f"{len(reports)} models"
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"leanpix optimize: {subject}"),
        _tag("style", _STYLE),
    )
    body = _tag(
        "body",
        _tag("h1", "leanpix optimize"),
        _overview(reports) if len(reports) > 1 else None,
        *(_tag("section", *_model(report), id=f"model-{place}") for place, report in enumerate(reports, 1)),
        _tag("footer", f"Written by leanpix {__version__}."),
    )
    return "<!doctype html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", method="html")


def _tag(name: str, *children: Child, kind: str | None = None, **attributes: str) -> Element:
    """An element of the class `kind`. Strings among its children are text."""
    element = Element(name, attributes | ({"class": kind} if kind else {}))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def _number(text: str, cell: str = "td") -> Element:
    return _tag(cell, text, kind="number")


def _table(headings: Sequence[Element], rows: Iterable[Sequence[Element]]) -> Element:
    return _tag("table", _tag("thead", _tag("tr", *headings)), _tag("tbody", *(_tag("tr", *row) for row in rows)))


def _overview(reports: Sequence[Report]) -> Element:
    shown = {key: _MEASURES[key] for key in ("nodes", "transposes", "multiply_adds")}
    headings = [_tag("th", "Model"), *(_number(name, "th") for name, _ in shown.values()), _tag("th", "Result")]
    rows = (
        [
            _tag("td", _tag("a", report.source, href=f"#model-{place}")),
            *(
                _number(f"{spell(getattr(report.before, key))} → {spell(getattr(report.after, key))}")
                for key, (_, spell) in shown.items()
            ),
            _tag("td", _verdict(report), kind="word"),
        ]
        for place, report in enumerate(reports, 1)
    )
    return _table(headings, rows)


def _verdict(report: Report) -> Element:
    return (
        _tag("strong", "Verified", kind="good") if report.verification else _tag("strong", "Not verified", kind="bad")
    )


def _model(report: Report) -> Iterator[Child]:
    opsets = " → ".join(map(str, dict.fromkeys((report.before.opset, report.after.opset))))
    yield _tag("h2", report.source)
    yield _tag("p", _verdict(report), f" · for {report.target or 'a CPU'} · opset {opsets} · {report.seconds:.1f} s")
    yield _tag("h3", "Before and after")
    yield from _before_and_after(report)
    yield _tag("h3", "Rewrites")
    done = [[_number(_count(count)), _tag("td", what[:1].upper() + what[1:])] for what, count in report.did.items()]
    yield _table([_number("Times", "th"), _tag("th", "Rewrite")], done) if done else _tag("p", "None was needed.")
    yield _tag("h3", "What is left, and why")
    yield _left(report) if report.left else _tag("p", "Nothing that a rewrite looked at had to stay.")
    if report.rescued:
        yield _tag("h3", "Passes left out, as faulty on this model")
        yield _list(f"{entry.name}: {entry.problem}" for entry in report.rescued)
    if report.notes:
        yield _tag("h3", "Notes")
        yield _list(report.notes)
    yield _tag("h3", "Verification")
    yield from _verification(report)


def _list(lines: Iterable[str]) -> Element:
    return _tag("ul", *(_tag("li", line) for line in lines))


def _before_and_after(report: Report) -> Iterator[Child]:
    before, after = report.before, report.after
    yield _comparison(
        "", ((name, getattr(before, key), getattr(after, key), spell) for key, (name, spell) in _MEASURES.items())
    )
    if report.shapes:
        sizes = ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in report.shapes.items())
        yield _tag("p", f"Data moved and multiply-adds are for one run on {sizes}.", kind="soft")
    names = before.operators | after.operators
    counts = ((name, before.operators.get(name, 0), after.operators.get(name, 0), _count) for name in names)
    yield _tag("details", _tag("summary", "Nodes by operator"), _comparison("Operator", counts))


def _comparison(heading: str, rows: Iterable[tuple[str, int, int, Callable[[float], str]]]) -> Element:
    headings = [_tag("th", heading), *(_number(name, "th") for name in ("Before", "After", "Change")), _tag("th")]
    cells = (
        [_tag("td", name), _number(spell(old)), _number(spell(new)), _number(_change(old, new)), _bars(old, new)]
        for name, old, new, spell in rows
    )
    return _table(headings, cells)


def _change(old: int, new: int) -> str:
    if old == new:
        return ""
    return f"{new / old - 1:+.0%}".replace("-0%", "0%").replace("+0%", "0%") if old else "new"


def _bars(old: int, new: int) -> Element:
    widths = {"before": old / max(old, new, 1), "after": new / max(old, new, 1)}
    return _tag(
        "td", *(_tag("div", kind=kind, style=f"width: {width:.1%}") for kind, width in widths.items()), kind="bars"
    )


def _left(report: Report) -> Element:
    groups = defaultdict(list)
    for entry in report.left:
        groups[entry.operator, entry.why].append(entry.node)
    rows = (
        [
            _number(_count(len(nodes))),
            _tag("td", operator, kind="word"),
            _tag("td", _tag("details", _tag("summary", why), _list(nodes))),
        ]
        for (operator, why), nodes in groups.items()
    )
    return _table([_number("Nodes", "th"), _tag("th", "Operator"), _tag("th", "Why (open for the nodes' names)")], rows)


def _verification(report: Report) -> Iterator[Child]:
    checked = report.verification
    if checked is None:
        yield _tag("p", "The result was not compared with the original.", kind="bad")
        return
    yield _tag("p", "The result and the original ran in onnxruntime, with its own optimizations off, on:")
    yield _list(checked.inputs)
    difference = f"The largest difference was {checked.error:.1e} of its output's largest value"
    yield _tag(
        "p", f"{difference if checked.error else 'No difference was found'}; the tolerance is {checked.tolerance:.0e}."
    )
    if checked.notes:
        yield _list(checked.notes)
