"""`leanpix train`."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from leanpix.cli.console import say
from leanpix.cli.progress import Bar, progress
from leanpix.errors import require_extra

if TYPE_CHECKING:
    from leanpix.smsr.hardware import Hardware


@Parameter(name="*", group="Settings (by default, the preset's)")
@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user may change of a preset.

    Parameters
    ----------
    preset
        lite (the default), base, or paper: the paper's network and recipe.
    scale
        2, 3 or 4. By default 2, or that of --init.
    init
        Start from these weights, of any scale: a shipped model's name, a run folder or a checkpoint.
    minutes
        Fit the whole schedule into this time.
    steps
        Fit it into this many steps instead.
    masks
        An ablation. gradient is both, with a fixed spatial mask from image gradients.
    density
        The share of the spatial masks that is on, over the training pictures. With --init, by default as it was.
    sparsity_weight
        The paper's lambda: a fixed price on work, in place of --density.
    teach
        The share of the run, from its start, in which masks are taught from bicubic's error and not learnt.
    gradient_threshold
        For --masks gradient, in grey levels.
    channels
        The network's width.
    modules
        Its depth, in modules of four masked layers.
    batch
        Patches per step and process.
    patch
        The side of a patch at low resolution, a multiple of 4.
    learning_rate
        Its highest value.
    synthetic
        Add this many drawn pictures of text and stripes per real one, such as 0.1.
    hold_out
        Validate on the first pictures: a tenth of them, and at most this many.
    memory
        GB of decoded pictures that a process may hold.
    seed
        For the weights, the patches and the masks' noise.
    """

    preset: str | None = None
    scale: int | None = None
    init: str | None = None
    minutes: float | None = None
    steps: int | None = None
    masks: Literal["both", "spatial", "channel", "none", "gradient"] | None = None
    density: float | None = None
    sparsity_weight: float | None = None
    teach: float | None = None
    gradient_threshold: float | None = None
    channels: int | None = None
    modules: int | None = None
    batch: int | None = None
    patch: int | None = None
    learning_rate: float | None = None
    synthetic: float | None = None
    hold_out: int | None = None
    memory: float | None = None
    seed: int | None = None


def command(
    pictures: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    resume: bool = False,
    every_model: Annotated[bool, Parameter(name="--all")] = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    compiled: Annotated[bool | None, Parameter(name="--compile", negative="--no-compile")] = None,
    choices: Choices | None = None,
) -> None:
    """Train SMSR on a folder of pictures. Use the result with `leanpix upscale --model RUN_FOLDER`.

    ```
    leanpix train photos -o runs/mine --init lite --minutes 30
    leanpix train photos -o runs/mine --resume
    torchrun --nproc-per-node 4 -m leanpix train photos -o runs --all --resume
    ```

    Parameters
    ----------
    pictures
        A folder of sharp pictures, or of tar files of them. Subfolders count.
    output
        The run folder: settings, log, curves, checkpoints and, at the end, model.onnx.
    resume
        Go on with the run in that folder, if there is one.
    every_model
        Train base and lite at x2, x3 and x4, each in a subfolder. --minutes is then for all six together.
    device
        auto takes a GPU where there is one.
    compiled
        Use torch.compile. By default only on a GPU.
    """
    require_extra("train", "training", "torch", "safetensors", "matplotlib")
    from leanpix.smsr.family import family
    from leanpix.smsr.hardware import open_hardware

    chosen = {name: value for name, value in asdict(choices or Choices()).items() if value is not None}
    runs = family(output, chosen) if every_model else {output: chosen}
    with open_hardware(device, compiled) as hardware:
        for folder, own_choices in runs.items():
            _train(hardware, pictures, folder, resume, own_choices)


def _train(hardware: "Hardware", pictures: Path, folder: Path, resume: bool, choices: dict[str, Any]) -> None:
    from leanpix.smsr.run_folder import EXPORT, Row
    from leanpix.smsr.training import train_on

    with progress(folder.name, total=1) if hardware.rank == 0 else nullcontext(Bar()) as bar:

        def report(done: float, row: Row) -> None:
            bar.update(done, text=f"loss {row.loss:.3f}  {row.psnr:.2f} dB  density {row.density:.0%}")

        log = train_on(hardware, pictures, folder, resume, report, choices)
    if log:
        first, last = log[0], log[-1]
        say(
            f"{folder / EXPORT}: {last.step} steps took the held-out pictures "
            f"from {first.psnr:.3f} to {last.psnr:.3f} dB, with {last.density:.0%} of the masks on"
        )
