"""Tokenizers, and the earlier interface: fields, datasets and iterators."""

from .._left_out import SUBWORDS, left_out
from . import datasets_utils, functional, metrics, utils
from .batch import Batch
from .dataset import Dataset, TabularDataset
from .example import Example
from .field import Field, LabelField, RawField
from .functional import (
    custom_replace,
    filter_wikipedia_xml,
    generate_sp_model,
    load_sp_model,
    numericalize_tokens_from_iterator,
    sentencepiece_numericalizer,
    sentencepiece_tokenizer,
    simple_space_split,
    to_map_style_dataset,
)

# As in torchtext, the function `batch` hides the module of that name.
from .iterator import BPTTIterator, BucketIterator, Iterator, batch, pool
from .metrics import bleu_score
from .nested import NestedField
from .pipeline import Pipeline
from .utils import get_tokenizer, interleave_keys, ngrams_iterator

__all__ = [
    "BPTTIterator",
    "Batch",
    "BucketIterator",
    "Dataset",
    "Example",
    "Field",
    "Iterator",
    "LabelField",
    "NestedField",
    "Pipeline",
    "RawField",
    "TabularDataset",
    "batch",
    "bleu_score",
    "custom_replace",
    "datasets_utils",
    "filter_wikipedia_xml",
    "functional",
    "generate_sp_model",
    "get_tokenizer",
    "interleave_keys",
    "load_sp_model",
    "metrics",
    "ngrams_iterator",
    "numericalize_tokens_from_iterator",
    "pool",
    "sentencepiece_numericalizer",
    "sentencepiece_tokenizer",
    "simple_space_split",
    "to_map_style_dataset",
    "utils",
]

__getattr__ = left_out(
    __name__,
    {
        "ReversibleField": "Use Field, and turn ids back into tokens with field.vocab.itos",
        "SubwordField": SUBWORDS,
    },
)
