"""Stages on a block of rows. They run in the workers."""
