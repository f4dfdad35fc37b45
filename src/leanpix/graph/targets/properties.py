"""What a target file can ask about a node: any of its ONNX attributes, or one of the properties here.

A property is a number, a word, a truth value or a list of those. It is None where it does not apply or is not known.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import Declined
from leanpix.graph.lowering.geometry import axes_of, pads_of, steps_of, window_pads
from leanpix.graph.lowering.resampling import RESIZES, Resampling, read_resize, sizes_input
from leanpix.graph.passes.arithmetic.affine import read_affine
from leanpix.graph.values import argument, attribute, constant, dims, numpy_type, operand, rank

_WINDOWED = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool")


def _size(value: ir.Value | None, part: slice) -> int | None:
    """The product of some sizes of `value`."""
    sizes = dims(value)
    if sizes is None or not all(isinstance(size, int) for size in sizes[part]):
        return None
    return math.prod(int(size) for size in sizes[part])


class Properties:
    """One node, as a target file sees it. "Input" is the first input that is no constant, and "output" the first."""

    def __init__(self, context: Context, node: ir.Node) -> None:
        self._context, self._node = context, node
        self.through: Collection[str] = ()
        variables = [node.inputs[index] for index in self.variable_inputs]
        self._x, self._y = next(iter(variables), operand(node, 0)), node.outputs[0]

    def __getitem__(self, name: str) -> Any:
        if name in NAMES and (found := getattr(self, name)) is not None:
            return found
        if self._resize is not None and hasattr(self._resize.sampling, name):
            return getattr(self._resize.sampling, name)
        found = attribute(self._node, name)
        return self._default(name) if found is None else found

    def _default(self, name: str) -> Any:
        with suppress(onnx.defs.SchemaError, KeyError):
            default = onnx.defs.get_schema(self._node.op_type, self._context.opset).attributes[name].default_value
            value = onnx.helper.get_attribute_value(default) if default.type else None
            return value.decode() if isinstance(value, bytes) else value
        return None

    @property
    def opset(self) -> int:
        """The model's opset."""
        return self._context.opset

    @property
    def rank(self) -> int | None:
        """The number of axes of the input."""
        return rank(self._x)

    @property
    def type(self) -> str | None:
        """The element type of the input, such as "float32"."""
        return None if (kind := numpy_type(self._x)) is None else kind.name

    @property
    def fixed(self) -> bool:
        """Whether all sizes of the input are fixed."""
        return _size(self._x, slice(None)) is not None

    @property
    def batch(self) -> int | None:
        """The size of the input's axis 0."""
        return _size(self._x, slice(1))

    @property
    def channels(self) -> int | None:
        """The size of the input's axis 1."""
        return _size(self._x, slice(1, 2))

    @property
    def pixels(self) -> int | None:
        """The product of the input's sizes from axis 2 on."""
        return _size(self._x, slice(2, None))

    @property
    def rows(self) -> int | None:
        """The product of all the input's sizes but the last."""
        return _size(self._x, slice(-1))

    @property
    def width(self) -> int | None:
        """The size of the input's last axis."""
        return _size(self._x, slice(-1, None))

    @property
    def out_rank(self) -> int | None:
        """The number of axes of the output."""
        return rank(self._y)

    @property
    def out_channels(self) -> int | None:
        """The size of the output's axis 1."""
        return _size(self._y, slice(1, 2))

    @property
    def out_pixels(self) -> int | None:
        """The product of the output's sizes from axis 2 on."""
        return _size(self._y, slice(2, None))

    @property
    def out_width(self) -> int | None:
        """The size of the output's last axis."""
        return _size(self._y, slice(-1, None))

    @property
    def sizes(self) -> list[int]:
        """Every fixed size of the input and the output."""
        return [size for value in (self._x, self._y) for size in dims(value) or () if isinstance(size, int)]

    @property
    def variable_inputs(self) -> list[int]:
        """The positions of the inputs that are not constants."""
        inputs = self._node.inputs
        return [index for index, value in enumerate(inputs) if value is not None and not _is_fixed(value)]

    @property
    def operands(self) -> int:
        """The number of inputs."""
        return len(self._node.inputs)

    @property
    def has_constant(self) -> bool:
        """Whether one of the first two inputs is a constant."""
        return any(_is_fixed(value) for value in self._node.inputs[:2] if value is not None)

    @property
    def written(self) -> list[str]:
        """The attributes that the file spells out."""
        return list(self._node.attributes)

    @property
    def axes(self) -> list[int] | None:
        """The axes that it reduces, cuts, joins, pads or resizes, counted from 0."""
        if self._node.op_type in RESIZES:
            return None if self._resize is None else [stretch.axis for stretch in self._resize.axes]
        return self._or_none(axes_of)

    @property
    def axes_from_end(self) -> list[int] | None:
        """The same, with -1 for the last."""
        return None if self.axes is None else [axis - (rank(operand(self._node, 0)) or 0) for axis in self.axes]

    @property
    def axis_sizes(self) -> list[int] | None:
        """The fixed sizes of the input along those axes."""
        sizes = dict(enumerate(dims(operand(self._node, 0)) or ()))
        return self.axes and [size for axis in self.axes if isinstance(size := sizes.get(axis), int)]

    @property
    def plain_axes(self) -> bool:
        """Whether a reduction's axes are written in order, and none as a negative number."""
        return argument(self._node, "axes", 1) == self.axes

    @property
    def axis_count(self) -> int | None:
        """How many those are."""
        return None if self.axes is None else len(self.axes)

    @property
    def perm(self) -> str | None:
        """A Transpose's order as text, such as "0,2,3,1"."""
        order = attribute(self._node, "perm", range(self.rank or 0)[::-1])
        return ",".join(map(str, order)) if self._node.op_type == "Transpose" else None

    @property
    def steps(self) -> list[int] | None:
        """A Slice's steps."""
        return self._or_none(steps_of) if self._node.op_type == "Slice" else None

    @property
    def even_split(self) -> bool | None:
        """Whether all outputs have one shape."""
        return len({dims(value) for value in self._node.outputs}) == 1

    @property
    def pads(self) -> list[int] | None:
        """What a Pad, a convolution or a pooling adds at each end, with `auto_pad` worked out."""
        return self._or_none(window_pads if self._node.op_type in _WINDOWED else pads_of)

    @property
    def value(self) -> float | None:
        """What a Pad fills with."""
        return _scalar(argument(self._node, "value", 2, 0)) if self._node.op_type == "Pad" else None

    @property
    def bounds(self) -> str | None:
        """Whether a Clip's range holds zero: "around zero", or else "off zero"."""
        low, high = (_scalar(argument(self._node, *place)) for place in (("min", 1, -1), ("max", 2, 1)))
        return None if low is None or high is None else "around zero" if low <= 0 < high else "off zero"

    @property
    def exponent(self) -> float | None:
        """A Pow's constant exponent."""
        return _scalar(constant(operand(self._node, 1)))

    @property
    def broadcast(self) -> list[str] | None:
        """For each input smaller than the output: "scalar", "channel" (1xCx1x1), "pixel" (1x1xHxW) or "other"."""
        whole, shapes = dims(self._y), [dims(value) for value in self._node.inputs]
        if whole is None or None in shapes:
            return None
        padded = ((1,) * (len(whole) - len(shape)) + shape for shape in shapes if shape is not None)
        return [_broadcast(shape, whole) for shape in padded if shape != whole]

    @property
    def kernel(self) -> list[int] | None:
        """The size of a convolution's or a pooling's window, by axis."""
        weights = dims(operand(self._node, 1)) or ()
        return attribute(self._node, "kernel_shape") or [size for size in weights[2:] if isinstance(size, int)] or None

    @property
    def strides(self) -> list[int] | None:
        """By axis, with the default filled in."""
        return attribute(self._node, "strides", [1] * len(self.kernel or ()))

    @property
    def dilations(self) -> list[int] | None:
        """By axis, with the default filled in."""
        return attribute(self._node, "dilations", [1] * len(self.kernel or ()))

    @property
    def square(self) -> bool | None:
        """Whether strides, or a Resize's factors, are the same along height and width."""
        values = self.factors if self._node.op_type in RESIZES else self.strides
        return None if values is None else len(set(values)) <= 1

    @property
    def widening(self) -> bool | None:
        """Whether a Resize's factors, or strides and dilations, are no larger along the height than the width."""
        lists = [self.factors] if self._node.op_type in RESIZES else [self.strides, self.dilations]
        return all(values == sorted(values) for values in lists if values)

    @property
    def kernel_volume(self) -> int | None:
        """How many weights a Conv has for one output channel."""
        return _size(operand(self._node, 1), slice(1, None))

    @property
    def grouping(self) -> str | None:
        """A convolution is "dense", "depthwise", "multiplier" (depthwise with more outputs) or "grouped"."""
        group = attribute(self._node, "group", 1)
        if group == 1 or group != self.channels:
            return "dense" if group == 1 else "grouped"
        return "depthwise" if group == self.out_channels else "multiplier"

    @property
    def pads_in_strides(self) -> list[float] | None:
        """Each pad of a ConvTranspose, as a share of kernel / stride."""
        return self._pads_against(lambda kernel, stride: kernel / stride)

    @property
    def pads_in_halves(self) -> list[float] | None:
        """Each pad, as a share of (kernel - 1) / 2."""
        return self._pads_against(lambda kernel, _: (kernel - 1) / 2)

    def _pads_against(self, limit: Callable[[int, int], float]) -> list[float] | None:
        if not (self.pads and self.kernel and self.strides):
            return None
        limits = 2 * list(map(limit, self.kernel, self.strides))
        return [pad / (most or 1e-9) for pad, most in zip(self.pads, limits, strict=True)]

    @property
    def factors(self) -> list[float] | None:
        """How many times longer a Resize makes each axis from 2 on."""
        if self._resize is None or not all(stretch.factor for stretch in self._resize.axes):
            return None
        changed = {stretch.axis: stretch.factor or 1 for stretch in self._resize.axes}
        return [changed.get(axis, 1) for axis in range(2, self._resize.rank)]

    @property
    def ratios(self) -> list[float] | None:
        """Larger size / smaller size for each resized axis. With align_corners, each size counts one less."""
        if self._resize is None or self.factors is None:
            return None
        corners = self._resize.sampling.coordinate_transformation_mode == "align_corners"
        factors = [
            (stretch.sizes[1] - 1) / (stretch.size_in - 1) or 1
            if corners and stretch.size_in is not None and stretch.size_in > 1
            else (1 if corners and stretch.size_in else stretch.factor or 1)
            for stretch in self._resize.axes
        ]
        return [float(np.float32(max(factor, 1 / factor))) for factor in factors]

    @property
    def repeats(self) -> bool | None:
        """Whether a Resize only repeats each pixel a whole number of times."""
        return None if self._resize is None else self._resize.repeats is not None

    @property
    def by_sizes(self) -> bool:
        """Whether a Resize is given `sizes`, not `scales`."""
        return sizes_input(self._node) is not None

    @property
    def exact_scales(self) -> bool | None:
        """Whether a Resize's scales are just output / input, with no pixel lost to rounding."""
        if self._resize is None:
            return None
        fixed = [stretch for stretch in self._resize.axes if stretch.size_in]
        return all(
            math.isclose(part.factor or 0, replace(part, scale=None).factor or 0, rel_tol=1e-6) for part in fixed
        )

    @property
    def follows(self) -> list[str]:
        """The operators that make its inputs, or "input", past those in the limit's `through`."""
        return self._neighbours(_makers)

    @property
    def feeds(self) -> list[str]:
        """The operators that read its outputs, or "output", past those in the limit's `through`."""
        return self._neighbours(_readers)

    def _neighbours(self, step: Callable[[ir.Node], Iterator[ir.Node | str]]) -> list[str]:
        found, pending, seen = set[str](), [self._node], set[ir.Node]()
        while pending:
            for other in step(pending.pop()):
                if isinstance(other, str) or other.op_type not in ("Identity", *self.through):
                    found.add(other if isinstance(other, str) else _kind(other))
                elif other not in seen:
                    seen.add(other)
                    pending.append(other)
        return sorted(found)

    @cached_property
    def _resize(self) -> Resampling | None:
        return self._or_none(read_resize) if self._node.op_type in RESIZES else None

    def _or_none(self, read: Callable[[Context, ir.Node], Any]) -> Any:
        with suppress(Declined):
            return read(self._context, self._node)
        return None


NAMES = {name: member.__doc__ for name, member in vars(Properties).items() if isinstance(member, property)}
WORDS: dict[str, tuple[str, ...]] = {
    "bounds": ("around zero", "off zero"),
    "broadcast": ("scalar", "channel", "pixel", "other"),
    "grouping": ("dense", "depthwise", "multiplier", "grouped"),
    **dict.fromkeys(("feeds", "follows", "perm", "type", "written"), ()),
}
"""The properties that are text, with their values where those are few."""
ABOUT_NEIGHBOURS = frozenset({"follows", "feeds"})


def _is_fixed(value: ir.Value) -> bool:
    """A constant, or quantized weights."""
    maker = value.producer()
    if maker is not None and maker.op_type == "DequantizeLinear" and maker.inputs[0] is not None:
        value = maker.inputs[0]
    return value.const_value is not None and not value.is_graph_input()


def _scalar(numbers: Any) -> float | None:
    return float(np.ravel(numbers)[0]) if numbers is not None and np.size(numbers) == 1 else None


def _broadcast(shape: tuple[int | str, ...], whole: tuple[int | str, ...]) -> str:
    if set(shape) <= {1}:
        return "scalar"
    if set(shape[2:]) <= {1}:
        return "channel"
    return "pixel" if shape[1] == 1 and shape[2:] == whole[2:] else "other"


def _kind(node: ir.Node) -> str:
    """The operator, but "Scale" for a Mul or Div by a constant for each channel, which compilers make a Conv."""
    found = read_affine(node) if node.op_type in ("Mul", "Div") else None
    return "Scale" if found is not None and found[1].axis in (None, 1) else node.op_type


def _makers(node: ir.Node) -> Iterator[ir.Node | str]:
    return (value.producer() or "input" for value in node.inputs if value is not None and not _is_fixed(value))


def _readers(node: ir.Node) -> Iterator[ir.Node | str]:
    for value in node.outputs:
        yield from value.consumers()
        if value.is_graph_output():
            yield "output"
