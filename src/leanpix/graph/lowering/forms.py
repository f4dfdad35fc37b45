"""What a lowering is: a named way to compute one node's outputs from other operators.

A lowering knows what is exact and nothing about targets. It may use operators that need lowering in their turn.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder
from leanpix.graph.values import argument, constant, dims, fixed_dims, numpy_type, operand

Build = Callable[..., ir.Value | Sequence[ir.Value]]
NONE_KNOWN = "no exact replacement is known"


class Declined(Exception):
    """A lowering does not apply to this node. The message tells the user why."""


@dataclass(frozen=True, eq=False)
class Lowering:
    """`build(builder, node, *variant)` adds nodes and returns the new outputs, or raises `Declined`."""

    name: str
    op_types: tuple[str, ...]
    description: str
    build: Build
    variants: Sequence[tuple[Any, ...]]


def lowering(*op_types: str, into: str, variants: Sequence[tuple[Any, ...]] = ((),)) -> Callable[[Build], Lowering]:
    """Make a lowering, named as the function is. `into` ends the sentence "Resize lowered to ..."."""
    return lambda build: Lowering(build.__name__, op_types, into, build, variants)


def need(condition: object, otherwise: str = NONE_KNOWN) -> None:
    """Decline unless `condition` holds. A lowering for one special case gives no reason: it would only puzzle."""
    if not condition:
        raise Declined(otherwise)


def data(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the operator requires."""
    value = operand(node, index)
    assert value is not None
    return value


def known_shape(value: ir.Value) -> tuple[int, ...]:
    """The shape of `value`, which must be fixed."""
    shape = fixed_dims(value)
    if shape is None:
        raise Declined("its sizes are free: fix them with --shape")
    return shape


def known_rank(value: ir.Value) -> int:
    """The number of axes of `value`, which must be known."""
    shape = dims(value)
    if shape is None:
        raise Declined("the rank of its input is unknown")
    return len(shape)


def known_array(node: ir.Node, index: int) -> np.ndarray:
    """An input that must be a constant."""
    array = constant(operand(node, index))
    if array is None:
        raise Declined(f"its input {index} is computed at run time")
    return array


def known_argument(node: ir.Node, name: str, index: int, default: Any = ()) -> Any:
    """An attribute, or the input that later opsets made of it, which must be a constant."""
    setting = argument(node, name, index, default)
    need(setting is not None, f"its `{name}` is computed at run time")
    return setting


def image_channels(value: ir.Value) -> int:
    """The number of channels of `value`, which must be an NCHW tensor that has a fixed number of them."""
    shape = dims(value)
    if shape is None or len(shape) != 4 or not isinstance(shape[1], int):
        raise Declined("its input is no 4-axis tensor with a fixed number of channels")
    return shape[1]


def need_floats(value: ir.Value) -> None:
    """Decline unless `value` has an element type that runtimes convolve."""
    kind = numpy_type(value)
    need(kind in (np.float32, np.float16), f"it works on {kind} numbers, where only floats would give the same result")


def numbers_like(value: ir.Value, numbers: Any) -> np.ndarray:
    """`numbers` in the element type of `value`, which must be a float."""
    need_floats(value)
    return np.asarray(numbers, numpy_type(value))


def depthwise(
    builder: Builder, x: ir.Value, kernels: np.ndarray, op_type: str = "Conv", /, **settings: Any
) -> ir.Value:
    """Filter every channel of `x` with each of `kernels` [count, height, width]."""
    channels = image_channels(x)
    weights = numbers_like(x, np.tile(kernels[:, None], (channels, 1, 1, 1)))
    return builder.op(op_type, x, weights, group=channels, kernel_shape=list(kernels.shape[1:]), **settings)


def convolve(builder: Builder, x: ir.Value, weights: np.ndarray, bias: Any = None, **settings: Any) -> ir.Value:
    """A Conv with `weights` [outputs, inputs, height, width]; a matrix [outputs, inputs] makes it 1x1."""
    weights = numbers_like(x, weights if weights.ndim == 4 else weights[:, :, None, None])
    bias = None if bias is None else numbers_like(x, bias)
    return builder.op("Conv", x, weights, bias, kernel_shape=list(weights.shape[2:]), **settings)


def along(axis: int, rank: int, vector: np.ndarray) -> np.ndarray:
    """`vector`, shaped to broadcast along one axis of a tensor."""
    return np.reshape(vector, [-1 if place == axis else 1 for place in range(rank)])


def total(builder: Builder, terms: Sequence[ir.Value]) -> ir.Value:
    """The sum of `terms`, by Adds."""
    return functools.reduce(lambda left, right: builder.op("Add", left, right), terms)


def swapped(one: int, other: int, rank: int) -> list[int]:
    """The perm that trades two axes, and so undoes itself."""
    return [other if axis == one else one if axis == other else axis for axis in range(rank)]
