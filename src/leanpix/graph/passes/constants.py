"""Doing now what would give the same answer on every run."""

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.evaluate import elements, evaluate, is_deterministic
from leanpix.graph.rules import ANY, rule
from leanpix.graph.shapes import SMALL
from leanpix.graph.summary import nominal_bytes
from leanpix.graph.symbols import quotient
from leanpix.graph.values import attribute, constant, dims, is_used, operand, producer, sole_consumer

# How many bytes a folded constant may have beyond those that it was computed from.
_GROWTH_PER_FOLD = 2**16
# Folding these would undo the way in which the weights are stored.
_KEEPS_WEIGHTS_SMALL = frozenset({"DequantizeLinear", "QuantizeLinear"})


@rule(ANY)
def fold_constants(context: Context, node: ir.Node) -> bool:
    """A node whose outputs are known becomes those outputs.

    Left alone: random draws, quantized weights, and constants that would make the file much larger.
    """
    known = [context.shapes.contents(value) for value in node.outputs]
    if all(array is not None and array.dtype != object for array in known):
        results: list | None = known
    elif not node.inputs or any(value is not None and value.const_value is None for value in node.inputs):
        return False
    else:
        results = _evaluated(context, node)
    if results is None or _only_names_a_constant(node):
        return False
    for value, array in zip(node.outputs, results, strict=True):
        if is_used(value):
            context.replace(value, context.constant(array, f"{value.name}_folded"))
    return context.did("constant nodes folded")


def _only_names_a_constant(node: ir.Node) -> bool:
    return node.op_type in ("Identity", "Constant") and node.outputs[0].is_graph_output()


def _evaluated(context: Context, node: ir.Node) -> list[np.ndarray] | None:
    given = [value for value in node.inputs if value is not None]
    if not is_deterministic(node) or node.op_type in _KEEPS_WEIGHTS_SMALL or any(v.is_graph_input() for v in given):
        return None
    if any(elements(value.shape) == float("inf") for value in node.outputs) and node.op_type != "NonZero":
        return None
    size, read = sum(map(nominal_bytes, node.outputs)), sum(map(nominal_bytes, given))
    freed = sum(nominal_bytes(value) for value in given if elements(value.shape) > SMALL and sole_consumer(value))
    growth = size - freed if size > 8 * SMALL else 0
    if size > read + _GROWTH_PER_FOLD or (growth > 0 and not context.may_grow(growth)):
        context.left(node, "folding it would make the file much larger")
        return None
    results = evaluate(node, [constant(value) for value in node.inputs], context.opset)
    if results and any(array.size <= SMALL or node.op_type == "NonZero" for array in results):
        context.shapes.stale = True
    return results


@rule("If")
def take_known_branch(context: Context, node: ir.Node) -> bool:
    """If(constant) -> the branch that it takes."""
    condition = constant(node.inputs[0])
    if condition is None or node.graph is None:
        return False
    branch: ir.Graph = attribute(node, "then_branch" if condition.item() else "else_branch")
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        context.graph.initializers.add(weight)
    if nodes:
        node.prepend(nodes)
    for old, new in zip(node.outputs, results, strict=True):
        if is_used(old):
            context.replace(old, new)
    context.prune(results)
    context.touched.update(dict.fromkeys(nodes))
    context.shapes.stale = True
    return context.did("Ifs with a constant condition inlined")


@rule("Shape", "Size")
def measure_before_transpose(context: Context, node: ir.Node) -> bool:
    """Shape(T(x)) -> Gather(Shape(x)), so that no data is moved only to be measured."""
    transpose = producer(node.inputs[0], "Transpose")
    sizes = dims(node.inputs[0])
    if transpose is None or sizes is None:
        return False
    if node.op_type == "Size":
        context.set_input(node, 0, transpose.inputs[0])
        return True
    perm = attribute(transpose, "perm", list(reversed(range(len(sizes)))))
    order = perm[attribute(node, "start", 0) : attribute(node, "end")]
    builder = Builder(context, node)
    context.replace(node.outputs[0], builder.op("Gather", builder.op("Shape", transpose.inputs[0]), integers(order)))
    return True


@rule("Gather")
def gather_sizes_once(context: Context, node: ir.Node) -> bool:
    """Gather(Gather(shape, i), j) -> Gather(shape, i[j])."""
    inner = producer(node.inputs[0], "Gather")
    if inner is None or producer(inner.inputs[0], "Shape") is None:
        return False
    first, second = constant(inner.inputs[1]), constant(node.inputs[1])
    if first is None or second is None or first.ndim != 1:
        return False
    context.replace(node.outputs[0], Builder(context, node).op("Gather", inner.inputs[0], np.asarray(first[second])))
    return True


@rule("Resize")
def make_scales_constant(context: Context, node: ir.Node) -> bool:
    """Sizes computed at run time become constant scales, where each is a whole multiple of the size before."""
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    if operand(node, 3) is None or constant(node.inputs[3]) is not None or old is None or new is None:
        return False
    ratios = [quotient(after, before) for before, after in zip(old, new, strict=True)]
    scales = [ratio for ratio in ratios if isinstance(ratio, int)]
    if (
        len(scales) < len(ratios)
        or "axes" in node.attributes
        or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return False
    if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    context.set_input(node, 2, np.array(scales, np.float32))
    context.set_input(node, 3, None)
    node.resize_inputs(3)
    return context.did("computed shapes made constant")
