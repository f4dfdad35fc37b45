"""`optimize`: rewrite a model, verify it against the original, and leave out any pass that proves faulty."""

import bisect
import functools
import gc
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import onnx
import onnx_ir as ir

from leanpix.errors import LeanpixError, UsageError, unknown_name
from leanpix.files import atomic_write, refuse_overwrite
from leanpix.graph import pipeline, saving
from leanpix.graph.context import Context
from leanpix.graph.feeds import Sample
from leanpix.graph.loading import open_context
from leanpix.graph.options import TO_NCHW, Options
from leanpix.graph.reference import CannotRun, Reference
from leanpix.graph.report import Left, Report, Rescue, Summary, Verification
from leanpix.graph.rules import PassFailed, Runner
from leanpix.graph.source import ModelLike, Source, root_cause
from leanpix.graph.summary import summarize
from leanpix.graph.values import label


class Result:
    """A rewritten model, and the `report` on it."""

    def __init__(self, model: ir.Model, data: bytes | None, report: Report, inputs: list[Path]) -> None:
        self.report = report
        self.inputs = inputs
        """The files that the original was read from."""
        self._model = model
        self._data = data

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """The model, with all its weights inside."""
        return saving.to_proto(self._model) if self._data is None else onnx.ModelProto.FromString(self._data)

    def save(self, path: str | PathLike[str]) -> None:
        """Write what was verified, never over the original. Over 2 GB, the weights go beside it in `path`.data."""
        path = Path(path)
        refuse_overwrite([path] if self._data is not None else [path, saving.data_file(path)], self.inputs)
        if self._data is None:
            saving.save_large(self._model, path)
            return
        with atomic_write(path) as scratch:
            scratch.write_bytes(self._data)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is a great many objects that stay alive. Scanning them for garbage took a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def optimize(
    model: ModelLike,
    *,
    target: str | PathLike[str] | None = None,
    avoid: str | Iterable[str] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
    io: str | None = None,
    samples: Iterable[Sample] = (),
    verify: bool = True,
    rescue: bool = True,
) -> Result:
    """Rewrite a model to do the same with less work. `model` is left as it is.

    Args:
        model: A path, an `onnx.ModelProto`, or the bytes of one.
        target: The name of an NPU, or the path of a target file. Without one, rewrites aim at a CPU.
        avoid: Operators to remove even at a cost in time, such as `["Resize", "Transpose"]`.
        shapes: Values for free sizes, by input name: `{"image": (1, 3, 224, 224)}`.
        opset: The opset to convert to, up or down.
        io: "nchw" makes channels-last inputs and outputs channels-first.
        samples: More inputs to verify on: paths of pictures, .npy or .npz files, arrays, or dicts of arrays.
        verify: False skips the comparison with the original, for a model that onnxruntime cannot run.
        rescue: False raises when a pass proves faulty, instead of going on without it.

    Raises:
        LeanpixError: The model cannot be read, cannot be run, or cannot be rewritten as asked.
    """
    began = time.perf_counter()
    options = checked_options(avoid, shapes, opset, io)
    source = Source.of(model)
    context = open_context(source, options)
    files = [source.path, *source.weight_files] if source.path else []
    samples = [samples] if isinstance(samples, str | PathLike) else samples
    job = _Job(source, options, target, _reference(source, context, samples) if verify else None)
    with source.blamed():
        before = summarize(context, job.shapes, source.size)
    attempt, rescued = job.attempt(frozenset(), context), list[Rescue]()
    while attempt.problem is not None:
        skipped = frozenset(entry.name for entry in rescued)
        culprit = attempt.crashed or job.find_culprit(attempt, skipped)
        if not rescue:
            raise LeanpixError(f"{source.name}: the pass {culprit} is at fault: {attempt.problem}") from attempt.error
        rescued.append(Rescue(culprit, attempt.problem))
        attempt = job.attempt(skipped | {culprit})
    context = attempt.context
    assert attempt.after is not None
    report = Report(
        source=source.name,
        before=before,
        after=attempt.after,
        shapes=job.shapes,
        did=dict(context.done),
        left=[
            Left(label(node), node.op_type, context.reasons[node])
            for node in context.nodes()
            if node in context.reasons
        ],
        notes=context.notes,
        rescued=rescued,
        verification=attempt.verification,
        seconds=round(time.perf_counter() - began, 3),
        target=context.options.target.name if target else None,
    )
    return Result(context.model, attempt.data, report, files)


def checked_options(
    avoid: str | Iterable[str], shapes: Mapping[str, Sequence[int]] | None, opset: int | None, io: str | None
) -> Options:
    """The user's settings as `Options`, or a `UsageError` that says which is wrong."""
    names = {name.strip() for entry in ([avoid] if isinstance(avoid, str) else avoid) for name in entry.split(",")} - {
        ""
    }
    if names:
        known = {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
        for name in names:
            if name.lower() not in known:
                message = str(unknown_name("operator", name, known.values()))
                raise UsageError(message.partition(" Choose from")[0])
        names = {known[name.lower()] for name in names}
    if io not in (None, "nchw"):
        raise unknown_name("layout", str(io), ["nchw"])
    if opset is not None and not 7 <= opset <= onnx.defs.onnx_opset_version():
        raise UsageError(f"the opset must be from 7 to {onnx.defs.onnx_opset_version()}, not {opset}")
    sizes = {name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()}
    return Options(avoid=frozenset(names), opset=opset, shapes=sizes, io=io)


def _reference(source: Source, context: Context, samples: Iterable[Sample]) -> Reference:
    inferred = [value.shape for value in context.graph.inputs]
    for value in context.graph.inputs:
        value.shape = context.interface[value.name][1]
    try:
        return Reference(source, context.model, samples)
    except CannotRun as error:
        raise CannotRun(
            f"{source.name}: onnxruntime cannot run it, so no result could be verified: {error}. "
            "To write an unverified result, pass --no-verify"
        ) from error
    finally:
        for value, shape in zip(context.graph.inputs, inferred, strict=True):
            value.shape = shape


@dataclass
class _Attempt:
    context: Context
    fired: list[str]
    problem: str | None = None
    crashed: str | None = None
    error: Exception | None = None
    after: Summary | None = None
    data: bytes | None = None
    verification: Verification | None = None


@dataclass
class _Job:
    source: Source
    options: Options
    target: str | PathLike[str] | None
    reference: Reference | None

    @property
    def shapes(self) -> dict[str, list[int]]:
        return self.reference.shapes if self.reference else {}

    def attempt(self, skipped: frozenset[str], context: Context | None = None) -> _Attempt:
        """Rewrite without the passes in `skipped`, and check the result."""
        if context is None:
            gc.collect()  # the weights of earlier attempts
            context = open_context(self.source, self.options)
        runner = Runner(context, skipped)
        try:
            pipeline.rewrite(runner, self.target)
        except PassFailed as error:
            return _Attempt(context, list(runner.fired), error.problem, error.name, error)
        except UsageError:
            raise
        except LeanpixError as error:
            named = str(error).startswith(self.source.name)
            raise error if named else LeanpixError(f"{self.source.name}: {error}") from error
        turned = context.turned
        shapes = {k: [v[axis] for axis in TO_NCHW] if k in turned else v for k, v in self.shapes.items()}
        after = summarize(context, shapes, saving.weight_bytes(context.model))
        saving.finish(context)
        attempt = _Attempt(context, list(runner.fired), after=after)
        with self.source.blamed(), saving.runnable(context.model) as written:
            if isinstance(written, bytes):
                attempt.data, attempt.after = written, replace(after, file_bytes=len(written))
            attempt.problem = _invalid(written)
            if attempt.problem and self._invalid_from_the_start:
                context.note(
                    f"The original fails ONNX's checker, and so does the result: {self._invalid_from_the_start}"
                )
                attempt.problem = None
            if self.reference and not attempt.problem:
                attempt.verification = self.reference.compare(written, turned)
                attempt.problem = attempt.verification.problem
        return attempt

    @functools.cached_property
    def _invalid_from_the_start(self) -> str | None:
        context = open_context(self.source, self.options)
        saving.finish(context)
        with self.source.blamed(), saving.runnable(context.model) as written:
            return _invalid(written)

    def find_culprit(self, failed: _Attempt, skipped: frozenset[str]) -> str:
        """The first pass whose addition to those before it makes the result wrong, found by halving."""
        suspects = failed.fired

        def works_with_first(count: int) -> bool:
            allowed = set(suspects[:count])
            left_out = skipped | (set(suspects) - allowed)
            attempt = self.attempt(left_out)
            # A pass that had no chance before may now get one, and must not be taken for a suspect's fault.
            while attempt.problem and (strangers := {*attempt.fired, attempt.crashed or ""} - allowed - {""}):
                left_out |= strangers
                attempt = self.attempt(left_out)
            return attempt.problem is None

        count = bisect.bisect_left(range(len(suspects)), True, key=lambda count: not works_with_first(count))
        if count == 0:
            opset = failed.context.opset
            step = f"conversion to opset {opset}" if failed.context.options.opset else "being read and written again"
            raise LeanpixError(f"{self.source.name}: the model does not survive {step}: {failed.problem}")
        return suspects[count - 1]


def _invalid(model: bytes | Path) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return f"it is not valid ONNX: {root_cause(error)[:400]}"
    return None
