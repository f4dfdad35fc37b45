"""A Conv with constant weights as plain data, and the algebra on it: scaling, chaining, adding and regrouping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.passes.arithmetic.affine import Affine, is_float
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.values import attribute, constant, dims, is_op, operand


@dataclass(frozen=True)
class Convolution:
    """`weight` is [outputs, inputs / group, *kernel] and `bias` [outputs]; the rest go by spatial axis."""

    weight: np.ndarray
    bias: np.ndarray
    group: int
    strides: np.ndarray
    dilations: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @staticmethod
    def per_channel(affine: Affine, channels: int, spatial_axes: int) -> "Convolution":
        """The depthwise 1x1 Conv that applies `affine`."""
        scale, shift = (np.broadcast_to(vector, channels) for vector in (affine.scale, affine.shift))
        ones = np.ones(spatial_axes, int)
        return Convolution(scale.reshape(-1, 1, *ones), shift, channels, ones, ones, 0 * ones, 0 * ones)

    @property
    def inputs(self) -> int:
        """The number of channels read."""
        return self.weight.shape[1] * self.group

    @property
    def outputs(self) -> int:
        """The number of channels written."""
        return self.weight.shape[0]

    @property
    def kernel(self) -> tuple[int, ...]:
        """The number of taps along each axis."""
        return self.weight.shape[2:]

    @property
    def extent(self) -> np.ndarray:
        """How many pixels the taps span along each axis."""
        return (np.array(self.kernel) - 1) * self.dilations + 1

    @property
    def padded(self) -> bool:
        """Whether it reads zeros beyond the border."""
        return bool(self.before.any() or self.after.any())

    @property
    def pointwise(self) -> bool:
        """Whether each pixel of the result depends on that same pixel alone."""
        return math.prod(self.kernel) == 1 and not self.padded and bool((self.strides == 1).all())

    def write(self, trial: Trial, x: ir.Value) -> ir.Value:
        """Apply it to `x`."""
        return trial.op(
            "Conv",
            x,
            trial.weights(self.weight, x),
            trial.weights(self.bias, x) if self.bias.any() else None,
            kernel_shape=list(self.kernel),
            group=self.group,
            strides=self.strides.tolist(),
            dilations=self.dilations.tolist(),
            pads=[*self.before.tolist(), *self.after.tolist()],
        )

    def regrouped(self, group: int) -> "Convolution":
        """The same with fewer groups, a divisor of its own, and zeros between the channels that do not meet."""
        if group == self.group:
            return self
        merged = self.group // group
        blocks = self.weight.reshape(group, merged, self.outputs // self.group, *self.weight.shape[1:])
        wide = np.zeros((*blocks.shape[:3], merged, *blocks.shape[3:]), blocks.dtype)
        for block in range(merged):
            wide[:, block, :, block] = blocks[:, block]
        return replace(self, weight=wide.reshape(self.outputs, -1, *self.kernel), group=group)

    def reading(self, start: int, stop: int) -> "Convolution":
        """The part that reads these input channels. With groups they must be whole groups; without, parts add up."""
        if self.group == 1:
            return replace(self, weight=self.weight[:, start:stop], bias=self.bias * (start == 0))
        rows = slice(start * self.outputs // self.inputs, stop * self.outputs // self.inputs)
        return replace(
            self, weight=self.weight[rows], bias=self.bias[rows], group=(stop - start) // self.weight.shape[1]
        )

    def compact(self) -> "Convolution":
        """The same without taps that are zero in every channel, as far as dilations and padding can say so."""
        used = np.asarray(self.weight.any(axis=(0, 1)))
        if used.all() or not used.any():
            return self
        keep, dilations, before, after = [], self.dilations.copy(), self.before.copy(), self.after.copy()
        for axis, size in enumerate(self.kernel):
            taps = np.flatnonzero(np.moveaxis(used, axis, 0).reshape(size, -1).any(axis=1))
            # An outer tap goes with as much padding, so that the result keeps its size.
            first = min(taps[0], before[axis] // dilations[axis])
            last = max(taps[-1], size - 1 - after[axis] // dilations[axis])
            step = math.gcd(*(taps - first), last - first) or 1
            before[axis] -= first * dilations[axis]
            after[axis] -= (size - 1 - last) * dilations[axis]
            dilations[axis] = dilations[axis] * step if last > first else 1
            keep.append(slice(first, last + 1, step))
        return replace(self, weight=self.weight[:, :, *keep], dilations=dilations, before=before, after=after)

    def then(self, second: "Convolution") -> "Convolution | None":
        """One Conv for both, unless the second pads with zeros where the first would give something else."""
        if second.padded and (not self.pointwise or self.bias.any()):
            return None
        group = math.gcd(self.group, second.group)
        inner, outer = self.regrouped(group), second.regrouped(group)
        spacing = outer.dilations * inner.strides
        extent = inner.extent + (outer.extent - 1) * inner.strides
        weight = np.zeros((outer.outputs, inner.weight.shape[1], *extent))
        columns = inner.weight.reshape(group, inner.outputs // group, -1).astype(np.float64)
        for tap in np.ndindex(outer.kernel):
            rows = outer.weight[:, :, *tap].reshape(group, outer.outputs // group, -1)
            inner.taps_in(weight, tap * spacing)[...] += (rows @ columns).reshape(outer.outputs, -1, *inner.kernel)
        bias = outer.bias + response(outer.weight, group, inner.bias)
        pads = inner.before + outer.before, inner.after + outer.after
        return Convolution(weight, bias, group, inner.strides * outer.strides, np.ones_like(extent), *pads).compact()

    def taps_in(self, weight: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """The view of a wider, undilated kernel that this one's taps fall on when it starts at `origin`."""
        return weight[:, :, *map(slice, origin, origin + self.extent, self.dilations)]


def aligned(parts: Sequence[Convolution], group: int) -> list[Convolution]:
    """All with one kernel size, padding and number of groups; or none, unless their results always have one size."""
    growth = [part.before + part.after - part.extent for part in parts]
    if (np.array(growth) != growth[0]).any() or any((part.strides != parts[0].strides).any() for part in parts):
        return []
    before = np.max([part.before for part in parts], axis=0)
    extent = np.max([before - part.before + part.extent for part in parts], axis=0)
    geometry = {"dilations": np.ones_like(extent), "before": before, "after": growth[0] + extent - before}
    widened = []
    for part in (part.regrouped(group) for part in parts):
        weight = np.zeros((*part.weight.shape[:2], *extent))
        part.taps_in(weight, before - part.before)[...] = part.weight
        widened.append(replace(part, weight=weight, **geometry))
    return widened


def response(weight: np.ndarray, group: int, level: np.ndarray) -> np.ndarray:
    """What a Conv's weights give for an endless picture that has one flat `level` in each channel."""
    sums = weight.reshape(group, len(weight) // group, weight.shape[1], -1).sum(axis=-1, dtype=np.float64)
    return (sums @ np.broadcast_to(level, group * weight.shape[1]).reshape(group, -1, 1)).ravel()


def read_weights(node: ir.Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights and bias of a Conv or ConvTranspose, if they are constants. A missing bias is zeros."""
    weight, bias = constant(node.inputs[1]), constant(operand(node, 2))
    if weight is None or not weight.size or not is_float(node.inputs[0]):
        return None
    if operand(node, 2) is None:
        channels = len(weight) if node.op_type == "Conv" else weight.shape[1] * attribute(node, "group", 1)
        bias = np.zeros(channels, weight.dtype)
    return None if bias is None else (weight, bias)


def read_convolution(node: ir.Node | None) -> tuple[ir.Value, Convolution] | None:
    """The tensor that a Conv reads and what it does to it, if its weights and its padding are known."""
    if node is None or not is_op(node, "Conv") or (x := node.inputs[0]) is None or not (found := read_weights(node)):
        return None
    count = found[0].ndim - 2
    strides, dilations = (np.array(attribute(node, name) or [1] * count) for name in ("strides", "dilations"))
    pads = np.array(attribute(node, "pads") or [0] * 2 * count)
    convolution = Convolution(*found, attribute(node, "group", 1), strides, dilations, pads[:count], pads[count:])
    automatic = attribute(node, "auto_pad", "NOTSET")
    if not automatic.startswith("SAME"):
        return x, convolution
    sizes = [1 if stride == 1 else size for size, stride in zip((dims(x) or ())[2:], strides, strict=True)]
    if not all(isinstance(size, int) for size in sizes):
        return None
    total = convolution.extent - 1 - (np.array(sizes) - 1) % strides
    if (total < 0).any():
        return None
    before = (total + (automatic == "SAME_LOWER")) // 2
    return x, replace(convolution, before=before, after=total - before)
