"""Scoring an upscaler by the protocol of the super-resolution literature."""
