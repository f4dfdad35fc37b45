"""The code that only a card reaches, on simulated streams that put all work off until something waits for it."""

import contextlib
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import triton

from leanpix.engine import load
from leanpix.engine.cuda import backend, devices
from leanpix.engine.cuda.program import Program
from leanpix.errors import LeanpixError
from leanpix.media.images import write_rgb
from leanpix.models import resolve
from tests.engine.cuda.graphs import SMALL, assert_like_twin, engine_of, quantized
from tests.engine.networks import picture

pytestmark = pytest.mark.usefixtures("interpreted")


class Stream:
    def __init__(self, place=None):
        self.queued, self.done = [], 0

    def work_until(self, count):
        while self.done < count:
            self.done += 1
            self.queued[self.done - 1]()

    def wait_stream(self, other):
        count = len(other.queued)
        self.queued.append(lambda: other.work_until(count))

    def record_event(self, event):
        event.stream, event.count = self, len(self.queued)
        return event


class Simulation:
    """Stands in for `torch.cuda`. Each call must also fit the signature of the real thing."""

    def __init__(self, monkeypatch):
        self.local, self.working, self.graphs = threading.local(), threading.Lock(), []
        self.before_waiting = lambda: None
        copy, launch, empty = torch.Tensor.copy_, Program.launch, torch.empty
        fakes = {
            "Stream": Stream,
            "Event": self.event,
            "CUDAGraph": self.new_graph,
            "stream": self.on,
            "graph": self.capture,
            "device": lambda place: contextlib.nullcontext(),
            "mem_get_info": lambda place: (1 << 30, 1 << 31),
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name), side_effect=fake))
        monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=False, **options: empty(*size, **options))
        monkeypatch.setattr(torch.Tensor, "copy_", lambda a, b, non_blocking: self.queue(lambda: copy(a, b)))
        monkeypatch.setattr(Program, "launch", lambda program: self.queue(lambda: launch(program)))

    def queue(self, work):
        self.local.stream.queued.append(work)

    @contextlib.contextmanager
    def on(self, stream):
        before, self.local.stream = getattr(self.local, "stream", None), stream
        yield
        self.local.stream = before

    def event(self, blocking):
        def synchronize():
            self.before_waiting()
            with self.working:
                self.card.compute.work_until(self.hurried(self.card.compute))
                event.stream.work_until(event.count)

        event = mock.Mock(synchronize=synchronize)
        return event

    def hurried(self, stream):
        """How far the kernels have run when a download starts: by default no further than it waits for."""
        return 0

    def new_graph(self):
        graph = mock.Mock(recording=Stream())
        graph.replay.side_effect = lambda: [self.queue(work) for work in graph.recording.queued]
        self.graphs.append(graph)
        return graph

    def capture(self, graph, stream, capture_error_mode):
        return self.on(graph.recording)


@pytest.fixture
def simulation(monkeypatch):
    simulated = Simulation(monkeypatch)
    simulated.card = devices.Card(torch.device("cpu"))
    monkeypatch.setattr(backend, "find_device", lambda: simulated.card)
    return simulated


def test_a_size_that_keeps_coming_becomes_one_graph(simulation):
    engine = engine_of(SMALL)
    for seed in range(devices.WARM_UPS + 2):
        assert len(simulation.graphs) == (seed > devices.WARM_UPS)
        assert_like_twin(SMALL, picture(5, 6) / (seed + 1), engine)
    assert simulation.graphs[0].replay.call_count == 2


def test_three_pictures_are_under_way_at_once_and_none_disturbs_another(simulation):
    engine, pictures = engine_of(SMALL), [picture(5, 6 - seed % 2) / (seed + 1) for seed in range(9)]
    simulation.before_waiting = threading.Barrier(3, timeout=300).wait
    simulation.hurried = lambda stream: len(stream.queued)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda image: assert_like_twin(SMALL, image, engine), pictures))


def test_compiling_is_announced_once(caplog):
    devices._announce.cache_clear()
    with devices._announcing_compilation():
        for hits, said in [(True, 0), (False, 1), (False, 1)]:
            triton.knobs.compilation.listener(src=None, metadata={}, metadata_group={}, times=None, cache_hit=hits)
            assert len(caplog.messages) == said
    assert triton.knobs.compilation.listener is None


def old_driver():
    warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
    return False


@pytest.mark.parametrize(
    ("build", "available", "capability", "missing"),
    [
        (None, lambda: False, None, "a CUDA build of PyTorch"),
        ("13.0", lambda: False, None, "PyTorch finds none (check nvidia-smi"),
        ("13.0", old_driver, None, "PyTorch finds none (The NVIDIA driver on your system is too old)"),
        ("13.0", lambda: True, (7, 5), "compute capability 8.0 or later, and Tesla T4 has 7.5"),
        ("13.0", lambda: True, (9, 0), "a C compiler"),
    ],
)
def test_what_is_missing_is_one_line(leanpix_cli, monkeypatch, tmp_path, build, available, capability, missing):
    monkeypatch.delenv("TRITON_INTERPRET")
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", available)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
    failing = mock.Mock(**{"active.get_current_target.side_effect": RuntimeError("Failed to find C compiler")})
    monkeypatch.setattr(triton.runtime, "driver", failing)
    write_rgb(tmp_path / "photo.png", quantized(picture(4, 4)))
    outcome = leanpix_cli("upscale", tmp_path / "photo.png", "--device", "cuda")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert missing in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]


def test_auto_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(backend, "find_device", mock.Mock(side_effect=LeanpixError))
    assert not isinstance(load(resolve(None, 2), "auto").backend, backend.CudaBackend)
