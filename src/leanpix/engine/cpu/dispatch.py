"""The one compiled entry point: it takes a thread through the passes of one round."""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import event

from leanpix.engine.cpu.direct import direct, merge
from leanpix.engine.cpu.epilogue import pointwise
from leanpix.engine.cpu.pixels import load_picture, store_picture
from leanpix.engine.cpu.records import Kind, int64s, pass_at, scratch_at
from leanpix.engine.cpu.sampling import mask, mean, resample, shuffle
from leanpix.engine.cpu.simd import acquire, entry, inlined, release, swap_float_mode
from leanpix.engine.cpu.winograd import winograd

_SPINS = 1 << 18  # under a tenth of a millisecond
_DENORMALS_ARE_ZERO = 0x8040  # dead channels and unused rows hold denormals, which cost Intel's CPUs 100 cycles each


@inlined
def _run(step: Any, first: int, last: int, scratch: Any) -> None:
    if step.kind == Kind.WINOGRAD:
        winograd(step, first, last, scratch)
    elif step.kind == Kind.MERGE:
        merge(step, first, last, scratch)
    elif step.kind == Kind.DIRECT:
        direct(step, first, last, scratch)
    elif step.kind == Kind.POINTWISE:
        pointwise(step, first, last, scratch)
    elif step.kind == Kind.RESAMPLE:
        resample(step, first, last, scratch)
    elif step.kind == Kind.MEAN:
        mean(step, first, last, scratch)
    elif step.kind == Kind.SHUFFLE:
        shuffle(step, first, last, scratch)
    elif step.kind == Kind.MASK:
        mask(step, first, last, scratch)
    elif step.kind == Kind.LOAD:
        load_picture(step, first, last, scratch)
    else:
        store_picture(step, first, last, scratch)


def _advance_for(sources: str) -> Callable[..., int]:
    def advance(passes: int, index: int, count: int, turn: int, working_memory: int) -> int:
        """Run round `turn` from pass `index` on. Returns how far it got: short of `count` if kept waiting for long."""
        _ = sources  # Numba's cache goes by this file and this closure alone, so this brings in the other kernels
        scratch, reached, spins = scratch_at(working_memory, 0), 0, 0
        mode = swap_float_mode(-1, _DENORMALS_ARE_ZERO)
        while index < count and spins < _SPINS:
            if reached <= (turn - 1) * count + index:  # a look at another core's counter is slow, so use it up
                reached, spins = acquire(scratch.leader), spins + 1
                continue
            step = pass_at(passes, index)
            first, last = int64s(step.done)[turn], int64s(step.done)[turn + 1]
            if first < last:
                _run(step, first, last, scratch)
            index, spins = index + 1, 0
            release(scratch.position, turn * count + index)
        swap_float_mode(0, mode)
        return index

    return advance


class _Notice(event.Listener):
    """Numba announces a compilation only when its cache does not have the result."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is self.function:
            logging.getLogger("leanpix").warning("compiling the kernels for this CPU; later runs reuse them")

    def on_end(self, _: event.Event) -> None:
        pass


@functools.cache
def compiled() -> Any:
    """`advance`, compiled now or taken from the cache on disk."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function = _advance_for(hashlib.sha256(sources).hexdigest())
    try:
        advance = entry(function, cache=True)
    except RuntimeError:  # there is no folder at all that Numba may write to
        advance = entry(function, cache=False)
    with event.install_listener("numba:compile", _Notice(advance)):
        advance.compile("int64(int64, int64, int64, int64, int64)")
    advance.disable_compile()
    return advance
