"""What the original answers to a few inputs, and the comparison of another model with that."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from leanpix.errors import LeanpixError
from leanpix.graph import feeds
from leanpix.graph.differences import flatten, gaps, mismatch, peak
from leanpix.graph.evaluate import RANDOM, elements
from leanpix.graph.feeds import Feed, Input, Sample
from leanpix.graph.options import TO_NCHW, TO_NHWC
from leanpix.graph.report import Verification
from leanpix.graph.shapes import SMALL
from leanpix.graph.source import Source
from leanpix.graph.values import all_nodes
from leanpix.runtime import Session, open_session

TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
_QUANTIZED_TOLERANCE = 2e-2
# Where rounding alone moves the original's output by d, a result may differ by this times d. Some networks run wild
# on noise, but on one input at least the difference must still be slight.
_SENSITIVITY_MARGIN = 4
_SLIGHT = 2e-3
_UNSTABLE = "but there the original is unstable itself, and moves as much with the last bit of its input"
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
_MOST_ELEMENTS = 2**28
_MAY_FIND_NOTHING = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})
# Below this many bytes a model has run before more threads would pay off.
_WORTH_THREADS = 2**24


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
        self._threads = 0 if source.size > _WORTH_THREADS else 1
        self._names = [value.name or "" for value in model.graph.outputs]
        self._generator = np.random.default_rng(0)
        nodes = all_nodes(model.graph)
        operators = {node.op_type for node in nodes}
        self._random = bool(operators & RANDOM)
        self._strict = tolerance is not None
        self._quantized = bool(operators & {"DynamicQuantizeLinear", "QuantizeLinear"})
        steps = any(node.op_type in _STEPS and elements(node.outputs[0].shape) > SMALL for node in nodes)
        self._ties = _TIES if steps or any(map(_is_whole, model.graph.outputs)) else 0
        self.tolerance = (HALF_TOLERANCE if has_halves(model) else TOLERANCE) if tolerance is None else tolerance
        self.notes: list[str] = []
        self._trials: list[_Trial] = []
        try:
            self._inputs = [Input.of(value) for value in model.graph.inputs if not value.is_initializer()]
        except LeanpixError as error:
            raise CannotRun(str(error)) from error
        free = any(None in entry.sizes for entry in self._inputs)
        self._never_empty = free and not operators & _MAY_FIND_NOTHING
        given = [entry for sample in samples for entry in feeds.sample_feeds(sample, self._inputs)]
        self._collect(self._open(self._runnable), given, free)

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The input shapes of the first run."""
        return {name: list(array.shape) for name, array in self._trials[0].feed.items()}

    def _collect(self, session: Session, given: list[tuple[str, Feed]], free: bool) -> None:
        picture = "a picture" if any(entry.channel_axis is not None for entry in self._inputs) else "positive noise"
        failure = self._try(session, "noise", feeds.noise, _FIRST_SIZES if free else _FIRST_SIZES[:1])
        if free and self._try(session, picture, feeds.picture, _SECOND_SIZES):
            self.notes.append("The model refused every second size that was tried.")
        if len(self._trials) < 2:
            self._try(session, picture, feeds.picture, _FIRST_SIZES if free else _FIRST_SIZES[:1])
        if any(None in entry.sizes[1:] for entry in self._inputs):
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
            self._try(session, f"{picture} of 0 to 255", functools.partial(feeds.picture, white=255), _FIRST_SIZES[:3])
        for name in self._flat_outputs():
            self.notes.append(f"The output {name!r} was the same for every input, which proves little: try --sample.")

    def _open(self, model: Path | bytes, optimized: bool = False) -> Session:
        try:
            return open_session(model, optimized=optimized, threads=self._threads)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise CannotRun(_plain(error)) from error

    def _generate(self, draw: Callable[..., np.ndarray], size: tuple[int, int, int]) -> Feed:
        shapes = feeds.choose_shapes(self._inputs, *size)
        if (count := sum(map(math.prod, shapes.values()))) > _MOST_ELEMENTS:
            raise CannotRun(f"its inputs have {count:,} elements, and verification feeds at most {_MOST_ELEMENTS:,}")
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
        outputs = _run(session, self._names, feed)
        if self._never_empty and any(isinstance(output, np.ndarray) and not output.size for output in outputs):
            raise CannotRun("an output is empty at that size")
        self._trials.append(_Trial(description, feed, outputs))

    def _flat_outputs(self) -> list[str]:
        flat = []
        for index, name in enumerate(self._names):
            runs = [flatten(trial.outputs[index]) for trial in self._trials]
            uniform = all(np.isnan(run).all() or run.min() == run.max() for run in runs)
            alike = all(np.array_equal(run, runs[0], equal_nan=True) for run in runs)
            if alike or (uniform and len({float(run[0]) for run in runs if run.size and run[0] == run[0]}) <= 1):
                flat.append(name)
        return flat

    def compare(self, other: Path | bytes, turned: Collection[str] = ()) -> Verification:
        """Run `other` on the same inputs. It has the inputs and outputs in `turned` channels-first instead of last."""
        try:
            session = self._open(other)
            answers = [self._answer(session, trial.feed, turned) for trial in self._trials]
        except CannotRun as failure:
            return self._verdict(math.inf, f"it does not run: {failure}")
        del session
        worst, notes = 0.0, list[str]()
        for index, name in enumerate(self._names):
            unstable = 0
            for place, (trial, answer) in enumerate(zip(self._trials, answers, strict=True)):
                if wrong := mismatch(trial.outputs[index], answer[index]):
                    return self._verdict(math.inf, f"the output {name!r} is {wrong}")
                error = self._error(place, index, answer[index])
                if error <= self.tolerance:
                    worst = max(worst, error)
                    continue
                excuse = self._excuse(place, index, answer[index], error)
                unstable += excuse == _UNSTABLE
                if excuse is None or unstable == len(self._trials):
                    return self._verdict(error, f"the output {name!r} is off by {error:.2g} of its largest value")
                notes.append(f"On {trial.description} the output {name!r} is off by {error:.2g}, {excuse}.")
        return self._verdict(worst, None, notes)

    def _answer(self, session: Session, feed: Feed, turned: Collection[str]) -> list[Any]:
        feed = {name: array.transpose(TO_NCHW).copy() if name in turned else array for name, array in feed.items()}
        outputs = zip(self._names, _run(session, self._names, feed), strict=True)
        return [array.transpose(TO_NHWC) if name in turned else array for name, array in outputs]

    def _verdict(self, error: float, problem: str | None, notes: Sequence[str] = ()) -> Verification:
        inputs = [trial.description for trial in self._trials]
        finite = min(error, float(np.finfo(np.float32).max))
        return Verification(problem is None, finite, self.tolerance, inputs, problem, [*self.notes, *notes])

    @functools.cached_property
    def _scales(self) -> np.ndarray:
        """What a difference is a share of, by trial and output: the output's largest value.

        Where one input leaves an output almost dark, what the others bring out counts instead, up to 1.
        """
        peaks = np.array([[peak(flatten(output)) for output in trial.outputs] for trial in self._trials])
        scales = np.maximum(peaks, np.minimum(peaks.max(axis=0), 1))
        return np.where(scales > 0, scales, 1)

    def _error(self, place: int, index: int, answer: Any, spared: float = 0) -> float:
        """The largest difference in one output of one trial, but for a share `spared` of its elements."""
        apart = gaps(flatten(self._trials[place].outputs[index]), flatten(answer))
        if count := int(apart.size * spared):
            apart = np.partition(apart, -count - 1)[:-count]
        return float(apart.max(initial=0)) / float(self._scales[place, index])

    def _excuse(self, place: int, index: int, answer: Any, error: float) -> str | None:
        """Why a difference past the tolerance is no fault, if it is none."""
        if self._random and self._drift()[place, index] > self.tolerance:
            return "but it is random"
        if self._strict:
            return None
        if self._ties and self._error(place, index, answer, self._ties) <= self.tolerance:
            return f"but in under {self._ties:.2%} of its elements, where rounding tips a tie"
        if self._quantized and error <= _QUANTIZED_TOLERANCE and self._error(place, index, answer, 0.5) <= _SLIGHT:
            return "but only where rounding tips a quantized value by one step"
        if error <= _SENSITIVITY_MARGIN * (moved := self._sensitivity[place, index]) < math.inf:
            return _UNSTABLE if error > _SLIGHT else f"but rounding alone moves the original's by {moved:.2g}"
        return None

    @functools.cached_property
    def _sensitivity(self) -> np.ndarray:
        """How far the original's outputs move with the last bit of its input, or with fused kernels."""
        moved = np.maximum(self._drift(1 + 2**-23), self._drift(1 - 2**-23))
        with suppress(CannotRun):
            fused = self._drift(optimized=True)
            moved = np.maximum(moved, np.where(fused <= _SLIGHT, fused, 0))
        return moved

    def _drift(self, gain: float = 1, optimized: bool = False) -> np.ndarray:
        """The errors of the original against itself, by trial and output, run again on inputs times `gain`."""
        session, errors = self._open(self._runnable, optimized), np.zeros(self._scales.shape)
        # A new session draws the same random numbers in the same order, so one run is wasted first.
        for place in [0] * self._random + list(range(len(self._trials))):
            given = self._trials[place].feed.items()
            feed = {name: np.asarray(x * gain, x.dtype) if x.dtype.kind == "f" else x for name, x in given}
            errors[place] = [self._error(place, *entry) for entry in enumerate(_run(session, self._names, feed))]
        return errors


def has_halves(model: ir.Model) -> bool:
    halves = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    arithmetic = (node for node in all_nodes(model.graph) if node.op_type != "Cast")
    return any(value is not None and value.dtype in halves for node in arithmetic for value in node.inputs)


def _is_whole(value: ir.Value) -> bool:
    return value.dtype is not None and not value.dtype.is_floating_point()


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
