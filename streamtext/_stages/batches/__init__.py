"""Stages that make a batch's tensors, or change a finished batch."""

# Some stored pickles look for these here.
from .batch import Batch as Batch
from .batch import _FillerName as _FillerName
