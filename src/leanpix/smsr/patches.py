"""Training batches, cut on the device from a pool of decoded pictures of bounded size.

A folder that fits the pool is decoded once. From a larger one, a fresh random pool is decoded in the background
while the last is in use. Which pool serves a step depends on the step alone, so a resumed run sees the same batches.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leanpix.errors import LeanpixError
from leanpix.quality.resize import margin, shrink_interior
from leanpix.smsr.pictures import Library
from leanpix.smsr.recipe import Recipe

_REUSE = 8  # a pool's pixels are drawn about this often, once for each flip and rotation, before it is replaced


def cut_side(patch: int, scale: int) -> int:
    """The side of the square that one patch needs of a picture."""
    return patch * scale + 2 * margin(scale)


class _Pool(NamedTuple):
    pixels: np.ndarray  # (count, 3) uint8: the pictures' rows, end to end
    layout: np.ndarray  # (pictures, 3) int64: first pixel, height, width
    is_everything: bool


class Patches:
    """Random pairs of patches from the pictures `indices` of a library. Close it to stop the decoding."""

    def __init__(
        self, library: Library, indices: range, recipe: Recipe, scale: int, device: torch.device, rank: int
    ) -> None:
        self._library, self.indices, self._recipe = library, indices, recipe
        self._scale, self._device, self._rank = scale, device, rank
        self._side = cut_side(recipe.patch, scale)
        self._capacity = int(recipe.memory * 1e9 / 2)  # in bytes: one pool is in use while the next one fills
        self._steps_per_pool = max(1, _REUSE * self._capacity // (recipe.batch * 3 * self._side**2))
        self._loader, self._closed = ThreadPoolExecutor(1), threading.Event()
        self._next: Future[_Pool] | None = None
        self._number: int | None = None
        self._is_everything = False
        self._pixels = self._layout = torch.empty(0)

    def close(self) -> None:
        """Abandon the pool that is being filled."""
        self._closed.set()
        self._loader.shutdown()

    def prepare(self, step: int) -> None:
        """Have the pool for `step` on the device. Steps must come in order."""
        number = step // self._steps_per_pool
        if self._is_everything or number == self._number:
            return
        self._pixels = torch.empty(0)
        pool = self._next.result() if self._next else self._fill(number)
        self._pixels, self._layout = (torch.from_numpy(part).to(self._device) for part in (pool.pixels, pool.layout))
        self._number, self._is_everything = number, pool.is_everything
        self._next = None if pool.is_everything else self._loader.submit(self._fill, number + 1)

    def draw(self) -> tuple[Tensor, Tensor]:
        """Low and high resolution, (N, 3, H, W) float32 in 0..255, by torch's random state and with no host sync."""
        count, side, device = self._recipe.batch, self._side, self._device
        first, height, width = self._layout[torch.randint(len(self._layout), (count,), device=device)].T[..., None]
        dice = torch.randint(2**31, (5, count, 1), device=device)
        steps = torch.arange(side, device=device)
        rows, columns = torch.where(dice[:2] % 2 == 0, steps, side - 1 - steps)
        rows = first + (rows + dice[2] % (height - side + 1)) * width
        columns = columns + dice[3] % (width - side + 1)
        rows, columns = torch.where(dice[4] % 2 == 0, torch.stack([rows, columns]), torch.stack([columns, rows]))
        cut = self._pixels.index_select(0, (rows[:, :, None] + columns[:, None, :]).flatten())
        high = cut.view(count, side, side, 3).permute(0, 3, 1, 2).float().contiguous()
        edge = margin(self._scale)
        return shrink_interior(high, self._scale).contiguous(), high[..., edge:-edge, edge:-edge]

    def _fill(self, number: int) -> _Pool:
        order = np.random.default_rng([self._recipe.seed, self._rank, number]).permutation(self.indices)
        pixels, is_everything = bytearray(), True
        layout: dict[int, tuple[int, ...]] = {}
        for index, picture in self._library.read(order.tolist()):
            if layout and (self._closed.is_set() or len(pixels) + picture.size > self._capacity):
                is_everything = False
                break
            layout[index] = (len(pixels) // 3, *picture.shape[:2])
            pixels += picture.tobytes()
        if not layout:
            raise too_few_pictures(self._side)
        places = np.array([layout[index] for index in sorted(layout)])
        return _Pool(np.frombuffer(pixels, np.uint8).reshape(-1, 3), places, is_everything)


def too_few_pictures(side: int) -> LeanpixError:
    """The error for a folder that cannot give both a training and a validation picture."""
    return LeanpixError(
        f"too few usable pictures: training needs two readable ones of at least {side}x{side}, "
        "since one is held out; for smaller pictures lower --patch"
    )
