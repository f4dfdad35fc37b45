"""Normalizations that converters spell out in a dozen nodes, made one.

With m the mean of x and r = 1 / sqrt(variance + epsilon), exporters arrive at gain * (x - m) * r + offset by many
routes. So what follows the Sqrt is not matched but worked out, as a sum of products of x, m and r.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.context import Context
from leanpix.graph.rules import rule
from leanpix.graph.symbols import product, reshape_target
from leanpix.graph.values import argument, attribute, constant, dims, is_op, producer, sole_consumer

Terms = dict[str, np.ndarray]
"""A sum of products: {"rx": g, "mr": -g, "": b} is g r x - g m r + b."""
_Result = tuple[ir.Value, np.ndarray, np.ndarray]
_LAYER_NORMALIZATION_SINCE = 17
_MOST_STEPS = 10


class _Mean(NamedTuple):
    of: ir.Value
    axes: tuple[int, ...]


def _number(value: ir.Value | None) -> float | None:
    """The one number that a constant has everywhere."""
    array = constant(value)
    return float(array.flat[0]) if array is not None and array.size and (array == array.flat[0]).all() else None


def _mean(value: ir.Value | None) -> _Mean | None:
    """`value` as a mean that keeps its axes: a ReduceMean, a GlobalAveragePool, or a ReduceSum and a division."""
    divide = producer(value, "Div", "Mul")
    node = producer(divide.inputs[0], "ReduceSum") if divide else producer(value, "ReduceMean", "GlobalAveragePool")
    x = None if node is None else node.inputs[0]
    if node is None or x is None or not (sizes := dims(x)) or not attribute(node, "keepdims", 1):
        return None
    listed = range(2, len(sizes)) if node.op_type == "GlobalAveragePool" else argument(node, "axes", 1)
    axes = tuple(sorted(axis % len(sizes) for axis in listed or ()))
    if divide is not None:
        count = np.prod([size if isinstance(size := sizes[axis], int) else np.nan for axis in axes])
        wanted = np.float32(count if divide.op_type == "Div" else 1 / count)
        if _number(divide.inputs[1]) != wanted or dims(value) != dims(node.outputs[0]):
            return None
    return _Mean(x, axes) if axes else None


def _squared(value: ir.Value | None) -> ir.Value | None:
    node = producer(value, "Mul", "Pow")
    if node is None:
        return None
    first, second = node.inputs
    return first if (first is second if node.op_type == "Mul" else _number(second) == 2) else None


def _centred(variance: ir.Value | None) -> tuple[ir.Node, tuple[int, ...]] | None:
    """The node x - m whose mean square `variance` is, and the axes of both means."""
    if (floor := producer(variance, "Max")) and len(floor.inputs) == 2 and _number(floor.inputs[1]) == 0:
        variance = floor.inputs[0]
    # Keras takes off the square of the mean of x - m, which is 0.
    correction = producer(variance, "Sub")
    mean_square = _mean(correction.inputs[0] if correction else variance)
    centre = producer(_squared(mean_square.of), "Sub") if mean_square else None
    if mean_square is None or centre is None or _mean(centre.inputs[1]) != (centre.inputs[0], mean_square.axes):
        return None
    if correction and _mean(_squared(correction.inputs[1])) != (centre.outputs[0], mean_square.axes):
        return None
    return centre, mean_square.axes


def _combine(node: ir.Node, known: dict[ir.Value | None, Terms], root: ir.Value) -> Terms | None:
    """The terms of the output of `node`, if all its inputs are known or constant. Dividing by `root` gives r."""
    if is_op(node, "Reciprocal", "Div") and node.inputs[-1] is root:
        operands, multiply = [*node.inputs[:-1], None], True
    elif is_op(node, "Add", "Mul", "Sub"):
        operands, multiply = list(node.inputs), node.op_type == "Mul"
    else:
        return None
    parts = []
    for value in operands:
        array = constant(value)
        if array is None and value not in known:
            return None
        parts.append(known[value] if array is None else {"": array.astype(float)})
    if len(parts) == 1:
        return parts[0]
    terms: Terms = defaultdict(lambda: np.zeros(()))
    for name, factor in parts[0].items():
        for other, second in parts[1].items() if multiply else [("", np.ones(()))]:
            both = "".join(sorted(name + other))
            terms[both] = terms[both] + factor * second
    for name, factor in () if multiply else parts[1].items():
        terms[name] = terms[name] + (factor if node.op_type == "Add" else -factor)
    return dict(terms)


def _result(root: ir.Value, centre: ir.Node) -> _Result | None:
    """The last tensor after `root` that is the normalized x times a gain plus an offset, with those two."""
    one = np.ones(())
    known: dict[ir.Value | None, Terms] = {None: {"r": one}, centre.outputs[0]: {"x": one, "m": -one}}
    known |= {centre.inputs[0]: {"x": one}, centre.inputs[1]: {"m": one}}
    found, reached = None, [root]
    for value in reached:
        for node in value.consumers() if len(reached) <= _MOST_STEPS and value.graph is root.graph else ():
            output = node.outputs[0]
            if output in known or node.graph is not root.graph or (terms := _combine(node, known, root)) is None:
                continue
            known[output] = terms
            reached.append(output)
            normalized = set(terms) - {""} == {"mr", "rx"} and not (terms["mr"] + terms["rx"]).any()
            if normalized and dims(output) == dims(centre.inputs[0]):
                found = output, terms["rx"], terms.get("", np.zeros(()))
                if output.is_graph_output() or len(output.uses()) > 1:
                    return found
    return found


def _along(array: np.ndarray, shape: list) -> np.ndarray | None:
    """`array` spread to `shape`, which has a 1 wherever it may not vary."""
    if not all(isinstance(size, int) for size in shape):
        return None
    sizes = (1,) * (len(shape) - array.ndim) + array.shape
    fits = all(size in (1, wanted) for size, wanted in zip(sizes, shape, strict=True))
    return np.broadcast_to(array, shape).astype(np.float32) if fits else None


@rule("Sqrt")
def join_normalization(context: Context, node: ir.Node) -> bool:
    """gain * (x - mean) / sqrt(variance + epsilon) + offset -> InstanceNormalization or LayerNormalization.

    Left alone: other axes than all the spatial or all the last ones, a single element, and anything but float32.
    """
    shift = producer(node.inputs[0], "Add")
    if shift is None or node.outputs[0].dtype != ir.DataType.FLOAT:
        return False
    variance, addend = shift.inputs if constant(shift.inputs[0]) is None else reversed(shift.inputs)
    epsilon, centred = _number(addend), _centred(variance)
    if epsilon is None or centred is None or dims(variance) != dims(node.outputs[0]):
        return False
    centre, axes = centred
    x, found = centre.inputs[0], _result(node.outputs[0], centre)
    sizes = list(dims(x) or ())
    if x is None or found is None or axes != tuple(range(axes[0], len(sizes))) or set(sizes[axes[0] :]) == {1}:
        return False
    result, gain, offset = found
    forms = {
        "InstanceNormalization": [1, *sizes[1:2], *[1] * len(axes)] if axes[0] == 2 else None,
        "LayerNormalization": [1] * axes[0] + sizes[axes[0] :] if _has_layer_normalization(context) else None,
    }
    for op_type, shape in forms.items():
        if shape is None or op_type in context.options.avoid:
            continue
        gains, offsets = _along(gain, shape), _along(offset, shape)
        if gains is not None and offsets is not None:
            layer = op_type == "LayerNormalization"
            weights = (array.reshape(array.shape[axes[0] :] if layer else (-1,)) for array in (gains, offsets))
            joined = Builder(context, node).op(op_type, x, *weights, epsilon=epsilon, axis=axes[0] if layer else None)
            context.replace(result, joined)
            return context.did(f"spelt-out norms made {op_type}")
    return gain.size == offset.size == 1 and _normalize_rows(Builder(context, node), x, axes[0], found, epsilon)


def _normalize_rows(builder: Builder, x: ir.Value, axis: int, found: _Result, epsilon: float) -> bool:
    """Before LayerNormalization, each row can be an instance. Runtimes fuse only norms with a gain for each column."""
    sizes, context = dims(x) or (), builder.context
    length = product(sizes[axis:])
    if not isinstance(length, int) or context.options.avoid & {"InstanceNormalization", "Reshape"}:
        return False
    result, gain, offset = found
    weights = (array.astype(np.float32).reshape(1) for array in (gain, offset))
    rows = builder.op("InstanceNormalization", builder.reshape(x, [-1, 1, length]), *weights, epsilon=epsilon)
    target = reshape_target(None, sizes)
    context.replace(
        result, builder.reshape(rows, target) if target else builder.op("Reshape", rows, builder.op("Shape", x))
    )
    return context.did("spelt-out norms made InstanceNormalization")


def _has_layer_normalization(context: Context) -> bool:
    return min(context.opset, context.options.opset or context.opset) >= _LAYER_NORMALIZATION_SINCE


@rule("Reshape")
def unfold_row_normalization(context: Context, node: ir.Node) -> bool:
    """Keras's LayerNormalization makes each row a channel, for a BatchNormalization. Spelt out, it has no layout."""
    norm = producer(node.inputs[0], "BatchNormalization")
    rows = None if norm is None or len(norm.outputs) > 1 else producer(norm.inputs[0], "Reshape")
    if norm is None or rows is None or not sole_consumer(node.inputs[0]) or attribute(norm, "training_mode"):
        return False
    x, flat, sizes = rows.inputs[0], dims(rows.outputs[0]) or (), dims(node.outputs[0])
    if x is None or x.dtype != ir.DataType.FLOAT or not sizes or dims(x) != sizes:
        return False
    if (*flat[:1], *flat[2:]) != (1, sizes[-1], 1) or not _standardizes(norm, sizes[-1]):
        return False
    builder = Builder(context, node)
    context.replace(node.outputs[0], standardized(builder, x, [-1], attribute(norm, "epsilon", 1e-5)))
    return context.did("BatchNormalizations of rows spelt as plain norms")


def _standardizes(norm: ir.Node, count: int | str) -> bool:
    """Whether its statistics are those of its own input, `count` elements each, and it neither scales nor shifts."""
    x, gain, offset, mean, variance = norm.inputs
    gain, offset = (fill.inputs[0] if (fill := producer(value, "Expand")) else value for value in (gain, offset))
    squeeze, divide = producer(mean, "Reshape", "Squeeze"), producer(variance, "Div")
    total = divide and producer(divide.inputs[0], "ReduceSumSquare")
    centre = total and producer(total.inputs[0], "Sub")
    if not (squeeze and divide and total and centre) or tuple(centre.inputs) != (x, squeeze.inputs[0]):
        return False
    numbers = _number(gain), _number(offset), _number(divide.inputs[1])
    summed = argument(total, "axes", 1)
    return numbers == (1, 0, count) and _mean(squeeze.inputs[0]) == (x, (0, 2, 3)) and summed == [0, 2, 3]


def standardized(builder: Builder, x: ir.Value, axes: list[int], epsilon: float) -> ir.Value:
    """(x - mean) / sqrt(variance + epsilon), in float32."""
    centred = builder.op("Sub", x, builder.reduce("ReduceMean", x, axes))
    variance = builder.reduce("ReduceMean", builder.op("Mul", centred, centred), axes)
    return builder.op("Div", centred, builder.op("Sqrt", builder.op("Add", variance, np.float32(epsilon))))
