"""What a vendor's compiler makes of models before and after `leanpix optimize --target`, beside what `check` says.

    python benchmarks/compilers.py FOLDER --target rk3588 --python envs/rknn/bin/python
    python benchmarks/compilers.py --examples --target bpu-x5 --python envs/bpu/bin/python

--python is that of the environment where the compiler is installed; docs/targets.md says how. FOLDER holds float
models with one input, and may hold a manifest.json with {"NAME": {"input_shapes": {"INPUT": [1, 3, 224, 224]}}} to
fix free sizes, at batch 1. --examples takes the manual's examples instead. Costs are the compiler's estimates.
"""

import argparse
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import leanpix
from leanpix.models import resolve

WORKER = Path(__file__).with_name("compilers_worker.py")
COMPILERS = {"rk3588": "rknn", "bpu-x5": "horizon_tc_ui", "bpu-x3": "horizon_tc_ui", "qnn": "onnxruntime_qnn"}
RESIZES = {
    "bilinear": 'mode="linear"',
    "nearest": 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
    "align_corners": 'mode="linear", coordinate_transformation_mode="align_corners"',
}
Models = Iterator[tuple[str, onnx.ModelProto]]


def examples() -> Models:
    """A Conv with a 2x Resize as the last operator, in three kinds, and our own super-resolution model."""
    constants = {
        "weights": np.random.default_rng(0).normal(0, 0.2, (16, 3, 3, 3)),
        "roi": np.zeros(0),
        "scales": np.array([1, 1, 2, 2]),
    }
    for name, settings in RESIZES.items():
        model = onnx.parser.parse_model(f"""<ir_version: 6, opset_import: ["": 11]>
            example (float[1,3,64,64] image) => (float[1,16,128,128] big) {{
                [conv] features = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(image, weights)
                [resize] big = Resize<{settings}>(features, roi, scales) }}""")
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in constants.items())
        yield name, model
    yield "smsr_lite_x2", fixed(onnx.load(resolve("lite", 2)), {"input": [1, 3, 96, 128]})


def models_in(folder: Path) -> Models:
    listing = folder / "manifest.json"
    manifest = json.loads(listing.read_text()) if listing.exists() else {}
    for path in sorted(folder.glob("*.onnx")):
        model = onnx.load(path)
        if all(node.op_type != "QuantizeLinear" for node in model.graph.node):
            yield path.stem, fixed(model, manifest.get(path.stem, {}).get("input_shapes", {}))


def fixed(model: onnx.ModelProto, shapes: dict[str, list[int]]) -> onnx.ModelProto:
    for value in (value for value in model.graph.input if value.name in shapes):
        for dimension, size in zip(value.type.tensor_type.shape.dim, [1, *shapes[value.name][1:]], strict=True):
            dimension.dim_value = size
    return model


def compiled(model: onnx.ModelProto, arguments: argparse.Namespace) -> dict:
    """The verdict: `cpu` operators, `subgraphs` and `cost`, or an `error`."""
    data = model.SerializeToString()
    kept = arguments.cache / f"{arguments.target}-{arguments.level}-{hashlib.sha256(data).hexdigest()[:20]}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        Path(scratch, "model.onnx").write_bytes(data)
        command = [arguments.python.absolute(), WORKER.absolute(), arguments.target, arguments.level]
        with subprocess.Popen(command, cwd=scratch, stdout=log, stderr=log, process_group=0) as worker:
            try:
                worker.wait(arguments.timeout)
            except subprocess.TimeoutExpired:
                return {"error": "timed out"}
            finally:
                if worker.poll() is None:
                    os.killpg(worker.pid, signal.SIGKILL)
        answer = Path(scratch, "verdict.json")
        verdict = json.loads(answer.read_text()) if answer.exists() else {"error": "build fails"}
    kept.write_text(json.dumps(verdict))
    return verdict


def is_whole(verdict: dict) -> bool:
    return "error" not in verdict and not verdict["cpu"] and verdict["subgraphs"] <= 1


def described(verdict: dict) -> str:
    if "error" in verdict:
        return verdict["error"]
    on_cpu = ", ".join(f"{count} {name}" for name, count in Counter(verdict["cpu"]).items())
    place = "NPU" if is_whole(verdict) else f"CPU: {on_cpu or 'between subgraphs'}"
    parts = f"; {verdict['subgraphs']} subgraphs" if verdict["subgraphs"] > 1 else ""
    return place + parts + (f" ({verdict['cost']})" if verdict["cost"] else "")


def compare(models: Models, arguments: argparse.Namespace) -> None:
    totals: dict[str, Counter] = {"before": Counter(), "after": Counter()}
    print("| model | before | after |\n| --- | --- | --- |")
    for name, model in models:
        cells = []
        for stage, version in (("before", model), ("after", leanpix.optimize(model, target=arguments.target).model)):
            verdict = compiled(version, arguments)
            agrees = leanpix.check(version, arguments.target).wholly_placed == is_whole(verdict)
            totals[stage].update(models=1, build="error" not in verdict, wholly=is_whole(verdict), agrees=agrees)
            cells.append(described(verdict) + ("" if agrees else " [check disagrees]"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for stage, counts in totals.items():
        print(
            f"{stage}: of {counts['models']} models, {counts['build']:d} build, {counts['wholly']:d} are wholly on "
            f"the NPU, and check agrees on {counts['agrees']:d}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("folder", type=Path, nargs="?")
    which.add_argument("--examples", action="store_true")
    parser.add_argument("--target", choices=COMPILERS, required=True)
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    parser.add_argument("--level", choices=["O0", "O1", "O2", "O3"], default="O0", help="the BPU's; O3 takes minutes")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one build")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each verdict, by the model's hash")
    arguments = parser.parse_args()
    package = COMPILERS[arguments.target]
    probe = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({package!r}) is None)"
    if not arguments.python.is_file() or subprocess.run([arguments.python, "-c", probe], check=False).returncode:
        sys.exit(
            f"{arguments.python} has no {package}: install the compiler as docs/targets.md says, and pass --python"
        )
    with tempfile.TemporaryDirectory() as scratch:
        arguments.cache = arguments.cache or Path(scratch)
        arguments.cache.mkdir(parents=True, exist_ok=True)
        compare(examples() if arguments.examples else models_in(arguments.folder), arguments)


if __name__ == "__main__":
    main()
