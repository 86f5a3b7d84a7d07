"""Subword tokenizers: other libraries' engines, each behind the same few methods."""

from .engine import Engine, SubwordEncoder, SubwordTokenizer
from .loading import engine_of, is_subword, target_engine_of

__all__ = [
    "Engine",
    "SubwordEncoder",
    "SubwordTokenizer",
    "engine_of",
    "is_subword",
    "target_engine_of",
]
