"""Pictures to train on: sharp shapes on a flat ground, so that a mask has something to choose."""

import numpy as np
from PIL import Image, ImageDraw


def draw_shapes(seed, width=80, height=64):
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (2 * width, 2 * height), tuple(random.integers(0, 256, 3).tolist()))
    for _ in range(4):
        corners = random.uniform(0, image.size, (3, 2)).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, tuple(random.integers(0, 256, 3).tolist()))
    return np.asarray(image.reduce(2))
