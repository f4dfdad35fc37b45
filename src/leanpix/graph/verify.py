"""Do two models give the same outputs? Both run in onnxruntime with its own optimizations off."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.errors import LeanpixError, UsageError
from leanpix.graph import feeds
from leanpix.graph.evaluate import RANDOM
from leanpix.graph.feeds import Feed, Input, Sample
from leanpix.graph.loading import ModelLike, Source, delist_weights, fix_shapes
from leanpix.graph.options import TURNED_KEY
from leanpix.graph.report import Verification
from leanpix.graph.values import all_nodes
from leanpix.runtime import Session, open_session

TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
_QUANTIZED_TOLERANCE = 2e-2
# Where rounding alone moves the original's output by d, a result may differ by this times d, up to a limit.
_SENSITIVITY_MARGIN = 4
_MOST_EXCUSED = 2e-3
# The share of elements that may fall on the other side of a tie, in a model with such steps.
_TIES = 1e-4
_STEPS = frozenset({"ArgMax", "ArgMin", "Ceil", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual"})
_STEPS |= {"QuantizeLinear", "Round", "Sign", "TopK"}
# Batch, height and width for free sizes, tried in turn until the original accepts one.
_FIRST_SIZES = (
    (1, 64, 96),
    (1, 64, 64),
    (1, 224, 224),
    (1, 256, 256),
    (1, 512, 512),
    (1, 640, 640),
    (1, 3, 3),
    (1, 1, 1),
)
_SECOND_SIZES = ((2, 96, 64), (2, 128, 64), (1, 128, 192), (2, 224, 224), (1, 384, 256), (2, 2, 2))
_ODD_SIZES = ((1, 37, 43),)
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class CannotRun(LeanpixError):
    """onnxruntime cannot run the model, so nothing can be compared with it."""


@dataclass(frozen=True)
class _Trial:
    description: str
    feed: Feed
    outputs: list[Any]


class Reference:
    """What a model answers to a few inputs, worked out once, for any number of others to be compared with."""

    def __init__(
        self, source: Source, model: ir.Model, samples: Iterable[Sample] = (), tolerance: float | None = None
    ) -> None:
        """`model` is `source` parsed, with the input sizes to try; it is only read, and only here."""
        self._name = source.name
        self._runnable = source.runnable
        self._names = [value.name or "" for value in model.graph.outputs]
        self._generator = np.random.default_rng(0)
        operators = {node.op_type for node in all_nodes(model.graph)}
        self._random = bool(operators & RANDOM)
        self._quantized = tolerance is None and bool(operators & {"DynamicQuantizeLinear", "QuantizeLinear"})
        self._ties = _TIES if operators & _STEPS or any(map(_is_whole, model.graph.outputs)) else 0
        self.tolerance = (HALF_TOLERANCE if _has_halves(model) else TOLERANCE) if tolerance is None else tolerance
        self.notes: list[str] = []
        self._trials: list[_Trial] = []
        try:
            self._inputs = [Input.of(value) for value in model.graph.inputs if not value.is_initializer()]
        except LeanpixError as error:
            raise CannotRun(str(error)) from error
        given = [entry for sample in samples for entry in feeds.sample_feeds(sample, self._inputs)]
        self._collect(_open(self._runnable), given)

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The input shapes of the first run."""
        return {name: list(array.shape) for name, array in self._trials[0].feed.items()}

    def _collect(self, session: Session, given: list[tuple[str, Feed]]) -> None:
        free = any(None in entry.sizes for entry in self._inputs)
        failure = self._try(session, "noise", feeds.noise, _FIRST_SIZES if free else _FIRST_SIZES[:1])
        if free and self._try(session, "a picture", feeds.picture, _SECOND_SIZES):
            self.notes.append("The model refused every second size that was tried.")
        if len(self._trials) < 2:
            self._try(session, "a picture", feeds.picture, _FIRST_SIZES if free else _FIRST_SIZES[:1])
        if free:
            self._try(session, "noise", feeds.noise, _ODD_SIZES)
        for description, feed in given:
            try:
                self._add(session, description, self._generate(feeds.noise, _FIRST_SIZES[0]) | feed)
            except CannotRun as error:
                raise LeanpixError(f"{self._name} does not run on {description}: {error}") from error
        if not self._trials:
            hint = "give sizes that it takes with --shape, or" if free else "if it needs particular values, give"
            raise CannotRun(f"{failure} ({hint} an input with --sample)")
        if self._flat_outputs():
            self._try(session, "a picture of 0 to 255", lambda *given: feeds.picture(*given, 255), _FIRST_SIZES[:3])
        for name in self._flat_outputs():
            self.notes.append(f"The output {name!r} was the same for every input, which proves little: try --sample.")

    def _generate(self, draw: Callable[..., np.ndarray], size: tuple[int, int, int]) -> Feed:
        shapes = feeds.choose_shapes(self._inputs, *size)
        return {entry.name: draw(entry, shapes[entry.name], self._generator) for entry in self._inputs}

    def _try(
        self, session: Session, kind: str, draw: Callable[..., np.ndarray], sizes: Sequence[tuple[int, int, int]]
    ) -> CannotRun | None:
        """Add one trial, at the first of `sizes` that runs; or return why the first did not."""
        failure = None
        for size in sizes:
            feed = self._generate(draw, size)
            largest = max(feed.values(), key=np.size, default=np.zeros(()))
            try:
                self._add(session, f"{kind} at {'x'.join(map(str, largest.shape)) or 'one value'}", feed)
            except CannotRun as error:
                failure = failure or error
            else:
                return None
        return failure

    def _add(self, session: Session, description: str, feed: Feed) -> None:
        self._trials.append(_Trial(description, feed, _run(session, self._names, feed)))

    def _flat_outputs(self) -> list[str]:
        flat = []
        for index, name in enumerate(self._names):
            runs = [_flatten(trial.outputs[index]) for trial in self._trials]
            uniform = all(np.isnan(run).all() or run.min() == run.max() for run in runs)
            alike = all(np.array_equal(run, runs[0], equal_nan=True) for run in runs)
            if alike or (uniform and len({float(run[0]) for run in runs if run.size and run[0] == run[0]}) <= 1):
                flat.append(name)
        return flat

    def compare(self, other: Path | bytes, turned: Collection[str] = ()) -> Verification:
        """Run `other` on the same inputs. It has the inputs and outputs in `turned` channels-first instead of last."""
        try:
            session = _open(other)
            answers = [self._answer(session, trial.feed, turned) for trial in self._trials]
        except CannotRun as error:
            return self._verdict(float("inf"), f"it does not run: {error}")
        del session
        worst, notes = 0.0, []
        for index, name in enumerate(self._names):
            pairs = [(trial.outputs[index], answer[index]) for trial, answer in zip(self._trials, answers, strict=True)]
            if mismatch := next(filter(None, (_mismatch(*pair) for pair in pairs)), None):
                return self._verdict(float("inf"), f"the output {name!r} is {mismatch}")
            error = self._error(index, [got for _, got in pairs])
            if error > self.tolerance:
                excuse = self._excuse(index, error, [got for _, got in pairs])
                if excuse is None:
                    return self._verdict(error, f"the output {name!r} is off by {error:.2g} of its largest value")
                notes.append(f"The output {name!r} {excuse}.")
            else:
                worst = max(worst, error)
        return self._verdict(worst, None, notes)

    def _answer(self, session: Session, feed: Feed, turned: Collection[str]) -> list[Any]:
        feed = {name: array.transpose(_TO_NCHW).copy() if name in turned else array for name, array in feed.items()}
        outputs = zip(self._names, _run(session, self._names, feed), strict=True)
        return [array.transpose(_TO_NHWC) if name in turned else array for name, array in outputs]

    def _verdict(self, error: float, problem: str | None, notes: Sequence[str] = ()) -> Verification:
        inputs = [trial.description for trial in self._trials]
        finite = min(error, float(np.finfo(np.float32).max))
        return Verification(problem is None, finite, self.tolerance, inputs, problem, [*self.notes, *notes])

    def _error(self, index: int, answers: Sequence[Any], spared: float = 0) -> float:
        """The largest difference in one output, but for a share `spared` of its elements."""
        wanted = [_flatten(trial.outputs[index]) for trial in self._trials]
        peaks = [_peak(want) for want in wanted]
        # An output that one input leaves almost dark is measured against what the standard inputs bring out.
        floor = max(peaks[:2]) or 1
        worst = 0.0
        for want, answer, peak in zip(wanted, answers, peaks, strict=True):
            gaps = _gaps(want, _flatten(answer))
            if count := int(gaps.size * spared):
                gaps = np.partition(gaps, -count - 1)[:-count]
            worst = max(worst, float(gaps.max(initial=0)) / max(peak, floor))
        return worst

    def _excuse(self, index: int, error: float, answers: Sequence[Any]) -> str | None:
        """Why a difference past the tolerance is no fault, if it is none."""
        if self._ties and self._error(index, answers, self._ties) <= self.tolerance:
            return f"differs in under {self._ties:.2%} of its elements, where rounding tips a tie"
        if self._quantized and error <= _QUANTIZED_TOLERANCE and self._error(index, answers, 0.5) <= _MOST_EXCUSED:
            return f"is off by {error:.2g} in places, where rounding tips a quantized value by one step"
        if self._random and self._drift()[index] > self.tolerance:
            return "is random, so only its shape was compared"
        if self.tolerance == TOLERANCE and error <= _MOST_EXCUSED:
            moved = self._sensitivity[index]
            if error <= _SENSITIVITY_MARGIN * moved:
                return f"is off by {error:.2g}, but rounding alone moves the original's by {moved:.2g}"
        return None

    @functools.cached_property
    def _sensitivity(self) -> list[float]:
        """How far each output of the original moves with the last bit of its input, or with fused kernels."""
        drifts = [self._drift(1 + 2**-23), self._drift(1 - 2**-23)]
        with suppress(CannotRun):
            drifts.append(self._drift(optimized=True))
        return [
            max((drift for drift in each if drift <= _MOST_EXCUSED), default=0) for each in zip(*drifts, strict=True)
        ]

    def _drift(self, gain: float = 1, optimized: bool = False) -> list[float]:
        """The error of the original against itself, run again on inputs times `gain`."""
        session, answers = _open(self._runnable, optimized), []
        # Backwards, because a new session draws the same random numbers in the same order.
        for trial in reversed(self._trials):
            feed = {k: np.asarray(v * gain, v.dtype) if v.dtype.kind == "f" else v for k, v in trial.feed.items()}
            answers.insert(0, _run(session, self._names, feed))
        return [self._error(index, [answer[index] for answer in answers]) for index in range(len(self._names))]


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
    if tolerance is None and _has_halves(other):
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
        sizes = [twin.shape[axis] for axis in _TO_NHWC] if value.name in turned else twin.shape.dims
        if value.shape is None or len(value.shape) == len(sizes):
            pairs = zip(sizes if value.shape is None else value.shape.dims, sizes, strict=True)
            value.shape = ir.Shape([old if isinstance(old, int) and old > 0 else new for old, new in pairs])
    return turned, None


def _has_halves(model: ir.Model) -> bool:
    halves = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    arithmetic = (node for node in all_nodes(model.graph) if node.op_type != "Cast")
    return any(value is not None and value.dtype in halves for node in arithmetic for value in node.inputs)


def _is_whole(value: ir.Value) -> bool:
    return value.dtype is not None and not value.dtype.is_floating_point()


def _open(model: Path | bytes, optimized: bool = False) -> Session:
    try:
        return open_session(model, optimized=optimized)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise CannotRun(_plain(error)) from error


def _run(session: Session, names: list[str], feed: Feed) -> list[Any]:
    try:
        return list(session.run(names, feed))
    except Exception as error:
        raise CannotRun(_plain(error)) from error


def _plain(error: Exception) -> str:
    """An onnxruntime message without its codes and its C++ places."""
    text = re.sub(
        r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", " ".join(str(error).split())
    )
    return re.sub(r"/\S+\.(cc|h):\d+ [^(]*\([^)]*\)( const)? ", "", text)[:400].rstrip(". ")


def _flatten(output: Any) -> np.ndarray:
    """The numbers in a tensor, a sequence or a map, in a row."""
    if isinstance(output, list | dict):
        parts = output.values() if isinstance(output, dict) else output
        return np.concatenate([np.zeros(0), *map(_flatten, parts)])
    array = np.ravel(() if output is None else output)
    if array.dtype.kind in "OUS":
        return np.array([hash(item) % 2**20 for item in array], float)
    return array if array.dtype == np.float32 else array.astype(float)


def _mismatch(want: Any, got: Any) -> str | None:
    def form(output: Any) -> str:
        if isinstance(output, list):
            return f"a sequence of ({', '.join(map(form, output))})"
        return f"{output.dtype} {list(output.shape)}" if isinstance(output, np.ndarray) else type(output).__name__

    return None if form(want) == form(got) else f"{form(got)} instead of {form(want)}"


def _peak(values: np.ndarray) -> float:
    peak = float(max(values.max(initial=0), -values.min(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _gaps(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Absolute differences: 0 where both are NaN or the same infinity, and infinite where only one is."""
    if want.shape != got.shape:
        return np.array([np.inf])
    with np.errstate(all="ignore"):
        gaps = np.abs(want - got)
    if np.isnan(gaps.max(initial=0)):
        gaps = np.where(np.isnan(gaps), np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.inf), gaps)
    return gaps
