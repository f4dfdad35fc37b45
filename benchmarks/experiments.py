"""Repeats the experiments of the SMSR paper in short, equal runs, and writes results.md and its figures.

    python benchmarks/experiments.py PICTURES OUT [--steps N]

The network is the paper's (pixel masks, learnt channel masks, attention), scaled down. One dense network is trained
first; every run starts from it and takes the same steps on the same batches. The recipe is that of `lite`, since the
paper's barely moves in so few steps. Finished runs are kept, so the script can be stopped and called again.
"""

import argparse
import json
import tempfile
import time
import timeit
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from experiments_figures import draw_channel_masks, draw_motivation, draw_spatial_masks

from leanpix import engine
from leanpix.quality.evaluation import Judge, Scores, mean_scores
from leanpix.quality.protocol import make_pair
from leanpix.smsr import checkpoint
from leanpix.smsr.architecture import LAYERS
from leanpix.smsr.export import dense_masks
from leanpix.smsr.masks import gradient_strength
from leanpix.smsr.pictures import Library, find_sources
from leanpix.smsr.training import train
from leanpix.smsr.validation import Validation

WEIGHTS = (0.03, 0.1, 0.3)
PAPERS_WEIGHT = 0.1
HELD_OUT = 48
NETWORK = {"preset": "lite", "tile": 1, "attention": True, "dense_channels": None}


@dataclass(frozen=True)
class Result:
    """A finished run, measured through the engine on the held-out pictures."""

    folder: Path
    scores: Scores
    dense_share: float  # of the masked layers' channels
    sparsities: np.ndarray  # per module: the share of its layers' features that are not computed

    def cells(self) -> list[str]:
        density = self.scores.density if checkpoint.load(self.folder).architecture.masks != "channel" else 0
        quality = [f"{self.scores.psnr:.2f}", f"{self.scores.ssim:.4f}"]
        shares = [f"{share:.0%}" for share in (density, self.dense_share, self.sparsities.mean())]
        return [*quality, *shares, f"{self.scores.multiply_adds / 1e9:.2f}"]


COLUMNS = ["PSNR, dB", "SSIM", "mask on", "dense channels", "sparsity", "G multiply-adds"]


class Laboratory:
    def __init__(self, pictures: Path, out: Path, options: argparse.Namespace) -> None:
        self.pictures, self.out = pictures, out
        self.shared = NETWORK | {name: getattr(options, name) for name in ("channels", "modules", "batch", "patch")}
        self.shared |= {"hold_out": HELD_OUT, "sparsity_weight": PAPERS_WEIGHT}
        with tempfile.TemporaryDirectory() as scratch:
            library = Library(find_sources(pictures, Path(scratch)), 4 * options.patch + 12, threads=1)
            self.pairs = Validation(library, HELD_OUT, scale=2).pairs
        self.run("start", masks="none", steps=3 * options.steps)
        self.shared |= {"init": str(out / "runs/start"), "steps": options.steps, "learning_rate": 3e-3}

    def run(self, name: str, **choices) -> Result:
        folder = self.out / "runs" / name
        if not (folder / "model.onnx").exists():
            print("training", name, flush=True)
            train(self.pictures, folder, resume=True, **self.shared | choices)
        sparse, trained = engine.load(folder / "model.onnx", threads=1), checkpoint.load(folder)
        judge = Judge(sparse, sparse.scale)
        scores = mean_scores([judge.score(high) for _, high in self.pairs])
        dense_shares = dense_masks(trained).mean(axis=(1, 2))
        sparsities = (1 - dense_shares) * (1 - self.densities(sparse, trained))
        return Result(folder, scores, dense_shares.mean(), sparsities)

    def densities(self, sparse: engine.Engine, trained: checkpoint.Checkpoint) -> np.ndarray | float:
        """The share of each module's spatial mask that is on."""
        if trained.architecture.masks in ("none", "channel"):
            return 0.0
        traces = [sparse.trace(make_pair(high, sparse.scale)[0]) for _, high in self.pairs]
        return np.mean([[mask.mean() for mask in trace.masks] for trace in traces], axis=0)

    def gradient_threshold(self, density: float, mean: tuple[float, ...]) -> float:
        """The threshold that turns on this share of the held-out pixels."""
        centred = (torch.from_numpy(low - np.float32(mean)).permute(2, 0, 1)[None] for low, _ in self.pairs)
        strengths = torch.cat([gradient_strength(low, 1).flatten() for low in centred])
        return round(float(np.quantile(strengths, 1 - density)), 1) + 0.01  # between the levels that 8 bits give

    def cost(self, result: Result) -> list[str]:
        """CPU time and memory for one picture made of all the held-out ones."""
        lows = [low for low, _ in self.pairs if low.shape == self.pairs[0][0].shape]
        columns = int(len(lows) ** 0.5)
        mosaic = np.vstack([np.hstack(lows[row * columns :][:columns]) for row in range(len(lows) // columns)])
        tracemalloc.start()
        sparse = engine.load(result.folder / "model.onnx", threads=1)
        sparse(mosaic)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = min(timeit.repeat(lambda: sparse(mosaic), timer=time.process_time, number=1, repeat=5))
        features = mosaic[..., 0].size * self.shared["channels"] * LAYERS * (1 - result.sparsities).sum() * 4
        return [f"{seconds * 1000:.0f}", f"{peak / 1e6:.0f}", f"{features / 1e6:.0f}"]


def table(title: str, headings: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (headings, ["---"] * len(headings), *rows)]
    return "\n".join([f"## {title}", "", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path, help="a training folder or tar file")
    parser.add_argument("out", type=Path, help="the folder for runs, results.md and figures")
    for name, default in {"steps": 800, "channels": 32, "modules": 3, "batch": 8, "patch": 24}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    laboratory, out = Laboratory(options.pictures, options.out, options), options.out

    learnt = {weight: laboratory.run(f"both_{weight}", sparsity_weight=weight) for weight in WEIGHTS}
    both = learnt[PAPERS_WEIGHT]
    settings = {masks: laboratory.run(masks, masks=masks) for masks in ("none", "channel", "spatial")} | {"both": both}
    scales = {2: both} | {scale: laboratory.run(f"x{scale}", scale=scale) for scale in (3, 4)}
    rivals = []
    for weight in WEIGHTS[1:]:
        mean = checkpoint.load(both.folder).architecture.mean
        threshold = laboratory.gradient_threshold(learnt[weight].scores.density, mean)
        fixed = laboratory.run(
            f"gradient_{weight}", masks="gradient", gradient_threshold=threshold, sparsity_weight=weight
        )
        rivals += [["learnt", str(weight), *learnt[weight].cells()]]
        rivals += [[f"gradient > {threshold:.0f}", str(weight), *fixed.cells()]]

    costs = {"no masks": settings["none"]} | {str(weight): result for weight, result in learnt.items()}
    bicubic = json.loads((both.folder / "settings.json").read_text())["bicubic_psnr"]
    sections = [
        f"Bicubic x2 scores {bicubic:.2f} dB on the {len(laboratory.pairs)} held-out pictures.\n",
        table("Mask settings", ["masks", *COLUMNS], [[name, *result.cells()] for name, result in settings.items()]),
        table("Learnt against gradient masks", ["spatial mask", "lambda", *COLUMNS], rivals),
        table(
            "The sparsity weight",
            ["lambda", *COLUMNS, "ms", "peak MB", "MB of features"],
            [[name, *result.cells(), *laboratory.cost(result)] for name, result in costs.items()],
        ),
        table(
            "Sparsity per module and scale",
            ["scale", "PSNR, dB", *(f"module {number + 1}" for number in range(options.modules))],
            [
                [f"x{scale}", f"{result.scores.psnr:.2f}", *(f"{share:.0%}" for share in result.sparsities)]
                for scale, result in scales.items()
            ],
        ),
    ]
    draw_spatial_masks(both.folder, out / "spatial_masks.png")
    draw_channel_masks({weight: result.folder for weight, result in learnt.items()}, out / "channel_masks.png")
    sections.append(draw_motivation(settings["none"].folder, out / "motivation.png"))
    (out / "results.md").write_text("\n".join(sections))
    print(*sections, sep="\n")


if __name__ == "__main__":
    main()
