"""Work moves to the side of a Resize, or of an average, that has fewer pixels."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

import numpy as np
import onnx_ir as ir

from leanpix.graph.builder import END, integers
from leanpix.graph.context import Context
from leanpix.graph.lowering.forms import Declined, data, total
from leanpix.graph.lowering.resampling import RESIZES, read_resize, sizes_input
from leanpix.graph.passes.arithmetic.affine import is_float
from leanpix.graph.passes.arithmetic.commuting import averages_in_padding, keeps_axis
from leanpix.graph.passes.arithmetic.convolution import Convolution, read_convolution
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.rules import rule
from leanpix.graph.values import attribute, constant, dims, is_op, producer, sole_consumer

_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Elu")
# The weights grow with the square of the factor.
_LARGEST_REPETITION = 4

Writer = Callable[[Trial, Convolution], ir.Value]


@rule("Conv")
def convolve_before_upscale(context: Context, node: ir.Node) -> bool:
    """A 1x1 Conv commutes with any Resize of the picture, and a wider one can follow repeated pixels in phases."""
    if not producer(node.inputs[0], *RESIZES) or (found := read_convolution(node)) is None:
        return False
    if (write := _ahead_of_resize(context, *found)) is None:
        return False
    trial = Trial(context, node)
    return trial.commit({node.outputs[0]: write(trial, found[1])}, "Conv moved ahead of an upscale")


@rule("Conv")
def convolve_before_concat(context: Context, node: ir.Node) -> bool:
    """W [a, b] = Wa a + Wb b, so that a part can move ahead of its upscale, or run at a better number of channels."""
    concat = producer(node.inputs[0], "Concat") if sole_consumer(node.inputs[0]) else None
    if concat is None or (found := read_convolution(node)) is None:
        return False
    convolution, parts = found[1], [data(concat, index) for index in range(len(concat.inputs))]
    sizes = [size for part in parts if (shape := dims(part)) and isinstance(size := shape[1], int) and size]
    if attribute(concat, "axis") % convolution.weight.ndim != 1 or len(sizes) != len(parts) or len(parts) < 2:
        return False
    if convolution.group > 1 and any(size % convolution.weight.shape[1] for size in sizes):
        return False
    writers = [_ahead_of_resize(context, part, convolution) for part in parts]
    attempts = {"Conv moved ahead of an upscale": writers} if any(writers) else {}
    if convolution.inputs % 4:
        attempts["Conv split at a Concat"] = [_directly(part) for part in parts]
    for what, chosen in attempts.items():
        trial = Trial(context, node)
        if trial.commit({node.outputs[0]: _in_parts(trial, convolution, parts, sizes, chosen)}, what):
            return True
    return False


def _in_parts(
    trial: Trial, convolution: Convolution, parts: list[ir.Value], sizes: list[int], writers: list[Writer | None]
) -> ir.Value:
    """Neighbouring parts that have no writer of their own stay joined."""
    terms = []
    for write, run in groupby(range(len(parts)), key=writers.__getitem__):
        first, *others = run
        stop = first + len(others) + 1
        write = write or _directly(trial.concat(parts[first:stop], 1))
        terms.append(write(trial, convolution.reading(sum(sizes[:first]), sum(sizes[:stop]))))
    return total(trial, terms) if convolution.group == 1 else trial.concat(terms, 1)


def _directly(x: ir.Value) -> Writer:
    return lambda trial, convolution: convolution.write(trial, x)


def _ahead_of_resize(context: Context, value: ir.Value, like: Convolution) -> Writer | None:
    """A way to apply a Conv of the same geometry as `like` to what the Resize that makes `value` reads."""
    resize = producer(value, *RESIZES) if sole_consumer(value) else None
    if resize is None or not keeps_axis(resize, 1):
        return None
    x = data(resize)
    if like.pointwise:
        return lambda trial, convolution: _resized(trial, resize, convolution.write(trial, x), convolution.outputs)
    if like.group > 1 or len(like.kernel) != 2 or (like.strides * like.dilations != 1).any():
        return None
    try:
        repeats = read_resize(context, resize).repeats or {}
    except Declined:
        return None
    if set(repeats) != {2, 3} or not 1 < repeats[2] == repeats[3] <= _LARGEST_REPETITION:
        return None
    return lambda trial, convolution: _in_phases(trial, convolution, x, repeats[2])


def _resized(trial: Trial, node: ir.Node, x: ir.Value, channels: int) -> ir.Value:
    """The Resize or pooling `node` on an `x` that has another number of channels."""
    sizes, count = sizes_input(node), len(dims(x) or ())
    axes = [axis % count for axis in attribute(node, "axes") or range(count)]
    if sizes is None or 1 not in axes:
        return trial.copy(node, {0: x})
    place = axes.index(1)
    if (fixed := constant(sizes)) is not None:
        return trial.copy(node, {0: x, 3: np.where(np.array(axes) == 1, channels, fixed)})
    head, tail = trial.slice(sizes, [0], [place], [0]), trial.slice(sizes, [place + 1], [END], [0])
    return trial.copy(node, {0: x, 3: trial.concat([head, integers([channels]), tail], 0)})


def _in_phases(trial: Trial, convolution: Convolution, x: ir.Value, factor: int) -> ir.Value:
    """Each position in a block of repeated pixels sees few distinct pixels: for 2x and 3x3, four 2x2 Convs.

    Tap j of phase r reads the small pixel (r + j) // factor. Phases are counted from the first tap, not from the first
    pixel of the result, which keeps the kernels small and leaves a rim to cut off.
    """
    kernel = np.array(convolution.kernel)
    reach = -(-(kernel - 1) // factor) + 1
    rows, columns = (
        (np.arange(factor)[:, None, None] + np.arange(size)) // factor == np.arange(span)[:, None]
        for size, span in zip(kernel, reach, strict=True)
    )
    weight = rows[:, None, None, None] @ convolution.weight.astype(np.float64) @ columns.swapaxes(1, 2)[:, None, None]
    before = -(-convolution.before // factor)
    surplus = convolution.after - kernel + 1
    blocks = -(-surplus // factor)
    small = replace(
        convolution,
        weight=weight.reshape(-1, convolution.inputs, *reach),
        bias=np.tile(convolution.bias, factor**2),
        before=before,
        after=blocks + reach - 1,
    )
    y = trial.op("DepthToSpace", small.write(trial, x), blocksize=factor)
    starts, rims = factor * before - convolution.before, factor * blocks - surplus
    return trial.slice(y, starts, [-rim or END for rim in rims.tolist()], [2, 3]) if starts.any() or rims.any() else y


@rule("AveragePool", "GlobalAveragePool", *RESIZES)
def convolve_after_downscale(context: Context, node: ir.Node) -> bool:
    """A 1x1 Conv commutes with an average too, as in DenseNet's transitions."""
    found = read_convolution(producer(node.inputs[0], "Conv")) if sole_consumer(node.inputs[0]) else None
    if found is None or not found[1].pointwise:
        return False
    x, convolution = found
    if not keeps_axis(node, 1) if is_op(node, *RESIZES) else averages_in_padding(node) and convolution.bias.any():
        return False
    trial = Trial(context, node)
    moved = convolution.write(trial, _resized(trial, node, x, convolution.inputs))
    return trial.commit({node.outputs[0]: moved}, "Conv moved behind a downscale")


@rule(*_ACTIVATIONS)
def activate_before_upscale(context: Context, node: ir.Node) -> bool:
    """A nearest Resize only picks pixels, so f(Resize(x)) = Resize(f(x))."""
    resize = producer(node.inputs[0], *RESIZES) if sole_consumer(node.inputs[0]) else None
    if resize is None or attribute(resize, "mode", "nearest") != "nearest" or not is_float(resize.inputs[0]):
        return False
    if attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    trial = Trial(context, node)
    moved = trial.copy(resize, {0: trial.copy(node, {0: resize.inputs[0]})})
    return trial.commit({node.outputs[0]: moved}, "Activation moved ahead of an upscale")
