"""`leanpix masks`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from leanpix import models
from leanpix.cli.console import say
from leanpix.errors import LeanpixError
from leanpix.files import refuse_overwrite


def command(
    image: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    model: str = models.DEFAULT,
    scale: Literal[2, 3, 4] = 2,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Draw each module's mask over a picture, with the sparsity of each layer.

    ```
    leanpix masks photo.jpg
    leanpix masks photo.jpg -o sheet.png --model runs/mine
    ```

    Parameters
    ----------
    image
        The picture that would be enlarged.
    output
        The sheet to write. By default NAME_masks.png, beside the picture.
    model
        A shipped model's name, an ONNX file, a run folder or a checkpoint.
    scale
        Which scale of a shipped model. Any other model has its own.
    as_json
        Print the figures as JSON.
    """
    from leanpix.engine import load
    from leanpix.media.images import read_rgb, write_rgb
    from leanpix.quality.evaluation import model_input
    from leanpix.quality.mask_sheet import draw_sheet, summarise

    picture = read_rgb(image)
    output = output or image.parent
    if output.is_dir():
        output /= f"{image.stem}_masks.png"
    refuse_overwrite([output], [image, models.locate(model, scale)])
    engine = load(models.resolve(model, scale))
    trace = engine.trace(model_input(engine, picture))
    if not trace.masks:
        raise LeanpixError(f"no masks to draw: {engine.fallback or f'{model} has no spatial masks'}")
    write_rgb(output, draw_sheet(picture, trace))
    summaries = summarise(trace)
    if as_json:
        print(json.dumps({"output": str(output), "masks": [asdict(summary) for summary in summaries]}, indent=2))
        return
    for number, summary in enumerate(summaries, 1):
        layers = ", ".join(f"{layer.sparsity:.0%}" for layer in summary.layers)
        say(f"mask {number}: {summary.density:.0%} on; its layers skip {layers} of their features")
    say(f"wrote {output}")
