"""`check`: which nodes a target would not run, and whether `optimize` cures them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any

from leanpix.errors import LeanpixError
from leanpix.graph import pipeline
from leanpix.graph.context import Context
from leanpix.graph.loading import ModelLike, Source, open_context
from leanpix.graph.lowering.objections import Severity
from leanpix.graph.options import Options
from leanpix.graph.passes import constants, no_ops, reshapes
from leanpix.graph.rules import PassFailed, Runner
from leanpix.graph.targets import hooks
from leanpix.graph.targets.loading import load
from leanpix.graph.targets.target import Target
from leanpix.graph.values import label

# What every compiler does before it places anything.
_FOLDING = (constants.fold_constants, constants.take_known_branch, no_ops.remove_copies, reshapes.merge_transposes)


@dataclass(frozen=True)
class Finding:
    """Something that the target would not run well. `node` and `operator` are None for the model as a whole."""

    node: str | None
    operator: str | None
    outcome: str
    """One of "slow", "cpu" (falls back), "wrong" (runs, but gives other values) or "fails" (no build)."""
    why: str
    source: str
    curable: bool = False
    """Whether `optimize` with this target removes it."""


@dataclass(frozen=True)
class Placement:
    """The answer of `check`. It is true when the whole model would run on the target."""

    model: str
    target: str
    checked: str
    """What the target's facts were checked against: "compiler" or "documents"."""
    findings: list[Finding]
    after_optimize: list[Finding]
    """What would be found in the result of `optimize`."""
    notes: list[str]

    @property
    def wholly_placed(self) -> bool:
        """Whether nothing would fall back, go wrong or fail the build."""
        return all(finding.outcome == Severity.slow.name for finding in self.findings)

    def __bool__(self) -> bool:
        return self.wholly_placed

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
        return {"wholly_placed": self.wholly_placed, **asdict(self)}


def check(
    model: ModelLike, target: str | PathLike[str], *, shapes: Mapping[str, Sequence[int]] | None = None
) -> Placement:
    """Say what an NPU would hand to the CPU or refuse, from the target's file. No compiler is run, nor the model.

    Args:
        model: A path, an `onnx.ModelProto`, or the bytes of one.
        target: The name of an NPU, or the path of a target file.
        shapes: Values for free sizes, by input name: `{"image": (1, 3, 224, 224)}`.
    """
    chip, source = load(target), Source.of(model)
    options = Options(shapes={name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()})
    context, notes = open_context(source, options), []
    whole = _about_the_model(context, chip)
    if free := hooks.free_sizes_problem(context, chip):
        whole.append(Finding(None, None, Severity.fails.name, free, chip.model_source))
        context = open_context(source, replace(options, shapes={**options.shapes, **hooks.example_shapes(context)}))
        notes.append("The nodes were judged at the example sizes.")
    try:
        Runner(context).run(_FOLDING)
    except PassFailed as error:
        raise LeanpixError(f"{source.name}: not a valid ONNX model: {error.problem}") from error
    found = _about_nodes(context, chip)
    if not whole and not found:
        return Placement(source.name, chip.name, chip.checked, [], [], notes)
    try:
        pipeline.rewrite(Runner(context), chip)
    except (LeanpixError, PassFailed) as error:
        findings = [*whole, *found]
        return Placement(source.name, chip.name, chip.checked, findings, findings, [*notes, f"optimize: {error}"])
    remaining, left = _about_the_model(context, chip), _about_nodes(context, chip)
    stuck = {finding.why for finding in remaining} | {finding.node for finding in left}
    findings = [replace(entry, curable=(entry.node or entry.why) not in stuck) for entry in (*whole, *found)]
    return Placement(source.name, chip.name, chip.checked, findings, [*remaining, *left], notes)


def _about_the_model(context: Context, target: Target) -> list[Finding]:
    problems, version = [hooks.opset_problem(target, context.opset)], context.model.ir_version
    if version > (target.max_ir_version or version):
        problems.append(f"{target.name} takes IR versions up to {target.max_ir_version}, not {version}")
    return [Finding(None, None, Severity.fails.name, why, target.model_source) for why in problems if why]


def _about_nodes(context: Context, target: Target) -> list[Finding]:
    """A node that a pass made goes by the name of the user's node that it came from."""
    return [
        Finding(node.meta.get("stem") or label(node), node.op_type, found.severity.name, found.why, found.source)
        for node in context.nodes()
        if (found := target.objection(context, node))
    ]
