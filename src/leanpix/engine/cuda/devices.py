"""Where programs run: on a card, or on the CPU under Triton's interpreter. Only this module calls `torch.cuda`."""

import functools
import logging
import subprocess
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
import triton

from leanpix.engine.cuda.launches import ChooseBlock, card_block, interpreter_block
from leanpix.engine.cuda.program import Program
from leanpix.errors import LeanpixError

WARM_UPS = 3  # capturing stalls the card, so a size must come this often before it gets a graph
_OLDEST_CAPABILITY = (8, 0)
_MEMORY_SHARE = 0.75  # of what is free; the rest is for pictures on their way, compiled kernels and graphs
_INTERPRETER_MEMORY = 1 << 30

_TURN = threading.Lock()  # a process may capture only one graph at a time, and the interpreter has global state


class Card:
    """A CUDA device. Uploads, kernels and downloads each have a stream, so three pictures can be under way at once."""

    def __init__(self, place: torch.device) -> None:
        self.place = place
        self.choose_block: ChooseBlock = card_block
        self.upload, self.compute, self.download = (torch.cuda.Stream(place) for _ in range(3))

    def memory(self) -> int:
        """How many bytes a back end may take for its maps."""
        free, _ = torch.cuda.mem_get_info(self.place)
        return int(free * _MEMORY_SHARE)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The right to allocate and to queue work, which one thread has at a time."""
        with _TURN, torch.cuda.device(self.place), torch.cuda.stream(self.compute):
            yield

    def run(self, program: Program, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Bytes in, bytes out. Threads may call it at once, even with programs that share their memory."""
        sent, received = ([_pinned(len(each)) for each in side] for side in (program.inputs, program.outputs))
        for pinned, array in zip(sent, inputs, strict=True):
            np.copyto(pinned.numpy(), array)
        # Each picture has device copies of its own, since the next one may overwrite the program's while they travel.
        # They stay referenced until the download is over, so the allocator cannot hand them out while they are in use.
        with self.turn():
            with torch.cuda.stream(self.upload):
                arrived = [torch.empty_like(each) for each in program.inputs]
                _copy(arrived, sent)
            leaving = [torch.empty_like(each) for each in program.outputs]
            self.compute.wait_stream(self.upload)
            _copy(program.inputs, arrived)
            self.launch(program)
            _copy(leaving, program.outputs)
            self.download.wait_stream(self.compute)
            with torch.cuda.stream(self.download):
                _copy(received, leaving)
            done = self.download.record_event(torch.cuda.Event(blocking=True))  # waiting then leaves the core free
        done.synchronize()
        return [each.numpy() for each in received]

    def launch(self, program: Program) -> None:
        """Queue a program, in one's turn. The first runs are the warm-up that capture needs; the rest are a graph."""
        if program.runs < WARM_UPS:
            with _announcing_compilation():
                program.launch()
            program.runs += 1
            return
        if program.graph is None:
            graph = torch.cuda.CUDAGraph()
            # Other threads allocate pinned memory and wait for events meanwhile, which the default mode forbids.
            with torch.cuda.graph(graph, stream=self.compute, capture_error_mode="thread_local"):
                program.launch()
            program.graph = graph
        program.graph.replay()


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    def listen(*, cache_hit: bool, **_: object) -> None:
        if not cache_hit:
            _announce()

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = listen
        yield


@functools.cache
def _announce() -> None:
    logging.getLogger("leanpix").warning("Compiling GPU kernels. They are kept on disk, so this happens only once.")


def _pinned(size: int) -> torch.Tensor:
    """Page-locked bytes. PyTorch keeps freed blocks, so only the first pictures pay for locking them."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def _copy(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source, non_blocking=True)


class Interpreter:
    """The same kernels on the CPU, in NumPy: for checking them, not for speed."""

    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.choose_block: ChooseBlock = interpreter_block

    def memory(self) -> int:
        return _INTERPRETER_MEMORY

    @contextmanager
    def turn(self) -> Iterator[None]:
        with _TURN, np.errstate(all="ignore"):  # idle lanes divide by zero and overflow, silently on a card
            yield

    def run(self, program: Program, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self.turn():
            for tensor, array in zip(program.inputs, inputs, strict=True):
                np.copyto(tensor.numpy(), array)
            self.launch(program)
            return [each.numpy().copy() for each in program.outputs]

    def launch(self, program: Program) -> None:
        program.launch()


def find_device() -> Card | Interpreter:
    """The interpreter if TRITON_INTERPRET is set, else the current card. Raises with what is missing."""
    if triton.knobs.runtime.interpret:
        return Interpreter()
    if problem := _what_is_missing():
        raise LeanpixError(f"--device cuda needs {problem}; or use --device cpu")
    return _card(torch.cuda.current_device())


@functools.cache
def _card(index: int) -> Card:
    return Card(torch.device("cuda", index))


def _what_is_missing() -> str | None:
    if torch.version.cuda is None:
        return f"a CUDA build of PyTorch, which {torch.__version__} is not: see https://pytorch.org/get-started"
    with warnings.catch_warnings(record=True) as caught:  # PyTorch gives the reason, an old driver say, as a warning
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            reason = caught[0].message if caught else "check nvidia-smi and CUDA_VISIBLE_DEVICES"
            return f"an NVIDIA GPU and its driver, and PyTorch finds none ({reason})"
    if (found := torch.cuda.get_device_capability()) < _OLDEST_CAPABILITY:
        return f"compute capability 8.0 or later, and {torch.cuda.get_device_name()} has {found[0]}.{found[1]}"
    try:
        triton.runtime.driver.active.get_current_target()
    except (RuntimeError, AssertionError, OSError, subprocess.CalledProcessError) as error:
        return f"a C compiler, Python's headers and libcuda, with which Triton builds its launcher ({error})"
    return None
