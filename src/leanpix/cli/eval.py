"""`leanpix eval`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from leanpix import models
from leanpix.cli.console import complain, printable
from leanpix.cli.progress import progress
from leanpix.errors import LeanpixError, UsageError

if TYPE_CHECKING:
    from leanpix.quality.evaluation import Judge, Scores


def command(
    pictures: Path,
    /,
    *,
    scale: Literal[2, 3, 4] | None = None,
    model: str = models.DEFAULT,
    device: Literal["auto", "cpu", "cuda"] = "cpu",
    threads: int | None = None,
    precision: Literal["auto", "float32", "int16"] = "auto",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> int:
    """Score a model as papers do: shrink each picture with MATLAB's bicubic, enlarge it, and compare the luma.

    ```
    leanpix eval Set5/HR --scale 3
    leanpix eval Set5/HR --model bicubic --json
    leanpix eval photos --model runs/mine
    ```

    Parameters
    ----------
    pictures
        A folder of high-resolution pictures (subfolders count), or one picture.
    scale
        By default 2, or the scale of a model that is given as a file.
    model
        A shipped model's name, an ONNX file, a run folder, a checkpoint, or bicubic.
    device
        Where the model runs.
    threads
        By default, one per core.
    precision
        Of the engine's products on the CPU. auto is what upscale uses.
    as_json
        Print only JSON: the means, and each picture under "images".
    """
    from leanpix.media.images import find_pictures
    from leanpix.quality.evaluation import mean_scores

    paths = find_pictures(pictures) if pictures.is_dir() else [pictures]
    if not paths or not pictures.exists():
        raise LeanpixError(f"{pictures}: {'holds no pictures' if pictures.exists() else 'no such folder or picture'}")
    judge = _judge(model, scale, device, threads, precision)
    scores, failed = {}, []
    with progress("scoring", total=len(paths)) as bar:
        for path in paths:
            name = str(path.relative_to(pictures)) if pictures.is_dir() else path.name
            try:
                scores[name] = _score(judge, path)
            except (LeanpixError, OSError) as error:
                complain(error)
                failed.append(name)
            bar.advance()
    mean = mean_scores(list(scores.values())) if scores else None
    if as_json:
        images = [{"name": name} | asdict(row) for name, row in scores.items()]
        means = asdict(mean) if mean else {"psnr": None, "ssim": None}
        print(json.dumps({"model": model, "scale": judge.scale, **means, "images": images, "failed": failed}, indent=2))
    elif mean:
        _print_table(f"{model} x{judge.scale}", scores, mean)
    return 1 if failed else 0


def _judge(model: str, scale: int | None, device: str, threads: int | None, precision: str) -> "Judge":
    from leanpix.quality.evaluation import Judge

    if model == "bicubic":
        return Judge(None, scale or 2)
    from leanpix.engine import load

    engine = load(models.resolve(model, scale or 2), device, threads, precision)
    if scale not in (None, engine.scale):
        raise UsageError(f"{model} enlarges x{engine.scale}, not x{scale}: leave out --scale")
    if engine.fallback:
        logging.getLogger("leanpix").warning(engine.fallback)
    return Judge(engine, engine.scale)


def _score(judge: "Judge", path: Path) -> "Scores":
    from leanpix.media.images import read_rgb

    picture = read_rgb(path)
    try:
        return judge.score(picture)
    except LeanpixError as error:
        raise LeanpixError(f"{path}: {error}") from error


def _print_table(title: str, scores: dict[str, "Scores"], mean: "Scores") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    cells = _cells(mean)
    columns = [Column(heading, footer, justify="right", no_wrap=True) for heading, footer in cells.items()]
    table = Table(Column(printable(title), "mean", overflow="fold"), *columns, box=box.SIMPLE, show_footer=True)
    for name, row in scores.items():
        table.add_row(printable(name), *_cells(row).values())
    Console(markup=False, emoji=False, highlight=False).print(table)


def _cells(row: "Scores") -> dict[str, str]:
    cells = {"PSNR": f"{row.psnr:.2f}", "SSIM": f"{row.ssim:.4f}"}
    if row.multiply_adds is not None and row.dense_multiply_adds:
        cells["density"] = f"{row.density:.0%}"
        cells["G mul-adds"] = f"{row.multiply_adds / 1e9:.2f}"
        cells["of dense"] = f"{row.multiply_adds / row.dense_multiply_adds:.0%}"
    return cells | {"ms": f"{row.seconds * 1000:.1f}"}
