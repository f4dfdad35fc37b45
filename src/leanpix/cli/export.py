"""`leanpix export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from leanpix.cli.console import say
from leanpix.files import atomic_write, refuse_overwrite


def command(checkpoint: Path, /, *, output: Annotated[Path, Parameter(alias="-o")]) -> None:
    """Write an SMSR checkpoint as plain ONNX (opset 11): float32 RGB in 0..1, NCHW, any height and width.

    ```
    leanpix export runs/mine -o mine_x2.onnx
    leanpix export smsr_x2.pt -o smsr_x2.onnx
    ```

    Parameters
    ----------
    checkpoint
        A run folder, a .safetensors checkpoint, or the SMSR authors' .pt file.
    output
        The ONNX file to write, or a folder for it.
    """
    from leanpix.smsr.checkpoint import load, weights_file
    from leanpix.smsr.export import export

    if output.is_dir():
        output /= f"{checkpoint.resolve().stem}.onnx"
    refuse_overwrite([output], [weights_file(checkpoint), *checkpoint.glob("*.safetensors")])
    loaded = load(checkpoint)
    with atomic_write(output) as scratch:
        scratch.write_bytes(export(loaded).SerializeToString())
    shape = loaded.architecture
    say(f"{output}: x{shape.scale}, {shape.channels} channels, {shape.modules} modules")
