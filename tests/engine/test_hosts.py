"""The one kernel source on other CPUs, and the cache of compiled kernels. Each test compiles anew."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leanpix
from leanpix.engine.cpu.host import HAS_INT16

ROOT = Path(__file__).resolve().parents[2]
CHECK = """
from leanpix.engine import load
from leanpix.engine.cpu import host
from tests.engine.networks import assert_close, masked_network, twin, with_mask
from tests.engine.test_sparsity import MASKS
model, image = masked_network(52, 9, 1), with_mask(MASKS["half"])
assert_close(load(model)(image), twin(model, image))
if host.HAS_INT16:
    assert_close(load(model, precision="int16")(image), twin(model, image), 1e-2)
print(host.LANES, host.__file__)
"""
FOR_ARM = """
import re
from llvmlite import binding
from leanpix.engine.cpu.dispatch import compiled
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
module = binding.parse_assembly(compiled().inspect_llvm(compiled().signatures[0]))
module.triple, module.data_layout = machine.triple, str(machine.target_data)
print(len(re.findall(r"fmla\\s+v\\d+\\.4s", machine.emit_assembly(module))))
"""


def start(script, **settings):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")} | settings
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True, **pipes)


def outcome(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out.split(), "compiling the kernels" in err


def test_four_lanes_run_here_and_compile_for_arm(tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+neon", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed, _ = outcome(start(CHECK + FOR_ARM, **settings))
    assert printed[0] == "4"
    assert int(printed[-1]) > 100


@pytest.mark.skipif(not HAS_INT16, reason="needs AVX2")
def test_avx2_from_a_read_only_install_with_two_first_runs_at_once(tmp_path):
    install = tmp_path / "site" / "leanpix"
    shutil.copytree(Path(leanpix.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    (install / "engine" / "cpu" / "__pycache__").write_text("a file in the way, which stops even root")
    settings = {
        "PYTHONPATH": str(install.parent),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    }
    first_runs = [outcome(process) for process in [start(CHECK, **settings) for _ in range(2)]]
    printed = ["8", str(install / "engine" / "cpu" / "host.py")]
    assert [each[0] for each in first_runs] == [printed] * 2
    assert any(compiled for _, compiled in first_runs)
    assert outcome(start(CHECK, **settings)) == (printed, False)
