"""`leanpix upscale`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from leanpix.cli.console import complain, say
from leanpix.cli.progress import Bar, progress
from leanpix.errors import UsageError

if TYPE_CHECKING:
    from leanpix.batch.run import Outcome


def command(
    *inputs: Path,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    scale: Annotated[float | None, Parameter(alias="-s")] = None,
    width: int | None = None,
    height: int | None = None,
    model: Annotated[str | None, Parameter(alias="-m")] = None,
    format: str | None = None,
    quality: int | None = None,
    codec: str | None = None,
    compare: bool = False,
    overwrite: bool = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    threads: int | None = None,
    precision: Literal["auto", "float32", "int16"] = "auto",
) -> int:
    """Enlarge pictures, folders and video.

    Transparency, depth, profiles, metadata, animation, sound and subtitles are kept. A second run skips what is
    finished.

    For example:

    ```
    leanpix upscale photo.jpg                    # writes photo_x2.jpg
    leanpix upscale photo.jpg --scale 4 --compare
    leanpix upscale photos -o large --width 3840
    leanpix upscale clip.mp4 -o large.mp4
    ```

    Args:
        inputs: Pictures (PNG, JPEG, WebP, TIFF, GIF, AVIF, BMP), videos, or folders of them.
        output: A file for one input, or a folder. By default, beside each input with _x2 in its name.
        scale: From 1 to 64, whole or not. By default 2, or a model file's own.
        width: A wanted width in pixels, in place of a scale.
        height: A wanted height. With --width, the result fits within both.
        model: A shipped model's name, an ONNX file, or a checkpoint.
        format: The results' file type, such as png, jpg, webp or mkv. By default the input's own.
        quality: From 1 to 100, for JPEG, WebP, AVIF and video.
        codec: For video: h264, hevc, vp9, av1, prores or ffv1.
        compare: Also write NAME_compare.png, side by side with bicubic.
        overwrite: Redo finished results, and replace other files that are in the way.
        device: Where the network runs.
        threads: CPU threads for the network. By default one for each core.
        precision: The arithmetic for 8-bit pictures on a CPU. auto takes int16 where it is faster and safe.
    """
    if not inputs:
        raise UsageError("name a picture, a video or a folder, as in: leanpix upscale photo.jpg")
    if scale is not None and (width is not None or height is not None):
        raise UsageError("give either --scale, or --width and --height")
    from leanpix.batch.plan import plan
    from leanpix.batch.run import Run
    from leanpix.batch.settings import Settings
    from leanpix.upscale import Upscaler

    started = time.perf_counter()
    settings = Settings(width, height, format, quality, codec, compare, overwrite)
    # Lazily, so that a bad or finished file is answered at once.
    upscaler = Upscaler(model, scale, device, threads, precision=precision, lazy=True)
    work = plan(inputs, output, settings.label(upscaler.scale), settings)
    with progress("upscaling") as bar:
        display = _Display(bar, files=len(work.jobs) + len(work.problems))
        outcomes = Run(upscaler, settings, display.report, display.advance)(work)
    counts = Counter(outcome.status for outcome in outcomes)
    if len(outcomes) > 1 or work.ignored:
        tally = {"done": counts["done"], "already finished": counts["skipped"], "failed": counts["failed"]}
        tally["ignored (not pictures or video)"] = work.ignored
        parts = ", ".join(f"{count} {name}" for name, count in tally.items() if count)
        say(f"{parts}; {time.perf_counter() - started:.1f} s")
    return int(counts["failed"] > 0)


class _Display:
    """A line for each file, above a bar that counts only the files that take time."""

    def __init__(self, bar: Bar, files: int) -> None:
        self._bar, self._total, self._alone = bar, files, files == 1

    def advance(self, source: Path, share: float) -> None:
        self._bar.update(total=self._total, text=source.name)
        self._bar.advance(share)

    def report(self, outcome: "Outcome") -> None:
        self._total -= outcome.status != "done"
        if outcome.status == "failed":
            complain(f"{outcome.source}: {outcome.problem}")
        elif outcome.sizes:
            before, after = (f"{width}x{height}" for width, height in outcome.sizes)
            beside = f", compared in {outcome.comparison}" if outcome.comparison else ""
            say(f"{outcome.source} ({before}) -> {outcome.output} ({after}){beside}")
        elif self._alone:
            say(f"{outcome.output} is already finished; --overwrite makes it again")
