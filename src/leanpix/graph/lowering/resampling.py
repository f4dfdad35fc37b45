"""Resize and Upsample nodes of every opset, read into one form and written back from it."""

import functools
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import Builder, integers
from leanpix.graph.context import Context
from leanpix.graph.lowering import weights
from leanpix.graph.lowering.forms import Declined, data, known_argument, known_rank, need
from leanpix.graph.lowering.weights import Border, Periodic, Sampling, Taps
from leanpix.graph.values import Dim, attribute, constant, dims, operand

RESIZES = ("Resize", "Upsample")
REPETITION = Sampling("nearest", "asymmetric", "floor")
_NOT_PERIODIC = "its weights change from pixel to pixel"
# A free axis is tried at every size that is all border, and at one where float32 coordinates start to stray.
_LARGE_SIZE = 2053


@dataclass(frozen=True)
class Stretch:
    """What a Resize does along one axis. A size is None where it is free, and `scale` where it follows from them."""

    axis: int
    sampling: Sampling
    size_in: int | None
    size_out: int | None
    scale: float | None
    roi: tuple[float, float] = (0, 1)

    @property
    def sizes(self) -> tuple[int, int]:
        """Both sizes, which must be fixed."""
        if self.size_in is None or self.size_out is None:
            raise Declined(f"{_NOT_PERIODIC}, and the size is free: fix it with --shape")
        return self.size_in, self.size_out

    @property
    def factor(self) -> float | None:
        """How many times longer the axis gets, if that is known."""
        return self.scale or (self.size_out / self.size_in if self.size_in and self.size_out else None)

    @property
    def taps(self) -> Taps:
        """The weights, at the fixed sizes."""
        return weights.taps(self.sampling, *self.sizes, self.scale, self.roi)

    def periodic(self, border: Border = "edge") -> Periodic | None:
        """A short filter that gives the same result at every pixel, and at every size if that is free."""
        return _periodic(self, border)

    @property
    def repeats(self) -> int | None:
        """How often each pixel is repeated, if that is all that happens."""
        found = self.periodic()
        if found is None or found.down != 1 or found.kernel.shape[1] != 1:
            return None
        return found.up if self.size_in is None or self.size_out == found.up * self.size_in else None

    def same_as(self, other: "Stretch") -> bool:
        """Whether `other` has the same weights."""
        if self.size_in is not None:
            return self.sizes == other.sizes and weights.same_taps(self.taps, other.taps)
        return self.scale is not None and all(self.at(size).same_as(other.at(size)) for size in self.trial_sizes())

    def at(self, size: int) -> "Stretch":
        """This free axis, fixed at `size`."""
        assert self.scale is not None
        return replace(self, size_in=size, size_out=scaled(size, self.scale))

    def trial_sizes(self) -> list[int]:
        """Sizes that stand for all those of a free axis."""
        assert self.scale is not None
        small = range(1, 8 + 5 * Fraction(self.scale).limit_denominator(64).denominator)
        return [size for size in (*small, _LARGE_SIZE) if scaled(size, self.scale)]

    @property
    def may_shrink_to_a_point(self) -> bool:
        """Whether a free axis can meet PyTorch's special case, where a single output pixel is the first input pixel."""
        special = self.sampling.coordinate_transformation_mode == "pytorch_half_pixel"
        return special and not self.sampling.antialias and self.size_in is None and (self.scale or 0) < 1


@dataclass(frozen=True)
class Resampling:
    """A Resize node: its input, and the axes that it changes."""

    x: ir.Value
    rank: int
    sampling: Sampling
    axes: tuple[Stretch, ...]
    extrapolation_value: float = 0.0

    @property
    def repeats(self) -> dict[int, int] | None:
        """The factor of each changed axis, if pixels are only repeated."""
        factors = {stretch.axis: stretch.repeats or 0 for stretch in self.axes}
        return factors if all(factors.values()) else None

    def image_axes(self) -> tuple[Stretch, Stretch]:
        """Height and width, changed or not, of an NCHW input."""
        changed = {stretch.axis: stretch for stretch in self.axes}
        need(self.rank == 4 and set(changed) <= {2, 3}, "it resizes other axes than the height and width of NCHW")
        height, width = (_fixed(size) for size in (dims(self.x) or ())[2:])
        return (
            changed.get(2, Stretch(2, REPETITION, height, height, 1.0)),
            changed.get(3, Stretch(3, REPETITION, width, width, 1.0)),
        )

    def filters(self, border: Border) -> tuple[Periodic, Periodic]:
        """The filters that height and width repeat."""
        height, width = (stretch.periodic(border) for stretch in self.image_axes())
        if height is None or width is None:
            raise Declined(_NOT_PERIODIC)
        return height, width


def scaled(size: int, scale: float) -> int:
    """The length that `scale` gives an axis."""
    return int(np.float32(size) * np.float32(scale))


def read_resize(context: Context, node: ir.Node) -> Resampling:
    """What a Resize or Upsample does. Raises `Declined` if only the run can tell."""
    x, sampling = data(node), _sampling(context, node)
    rank = known_rank(x)
    shape = dims(x) or ()
    axes = [axis % rank for axis in attribute(node, "axes", range(rank))]
    if (sizes := sizes_input(node)) is None:
        scales = known_argument(node, "scales", 1 if _is_legacy(context, node) else 2)
        lengths = [_by_scale(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    else:
        lengths = _by_sizes(context, node, [shape[axis] for axis in axes], sizes)
    roi = [0.0] * len(axes) + [1.0] * len(axes)
    if sampling.coordinate_transformation_mode == "tf_crop_and_resize":
        roi = known_argument(node, "roi", 1) or roi
    stretches = [
        Stretch(axis, sampling, _fixed(shape[axis]), size_out, scale, (roi[place], roi[place + len(axes)]))
        for place, (axis, (size_out, scale)) in enumerate(zip(axes, lengths, strict=True))
    ]
    need(all(0 not in (stretch.size_in, stretch.size_out) for stretch in stretches), "it works on an empty tensor")
    changed = sorted((stretch for stretch in stretches if stretch.factor != 1), key=lambda stretch: stretch.axis)
    if all(stretch.size_in and stretch.size_in == stretch.size_out for stretch in changed):
        changed = []  # onnxruntime copies a tensor whose shape stays, whatever the scales
    if sampling.antialias and sampling.coordinate_transformation_mode == "tf_crop_and_resize":
        need(all(stretch.axis > 1 for stretch in changed), "onnxruntime fills an antialiased crop its own way here")
    return Resampling(x, rank, sampling, tuple(changed), attribute(node, "extrapolation_value", 0.0))


def sizes_input(node: ir.Node) -> ir.Value | None:
    """The `sizes` of a Resize that has them."""
    sizes = operand(node, 3)
    return None if sizes is None or dims(sizes) == (0,) else sizes


def write_resize(
    builder: Builder,
    x: ir.Value,
    sampling: Sampling,
    *,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
) -> ir.Value:
    """Add a Resize with a scale, or else a size, for every axis."""
    factors = np.array(scales or [], np.float32)
    if builder.opset < 11:
        expressible = sampling in (REPETITION, Sampling("linear", "asymmetric")) and scales and min(scales) >= 1
        need(expressible, "this opset has no such Resize")
        if builder.opset < 9:
            return builder.op("Upsample", x, mode=sampling.mode, scales=factors.tolist())
        return builder.op("Upsample" if builder.opset == 9 else "Resize", x, factors, mode=sampling.mode)
    usual = asdict(Sampling()) | {"mode": None, "coordinate_transformation_mode": None}
    settings = {name: value for name, value in asdict(sampling).items() if value != usual[name]}
    omitted = np.array([], np.float32) if builder.opset < 13 else None
    amounts = (factors,) if sizes is None else (omitted, integers(sizes))
    return builder.op("Resize", x, omitted, *amounts, **settings)


def _is_legacy(context: Context, node: ir.Node) -> bool:
    return node.op_type == "Upsample" or context.opset < 11


def _sampling(context: Context, node: ir.Node) -> Sampling:
    if _is_legacy(context, node):
        return Sampling(attribute(node, "mode", "nearest").removeprefix("bi"), "asymmetric", "simple")
    return Sampling(**{field.name: attribute(node, field.name, field.default) for field in fields(Sampling)})


def _fixed(size: Dim) -> int | None:
    return size if isinstance(size, int) else None


def _by_scale(size: Dim, scale: float) -> tuple[int | None, float | None]:
    return scaled(size, scale) if isinstance(size, int) else None, scale


def _by_sizes(
    context: Context, node: ir.Node, shape: list[Dim], sizes: ir.Value
) -> list[tuple[int | None, float | None]]:
    contents = constant(sizes)
    contents = context.shapes.contents(sizes) if contents is None else contents
    if contents is None:
        raise Declined("its `sizes` are computed at run time")
    pairs = list(zip(shape, contents.tolist(), strict=True))
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return [(_fixed(new), None if isinstance(old, int) else _whole_ratio(new, old)) for old, new in pairs]
    need(all(isinstance(size, int) for pair in pairs for size in pair), "it fits a free size: fix it with --shape")
    scale = (min if policy == "not_larger" else max)(np.float32(new) / np.float32(old) for old, new in pairs)
    return [(int(float(scale * np.float32(old)) + 0.5), float(scale)) for old, _ in pairs]


def _whole_ratio(new: Dim, old: Dim) -> float | None:
    """The ratio of two symbols such as "4*h" and "2*h", if they differ by a number alone."""
    (top, above), (bottom, below) = _split_symbol(new), _split_symbol(old)
    return float(np.float32(top / bottom)) if above == below else None


def _split_symbol(size: Dim) -> tuple[int, str]:
    number, _, rest = str(size).partition("*")
    return (int(number), rest) if number.isdigit() else (1, str(size))


@functools.lru_cache(maxsize=512)
def _periodic(stretch: Stretch, border: Border) -> Periodic | None:
    if (factor := stretch.factor) is None:
        return None
    if stretch.may_shrink_to_a_point:  # the lowerings add that case
        stretch = replace(stretch, sampling=replace(stretch.sampling, coordinate_transformation_mode="half_pixel"))
    guesses = [weights.periodic(stretch.sampling, factor)]
    if stretch.size_in is None:
        trials = [stretch.at(size) for size in stretch.trial_sizes()]
    else:
        trials = [stretch]
        size_in, size_out = stretch.sizes
        guesses.insert(0, weights.periodic(REPETITION, factor))
        if size_in > 1 and max(size_in - 1, size_out - 1) % max(min(size_in, size_out) - 1, 1) == 0:
            # Corners that are aligned, as from 17 to 65, have the period of 16 to 64
            from_corner = replace(stretch.sampling, coordinate_transformation_mode="asymmetric")
            guesses.append(weights.periodic(from_corner, (size_out - 1) / (size_in - 1)))
    for guess in filter(None, guesses):
        if all(weights.same_taps(guess.taps(*trial.sizes, border), trial.taps) for trial in trials):
            return guess
    return None
