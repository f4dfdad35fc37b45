"""Weights on disk: our safetensors of every format version, the authors' PyTorch file, and our own ONNX exports.

Format 1 is safetensors whose metadata holds `format`, and `architecture` and `training` as JSON. The first weights
(format 0) have one metadata entry per setting. Weights are float32, for RGB in 0..255 less the mean.
"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from leanpix.errors import LeanpixError, require_extra
from leanpix.files import atomic_write
from leanpix.smsr.architecture import Architecture

FORMAT = 1
RUN_WEIGHTS = "model.safetensors"

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    """A network's settings and weights, and a record of how they were trained."""

    architecture: Architecture
    weights: Weights
    training: dict[str, Any] = field(default_factory=dict)


def save(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint atomically."""
    record = {"architecture": asdict(checkpoint.architecture), "training": checkpoint.training}
    write_tensors(path, checkpoint.weights, record)


def write_tensors(path: Path, tensors: Weights, record: dict[str, Any]) -> None:
    """Write safetensors atomically, with the format version and each entry of `record` as JSON metadata."""
    import safetensors.numpy

    metadata = {key: json.dumps(value) for key, value in ({"format": FORMAT} | record).items()}
    contiguous = {key: np.require(tensor, requirements="C") for key, tensor in tensors.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(contiguous, metadata))


def read_tensors(path: Path) -> tuple[Weights, dict[str, Any]]:
    """The inverse of `write_tensors`."""
    require_extra("train", "reading a checkpoint", "safetensors")
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            tensors = file.get_tensors()
            record = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise LeanpixError(f"{path}: damaged, or not a leanpix checkpoint ({error})") from error
    check_format(path, record.get("format", 0))
    return tensors, record


def check_format(path: Path, version: int) -> None:
    """Refuse a file from a later release."""
    if version > FORMAT:
        raise LeanpixError(f"{path}: format {version} is newer than this leanpix reads ({FORMAT}); upgrade leanpix")


def weights_file(source: Path) -> Path:
    """The file that holds the weights of `source`, which may be a run folder."""
    path = source / RUN_WEIGHTS if source.is_dir() else source
    if source.is_dir() and not path.is_file():
        raise LeanpixError(f"{source}: not a training run: it has no {RUN_WEIGHTS}")
    return path


def load(source: Path) -> Checkpoint:
    """Read a checkpoint file of any kind, or the weights of a run folder. No code in the file is ever run."""
    path = weights_file(source)
    try:
        checkpoint = _reader(path)(path)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise LeanpixError(f"{path}: not an SMSR checkpoint ({type(error).__name__}: {error})") from error
    for key, weight in checkpoint.weights.items():
        if not np.isfinite(weight).all():
            raise LeanpixError(f"{path}: {key} holds NaN or infinity; its training must have diverged")
    return checkpoint


def _reader(path: Path) -> Callable[[Path], Checkpoint]:
    with path.open("rb") as file:
        start = file.read(9)
    if not start:
        raise LeanpixError(f"{path}: the file is empty")
    if start[8:] == b"{":
        return _read_ours
    if start.startswith((b"PK", b"\x80")):
        return _read_authors
    if path.suffix.lower() == ".onnx":
        from leanpix.smsr.export import read_export

        return read_export
    raise LeanpixError(f"{path}: not a checkpoint: expected safetensors, a PyTorch file or a run folder")


def _read_ours(path: Path) -> Checkpoint:
    weights, record = read_tensors(path)
    if "format" in record:
        fields = record["architecture"]
    else:
        fields = {key: record[key] for key in ("scale", "channels", "modules", "tile", "dense_channels")}
        fields |= {"attention": False, "mean": [record["mean"]] * 3}
    return Checkpoint(Architecture.from_json(fields), weights, record["training"])


def _read_authors(path: Path) -> Checkpoint:
    """A state dict from the authors' code, which records no settings: they follow from the weights' shapes."""
    require_extra("train", "reading a PyTorch checkpoint", "torch")
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged zip or pickle surfaces as almost any type
        raise LeanpixError(f"{path}: damaged, or holds more than weights (pickled code is never run)") from error
    weights = {key.removeprefix("module."): value.detach().float().numpy() for key, value in state.items()}
    architecture = Architecture(
        scale=round((len(weights["tail.0.weight"]) / 3) ** 0.5),
        channels=len(weights["head.0.weight"]),
        modules=sum(bool(re.fullmatch(r"body\.\d+\.body\.ch_mask", key)) for key in weights),
        mean=tuple(round(float(value), 4) for value in weights["add_mean.bias"]),
    )
    return Checkpoint(architecture, {key: value for key, value in weights.items() if "_mean." not in key})
