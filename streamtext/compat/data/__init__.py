"""Tokenizers, and the earlier interface: fields, datasets and iterators."""

from .._left_out import SUBWORDS, absent_module, left_out
from . import datasets_utils, functional, utils
from .batch import Batch
from .dataset import Dataset, TabularDataset
from .example import Example
from .field import Field, LabelField, RawField
from .functional import to_map_style_dataset

# As in torchtext, the function `batch` hides the module of that name.
from .iterator import BPTTIterator, BucketIterator, Iterator, batch, pool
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
    "Pipeline",
    "RawField",
    "TabularDataset",
    "batch",
    "datasets_utils",
    "functional",
    "get_tokenizer",
    "interleave_keys",
    "ngrams_iterator",
    "pool",
    "to_map_style_dataset",
    "utils",
]

_BLEU = "Use sacrebleu.corpus_bleu, or BLEUScore from torchmetrics"

metrics = absent_module(f"{__name__}.metrics", _BLEU)

__getattr__ = left_out(
    __name__,
    {
        **functional.LEFT_OUT,
        "bleu_score": _BLEU,
        "NestedField": "Use a RawField whose postprocessing pads the words and their characters",
        "ReversibleField": "Use Field, and turn ids back into tokens with field.vocab.itos",
        "SubwordField": SUBWORDS,
    },
)
