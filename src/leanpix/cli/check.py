"""`leanpix check`."""

import json as json_format
import shlex
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from leanpix.cli.console import say
from leanpix.cli.optimize import parse_shapes
from leanpix.cli.targets import CHECKED

if TYPE_CHECKING:
    from leanpix.graph.targets.check import Finding, Placement


def command(model: Path, /, *, target: str, shape: list[str] | None = None, json: bool = False) -> int:
    """Name the nodes of a model that an NPU would hand to the CPU, and say whether optimize cures them.

    Exits with 1 if anything would fall back or fail the build. For example:

    ```
    leanpix check model.onnx --target rk3588
    leanpix check model.onnx --target my-chip.toml --shape image=1,3,224,224 --json
    ```

    Args:
        model: An ONNX file.
        target: An NPU from `leanpix targets`, or your own target file.
        shape: Fix the free sizes of an input, as NAME=1,3,224,224. Repeat it for other inputs.
        json: Print the answer as JSON.
    """
    shapes = parse_shapes(shape)

    from leanpix.graph.targets.check import check

    placement = check(model, target, shapes=shapes)
    if json:
        print(json_format.dumps(placement.to_dict(), indent=1))
    else:
        sizes = [word for entry in shape or () for word in ("--shape", entry)]
        _show(placement, shlex.join(["leanpix", "optimize", str(model), "--target", target, *sizes]))
    return 0 if placement.wholly_placed else 1


def _show(placement: "Placement", cure: str) -> None:
    verdict = "runs wholly" if placement.wholly_placed else "does not run wholly"
    say(f"{placement.model} {verdict} on {placement.target} (facts checked against {CHECKED[placement.checked]}).")
    _list(placement.findings)
    named = {finding.node for finding in placement.findings if not finding.curable}
    if others := [finding for finding in placement.after_optimize if finding.node and finding.node not in named]:
        say("")
        say("In the result of optimize:")
        _list(others)
    if placement.findings:
        say("")
    for note in placement.notes:
        say(note)
    if cured := sum(finding.curable for finding in placement.findings):
        share = (
            "all"
            if cured == len(placement.findings) and not placement.after_optimize
            else f"{cured} of {len(placement.findings)}"
        )
        say(f"To cure {share}: {cure}")


def _list(findings: "list[Finding]") -> None:
    """Nodes with the same trouble share a paragraph."""
    from leanpix.graph.lowering.objections import OUTCOMES, Severity

    groups = defaultdict(list)
    for finding in findings:
        groups[finding.operator, finding.outcome, finding.why, finding.curable].append(finding.node)
    for (operator, outcome, why, curable), nodes in groups.items():
        subject = (
            "The model" if operator is None else operator if len(nodes) == 1 else f"{operator} ({len(nodes)} nodes)"
        )
        say("")
        say(f"{subject} {OUTCOMES[Severity[outcome]]}: {why}.")
        for node in filter(None, dict.fromkeys(nodes)):
            say(f"  {node}")
        say("  -> optimize cures this." if curable else "  -> optimize cannot cure this.")
