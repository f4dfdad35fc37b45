"""`leanpix optimize`."""

import json as json_format
import os
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from leanpix.cli.console import complain, is_quiet
from leanpix.errors import LeanpixError, UsageError
from leanpix.files import atomic_write, refuse_overwrite

_RESULT_SUFFIX = ".optimized.onnx"


def command(
    model: Annotated[list[Path], Parameter(name="MODEL", allow_leading_hyphen=False)],
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    target: str | None = None,
    avoid: list[str] | None = None,
    shape: list[str] | None = None,
    opset: int | None = None,
    io: Literal["nchw"] | None = None,
    sample: list[Path] | None = None,
    report: Path | None = None,
    json: bool = False,
    no_verify: bool = False,
) -> int:
    """Rewrite ONNX models to run faster, verified to give the same outputs.

    For example:

    ```
    leanpix optimize model.onnx
    leanpix optimize model.onnx -o npu.onnx --target rk3588 --shape image=1,3,224,224
    leanpix optimize models/ -o fast/ --avoid Resize,Transpose --report report.html
    ```

    Args:
        model: ONNX files, or folders of them.
        output: The file to write, or a folder. By default NAME.optimized.onnx, beside each model.
        target: An NPU from `leanpix targets`, or your own target file. Without one, rewrites aim at a CPU.
        avoid: Operators to remove even at a cost in time, such as Resize,Transpose.
        shape: Fix the free sizes of an input, as NAME=1,3,224,224. Repeat it for other inputs.
        opset: Convert to this opset, up or down.
        io: Make channels-last inputs and outputs channels-first.
        sample: Also verify on this picture, .npy or .npz file. May be repeated.
        report: Write the report as an HTML page too.
        json: Print the report as JSON: an object for one file, a list for several or for a folder.
        no_verify: Write the result without comparing it with the original, as for one that onnxruntime cannot run.
    """
    settings: dict[str, Any] = {"avoid": avoid or (), "shapes": parse_shapes(shape), "opset": opset, "io": io}
    several = len(model) > 1 or model[0].is_dir()
    jobs = _plan(model, output, several)
    if report is not None and report.resolve() in {path.resolve() for path in jobs.values()}:
        raise UsageError(f"{report}: the report and a result cannot be the same file")
    if sample and no_verify:
        raise UsageError("--sample gives inputs to verify on, so it cannot go with --no-verify")
    read = [*jobs, *(sample or ()), *([Path(target)] if target else [])]
    refuse_overwrite([*jobs.values(), *([report] if report else [])], read)

    from leanpix.cli.optimize_table import show
    from leanpix.graph.optimizer import checked_options, optimize

    checked_options(**settings)
    status, reports, entries = 0, [], []
    for source, destination in jobs.items():
        try:
            result = optimize(source, target=target, samples=sample or (), verify=not no_verify, **settings)
            refuse_overwrite([report] if report else [], result.inputs)
            result.save(destination)
        except (LeanpixError, OSError) as error:
            named = str(source) in str(error) or not several
            complain(error if named else f"{source}: {error}")
            status = max(status, 2 if isinstance(error, UsageError) else 1)
            entries.append({"source": str(source), "error": str(error)})
            continue
        reports.append(result.report)
        entries.append({**result.report.to_dict(), "output": str(destination)})
        if not json and not is_quiet():
            show(result.report, destination)
    if report is not None and reports:
        from leanpix.graph.page import render

        with atomic_write(report) as scratch:
            scratch.write_text(render(reports), encoding="utf-8", errors="replace")
    if json:
        print(json_format.dumps(entries if several else entries[0], indent=1))
    return status


def parse_shapes(words: list[str] | None) -> dict[str, tuple[int, ...]]:
    """`["image=1,3,224,224"]` as sizes by input name. Without a name, the key is ""."""
    shapes = {}
    for word in words or ():
        name, _, sizes = word.rpartition("=")
        if not re.fullmatch(r"\[?\s*\d{1,9}(\s*[,x]\s*\d{1,9})*\s*\]?", sizes):
            raise UsageError(f"--shape takes NAME=SIZES, such as image=1,3,224,224, not {word!r}")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _plan(models: list[Path], output: str | None, several: bool) -> dict[Path, Path]:
    """Where each result goes."""
    sources = [source for path in models for source in (_models_in(path) if path.is_dir() else [path])]
    jobs = {source: _destination(source, output, several) for source in sources}
    for path, count in Counter(path.resolve() for path in jobs.values()).items():
        if count > 1:
            raise UsageError(f"{count} of the models would be written to {path}: optimize them in separate runs")
    return jobs


def _destination(source: Path, output: str | None, several: bool) -> Path:
    if output is None:
        return source.with_name(source.stem + _RESULT_SUFFIX)
    place = Path(output)
    if place.is_dir() or output.endswith(("/", os.sep)):
        return place / source.name
    if several and (place.exists() or place.suffix == ".onnx"):
        raise UsageError(f"{place}: with several models, -o must be a folder")
    return place / source.name if several or not (place.suffix or place.exists()) else place


def _models_in(folder: Path) -> list[Path]:
    found = [path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".onnx"]
    found = [path for path in found if not path.name.startswith(".") and not path.name.endswith(_RESULT_SUFFIX)]
    if not found:
        raise LeanpixError(f"{folder}: no .onnx file to optimize in this folder")
    return found
