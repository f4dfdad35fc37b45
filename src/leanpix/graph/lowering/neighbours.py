"""Some compilers place a node by its neighbours. These lowerings keep the node, and give it another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.lowering.forms import data, depthwise, known_rank, known_shape, lowering, need, need_floats
from leanpix.graph.rules import ANY
from leanpix.graph.values import attributes


def _copied(builder: Builder, node: ir.Node, first: ir.Value | None = None) -> Sequence[ir.Value]:
    settings: dict[str, Any] = attributes(node)
    return builder.node(
        node.op_type, first or data(node), *node.inputs[1:], outputs=len(node.outputs), **settings
    ).outputs


def _kept(value: ir.Value) -> ir.Value:
    """Mark the node that makes `value` as one that the tidying passes must leave."""
    maker = value.producer()
    assert maker is not None
    maker.meta["keep"] = True
    return value


def _identity_conv(builder: Builder, x: ir.Value) -> ir.Value:
    return _kept(depthwise(builder, x, np.ones((1, 1, 1))))


@lowering(ANY, into="itself + an identity Conv")
def then_identity_conv(builder: Builder, node: ir.Node) -> list[ir.Value]:
    """For an NCHW result."""
    need(node.op_type != "Reshape")
    return [_identity_conv(builder, y) for y in _copied(builder, node)]


@lowering(ANY, into="an identity Conv + itself")
def after_identity_conv(builder: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """For an NCHW input."""
    return _copied(builder, node, _identity_conv(builder, data(node)))


@lowering(ANY, into="itself + a LeakyRelu of slope 1")
def then_identity_activation(builder: Builder, node: ir.Node) -> list[ir.Value]:
    """For any rank."""
    need_floats(node.outputs[0])
    return [_kept(builder.op("LeakyRelu", y, alpha=1.0)) for y in _copied(builder, node)]


@lowering(ANY, into="itself + an identity Conv on one plane")
def then_flat_conv(builder: Builder, node: ir.Node) -> ir.Value:
    """The result passes through the shape [1, 1, rows, columns]."""
    shape = known_shape(node.outputs[0])
    need(len(shape) not in (0, 4))
    plane = builder.reshape(_copied(builder, node)[0], [1, 1, -1, shape[-1]])
    return builder.reshape(_identity_conv(builder, plane), shape)


@lowering("Reshape", into="Transpose")
def reshape_as_transpose(builder: Builder, node: ir.Node) -> ir.Value:
    """One channel goes from NCHW to NHWC, which a compiler may take for the layout of an output."""
    x = data(node)
    need(known_rank(x) == 4)
    batch, channels, *pixels = known_shape(x)
    need(channels == 1 and known_shape(node.outputs[0]) == (batch, *pixels, 1))
    return _kept(builder.transpose(x, [0, 2, 3, 1]))
