"""`leanpix demo`."""

import time
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from leanpix.cli.console import say

_FOLDER = Path("leanpix-demo")
_CARD_SIZE = (320, 200)


def command(*, scale: Annotated[Literal[2, 3, 4], Parameter(alias="-s")] = 3) -> None:
    """Upscale a test card, to see that everything works.

    Writes the card, the result, and the result side by side with bicubic into the folder leanpix-demo.

    For example:

    ```
    leanpix demo
    leanpix demo --scale 4
    ```

    Args:
        scale: How many times larger the result is.
    """
    from leanpix.media import testcard
    from leanpix.media.compare import side_by_side
    from leanpix.media.images import write_rgb
    from leanpix.upscale import Upscaler

    card = testcard.draw(*_CARD_SIZE)
    upscaler = Upscaler(scale=scale)
    layers = upscaler.engine(scale).trace(card).layers
    upscaler(card)  # so that loading the kernels is not timed
    started = time.perf_counter()
    result = upscaler(card)
    seconds = time.perf_counter() - started
    skipped = 1 - sum(layer.multiply_adds for layer in layers) / sum(layer.dense_multiply_adds for layer in layers)

    pictures = {"card.png": card, "upscaled.png": result, "side-by-side.png": side_by_side(card, result)}
    for name, pixels in pictures.items():
        write_rgb(_FOLDER / name, pixels)
    before, after = (f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (card, result))
    say(f"Upscaled the test card from {before} to {after} in {seconds * 1000:.0f} ms.")
    say(f"The sparse engine skipped {skipped:.0%} of the network's multiply-adds.")
    say(f"Wrote {', '.join(str(_FOLDER / name) for name in pictures)}")
    say("Now try your own: leanpix upscale photo.jpg --compare")
