"""leanpix beside onnxslim and onnxsim on a folder of models, each with its own checking on.

    pip install onnxslim onnxsim
    python benchmarks/optimizer_peers.py FOLDER [--commands] [--speed]

FOLDER holds the models and a manifest.json with {"NAME": {"input_shapes": {"INPUT": [1, 3, 224, 224]}}} for each.
A tool's time is wall time for all models in one new process, imports included; with --commands, for one command
line to each model. A model on which a tool fails, or gives a result that disagrees, counts as unchanged.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TOOLS = ("onnxsim", "onnxslim", "leanpix")


def spelt(shapes: dict[str, list[int]]) -> list[str]:
    return [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]


def call(tool: str, source: Path, result: Path, shapes: dict[str, list[int]]) -> None:
    if tool == "leanpix":
        import leanpix

        leanpix.optimize(source).save(result)
    elif tool == "onnxslim":
        import onnxslim

        onnxslim.slim(str(source), str(result), model_check=True, model_check_inputs=spelt(shapes))
    else:
        import onnx
        import onnxsim

        model, agrees = onnxsim.simplify(str(source), check_n=1, test_input_shapes=shapes)
        if agrees:
            onnx.save(model, result)


def command(tool: str, source: Path, result: Path, shapes: dict[str, list[int]]) -> list:
    program = Path(sys.executable).with_name(tool)
    return {
        "leanpix": [program, "optimize", source, "-o", result],
        "onnxslim": [program, source, result, "--model-check", "--model-check-inputs", *spelt(shapes)],
        "onnxsim": [program, source, result, "1", "--test-input-shape", *spelt(shapes)],
    }[tool]


def call_on_all(tool: str, jobs: list[tuple]) -> None:
    with Path(os.devnull).open("w") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    for job in jobs:
        with contextlib.suppress(Exception):
            call(tool, *job)


def timed(tool: str, jobs: list[tuple], commands: bool) -> float:
    began = time.perf_counter()
    if commands:
        for job in jobs:
            subprocess.run(command(tool, *job), capture_output=True, check=False)
    else:
        worker = multiprocessing.get_context("spawn").Process(target=call_on_all, args=(tool, jobs))
        worker.start()
        worker.join()
    return time.perf_counter() - began


def speed_up(source: Path, result: Path, shapes: dict[str, list[int]]) -> float:
    """On one thread of onnxruntime with its own optimizations on: the best of 9 turns each."""
    import numpy as np

    from leanpix.runtime import open_session

    sessions = [open_session(path, optimized=True) for path in (source, result)]
    kinds = {entry.name: np.uint8 if "uint8" in entry.type else np.float32 for entry in sessions[0].get_inputs()}
    feed = {name: np.random.default_rng(0).random(shape).astype(kinds[name]) for name, shape in shapes.items()}
    best = [np.inf, np.inf]
    for index in [0, 1] * 9:
        began = time.thread_time()
        sessions[index].run(None, feed)
        best[index] = min(best[index], time.thread_time() - began)
    return best[0] / best[1]


def row(name: str, jobs: list[tuple], seconds: float | None, speed: bool) -> str:
    import leanpix
    from leanpix.graph.loading import open_context
    from leanpix.graph.summary import summarize

    totals, gains = Counter[str](), []
    for source, result, shapes in jobs:
        right = result == source or (result.exists() and bool(leanpix.verify(source, result)))
        summary = summarize(open_context(result if right else source), shapes, 0)
        totals.update({key: value for key, value in vars(summary).items() if isinstance(value, int)}, failed=not right)
        gains.append(speed_up(source, result, shapes) if speed and right and result != source else 1)
    cells = [name, totals["nodes"], totals["transposes"], round(totals["moved_bytes"] / 1e6), totals["batchnorms"]]
    cells += [totals["resizes"], f"{statistics.geometric_mean(gains):.2f}" if speed else "", int(totals["failed"])]
    return "| " + " | ".join(map(str, [*cells, "" if seconds is None else f"{seconds:.1f}"])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--commands", action="store_true", help="run one command line for each model")
    parser.add_argument("--speed", action="store_true", help="also time the results in onnxruntime")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    arguments = parser.parse_args()
    manifest = json.loads((arguments.folder / "manifest.json").read_text())
    models = {arguments.folder / f"{name}.onnx": entry["input_shapes"] for name, entry in manifest.items()}
    print("| | nodes | Transposes | MB moved | BatchNorms | Resizes | speed-up | failed | seconds |")
    print("| --- " * 9 + "|")
    print(row("as exported", [(path, path, shapes) for path, shapes in models.items()], None, arguments.speed))
    with tempfile.TemporaryDirectory() as scratch:
        for tool in arguments.tools:
            jobs = [(path, Path(scratch) / f"{tool}-{path.name}", shapes) for path, shapes in models.items()]
            print(row(tool, jobs, timed(tool, jobs, arguments.commands), arguments.speed), flush=True)


if __name__ == "__main__":
    main()
