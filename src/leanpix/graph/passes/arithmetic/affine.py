"""`x * scale + shift` along one axis: what BatchNormalization and arithmetic with a constant both compute."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.values import attribute, constant, dims, is_op, rank

AFFINE_OPERATORS = ("BatchNormalization", "Mul", "Div", "Add", "Sub", "Neg")
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@dataclass(frozen=True)
class Affine:
    """Two float64 vectors as long as `axis`; or, where that is None, one number each for the whole tensor."""

    scale: np.ndarray
    shift: np.ndarray
    axis: int | None = None

    @staticmethod
    def of(scale: np.ndarray | float, shift: np.ndarray | float, axis: int | None) -> "Affine":
        """From numbers or vectors. What does not vary along `axis` does not depend on it."""
        scales, shifts = np.broadcast_arrays(*(np.asarray(part, np.float64).ravel() for part in (scale, shift)))
        if (scales == scales[0]).all() and (shifts == shifts[0]).all():
            return Affine(scales[:1], shifts[:1])
        return Affine(scales, shifts, axis)

    @property
    def scales(self) -> bool:
        """Whether it multiplies by anything but 1."""
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        """Whether it adds anything but 0."""
        return bool(self.shift.any())

    def along(self, axis: int) -> bool:
        """Whether it varies along no other axis."""
        return self.axis in (None, axis)

    def unshifted(self) -> "Affine":
        """The scale alone."""
        return Affine.of(self.scale, 0, self.axis)

    def then(self, other: "Affine") -> "Affine | None":
        """This and then `other`, unless they vary along different axes."""
        axis = other.axis if self.axis is None else self.axis
        if axis is not None and not other.along(axis):
            return None
        return Affine.of(self.scale * other.scale, self.shift * other.scale + other.shift, axis)

    def shape_for(self, x: ir.Value) -> tuple[int, ...]:
        """The shape that lays a vector along the axis of `x`."""
        return () if self.axis is None else tuple(-1 if axis == self.axis else 1 for axis in range(rank(x) or 0))

    def write(self, trial: Trial, x: ir.Value) -> ir.Value:
        """Apply it to `x`, with a Mul, an Add, both or neither."""
        shape = self.shape_for(x)
        if self.scales:
            x = trial.op("Mul", x, trial.weights(self.scale.reshape(shape), x))
        return trial.op("Add", x, trial.weights(self.shift.reshape(shape), x)) if self.shifts else x


IDENTITY = Affine.of(1, 0, None)


def is_float(value: ir.Value | None) -> bool:
    """Whether `value` has a known rank and holds float32 or float16."""
    return value is not None and value.dtype in _FLOATS and value.shape is not None


def read_affine(node: ir.Node | None) -> tuple[ir.Value, Affine] | None:
    """The tensor that `node` reads and what it does to it, if that is affine with finite constants."""
    if node is None or not is_op(node, *AFFINE_OPERATORS):
        return None
    side = int(len(node.inputs) == 2 and constant(node.inputs[0]) is not None)
    x = node.inputs[side]
    if x is None or not is_float(x):
        return None
    with np.errstate(all="ignore"):
        affine = _normalization(node) if node.op_type == "BatchNormalization" else _arithmetic(node, side)
    if affine is None or not (np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all()):
        return None
    return x, affine


def _normalization(node: ir.Node) -> Affine | None:
    # Before opset 14, asking for the statistics is what selects training.
    if attribute(node, "training_mode") or len(node.outputs) > 1:
        return None
    vectors = [array.astype(np.float64) for value in node.inputs[1:] if (array := constant(value)) is not None]
    if len(vectors) != 4 or any(vector.ndim != 1 or not vector.size for vector in vectors):
        return None
    gain, bias, mean, variance = vectors
    scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return Affine.of(scale, bias - mean * scale, 1)


def _arithmetic(node: ir.Node, side: int) -> Affine | None:
    if node.op_type == "Neg":
        return Affine.of(-1, 0, None)
    if node.attributes or (along := constant_along(node.inputs[1 - side], node.inputs[side])) is None:
        return None
    numbers, axis = along
    match node.op_type, side:
        case "Mul", _:
            return Affine.of(numbers, 0, axis)
        case "Add", _:
            return Affine.of(1, numbers, axis)
        case "Sub", 0:
            return Affine.of(1, -numbers, axis)
        case "Sub", 1:
            return Affine.of(-1, numbers, axis)
        case "Div", 0:
            return Affine.of(1 / numbers, 0, axis)
    return None


def constant_along(value: ir.Value | None, x: ir.Value | None) -> tuple[np.ndarray, int | None] | None:
    """A constant as a float64 vector and the axis of `x` that it lies along, unless it has several or enlarges `x`."""
    array, shape = constant(value), dims(x) or ()
    if array is None or not array.size or array.ndim > len(shape):
        return None
    long_axes = [axis for axis, size in enumerate(array.shape, len(shape) - array.ndim) if size != 1]
    if len(long_axes) > 1 or any(shape[axis] != array.size for axis in long_axes):
        return None
    return array.astype(np.float64).ravel(), next(iter(long_axes), None)
