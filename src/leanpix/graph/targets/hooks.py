"""What a target asks of the model as a whole, before and after the passes."""

import shlex
from dataclasses import replace
from os import PathLike

from leanpix.errors import LeanpixError, UsageError
from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import NONE_KNOWN
from leanpix.graph.lowering.objections import OUTCOMES
from leanpix.graph.opset.convert import oldest_ir_version
from leanpix.graph.targets.loading import load
from leanpix.graph.targets.target import Target
from leanpix.graph.values import dims

_EXAMPLE_SIZE = 256
_LAYER_NORMALIZATION_SINCE = 17


def configure(context: Context, target: str | PathLike[str] | Target) -> None:
    """Put the target, and the opset that it takes, into the options."""
    target = target if isinstance(target, Target) else load(target)
    options = context.options
    if problem := free_sizes_problem(context, target):
        raise LeanpixError(problem)
    opset = target.opset_for(options.opset or _best_opset(context, target))
    if options.opset not in (None, opset):
        raise UsageError(f"{opset_problem(target, options.opset or 0)}: leave out --opset")
    context.options = replace(options, target=target, opset=opset, avoid=options.avoid | target.avoid)


def _best_opset(context: Context, target: Target) -> int:
    """A chip that takes no square root may still run a norm as one operator, which needs a newer opset."""
    roots = any(target.objection(context, node) for node in context.nodes("Sqrt"))
    joins = roots and "LayerNormalization" in target.operators
    return max(context.opset, _LAYER_NORMALIZATION_SINCE) if joins else context.opset


def finish(context: Context) -> None:
    """Lower the IR version if need be, and list the nodes that the target still does not run well."""
    target, model = context.options.target, context.model
    if model.ir_version > (target.max_ir_version or model.ir_version):
        model.ir_version = max(target.max_ir_version, oldest_ir_version(model))
        if model.ir_version > target.max_ir_version:
            context.note(f"The model needs IR version {model.ir_version}, which {target.name} does not take.")
    for node in context.nodes():
        if found := target.objection(context, node):
            tried = node.meta.get("not_lowered", NONE_KNOWN)
            context.left(node, f"{OUTCOMES[found.severity]}: {found.why}; {tried}")


def opset_problem(target: Target, opset: int) -> str | None:
    """Why the target does not take this opset, if so."""
    if target.opset_for(opset) == opset:
        return None
    if target.min_opset and target.max_opset:
        return f"{target.name} takes opsets {target.min_opset} to {target.max_opset}, not {opset}"
    bound = f"up to {target.max_opset}" if target.max_opset else f"from {target.min_opset}"
    return f"{target.name} takes opsets {bound}, not {opset}"


def example_shapes(context: Context) -> dict[str, tuple[int, ...]]:
    """Likely sizes for each input that has free ones."""
    shapes = {value.name or "": dims(value) for value in context.graph.inputs if not value.is_initializer()}
    return {
        name: tuple(
            size if isinstance(size, int) else _EXAMPLE_SIZE if axis else 1
            for axis, size in enumerate(("", 3, "", "") if shape is None else shape)
        )
        for name, shape in shapes.items()
        if shape is None or not all(isinstance(size, int) for size in shape)
    }


def free_sizes_problem(context: Context, target: Target) -> str | None:
    """What to pass, if the target needs fixed sizes and the model has free ones."""
    examples = example_shapes(context) if target.fixed_shapes else {}
    if not examples:
        return None
    options = " ".join(f"--shape {shlex.quote(f'{name}={_listed(shape)}')}" for name, shape in examples.items())
    return f"{target.name} needs fixed sizes, but the input has free ones: pass your own, as in {options}"


def _listed(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))
