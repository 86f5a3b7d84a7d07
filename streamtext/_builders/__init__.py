"""Whole pipelines in one call. Each is a few public stages, to copy when you need more."""
