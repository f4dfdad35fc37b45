"""A test card: a dusk landscape behind a dial of fine patterns, so that it has both flat areas and sharp detail.

It is painted at several times its size and then reduced, as a camera would see it. Every shape is a test on
the coordinates x and y, which run from the centre in units of the card's height.
"""

import numpy as np
import pyvips

_PAINTED_PIXELS = 3_000_000
_INK, _PAPER = (24, 26, 44), (250, 246, 236)
_SWATCHES = ((231, 76, 60), (243, 156, 18), (241, 214, 64), (46, 184, 113), (38, 166, 214), (98, 84, 200))
# Each ridge: its colour, its mean height, and the phase of its outline.
_RIDGES = (((150, 88, 128), 0.13, 0.4), ((92, 60, 112), 0.23, 2.1), ((46, 40, 80), 0.34, 4.4))
# The letters of the name: straight strokes (x0, y0, x1, y1) and arcs (radius 0.5, from and to in degrees).
_LETTERS: tuple[tuple[float, list, list], ...] = (
    (0.0, [(0, -1.0, 0, 0.5)], []),
    (0.85, [(-0.5, 0, 0.5, 0)], [(45, 360)]),
    (2.2, [(0.5, -0.5, 0.5, 0.5)], [(0, 360)]),
    (3.6, [(-0.5, -0.5, -0.5, 0.5), (0.5, 0, 0.5, 0.5)], [(180, 360)]),
    (5.0, [(-0.5, -0.5, -0.5, 1.0)], [(0, 360)]),
    (5.9, [(0, -0.5, 0, 0.5), (0, -0.92, 0, -0.9)], []),
    (6.7, [(-0.4, -0.5, 0.4, 0.5), (-0.4, 0.5, 0.4, -0.5)], []),
)


class _Canvas:
    """A part of the card, with the coordinates of its pixels."""

    def __init__(self, pixels: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        self.pixels, self.x, self.y = pixels, x, y

    def around(self, x: float, y: float, unit: float, reach: float = 1.0) -> "_Canvas":
        """The square within `reach` units of a point, in coordinates that start there."""
        left, right = np.searchsorted(self.x[0], (x - unit * reach, x + unit * reach))
        top, bottom = np.searchsorted(self.y[:, 0], (y - unit * reach, y + unit * reach))
        return _Canvas(
            self.pixels[top:bottom, left:right], (self.x[:, left:right] - x) / unit, (self.y[top:bottom] - y) / unit
        )

    def paint(self, where: np.ndarray, colour: tuple[int, int, int]) -> None:
        np.copyto(self.pixels, np.array([*colour, 0], np.uint8).view(np.uint32), where=where)


def draw(width: int, height: int) -> np.ndarray:
    """The card as uint8 HWC RGB."""
    oversampling = int(np.clip((_PAINTED_PIXELS / (width * height)) ** 0.5, 2, 8))
    columns, rows = width * oversampling, height * oversampling
    x = (np.arange(columns, dtype=np.float32)[None] + 0.5 - columns / 2) / rows
    y = (np.arange(rows, dtype=np.float32)[:, None] + 0.5 - rows / 2) / rows
    pixels = np.empty((rows, columns, 4), np.uint8)
    card = _Canvas(pixels.view(np.uint32)[..., 0], x, y)
    _landscape(card)
    _dial(card.around(0, 0, 0.4))
    _star(card.around(-0.57, -0.25, 0.15))
    _rings(card.around(0.57, -0.25, 0.15))
    reduced = pyvips.Image.new_from_array(pixels)[:3].reduce(oversampling, oversampling, kernel="cubic")
    return reduced.numpy().reshape(height, width, 3)


def _landscape(card: _Canvas) -> None:
    stops = np.array([(34, 48, 104, 0), (150, 96, 150, 0), (252, 176, 120, 0)])
    sky = np.stack([np.interp(card.y[:, 0], (-0.5, -0.12, 0.15), band) for band in stops.T], axis=-1)
    card.pixels[:] = sky.round().astype(np.uint8).view(np.uint32)
    for colour, level, phase in _RIDGES:
        outline = sum(
            np.abs(np.sin(card.x * 2.3**octave * 3 + phase * (octave + 1))) / 2.6**octave for octave in (0, 1)
        )
        card.paint(card.y > level - 0.07 + 0.09 * outline, colour)


def _dial(dial: _Canvas) -> None:
    x, y = dial.x, dial.y
    radius = np.hypot(x, y)
    face = radius < 0.86
    dial.paint(radius < 1, _INK)
    dial.paint(radius < 0.98, _PAPER)
    dial.paint((radius > 0.9) & (radius < 0.95) & (np.cos(60 * np.arctan2(y, x)) > 0.7), _INK)
    for place, colour in enumerate(_SWATCHES):
        dial.paint(face & (y < -0.34) & (x + 0.3 * y > (place - 3.6) * 0.26 - (place == 0)), colour)
    sweep = np.sin(42 * (x + 0.25 * y + 1.3) ** 2 / 2)
    dial.paint(face & (y > 0.34) & (y < 0.58) & (sweep > 0), _INK)
    dial.paint(face & (y > 0.63) & (np.sin(30 * (x + y)) * np.sin(30 * (x - y)) > 0), _SWATCHES[-1])
    for centre, strokes, arcs in _LETTERS:
        _letter(dial.around((centre - 3.55) * 0.2, 0, 0.2, reach=1.2), strokes, arcs)


def _letter(cell: _Canvas, strokes: list, arcs: list) -> None:
    x, y, half_width = cell.x, cell.y, 0.095
    for x0, y0, x1, y1 in strokes:
        across, down = x1 - x0, y1 - y0
        along = np.clip(((x - x0) * across + (y - y0) * down) / (across**2 + down**2), 0, 1)
        cell.paint(np.hypot(x - x0 - along * across, y - y0 - along * down) < half_width, _INK)
    for start, end in arcs:
        angle = np.degrees(np.arctan2(y, x)) % 360
        cell.paint((np.abs(np.hypot(x, y) - 0.5) < half_width) & (angle >= start) & (angle <= end), _INK)


def _star(disc: _Canvas) -> None:
    radius = np.hypot(disc.x, disc.y)
    disc.paint(radius < 1, _PAPER)
    disc.paint((radius < 0.92) & (np.sin(16 * np.arctan2(disc.y, disc.x)) > 0), _INK)


def _rings(disc: _Canvas) -> None:
    radius = np.hypot(disc.x, disc.y)
    disc.paint(radius < 1, _PAPER)
    disc.paint((radius < 0.92) & (np.cos(18 * radius**2 + 20 * radius) > 0), _SWATCHES[0])
