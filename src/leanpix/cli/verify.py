"""`leanpix verify`."""

import json as json_format
from dataclasses import asdict
from pathlib import Path

from leanpix.cli.console import complain, say
from leanpix.cli.optimize import parse_shapes
from leanpix.cli.optimize_table import agreement


def command(
    first: Path,
    second: Path,
    /,
    *,
    sample: list[Path] | None = None,
    shape: list[str] | None = None,
    tolerance: float | None = None,
    json: bool = False,
) -> int:
    """Check that two ONNX models give the same outputs. Exits 1 if they do not.

    For example:

    ```
    leanpix verify model.onnx model.optimized.onnx
    leanpix verify model.onnx half.onnx --sample photo.jpg --tolerance 0.02
    ```

    Args:
        first: The model to trust.
        second: The model to compare with it.
        sample: Also compare on this picture, .npy or .npz file. May be repeated.
        shape: The sizes to run a free input at, as NAME=1,3,224,224. Repeat it for other inputs.
        tolerance: The difference allowed, as a share of each output's largest value: 0.0001, or 0.01 with float16.
        json: Print the verdict as JSON.
    """
    shapes = parse_shapes(shape)

    from leanpix.graph.verify import verify

    verdict = verify(first, second, samples=sample or (), shapes=shapes, tolerance=tolerance)
    if json:
        print(json_format.dumps(asdict(verdict), indent=1))
    elif verdict.agrees:
        for line in (f"They agree {agreement(verdict)}", *verdict.notes):
            say(line)
    if not verdict.agrees:
        complain(f"{second} disagrees with {first}: {verdict.problem}")
    return 0 if verdict.agrees else 1
