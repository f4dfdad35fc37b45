"""Drawn training pictures: text, and stripes and grids in perspective. Photos have few, and screenshots little else."""

import math
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIDE = 256
_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
_LETTERS = list(4 * string.ascii_lowercase + string.ascii_uppercase + string.digits + ".,:/()-" + 24 * " ")


@dataclass(frozen=True, slots=True)
class Drawing:
    """A picture that is drawn, the same each time, when it is read."""

    number: int
    smallest_side: int

    @property
    def name(self) -> str:
        return f"drawing {self.number}"

    def read(self) -> np.ndarray:
        """uint8 HWC RGB."""
        draw = _stripes if self.number % 2 else _text
        return draw(np.random.default_rng(self.number), max(_SIDE, self.smallest_side))


def _text(random: np.random.Generator, side: int) -> np.ndarray:
    import matplotlib

    dark, light = random.integers(0, [[100] * 3, [100] * 3]) * random.integers(2, size=(2, 1))
    ink, paper = (tuple(colour.tolist()) for colour in random.permutation([dark, 255 - light]))
    image, top = Image.new("RGB", (side, side), paper), 0
    while top < side:
        size = round(12 * 4 ** random.random())
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{random.choice(_FONTS)}.ttf"), size)
        line = "".join(random.choice(_LETTERS, 2 * side // size))
        ImageDraw.Draw(image).text((random.uniform(-10, 10), top), line, ink, font)
        top += round(size * random.uniform(1.1, 1.8))
    return np.asarray(image)


def _stripes(random: np.random.Generator, side: int) -> np.ndarray:
    y, x = np.indices((side, side), np.float32) - side / 2
    softness = random.uniform(1.0, 2.0)  # the width of an edge, in pixels

    def slope(spread: float) -> np.ndarray:
        across, down = random.normal(0, spread, 2).tolist()
        return (across * x + down * y) / side

    def paint(under: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """A shaded colour over `under`, where `inside`, a signed distance in pixels, is positive."""
        colour = (random.uniform(20, 235) + random.normal(0, 30, (3, 1, 1))).astype(np.float32) + slope(40)
        cover = (inside / softness + 0.5).clip(0, 1)
        return under + (colour - under) * (cover * cover * (3 - 2 * cover))

    canvas = paint(np.zeros((3, side, side), np.float32), np.full_like(x, side))
    for _wall in range(3):
        edge, depth = slope(side) + random.uniform(-0.2, 0.3) * side, np.exp(slope(0.4))
        canvas = paint(canvas, edge)
        for _family in range(random.integers(1, 3)):
            angle = float(
                random.choice([random.uniform(0, np.pi), random.integers(2) * np.pi / 2 + random.normal(0, 0.1)])
            )
            period = 5 * 10 ** random.random()
            along = (x * math.cos(angle) + y * math.sin(angle)) * depth
            half_width = period * random.uniform(0.08, 0.3)
            canvas = paint(canvas, np.minimum(edge, (half_width - np.abs(along % period - period / 2)) / depth))
    grain = random.uniform(0, 2) * random.standard_normal((side, side), np.float32)
    return (canvas + grain).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
