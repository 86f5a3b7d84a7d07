"""Whole pipelines in one call. Each is a few stages, to copy when you need more."""
