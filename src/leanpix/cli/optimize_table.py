"""The optimizer's report, for a terminal."""

from collections import defaultdict
from pathlib import Path

from leanpix.cli.console import say
from leanpix.graph.report import Report, Summary, Verification

_NAMES_SHOWN = 3


def show(report: Report, output: Path) -> None:
    """Print the before-and-after table, what was done, and what was left."""
    say(f"{report.source} -> {output}" + (f" for {report.target}" if report.target else ""))
    say(f"  {'':20}{'before':>10}{'after':>10}")
    for (name, before), after in zip(_rows(report.before).items(), _rows(report.after).values(), strict=True):
        say(f"  {name:20}{before:>10}{after:>10}")
    _section("Did", [f"{count:5}  {what}" for what, count in report.did.items()])
    nodes = defaultdict(list)
    for entry in report.left:
        nodes[entry.operator, entry.why].append(entry.node)
    _section("Left", [f"{len(names):5}  {kind}: {why} ({_some(names)})" for (kind, why), names in nodes.items()])
    _section("Left out, as faulty on this model", [f"  {entry.name}: {entry.problem}" for entry in report.rescued])
    _section("Notes", [f"  {note}" for note in (*report.notes, *getattr(report.verification, "notes", ()))])
    if report.verification is None:
        say("NOT VERIFIED: the result was not compared with the original.")
    else:
        say(f"Verified {agreement(report.verification)}")
    say("")


def agreement(verification: Verification) -> str:
    """What two models that agree were fed, and how close they came."""
    closeness = f"off by at most {verification.error:.1e} (tolerance {verification.tolerance:.0e})"
    return f"on {', '.join(verification.inputs)}: {closeness if verification.error else 'no difference'}."


def _rows(summary: Summary) -> dict[str, str]:
    return {
        "nodes": str(summary.nodes),
        "Transposes": str(summary.transposes),
        "MB moved": f"{summary.moved_bytes / 1e6:.2f}",
        "BatchNormalizations": str(summary.batchnorms),
        "Resizes": str(summary.resizes),
        "M multiply-adds": f"{summary.multiply_adds / 1e6:.1f}",
        "file, MB": f"{summary.file_bytes / 1e6:.2f}",
        "opset": str(summary.opset),
    }


def _section(title: str, lines: list[str]) -> None:
    for line in [title, *lines] if lines else ():
        say(line)


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
