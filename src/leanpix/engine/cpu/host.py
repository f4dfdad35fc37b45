"""The vector width and register blocking of the CPU that Numba compiles for, and the layout that follows.

A map is stored tile by tile, as [tile row][tile column][vector of channels][16 pixels][lane]. So a tile is contiguous,
and every offset within it is a constant, whatever the picture's size or the number of channels.
"""

from llvmlite import binding
from numba.core import codegen, config

from leanpix.engine.plan import TILE

_WANTED = vars(config)  # Numba sets these from NUMBA_CPU_NAME and NUMBA_CPU_FEATURES
_NAME = _WANTED["CPU_NAME"] or binding.get_host_cpu_name()
_FEATURES = set(
    (codegen.get_host_cpu_features() if _WANTED["CPU_FEATURES"] is None else _WANTED["CPU_FEATURES"]).split(",")
)

LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
REGISTERS = 32 if _FEATURES & {"+avx512bw", "+neon"} else 16
IS_X86 = bool(_FEATURES & {"+sse2", "+avx2"})
HAS_INT16 = LANES > 4
"""Whether there is an instruction for dot products of 16-bit integers."""
FAST_INT16 = bool(_FEATURES & {"+avx512vnni", "+avxvnni"}) or _NAME == "znver3"
"""Whether those run at about twice the rate of float32. Zen 3 has no VNNI, but has pipes to spare for the adds."""

PIXELS = TILE * TILE
FULL = (1 << PIXELS) - 1
FLOAT = 4
LINE = 64
VECTOR = LANES * FLOAT
BLOCK = PIXELS * VECTOR
"""Bytes in one vector of channels of one tile."""


def vectors_for(channels: int) -> int:
    return -(-channels // LANES)


def tiles_for(pixels: int) -> int:
    return -(-pixels // TILE)
