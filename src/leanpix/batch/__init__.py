"""Upscaling files and folders: `plan` gives each input a place for its result, and `run` makes the results."""
