"""Compile a model's GPU kernels ahead of time, with no GPU, and show what the machine code holds.

    python benchmarks/gpu_kernels.py [MODEL...] [--arch 80 90] [--dtype uint8 uint16 float32] [--json]

The launches are those of a 1080p picture, through Triton's own JIT with only its driver replaced, so these are the
very kernels that a card gets. Exits with 1 if one spills registers or takes too much shared memory.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import torch
import triton
from rich.console import Console
from rich.table import Table
from rich.text import Text
from triton.backends.compiler import GPUTarget

from leanpix import models
from leanpix.engine.cuda import strips
from leanpix.engine.cuda.launches import Draft, Picture, card_block
from leanpix.engine.cuda.packing import Packed
from leanpix.engine.cuda.program import Program
from leanpix.engine.planner import make_plan

SHARED_LIMIT = 99 * 1024  # for one block on compute capability 8.6 and 8.9, the least of any supported card
INSTRUCTIONS = {
    "mma": r"\bHMMA\.",
    "wgmma": r"\bHGMMA\.",
    "async 16 B": r"\bLDGSTS\S*\.128",
    "load 16 B": r"\bLDG\.\S*128",
    "load less": r"\bLDG(?:STS)?\.(?!\S*128)",
    "store 16 B": r"\bSTG\.\S*128",
    "store less": r"\bSTG\.(?!\S*128)",
}


class AbsentCard:
    """As much of a Triton driver as compiling needs. Triton keeps kernels by device, so each arch is a device."""

    def __init__(self, arch):
        self.arch = arch

    def get_current_device(self):
        return self.arch

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)


def launches_of(plan, dtype, height=1080, width=1920):
    """The launches of a whole picture, on memory that is never touched."""
    picture = Picture(height, width, getattr(torch, dtype), 1.0)
    [piece] = strips.cut(plan, plan.fit(height, width)[0], height * plan.scale, 1, masks=False)
    draft = Draft(Packed(plan, dtype == "uint8", torch.device("cpu")), picture, piece, card_block)
    return Program(draft, torch.empty(draft.layout.size, dtype=torch.uint8, device="meta")).launches


def compile_all(launches, arch):
    """Each distinct kernel, with the name of the first step that uses it."""
    triton.runtime.driver.set_active(AbsentCard(arch))
    kernels = {}
    for launch in launches:
        kernels.setdefault(launch.kernel.warmup(grid=launch.grid, **launch.arguments), launch.name)
    return kernels


def examine(kernel):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", "--no-dataflow", cubin]
        code = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    counts = {name: len(re.findall(pattern, code)) for name, pattern in INSTRUCTIONS.items()}
    return {"registers": registers, "spilt": stack, "shared": kernel.metadata.shared} | counts


def show(rows):
    table = Table(*rows[0], box=None)
    for row in rows:
        table.add_row(*(Text(str(value)) for value in row.values()))
    Console(width=200).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[models.DEFAULT], help="names, ONNX files or checkpoints")
    parser.add_argument("--arch", nargs="+", type=int, default=[80, 90])
    parser.add_argument("--dtype", nargs="+", choices=["uint8", "uint16", "float32"], default=["uint8"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if triton.knobs.runtime.interpret:
        parser.error("unset TRITON_INTERPRET: the interpreter compiles nothing")
    rows = []
    for model in options.models:
        source = models.resolve(model, 2)
        plan = make_plan(onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source))
        for dtype in options.dtype:
            launches = launches_of(plan, dtype)
            for arch in options.arch:
                which = {"model": Path(model).stem, "dtype": dtype, "arch": arch}
                rows += [which | {"step": name} | examine(each) for each, name in compile_all(launches, arch).items()]
    if options.json:
        print(json.dumps(rows))
    else:
        show(rows)
    return int(any(row["spilt"] or row["shared"] > SHARED_LIMIT for row in rows))


if __name__ == "__main__":
    sys.exit(main())
