"""The shipped models, each an ONNX file with a card beside it, and what `--model` may name."""

from pathlib import Path

from leanpix.errors import LeanpixError, UsageError, unknown_name

DEFAULT = "lite"
_FOLDER = Path(__file__).parent
_CHECKPOINT_SUFFIXES = {".safetensors", ".pt", ".pth"}


def shipped() -> dict[str, dict[int, Path]]:
    """The files of the shipped models, by name and scale."""
    found: dict[str, dict[int, Path]] = {}
    for path in sorted(_FOLDER.glob("*_x?.onnx")):
        name, _, scale = path.stem.rpartition("_x")
        found.setdefault(name, {})[int(scale)] = path
    return found


def locate(model: str | Path | None, scale: int) -> Path:
    """The file or run folder that `model` stands for. A shipped name wins over a file of that name: write ./lite."""
    model = DEFAULT if model is None else model
    models = shipped()
    if isinstance(model, str) and model in models:
        if scale not in models[model]:
            raise UsageError(f"{model} has no scale {scale}; choose from: {', '.join(map(str, models[model]))}")
        return models[model][scale]
    path = Path(model).expanduser()
    if path.exists():
        return path
    if isinstance(model, str) and model == path.stem:
        raise unknown_name("model", model, models)
    raise LeanpixError(f"{path}: no such model file or run folder")


def resolve(model: str | Path | None, scale: int) -> Path | bytes:
    """The ONNX of a shipped name (None is the default), an ONNX file, or a checkpoint or run folder.

    `scale` only chooses among shipped files: any other model has its own. Checkpoints are exported in memory.
    """
    path = locate(model, scale)
    if not path.is_dir() and path.suffix.lower() not in _CHECKPOINT_SUFFIXES:
        return path
    from leanpix.smsr import checkpoint, export

    return export.export(checkpoint.load(path)).SerializeToString()
