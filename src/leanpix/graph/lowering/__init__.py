"""Exact replacements for operators, built from other operators."""
