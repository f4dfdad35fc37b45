"""The pass that lowers whatever the user avoids or the target refuses."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.lowering.choose import lower, objection_to
from leanpix.graph.options import Options
from leanpix.graph.passes.arithmetic.affine import read_affine
from leanpix.graph.passes.norms import join_normalization
from leanpix.graph.rules import Pass, rule, whole_graph
from leanpix.graph.values import numpy_type, producer, sole_consumer


def passes(options: Options) -> Sequence[Pass]:
    """What to run for these options."""
    if options.target:
        return [join_refused_norms, restore_gelu, lower_unwanted]
    return [lower_unwanted] if options.avoid else []


@rule("Sqrt")
def join_refused_norms(context: Context, node: ir.Node) -> bool:
    """A chip that takes no square root may run the whole normalization as one operator."""
    runs_norms = context.options.target.operators >= {"InstanceNormalization", "LayerNormalization"}
    return runs_norms and objection_to(context, node) is not None and join_normalization.apply(context, node)


@rule("Erf")
def restore_gelu(context: Context, node: ir.Node) -> bool:
    """Some compilers run Erf only in x (1 + Erf(x / sqrt 2)) / 2, whose half may have gone into the next weights."""
    scale, shift = producer(node.inputs[0], "Div", "Mul"), sole_consumer(node.outputs[0], "Add")
    product = shift and sole_consumer(shift.outputs[0], "Mul")
    if "Erf" not in context.options.target.limits or scale is None or product is None:
        return False
    y = product.outputs[0]
    halving = read_affine(sole_consumer(y, "Mul"))
    if not set(scale.inputs) & set(product.inputs) or (halving is not None and halving[1].scale.tolist() == [0.5]):
        return False
    builder = Builder(context, product)
    gelu = builder.op("Mul", builder.op("Mul", *product.inputs), np.array(0.5, numpy_type(y)))
    context.replace(y, builder.op("Mul", gelu, np.array(2, numpy_type(y))))
    return context.did("GELU given the spelling that the compiler knows")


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
