"""Stages on a whole window, which order its rows and group them into batches."""
