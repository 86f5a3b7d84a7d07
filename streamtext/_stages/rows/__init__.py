"""Stages on a block of rows. They run in the workers."""

from functools import partial

from ..._pickles import moved

__getattr__ = partial(moved, __name__)
