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
from leanpix.engine.cpu.simd import acquire, entry, release
from leanpix.engine.cpu.winograd import winograd

_SPINS = 1 << 18  # under a tenth of a millisecond


def _advance_for(sources: str) -> Callable[..., int]:
    def advance(passes: int, begin: int, end: int, turn: int, working_memory: int) -> int:
        """Run the passes from `begin` on, of `end` in all, for round `turn`. Return early if kept waiting for long."""
        _ = sources  # Numba's cache goes by this file and this closure alone, so this brings in the other kernels
        scratch, reached = scratch_at(working_memory, 0), 0
        for index in range(begin, end):
            step, spins = pass_at(passes, index), 0
            while reached <= (turn - 1) * end + index:  # a look at another core's counter is slow, so use it up
                reached, spins = acquire(scratch.leader), spins + 1
                if spins == _SPINS:
                    return index
            first, last = int64s(step.done)[turn], int64s(step.done)[turn + 1]
            if first == last:
                pass
            elif step.kind == Kind.WINOGRAD:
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
            release(scratch.position, turn * end + index + 1)
        return end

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
