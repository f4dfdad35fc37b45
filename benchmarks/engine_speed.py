"""Time for time against the fastest peer.

Ours is timed from 8-bit picture to 8-bit picture. A peer gets its float input ready-made and keeps its float output.
A dense peer takes the same time on any picture, so it runs the first picture of each size; we run them all.
"""

import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import engine_peers
import numpy as np

from leanpix import models
from leanpix.engine import load
from leanpix.engine.cpu.host import FAST_INT16

SIZES = {"64x64": (64, 64), "crop": (360, 600), "whole": (None, None)}
_DROPPED_FROM = 1.2  # a peer this much slower than the best on crops is not run on whole photos


@dataclass(frozen=True)
class Contest:
    name: str
    ours: Path | bytes
    peer: Path
    same_weights: bool
    white: float = 1.0


def contests(data: Path) -> list[Contest]:
    authors = models.resolve(data / "checkpoints" / "smsr_x2_authors.pt", 2)
    span, peers = data / "peers" / "span_x2.onnx", data / "peers"
    found = [
        Contest("authors' SMSR / itself, dense", authors, peers / "smsr_authors_dense_x2.onnx", True, 255.0),
        Contest("SPAN / itself", span, span, True),
        Contest("lite / PlainUSR-M", models.resolve("lite", 2), peers / "plainusr_m_x2.onnx", False),
    ]
    return found + [
        Contest("base / SPAN", models.resolve("base", 2), span, False) for _ in {"base"} & set(models.shipped())
    ]


def middle(photo: np.ndarray, size: tuple[int | None, int | None]) -> np.ndarray:
    height, width = (min(wanted or whole, whole) // 2 * 2 for wanted, whole in zip(size, photo.shape, strict=False))
    top, left = (photo.shape[0] - height) // 2, (photo.shape[1] - width) // 2
    return np.ascontiguousarray(photo[top : top + height, left : left + width])


def seconds(run: Callable[[], object], budget: float = 0.5) -> float:
    """The best of as many runs as fit in `budget` seconds. The caller warms up."""
    times = []
    while sum(times) < budget:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


def time_ours(model: Path | bytes, pictures: list[np.ndarray], threads: int, precision: str = "auto") -> list[float]:
    engine = load(model, threads=threads, precision=precision)
    engine(pictures[0])
    return [seconds(functools.partial(engine, picture), min(picture.size / 2e5, 0.5)) for picture in pictures]


def time_peers(
    model: Path, picture: np.ndarray, threads: int, white: float, names: Iterable[str]
) -> dict[str, tuple[float, np.ndarray]]:
    """Each runtime's time, and its output as HWC in 0..1."""
    fed, results = np.ascontiguousarray(picture.transpose(2, 0, 1)[None] * np.float32(white / 255)), {}
    for name in names:
        if run := (engine_peers.FLOAT32 | engine_peers.DEFAULT_PRECISION)[name](model, threads):
            output = run(fed)[0].transpose(1, 2, 0) / white
            results[name] = seconds(functools.partial(run, fed), min(picture.size / 2e5, 1)), output
    return results


def agreement(model: Path | bytes, picture: np.ndarray, wanted: np.ndarray, precision: str) -> str:
    """PSNR before rounding."""
    got = load(model, precision=precision)(picture / np.float32(255))
    return f"{-10 * np.log10(np.square(got - wanted, dtype=np.float64).mean()):.0f}"


def table(header: list[str], rows: Iterable[list[object]]) -> None:
    print("\n| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def milliseconds(time: float) -> str:
    return f"{time * 1e3:.1f}" if time < 0.1 else f"{time * 1e3:,.0f}"


def report(data: Path, photos: list[np.ndarray], sizes: list[str], threads: list[int]) -> None:
    header = ["Ours / the peer's", "Size", "Threads", "Ours, ms", "Best float32 peer, ms", "Ratio (range)"]
    header += ["Ours in float32", "Against OpenVINO's default", "Gain over 1 thread", "dB from the peer (float32)"]
    table(header, (row for contest in contests(data) for row in _rows(contest, photos, sizes, threads)))


def _rows(
    contest: Contest, photos: list[np.ndarray], sizes: list[str], thread_counts: list[int]
) -> Iterable[list[object]]:
    names = list(engine_peers.FLOAT32)
    for size in sizes:
        pictures, alone = [middle(photo, SIZES[size]) for photo in photos], None
        for threads in thread_counts:
            peers = time_peers(
                contest.peer, pictures[0], threads, contest.white, [*names, *engine_peers.DEFAULT_PRECISION]
            )
            default, _ = peers.pop("OpenVINO default")
            best = min(peers, key=lambda name: peers[name][0])
            peer, output = peers[best]
            # Photos of other sizes are brought to the size of the one that the peer ran.
            shares = np.array([pictures[0].size / picture.size for picture in pictures])
            times = time_ours(contest.ours, pictures, threads) * shares
            exact = time_ours(contest.ours, pictures, threads, "float32") * shares if FAST_INT16 else times
            ours, closeness = fmean(times), ""
            alone = ours if threads == 1 else alone
            if contest.same_weights and threads == thread_counts[0]:
                scores = [
                    agreement(contest.ours, pictures[0], output, each)
                    for each in ("int16", "float32")[not FAST_INT16 :]
                ]
                closeness = f"{scores[0]} ({scores[-1]})"
            yield [
                *(contest.name, size, threads, milliseconds(ours), f"{milliseconds(peer)} {best}"),
                f"**{peer / ours:.1f}x** ({peer / max(times):.1f} to {peer / min(times):.1f})",
                f"{peer / fmean(exact):.1f}x",
                f"{default / ours:.1f}x",
                f"{alone / ours:.2f}x" if alone and threads > 1 else "",
                closeness,
            ]
        if size == "crop":
            names = [name for name, (time, _) in peers.items() if time < _DROPPED_FROM * peer]
