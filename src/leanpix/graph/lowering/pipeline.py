"""The pass that lowers whatever the user avoids or the target refuses."""

from collections.abc import Sequence

import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.lowering.choose import lower, objection_to
from leanpix.graph.options import Options
from leanpix.graph.passes.norms import join_normalization
from leanpix.graph.rules import Pass, rule, whole_graph


def passes(options: Options) -> Sequence[Pass]:
    """What to run for these options."""
    if options.target:
        return [join_refused_norms, lower_unwanted]
    return [lower_unwanted] if options.avoid else []


@rule("Sqrt")
def join_refused_norms(context: Context, node: ir.Node) -> bool:
    """A chip that takes no square root may run the whole normalization as one operator."""
    runs_norms = context.options.target.operators >= {"InstanceNormalization", "LayerNormalization"}
    return runs_norms and objection_to(context, node) is not None and join_normalization.apply(context, node)


@whole_graph
def lower_unwanted(context: Context) -> bool:
    """Give each node that meets an objection its best lowering. The rest stay as they are.

    Readers come first, since a cure for one may remove, or give a neighbour to, the nodes before it.
    """
    return sum(lower(context, node) for node in reversed(context.nodes()) if _unwanted(context, node)) > 0


def _unwanted(context: Context, node: ir.Node) -> bool:
    if node.graph is None or node.domain:
        return False
    if node.op_type == "Transpose" and not context.options.target:
        return False  # the layout passes remove these; a lowering would only hide them
    found = objection_to(context, node)
    if found is None or node.meta.get("tried") == (found, context.opset):
        return False
    node.meta["tried"] = found, context.opset
    return True
