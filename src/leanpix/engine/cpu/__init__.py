"""The CPU back end: Numba kernels over 4x4 tiles, run band by band down the picture."""
