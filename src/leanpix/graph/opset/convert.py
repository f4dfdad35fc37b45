"""Converting a whole model to another opset.

First, still in the old opset, each node that the new one cannot write is spelt in other operators or lowered.
Then every node is written the new way. Nothing is written the new way unless everything can be.
"""

from contextlib import suppress
from functools import partial

import onnx
import onnx_ir as ir

from leanpix.errors import LeanpixError, UsageError
from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.lowering.catalog import lowerings_of
from leanpix.graph.lowering.choose import lower
from leanpix.graph.lowering.forms import Build, Declined
from leanpix.graph.lowering.resampling import RESIZES
from leanpix.graph.opset import definitions, resizes
from leanpix.graph.opset.changes import encode
from leanpix.graph.opset.encoding import Encoding, schema
from leanpix.graph.opset.spellings import SPELLINGS
from leanpix.graph.passes.constants import fold_constants
from leanpix.graph.passes.no_ops import remove_copies
from leanpix.graph.rules import Runner
from leanpix.graph.values import attribute, is_used, label

OLDEST = 7
"""onnxruntime, which verifies the result, runs nothing older."""
# A spelling may use operators that need one in their turn.
_ROUNDS = 4
_WITHOUT_RESIZE = ("expand", "conv_depth_to_space", "conv_transpose", "matmul", "gather")
# Initializers need not be inputs from here on.
_OLDEST_IR = 4
# The IR version that brought each element type, by the first number that it gave out.
_TYPE_SINCE = {
    ir.DataType.FLOAT8E4M3FN: 9,
    ir.DataType.UINT4: 10,
    ir.DataType.FLOAT4E2M1: 11,
    ir.DataType.FLOAT8E8M0: 12,
}


def convert(context: Context, version: int) -> None:
    """Rewrite the model in place for opset `version`, and give it the IR version of that opset's time."""
    old, newest = context.opset, onnx.defs.onnx_opset_version()
    if version == old:
        return
    if not OLDEST <= version <= newest:
        raise UsageError(f"there is no converting to opset {version}: choose one from {OLDEST} to {newest}")
    if old < OLDEST:
        raise LeanpixError(f"opset {old} is too old to convert: export the model again with opset {OLDEST} or later")
    for item in _encodings(context, version):
        _rewrite(context, item)
    context.model.opset_imports[""] = version
    needed = oldest_ir_version(context.model)
    context.model.ir_version = needed if version < old else max(needed, context.model.ir_version)
    context.did(f"Opset {old} converted to {version}")


def oldest_ir_version(model: ir.Model) -> int:
    """The lowest IR version that has the model's opsets, functions and element types."""
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
    values = (value for node in model.graph.all_nodes() for value in (*node.inputs, *node.outputs))
    newest_type = max((value.dtype for value in values if value is not None and value.dtype), default=0)
    return max(
        _OLDEST_IR,
        onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        model.ir_version if model.functions else 0,
        *(since for kind, since in _TYPE_SINCE.items() if newest_type >= kind),
    )


def _encodings(context: Context, version: int) -> list[Encoding]:
    for attempts_left in range(_ROUNDS, -1, -1):
        encodings, stuck = [], {}
        for node in context.nodes():
            try:
                encodings.append(None if node.domain else encode(node, context.opset, version))
            except Declined as reason:
                stuck[node] = str(reason)
        if not stuck:
            return list(filter(None, encodings))
        if not attempts_left or not sum(_spell(context, node, version) for node in stuck if node.graph is not None):
            break
        # What a spelling computes from shapes may have to be an attribute in the new opset.
        Runner(context).run([fold_constants, remove_copies])
    raise LeanpixError(_refusal(version, stuck))


def _spell(context: Context, node: ir.Node, version: int) -> bool:
    """Replace `node` by other operators, if there is a way."""
    op_type = node.op_type
    spellings: list[Build]
    if op_type in RESIZES:
        spellings = [partial(resizes.spell, version=version)]
    elif op_type in SPELLINGS:
        spellings = [SPELLINGS[op_type].build]
    else:
        spellings = [definitions.spell] if schema(op_type, version) is None else []
    forms = [form for form in lowerings_of(op_type) if op_type not in RESIZES or form.name in _WITHOUT_RESIZE]
    if not any(_built(context, node, build) for build in spellings):
        if forms and lower(context, node, [form.name for form in forms]):
            return True
        # A target turns down a lowering that it runs no better than the node, but any is better than no model.
        if not any(_built(context, node, form.build, *variant) for form in forms for variant in form.variants):
            return False
    return context.did(f"{op_type} spelt for opset {version}")


def _built(context: Context, node: ir.Node, build: Build, *variant: object) -> bool:
    """Put what `build` makes in the place of `node`, unless it declines."""
    context.touched.clear()
    results: list[ir.Value] = []
    with suppress(Declined):
        found = build(Builder(context, node), node, *variant)
        results = [found] if isinstance(found, ir.Value) else list(found)
    made = [value for part in context.touched for value in part.outputs]
    complete = bool(results) and not any(map(is_used, node.outputs[len(results) :]))
    for old, new in zip(tuple(node.outputs), results if complete else (), strict=False):
        context.replace(old, new)
    context.prune(made)
    return complete


def _rewrite(context: Context, item: Encoding) -> None:
    node, read = item.node, item.node.inputs
    node.op_type = item.op_type
    node.resize_inputs(0)
    for index, value in item.inputs.items():
        context.set_input(node, index, value)
    context.prune(read)
    for name in [*node.attributes, *item.attributes]:
        if name not in item.attributes or attribute(node, name) != item.attributes[name]:
            context.set_attribute(node, name, item.attributes.get(name))


def _refusal(version: int, stuck: dict[ir.Node, str]) -> str:
    kinds: dict[tuple[str, str], list[ir.Node]] = {}
    for node, reason in stuck.items():
        kinds.setdefault((node.op_type, reason), []).append(node)
    parts = [
        f"{op_type} {label(nodes[0])!r}{f' and {len(nodes) - 1} more' if nodes[1:] else ''}: {reason}"
        for (op_type, reason), nodes in kinds.items()
    ]
    return f"cannot convert to opset {version}: {'; '.join(parts)}"
