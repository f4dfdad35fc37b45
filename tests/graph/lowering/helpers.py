"""Applying one lowering by force, whatever the chooser would take."""

import onnx
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.loading import open_context
from leanpix.graph.lowering.catalog import lowerings_of
from leanpix.graph.lowering.forms import Declined
from leanpix.graph.saving import finish, to_proto


def every_lowering(model: onnx.ModelProto, op_type: str):
    """Yield the name and the result of each lowering, and each variant, that takes the model's last such node."""
    for form in lowerings_of(op_type):
        for variant in form.variants:
            context = open_context(model)
            node = context.nodes(op_type)[-1]
            try:
                built = form.build(Builder(context, node), node, *variant)
            except Declined:
                continue
            for old, new in zip(tuple(node.outputs), [built] if isinstance(built, ir.Value) else built, strict=False):
                context.replace(old, new)
            finish(context)
            yield form.name, to_proto(context.model)
