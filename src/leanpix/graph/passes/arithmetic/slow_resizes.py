"""A Resize that a CPU runs slowly is lowered without being asked: bicubic above all, and fractional bilinear."""

from collections.abc import Iterator
from contextlib import suppress

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import Declined, Lowering
from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.lowering.resize_filters import conv_depth_to_space, conv_transpose
from leanpix.graph.lowering.resize_tables import matmul
from leanpix.graph.passes.arithmetic.affine import is_float
from leanpix.graph.passes.arithmetic.cost import resizes_slowly, work
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import whole_graph

_CANDIDATES: list[tuple[Lowering, tuple]] = [
    (matmul, (False,)),
    (conv_depth_to_space, ("edge", "CRD")),
    (conv_depth_to_space, ("rescale", "CRD")),
    (conv_transpose, ("edge",)),
]


@whole_graph
def lower_slow_resizes(context: Context) -> bool:
    """Each gets the fastest of the lowerings that move no data about, if one beats it."""
    slow = [node for node in context.nodes(*RESIZES) if is_float(node.inputs[0]) and resizes_slowly(node)]
    return sum(_lower(context, node) for node in slow) > 0


def _lower(context: Context, node: ir.Node) -> bool:
    done = False
    for trial, form, result in sorted(_built(context, node), key=lambda built: work(built[0].added[::-1]).nanoseconds):
        what = f"Slow {node.op_type} lowered to {form.description}"
        done = done or trial.commit({node.outputs[0]: result}, what)
        trial.discard()
    return done


def _built(context: Context, node: ir.Node) -> Iterator[tuple[Trial, Lowering, ir.Value]]:
    for form, variant in _CANDIDATES:
        trial, result = Trial(context, node), None
        with suppress(Declined):
            result = form.build(trial, node, *variant)
        if isinstance(result, ir.Value) and not any(part.op_type == "Transpose" for part in trial.added):
            yield trial, form, result
        else:
            trial.discard()
