"""Choosing the order of axes for every tensor at once, so that the fewest bytes are transposed."""
