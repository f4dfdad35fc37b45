"""The first and last kernels: the caller's samples to a map, and a map, shuffled and rounded, to the result."""

from typing import Any

from leanpix.engine.cpu.epilogue import finish, result_of
from leanpix.engine.cpu.host import BLOCK, LANES, PIXELS, TILE, VECTOR
from leanpix.engine.cpu.records import floats, int64s, picture_at, source_at, uint8s, uint16s
from leanpix.engine.cpu.simd import (
    Int,
    broadcast,
    kernel,
    load,
    load_int,
    loop,
    store,
    store_int,
    store_rounded,
    switch,
    unrolled,
)

_WORD = 8


@unrolled
def _clear(out: Int) -> None:
    for pixel in range(PIXELS):
        store(out + pixel * VECTOR, 0)


@kernel
def load_picture(step: Any, first: int, last: int, scratch: Any) -> None:
    picture = picture_at(scratch.picture, 0)
    image, sample, channels = picture.image, picture.sample, step.channels
    for row in range(first, last):
        for column in range(step.columns):
            result = result_of(step, row, column, scratch)
            _clear(result)
            for pixel in range(PIXELS):
                y = min(row * TILE + pixel // TILE, picture.height - 1)
                x = min(column * TILE + pixel % TILE, picture.width - 1)
                at, out = (y * picture.width + x) * channels, floats(result + pixel * VECTOR)
                for channel in range(channels):
                    if sample == 1:
                        out[channel] = uint8s(image)[at + channel]
                    elif sample == 2:
                        out[channel] = uint16s(image)[at + channel]
                    else:
                        out[channel] = floats(image)[at + channel]
            _divide(result, picture.white)
            finish(step, row, column, result, scratch)


@unrolled
def _divide(tile: Int, white: Int) -> None:
    factor = 1 / broadcast(white)
    for pixel in range(PIXELS):
        store(tile + pixel * VECTOR, load(tile + pixel * VECTOR) * factor)


@unrolled
def _convert(kind: Int, tile: Int, vectors: Int, white: Int, out: Int) -> None:
    """A tile as samples of the result's type, with each pixel's channels side by side."""
    for size in switch(kind, (1, 2, 4)):
        for v in loop(vectors):
            for pixel in range(PIXELS):
                value = load(tile + v * BLOCK + pixel * VECTOR) * broadcast(white)
                address = out + (pixel * vectors + v) * (LANES * size)
                if size == 4:
                    store(address, value)
                else:
                    store_rounded(address, value, 8 * size)


@kernel
def store_picture(step: Any, first: int, last: int, scratch: Any) -> None:
    """Each pixel of the source holds `block` pieces of result rows, which are copied out a word at a time.

    A word may run past its piece; the next piece then overwrites that. At the end of a row it goes byte by byte.
    """
    picture, source, block, samples = (
        picture_at(scratch.picture, 0),
        source_at(step.sources, 0),
        step.block,
        scratch.result,
    )
    height, line = picture.height * picture.scale, picture.width * picture.scale * step.channels * picture.sample
    piece, vectors = block * step.channels * picture.sample, source.tile // BLOCK
    pixel = vectors * LANES * picture.sample
    for row in range(first, last):
        for column in range(source.pitch - 2):
            _convert(
                picture.sample // 2, int64s(source.rows)[row] + column * source.tile, vectors, picture.white, samples
            )
            left = column * TILE * piece
            for y in range(TILE):
                top = (row * TILE + y) * block
                for phase in range(min(block, height - top)):
                    target, start = (
                        picture.result + (top + phase) * line + left,
                        samples + y * TILE * pixel + phase * piece,
                    )
                    if left + TILE * piece + _WORD <= line:
                        for x in range(TILE):
                            for word in range(0, piece, _WORD):
                                _copy_word(target + x * piece + word, start + x * pixel + word)
                    else:
                        for byte in range(min(TILE * piece, line - left)):
                            uint8s(target)[byte] = uint8s(start)[byte // piece * pixel + byte % piece]


@unrolled
def _copy_word(target: Int, source: Int) -> None:
    store_int(target, load_int(source))
