"""Stages are plain functions of a chunk, a window or a batch. None knows of state or ranks."""
