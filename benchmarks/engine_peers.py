"""The runtimes that leanpix is timed against. Each takes an ONNX file and gives a function of a float32 NCHW array.

    pip install --no-deps openvino ncnn pnnx

`--no-deps` leaves out openvino-telemetry, which OpenVINO would otherwise bring with it.
"""

import functools
import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from leanpix.runtime import open_session

Run = Callable[[np.ndarray], np.ndarray]


def onnxruntime(model: Path, threads: int) -> Run:
    session = open_session(model, optimized=True, threads=threads)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def openvino(model: Path, threads: int, precision: str | None = "f32") -> Run:
    from openvino import Core

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}

    @functools.lru_cache(maxsize=1)
    def request(shape: tuple[int, ...]):
        """OpenVINO is at its fastest with the size fixed."""
        core = Core()
        network = core.read_model(model)
        network.reshape(list(shape))
        return core.compile_model(network, "CPU", settings).create_infer_request()

    return lambda x: request(x.shape).infer([x], share_inputs=True, share_outputs=True)[0]


@functools.cache
def _converted(model: Path) -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    shutil.copy(model, Path(folder.name, "net.onnx"))
    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    shapes = ["inputshape=[1,3,48,64]", "inputshape2=[1,3,80,96]", "fp16=0"]
    subprocess.run([pnnx, "net.onnx", *shapes], cwd=folder.name, capture_output=True, check=False)
    return folder


def ncnn(model: Path, threads: int) -> Run | None:
    """None if ncnn cannot load the network."""
    import ncnn

    net, folder = ncnn.Net(), _converted(model).name
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = threads, False, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(f"{folder}/net.ncnn.param") or net.load_model(f"{folder}/net.ncnn.bin"):
        return None

    def run(x: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]).clone())
            return np.array(extractor.extract("out0")[1])[None]

    return run


FLOAT32 = {"onnxruntime": onnxruntime, "OpenVINO": openvino, "ncnn": ncnn}
DEFAULT_PRECISION = {"OpenVINO default": functools.partial(openvino, precision=None)}
