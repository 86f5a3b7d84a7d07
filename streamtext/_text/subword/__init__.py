"""Subword tokenizers: other libraries' engines, each behind the same few methods."""

from .engine import Encoder, Engine, SubwordTokenizer
from .loading import engine_of, is_subword

__all__ = ["Encoder", "Engine", "SubwordTokenizer", "engine_of", "is_subword"]
