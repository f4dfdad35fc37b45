"""Linear operators that follow each other, or that read one tensor side by side, become one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.passes.arithmetic.affine import IDENTITY, read_affine
from leanpix.graph.passes.arithmetic.commuting import pad_widths, pads_with_zeros
from leanpix.graph.passes.arithmetic.convolution import Convolution, aligned, read_convolution
from leanpix.graph.passes.arithmetic.dense import read_dense, with_bias
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.values import attribute, attributes, dims, producer, sole_consumer

# The most multiply-adds that writing one number and reading it back could cost. Merges that add more are not built.
_MULTIPLY_ADDS_PER_NUMBER_SAVED = 64


@rule("Conv")
def drop_zero_taps(context: Context, node: ir.Node) -> bool:
    """Converters that lack dilations fill the kernel with zeros instead."""
    if (found := read_convolution(node)) is None or math.prod(found[1].kernel) == 1:
        return False
    x, convolution = found
    if (compact := convolution.compact()).kernel == convolution.kernel:
        return False
    trial = Trial(context, node)
    return trial.commit({node.outputs[0]: compact.write(trial, x)}, "Zero taps dropped from a Conv")


@rule("Conv")
def pad_into_convolution(context: Context, node: ir.Node) -> bool:
    """Zeros added around the picture are the Conv's own padding."""
    if (padding := _zero_padding(node)) is None or (found := read_convolution(node)) is None:
        return False
    (x, (before, after)), convolution, trial = padding, found[1], Trial(context, node)
    wider = replace(convolution, before=convolution.before + before, after=convolution.after + after)
    return trial.commit({node.outputs[0]: wider.write(trial, x)}, "Pad folded into Conv")


@rule("AveragePool")
def pad_into_average(context: Context, node: ir.Node) -> bool:
    """Zeros added around the picture are padding that counts. A MaxPool's padding never does, so its Pad stays."""
    padding = _zero_padding(node)
    if padding is None or attribute(node, "ceil_mode") or attribute(node, "auto_pad", "NOTSET") != "NOTSET":
        return False
    x, widths = padding
    own = np.reshape(attribute(node, "pads") or 0 * widths, (2, -1))
    if (own.any() and not attribute(node, "count_include_pad")) or (
        own + widths >= attribute(node, "kernel_shape")
    ).any():
        return False
    trial = Trial(context, node)
    settings: dict = {**attributes(node), "pads": (own + widths).ravel().tolist(), "count_include_pad": 1}
    return trial.commit({node.outputs[0]: trial.op("AveragePool", x, **settings)}, "Pad folded into AveragePool")


def _zero_padding(node: ir.Node) -> tuple[ir.Value, np.ndarray] | None:
    """What a Pad before `node` reads, and its widths on the spatial axes, if it only adds zeros there."""
    pad = producer(node.inputs[0], "Pad")
    if pad is None or (x := pad.inputs[0]) is None or not pads_with_zeros(pad) or (widths := pad_widths(pad)) is None:
        return None
    return None if widths[:, :2].any() or (widths < 0).any() else (x, widths[:, 2:])


@rule("Conv")
def merge_convolutions(context: Context, node: ir.Node) -> bool:
    """B (A x) = (B A) x"""
    middle = node.inputs[0]
    first = read_convolution(producer(middle, "Conv")) if sole_consumer(middle) else None
    if first is None or (second := read_convolution(node)) is None:
        return False
    (x, inner), outer = first, second[1]
    taps = (
        math.prod(inner.extent + (outer.extent - 1) * inner.strides)
        // math.prod(inner.extent)
        * math.prod(inner.kernel)
    )
    joined = taps * inner.inputs * outer.outputs // math.gcd(inner.group, outer.group)
    apart = (inner.weight.size + _MULTIPLY_ADDS_PER_NUMBER_SAVED * inner.outputs) * math.prod(outer.strides)
    if joined > apart + outer.weight.size or (both := inner.then(outer)) is None:
        return False
    trial = Trial(context, node)
    return trial.commit({node.outputs[0]: both.write(trial, x)}, "Consecutive Convs merged")


@rule("Gemm", "MatMul")
def merge_dense_layers(context: Context, node: ir.Node) -> bool:
    """(x A + a) B + b = x (A B) + (a B + b)"""
    if (first := read_dense(node)) is None:
        return False
    inner, middle = with_bias(first[1], node.outputs[0])
    reader = sole_consumer(middle)
    if reader is None or (second := read_dense(reader)) is None:
        return False
    outer, result = with_bias(second[1], reader.outputs[0])
    if len(inner.weight) * outer.weight.shape[1] > inner.weight.size + outer.weight.size:
        return False
    trial = Trial(context, reader)
    return trial.commit({result: inner.then(outer).write(trial, first[0])}, "Consecutive matrix products merged")


@rule("Add", "Sub", "Sum")
def merge_added_branches(context: Context, node: ir.Node) -> bool:
    """A x + B x = (A + B) x, where B may also be a BatchNormalization or nothing at all, as in RepVGG."""
    for x, convolution in filter(None, map(_own_convolution, node.inputs)):
        branches = [_as_convolution(value, x, convolution) for value in node.inputs]
        if not (parts := _aligned(branches, math.gcd(*(branch.group for branch in branches if branch)))):
            continue
        signs = (1, -1) if node.op_type == "Sub" else (1,) * len(parts)
        weight, bias = (
            np.tensordot(signs, arrays, 1) for arrays in zip(*((p.weight, p.bias) for p in parts), strict=True)
        )
        trial = Trial(context, node)
        merged = replace(parts[0], weight=weight, bias=bias).compact().write(trial, x)
        return trial.commit({node.outputs[0]: merged}, "Parallel Convs merged")
    return False


@rule("Concat")
def merge_joined_branches(context: Context, node: ir.Node) -> bool:
    """Convs of one tensor whose results are joined are one Conv with all their outputs."""
    branches = [found for value in node.inputs if (found := _own_convolution(value))]
    if len(branches) != len(node.inputs) or len({x for x, _ in branches}) != 1:
        return False
    if attribute(node, "axis") % branches[0][1].weight.ndim != 1 or any(part.group > 1 for _, part in branches):
        return False
    if not (parts := _aligned([part for _, part in branches], 1)):
        return False
    weight, bias = np.concatenate([part.weight for part in parts]), np.concatenate([part.bias for part in parts])
    trial = Trial(context, node)
    merged = replace(parts[0], weight=weight, bias=bias).compact().write(trial, branches[0][0])
    return trial.commit({node.outputs[0]: merged}, "Parallel Convs merged")


def _own_convolution(value: ir.Value | None) -> tuple[ir.Value, Convolution] | None:
    """The Conv that makes `value` for one reader alone."""
    return read_convolution(producer(value, "Conv")) if sole_consumer(value) else None


def _as_convolution(value: ir.Value | None, x: ir.Value, like: Convolution) -> Convolution | None:
    """`value` as a Conv of `x`, if it is one with as many outputs as `like`."""
    if (found := _own_convolution(value)) and found[0] is x:
        return found[1] if found[1].outputs == like.outputs else None
    scaled = (x, IDENTITY) if value is x else value is not None and read_affine(value.producer())
    if (
        not scaled
        or scaled[0] is not x
        or not scaled[1].along(1)
        or not like.inputs == like.outputs == (dims(x) or ())[1]
    ):
        return None
    return Convolution.per_channel(scaled[1], like.inputs, len(like.kernel))


def _aligned(branches: Sequence[Convolution | None], group: int) -> list[Convolution]:
    known = [branch for branch in branches if branch]
    return aligned(known, group) if len(known) == len(branches) > 1 else []
