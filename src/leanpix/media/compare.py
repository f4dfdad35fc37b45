"""A side-by-side picture: bicubic on the left, the network's result on the right, pixel for pixel."""

import numpy as np
import pyvips

from leanpix.media.arrays import Size, resized, size_of, to_array, to_image
from leanpix.media.images import as_rgb

LARGEST_PANEL = (960, 1080)
"""Two panels fill a common screen. A viewer would shrink anything larger, and the difference with it."""
_SMALLEST_PANEL_WIDTH = 120
_MARGIN, _CAPTION_HEIGHT = 8, 30
_BACKGROUND = [24, 26, 44]
_SURVEY_STEP = 16


def side_by_side(source: np.ndarray, result: np.ndarray, panel: Size = LARGEST_PANEL) -> np.ndarray:
    """Two frames as one uint8 HWC RGB picture. A result larger than `panel` is cropped to where they differ most."""
    plain = resized(to_image(as_rgb(source)), size_of(result))
    ours = to_image(as_rgb(result))
    width, height = min(panel[0], ours.width), min(panel[1], ours.height)
    left, top = _busiest((ours - plain).abs().bandmean(), width, height)
    panels = [
        _captioned(to_array(image.crop(left, top, width, height)), caption)
        for image, caption in ((plain, "bicubic"), (ours, "leanpix"))
    ]
    joined = panels[0].join(panels[1], "horizontal", shim=_MARGIN, background=_BACKGROUND)
    return to_array(
        joined.embed(_MARGIN, 0, joined.width + 2 * _MARGIN, joined.height + _MARGIN, background=_BACKGROUND)
    )


def _busiest(difference: pyvips.Image, width: int, height: int) -> tuple[int, int]:
    """The corner of the window with the largest sum, to the nearest step, by a summed-area table."""
    if (difference.width, difference.height) == (width, height):
        return 0, 0
    across, down = min(_SURVEY_STEP, width), min(_SURVEY_STEP, height)
    cells = to_array(difference.cast("float").shrink(across, down, ceil=True))[..., 0]
    table = np.pad(cells.cumsum(0, dtype=np.float64).cumsum(1), ((1, 0), (1, 0)))
    columns, rows = width // across, height // down
    sums = table[rows:, columns:] - table[:-rows, columns:] - table[rows:, :-columns] + table[:-rows, :-columns]
    row, column = divmod(int(sums.argmax()), sums.shape[1])
    return min(column * across, difference.width - width), min(row * down, difference.height - height)


def _captioned(pixels: np.ndarray, caption: str) -> pyvips.Image:
    # Pillow brings a font of its own, where libvips needs one to be installed.
    from PIL import Image, ImageDraw

    height, width = pixels.shape[:2]
    sheet = Image.new("RGB", (max(width, _SMALLEST_PANEL_WIDTH), height + _CAPTION_HEIGHT), tuple(_BACKGROUND))
    sheet.paste(Image.fromarray(pixels), ((sheet.width - width) // 2, _CAPTION_HEIGHT))
    ImageDraw.Draw(sheet).text((sheet.width / 2, _CAPTION_HEIGHT / 2), caption, "white", font_size=18, anchor="mm")
    return to_image(np.asarray(sheet))
