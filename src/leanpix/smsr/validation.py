"""Scoring a network in training on the pictures that are held out, by the benchmark protocol."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from leanpix.quality.metrics import psnr
from leanpix.quality.protocol import make_pair, scored_plane
from leanpix.quality.resize import enlarge
from leanpix.smsr.network import SMSR
from leanpix.smsr.patches import too_few_pictures
from leanpix.smsr.pictures import Library

_LARGEST_SIDE = 256  # of the centre crop that is scored, so that validation stays quick


class Score(NamedTuple):
    """Means over the held-out pictures."""

    psnr: float
    density: float


class Validation:
    """Holds out the first pictures of a library: a tenth of them, at most `most`."""

    def __init__(self, library: Library, most: int, scale: int) -> None:
        count = len(library.sources)
        held = islice(library.read(range(count)), min(most, max(1, count // 10)))
        pairs = {index: make_pair(_centre(picture), scale) for index, picture in held}
        if not pairs:
            raise too_few_pictures(library.smallest_side)
        self.pairs, self._scale = list(pairs.values()), scale
        self.names = [library.sources[index].name for index in pairs]
        self.end = max(pairs) + 1  # the index at which the training pictures begin

    def bicubic_psnr(self) -> float:
        """The score to beat."""
        return float(np.mean([self._psnr(enlarge(low, self._scale), high) for low, high in self.pairs]))

    @torch.no_grad()
    def score(self, network: SMSR) -> Score:
        """Run the network as inference does: in float32, with hard masks."""
        scores = []
        for low, high in self.pairs:
            output = network(torch.from_numpy(low).to(network.mean).permute(2, 0, 1)[None])
            result = output.image[0].permute(1, 2, 0).round().clamp(0, 255).cpu().numpy()
            scores.append((self._psnr(result, high), torch.stack(output.masks).mean().item()))
        return Score(*np.mean(scores, axis=0).tolist())

    def _psnr(self, result: np.ndarray, high: np.ndarray) -> float:
        return psnr(scored_plane(result, self._scale), scored_plane(high, self._scale))


def _centre(picture: np.ndarray) -> np.ndarray:
    top, left = (max(0, (side - _LARGEST_SIDE) // 2) for side in picture.shape[:2])
    return picture[top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE].copy()
