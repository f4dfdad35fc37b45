"""One build by a vendor's compiler. compilers.py runs this in the compiler's own environment, where leanpix is not.

It reads model.onnx in the current folder, and the compiler's output in `log`, and writes verdict.json if that builds.
Calibration is on noise, which is enough for placement and says nothing of accuracy.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

os.environ.update(ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
HOME = Path.cwd()
MODEL = HOME / "model.onnx"


def printed() -> str:
    sys.stdout.flush()
    return (HOME / "log").read_text(errors="replace")


def rockchip(feed: dict) -> dict:
    from rknn.api import RKNN

    np.save("noise.npy", *feed.values())
    Path("calibration.txt").write_text("noise.npy\n")
    compiler = RKNN(verbose=True)
    compiler.config(target_platform="rk3588")
    if compiler.load_onnx(str(MODEL)) or compiler.build(do_quantization=True, dataset="calibration.txt"):
        sys.exit(1)
    table = printed().rpartition("Network Layer Information Table")[2].partition("Feature Tensor")[0]
    # After the time stamp: number, operator, type, processor, shapes, and cycles as memory/NPU/total.
    rows = [line.partition("] ")[2].split() for line in table.splitlines()]
    rows = [row for row in rows if row and row[0].isdigit() and not row[1].endswith("putOperator")]
    cycles = sum(int(next(cell for cell in row if re.fullmatch(r"\d+/\d+/\d+", cell)).split("/")[2]) for row in rows)
    return {"cpu": [row[1] for row in rows if row[3] != "NPU"], "subgraphs": 1, "cost": f"{cycles / 1000:,.0f}k cycles"}


def d_robotics(feed: dict, march: str, level: str) -> dict:
    Path("calibration").mkdir()
    next(iter(feed.values())).tofile("calibration/noise.bin")
    raw = {"input_type": "featuremap", "input_layout": "NCHW"}
    settings = {
        "model_parameters": {"onnx_model": str(MODEL), "march": march, "working_dir": "built"},
        "input_parameters": {f"{key}_{stage}": value for key, value in raw.items() for stage in ("rt", "train")},
        "calibration_parameters": {
            "cal_data_dir": "calibration",
            "cal_data_type": "float32",
            "calibration_type": "max",
        },
        "compiler_parameters": {"optimize_level": level, "jobs": 1},
    }
    settings["model_parameters"]["output_model_file_prefix"] = "model"
    settings["input_parameters"]["norm_type"] = "no_preprocess"
    Path("settings.yaml").write_text(json.dumps(settings))
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["hb_mapper", "makertbin", "--model-type", "onnx", "--config", "settings.yaml"], check=True)
    if not Path("built/model.bin").exists():
        sys.exit(1)
    # The node table can omit CPU nodes, so subgraphs are counted too: each reports its own latency.
    rows = [line.split() for line in printed().splitlines()]
    times = re.findall(r"latency = ([\d.]+) (ms|us)", printed())
    milliseconds = sum(float(number) / (1 if unit == "ms" else 1000) for number, unit in times)
    cpu = [row[3] for row in rows if row[1:3] == ["CPU", "--"]]
    return {"cpu": cpu, "subgraphs": len(times), "cost": f"{milliseconds:.2f} ms on the BPU"}


def qualcomm(feed: dict) -> dict:
    import onnxruntime
    import onnxruntime_qnn
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Once(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds = [feed]

        def get_next(self) -> "dict | None":
            return self.feeds.pop() if self.feeds else None

    quantization.quantize(MODEL, "quantized.onnx", get_qnn_qdq_config(MODEL, Once()))
    provider = onnxruntime_qnn.get_ep_name()
    onnxruntime.register_execution_provider_library(provider, onnxruntime_qnn.get_library_path())
    device = next(device for device in onnxruntime.get_ep_devices() if device.ep_name == provider)
    chip = {"htp_arch": "73", "soc_model": "43", "offload_graph_io_quantization": "0"}
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices([device], {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **chip})
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(HOME / "placed.onnx"))
    onnxruntime.InferenceSession("quantized.onnx", options, enable_fallback=False)
    operators = [node.op_type for node in onnx.load(HOME / "placed.onnx").graph.node]
    cpu = [name for name in operators if name not in ("EPContext", "QuantizeLinear", "DequantizeLinear")]
    return {"cpu": cpu, "subgraphs": operators.count("EPContext"), "cost": None}


def main(target: str, level: str) -> None:
    first = onnx.load(MODEL).graph.input[0]
    shape = [size.dim_value for size in first.type.tensor_type.shape.dim]
    feed = {first.name: np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)}
    if target.startswith("bpu"):
        verdict = d_robotics(feed, {"bpu-x3": "bernoulli2", "bpu-x5": "bayes-e"}[target], level)
    else:
        verdict = rockchip(feed) if target == "rk3588" else qualcomm(feed)
    (HOME / "verdict.json").write_text(json.dumps(verdict))


if __name__ == "__main__":
    main(*sys.argv[1:])
