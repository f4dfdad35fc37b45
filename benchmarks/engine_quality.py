"""Quality against time, for every x2 model on our engine and every dense one on its best peer."""

from pathlib import Path
from statistics import fmean

import engine_peers
import numpy as np
from engine_speed import contests, milliseconds, table, time_ours, time_peers

from leanpix.engine import load
from leanpix.engine.cpu.host import HAS_INT16
from leanpix.media.images import find_pictures, read_rgb
from leanpix.quality.evaluation import Judge


def report(data: Path, crops: list[np.ndarray], plot: Path | None) -> None:
    truths = [read_rgb(path) for path in find_pictures(data / "benchmarks" / "Set5" / "HR")]
    entrants = {
        each.name.split(" / ")[0]: (each.ours, each.peer if each.same_weights else each.ours, each.white)
        for each in contests(data)
    }
    entrants["PlainUSR-M"] = (data / "peers" / "plainusr_m_x2.onnx",) * 2 + (1.0,)
    points, rows = {}, []
    for name, (model, dense, white) in entrants.items():
        exact, coarse = (_psnr(model, truths, each) for each in ("float32", "int16" if HAS_INT16 else "float32"))
        ours = fmean(time_ours(model, crops, 1))
        peer = min(time for time, _ in time_peers(dense, crops[0], 1, white, engine_peers.FLOAT32).values())
        points[name] = exact, ours, peer
        rows.append([name, f"{exact:.2f}", f"{coarse - exact:+.4f}", milliseconds(ours), milliseconds(peer)])
    table(["Model", "Set5 x2, dB", "Change with int16, dB", "leanpix, ms", "Best float32 peer, ms"], rows)
    if plot:
        _draw(points, plot)


def _psnr(model: Path | bytes, truths: list[np.ndarray], precision: str) -> float:
    judge = Judge(load(model, precision=precision), 2)
    return fmean(judge.score(truth).psnr for truth in truths)


def _draw(points: dict[str, tuple[float, float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 3.4), layout="constrained").add_subplot(xscale="log")
    scores, ours, peers = (np.array(column) for column in zip(*points.values(), strict=True))
    axes.hlines(scores, ours * 1e3, peers * 1e3, color="0.8", zorder=1)
    axes.scatter(ours * 1e3, scores, label="leanpix")
    axes.scatter(peers * 1e3, scores, marker="s", color="0.5", label="best float32 peer")
    for name, (score, time, _) in points.items():
        axes.annotate(name, (time * 1e3, score), xytext=(0, 6), textcoords="offset points")
    axes.set_xticks([50, 100, 200, 500, 1000, 2000], ["50", "100", "200", "500", "1000", "2000"])
    axes.set(xlabel="ms for 600x360, one thread", ylabel="Set5 x2 PSNR, dB")
    axes.margins(y=0.15)
    axes.legend(loc="lower right")
    axes.figure.savefig(path, dpi=110)
