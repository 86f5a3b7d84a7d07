"""Stages that make a batch's tensors, or change a finished batch."""

from functools import partial

from ..._pickles import moved

__getattr__ = partial(moved, __name__)
