"""The rewrites, one family to a module."""
