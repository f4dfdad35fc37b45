"""What a training run keeps on disk. Every file is replaced atomically, so a kill at any moment leaves a whole run.

settings.json      the settings, the held-out pictures and the versions
state.safetensors  all that resuming needs: weights, optimizer, the loss's memory, the step, the log
model.safetensors  the latest weights alone; model.onnx is their export, written last, when the run ends
log.csv            one row per save; curves.png draws it
"""

import csv
import json
import platform
from dataclasses import asdict, astuple, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leanpix import __version__
from leanpix.errors import LeanpixError
from leanpix.files import atomic_write
from leanpix.smsr import checkpoint
from leanpix.smsr.settings import Settings

SETTINGS, STATE, LOG, CURVES, EXPORT = "settings.json", "state.safetensors", "log.csv", "curves.png", "model.onnx"
FILES = (SETTINGS, STATE, LOG, CURVES, EXPORT, checkpoint.RUN_WEIGHTS)


@dataclass(frozen=True)
class Row:
    """One line of the log. `psnr` and `density` are of the held-out pictures, the last time they were scored."""

    step: int
    seconds: float
    learning_rate: float
    loss: float | None
    psnr: float
    density: float


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    done: float = 0.0  # share of the schedule
    log: list[Row] = field(default_factory=list)


def is_curves(path: Path) -> bool:
    """Whether a picture is the one that a run drew."""
    return path.name == CURVES and path.with_name(SETTINGS).exists()


def read_settings(folder: Path) -> Settings:
    """The settings that a run was started with."""
    path = folder / SETTINGS
    try:
        record = json.loads(path.read_bytes())
        checkpoint.check_format(path, record["format"])
        return Settings.from_json(record)
    except (ValueError, KeyError, TypeError) as error:
        raise LeanpixError(f"{path}: damaged, or not the settings of a leanpix run ({error})") from error


def write_settings(folder: Path, settings: Settings, about: dict[str, Any]) -> None:
    """Record the settings and the versions, with whatever else is worth knowing `about` the run."""
    versions = {"leanpix": __version__, "python": platform.python_version()}
    versions |= {"torch": torch.__version__, "numpy": np.__version__}
    record = {"format": checkpoint.FORMAT} | asdict(settings) | {"versions": versions} | about
    with atomic_write(folder / SETTINGS) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")


def write_state(folder: Path, module: torch.nn.Module, optimizer: torch.optim.Optimizer, position: Position) -> None:
    """Save all that the next step depends on. Its random state needs no saving: it follows from the seed and step."""
    tensors = {f"module/{key}": value for key, value in module.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{key}": value for key, value in state.items()}
    arrays = {key: value.cpu().numpy() for key, value in tensors.items()}
    checkpoint.write_tensors(folder / STATE, arrays, {"position": asdict(position)})


def read_state(folder: Path, module: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Position:
    """Put `module` and `optimizer` back as they were saved."""
    arrays, record = checkpoint.read_tensors(folder / STATE)
    parts: dict[str, dict[str, torch.Tensor]] = {}
    for name, array in arrays.items():
        part, _, key = name.partition("/")
        parts.setdefault(part, {})[key] = torch.tensor(array)
    try:
        module.load_state_dict(parts.pop("module"))
    except (KeyError, RuntimeError) as error:
        raise LeanpixError(f"{folder / STATE}: does not belong to the network in {SETTINGS}") from error
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(index): parts[index] for index in parts}})
    return Position(**record["position"] | {"log": [Row(**row) for row in record["position"]["log"]]})


def write_log(folder: Path, log: list[Row]) -> None:
    """The whole log, so that a resumed run neither repeats nor loses a row."""
    with atomic_write(folder / LOG) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows([[column.name for column in fields(Row)], *map(astuple, log)])


def draw_curves(folder: Path, log: list[Row]) -> None:
    """Loss, PSNR and density against the step."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    titles = {"loss": "training loss, grey levels", "psnr": "held-out PSNR, dB", "density": "held-out density"}
    for axes, (column, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        axes.plot([row.step for row in log], np.array([getattr(row, column) for row in log], float), marker=".")
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    with atomic_write(folder / CURVES) as scratch:
        figure.savefig(scratch, format="png")
