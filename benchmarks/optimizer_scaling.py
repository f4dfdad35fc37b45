"""Time and memory of `leanpix.optimize`, verification included, as graphs grow.

    python benchmarks/optimizer_scaling.py [--nodes 500 5000 50000] [--kinds residual ...]

Each run has a process of its own. Time is CPU time without imports; memory is the peak beyond what imports take.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import onnx.parser

import leanpix

# Each block takes x{i} to x{j}. A name with {i} in it that nothing makes is a weight of the shape in WEIGHTS.
BLOCKS = {
    # Channels-last residual blocks, as tf2onnx writes them: one region of layouts runs through the whole graph.
    "residual": """a{i} = Transpose<perm=[0,3,1,2]>(x{i})
        b{i} = Conv<pads=[1,1,1,1]>(a{i}, w{i})
        c{i} = BatchNormalization(b{i}, v{i}, v{i}, v{i}, v{i})
        d{i} = Transpose<perm=[0,2,3,1]>(c{i})
        e{i} = Tanh(d{i})
        f{i} = Add(e{i}, x{i})
        x{j} = Sigmoid(f{i})""",
    # A ShuffleNet stage that never ends.
    "shuffles": """a{i}, b{i} = Split<axis=1>(x{i})
        c{i} = Conv(b{i}, h{i})
        d{i} = Tanh(c{i})
        e{i} = Concat<axis=1>(a{i}, d{i})
        f{i} = Reshape(e{i}, grouped)
        g{i} = Transpose<perm=[0,2,1,3,4]>(f{i})
        x{j} = Reshape(g{i}, whole)""",
    # Shapes computed at run time, and constants that every block shares.
    "shapes": """a{i} = Shape(x{i})
        b{i} = Identity(x{i})
        c{i} = Reshape(b{i}, a{i})
        d{i} = Mul(c{i}, half)
        x{j} = Sigmoid(d{i})""",
    # The input is read by every block.
    "fan": """a{i} = Transpose<perm=[0,3,1,2]>(x0)
        b{i} = Mul(a{i}, v{i})
        c{i} = Transpose<perm=[0,2,3,1]>(b{i})
        d{i} = Tanh(x{i})
        x{j} = Max(c{i}, d{i})""",
}
WEIGHTS = {"w": (8, 8, 3, 3), "v": (8,), "h": (4, 4, 1, 1)}
SHARED = {"grouped": np.array([1, 2, 4, 8, 8]), "whole": np.array([1, 8, 8, 8]), "half": np.array(0.5, np.float32)}


def build(kind: str, nodes: int) -> onnx.ModelProto:
    block, generator = BLOCKS[kind], np.random.default_rng(0)
    count = nodes // len(block.splitlines())
    body = "\n".join(block.format(i=i, j=i + 1) for i in range(count))
    header = f'<ir_version: 8, opset_import: ["": 13]> g (float[1,8,8,8] x0) => (float[1,8,8,8] x{count})'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    weights = {name: array for name, array in SHARED.items() if name in block}
    for letter, shape in WEIGHTS.items():
        for i in range(count if f" {letter}{{i}}" in block else 0):
            weights[f"{letter}{i}"] = generator.uniform(0.01, 0.1, shape).astype(np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def measure(data: bytes) -> tuple[float, float, int]:
    leanpix.optimize(build("residual", 20))
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    report = leanpix.optimize(data, rescue=False).report
    seconds = time.process_time() - began
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024, report.after.nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000, 50000])
    parser.add_argument("--kinds", nargs="+", choices=BLOCKS, default=list(BLOCKS))
    arguments = parser.parse_args()
    print("| graph | nodes | nodes after | seconds | MB |\n" + "| --- " * 5 + "|")
    # A new process inherits its parent's peak of memory, so the parent builds no graph itself.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for kind in arguments.kinds:
            for nodes in arguments.nodes:
                data = pool.submit(build, kind, nodes).result().SerializeToString()
                seconds, megabytes, after = pool.submit(measure, data).result()
                print(f"| {kind} | {nodes} | {after} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
