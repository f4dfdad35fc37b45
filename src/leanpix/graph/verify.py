"""Do two models give the same outputs? Both run in onnxruntime with its own optimizations off."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from leanpix.errors import UsageError
from leanpix.graph.feeds import Sample
from leanpix.graph.loading import delist_weights, fix_shapes
from leanpix.graph.options import TO_NHWC, TURNED_KEY
from leanpix.graph.reference import HALF_TOLERANCE, TOLERANCE, CannotRun, Reference, has_halves
from leanpix.graph.report import Verification
from leanpix.graph.source import ModelLike, Source


def verify(
    first: ModelLike,
    second: ModelLike,
    *,
    samples: Iterable[Sample] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Compare `second` with `first` on noise, a synthetic picture and any `samples`. The result is true if they agree.

    A size that is free in one and fixed in the other is run as fixed. An input or output that is channels-last
    in `first` and channels-first in `second` is turned round, and a note says so.
    """
    if tolerance is not None and not tolerance >= 0:
        raise UsageError(f"the tolerance must be 0 or more, not {tolerance}")
    sources = Source.of(first), Source.of(second)
    original, other = (source.parse() for source in sources)
    delist_weights(original)
    delist_weights(other)
    fix_shapes(original.graph, {name: tuple(sizes) for name, sizes in (shapes or {}).items()})
    turned, problem = _align(original.graph, other.graph)
    if problem:
        return Verification(False, float(np.finfo(np.float32).max), tolerance or TOLERANCE, [], problem)
    if tolerance is None and has_halves(other):
        tolerance = HALF_TOLERANCE
    try:
        reference = Reference(sources[0], original, samples, tolerance)
    except CannotRun as error:
        raise CannotRun(f"{sources[0].name}: onnxruntime cannot run it: {error}") from error
    reference.notes += [f"{name!r} is channels-first in the second model, and was turned round." for name in turned]
    return reference.compare(sources[1].runnable, turned)


def _align(first: ir.Graph, second: ir.Graph) -> tuple[list[str], str | None]:
    """Give `first` the input sizes that `second` fixes. Returns the names that are turned round, and any conflict."""
    turned = [name for name in second.metadata_props.get(TURNED_KEY, "").split("\n") if name]
    turned = [name for name in turned if name not in first.metadata_props.get(TURNED_KEY, "").split("\n")]
    for kind, *sides in (("inputs", first.inputs, second.inputs), ("outputs", first.outputs, second.outputs)):
        ours, theirs = ({value.name or "": value for value in side if not value.const_value} for side in sides)
        if set(ours) != set(theirs):
            return turned, f"the {kind} differ: {', '.join(ours)} against {', '.join(theirs)}"
    for value in first.inputs:
        twin = next((twin for twin in second.inputs if twin.name == value.name), None)
        if twin is None or twin.shape is None:
            continue
        sizes = [twin.shape[axis] for axis in TO_NHWC] if value.name in turned else twin.shape.dims
        if value.shape is None or len(value.shape) == len(sizes):
            pairs = zip(sizes if value.shape is None else value.shape.dims, sizes, strict=True)
            value.shape = ir.Shape([old if isinstance(old, int) and old > 0 else new for old, new in pairs])
    return turned, None
