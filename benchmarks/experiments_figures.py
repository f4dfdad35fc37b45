"""The figures of experiments.py. All are drawn on the test card, which no network is trained on."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from leanpix import engine
from leanpix.media import testcard
from leanpix.media.images import write_rgb
from leanpix.quality.mask_sheet import draw_sheet
from leanpix.quality.metrics import luma
from leanpix.quality.protocol import make_pair
from leanpix.quality.resize import enlarge
from leanpix.smsr import checkpoint
from leanpix.smsr.architecture import LAYERS
from leanpix.smsr.export import dense_masks
from leanpix.smsr.network import SMSR

CARD_SIZE = (720, 450)


def draw_spatial_masks(run: Path, path: Path) -> None:
    low, _ = make_pair(testcard.draw(*CARD_SIZE), 2)
    write_rgb(path, draw_sheet(low, engine.load(run / "model.onnx").trace(low)))


def draw_channel_masks(runs: dict[float, Path], path: Path) -> None:
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    for axes, (weight, run) in zip(figure.subplots(1, len(runs)), runs.items(), strict=True):
        dense = dense_masks(checkpoint.load(run))
        colours = ListedColormap(["#f6d5b3", "#2a6fbb"])
        axes.pcolormesh(np.concatenate(dense), cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
        axes.set(title=f"lambda {weight}: {dense.mean():.0%} dense (blue)", xlabel="channel")
        axes.set_yticks(LAYERS * (np.arange(len(dense)) + 0.5), [f"module {n + 1}" for n in range(len(dense))])
        axes.hlines(LAYERS * np.arange(1, len(dense)), 0, dense.shape[2], "black", linewidth=1)
        axes.invert_yaxis()
    figure.savefig(path, dpi=90)


def draw_motivation(dense_run: Path, path: Path) -> str:
    """Bicubic's error beside the zeros that a network without masks computes. Returns the figures as a sentence."""
    low, high = make_pair(testcard.draw(*CARD_SIZE), 2)
    error = np.abs(luma(enlarge(low, 2)) - luma(high))
    network, layers = SMSR.from_checkpoint(checkpoint.load(dense_run)), []
    for module in network.body:  # a merge reads the outputs of its module's ReLUs
        module.body.collect.register_forward_pre_hook(lambda _, inputs: layers.append(inputs[0][0]))
    with torch.no_grad():
        network(torch.from_numpy(low).float().permute(2, 0, 1)[None])
    zeros = (torch.cat(layers) == 0).numpy()

    figure = Figure(figsize=(11, 2.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, image, title, most in (
        (left, error, "bicubic's error, grey levels", 20),
        (middle, zeros.mean(axis=0), "share of channels that are zero", None),
    ):
        figure.colorbar(axes.imshow(image, cmap="magma", vmax=most), shrink=0.8)
        axes.set(title=title, xticks=[], yticks=[])
    for number, shares in enumerate(zeros.mean(axis=(1, 2)).reshape(len(layers), -1), 1):
        right.plot(np.sort(shares), label=f"module {number}")
    right.set(title="share of each channel that is zero", xlabel="channels of the four layers, sorted", ylim=(0, 1.02))
    right.legend()
    figure.savefig(path, dpi=90)

    easy = error.reshape(low.shape[0], 2, -1, 2).max(axis=(1, 3)) < 1
    return (
        f"Bicubic is within one grey level on {easy.mean():.0%} of the test card. After a ReLU, "
        f"{zeros[:, easy].mean():.0%} of the features there are zero, and {zeros[:, ~easy].mean():.0%} elsewhere.\n"
    )
