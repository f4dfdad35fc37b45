"""Exact rewrites that leave less to compute."""
