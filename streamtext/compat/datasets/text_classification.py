"""The CSV classification sets as torchtext 0.6 gave them: a label and a tensor of n-grams."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from .._counted import Vocab, counted
from ..data.utils import get_tokenizer, ngrams_iterator
from . import _formats
from ._catalog import CATALOG
from ._later import datapipes

__all__ = ["DATASETS", "TextClassificationDataset"]


class TextClassificationDataset(torch.utils.data.Dataset[Any]):
    """Pairs of a label and a tensor of ids.

    >>> from streamtext.compat.datasets import TextClassificationDataset
    >>> TextClassificationDataset(None, [(0, [4, 2])], {0})[0]
    (0, [4, 2])
    """

    def __init__(self, vocab: Any, data: Sequence[Any], labels: set[int]) -> None:
        self._vocab, self._data, self._labels = vocab, data, labels

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: Any) -> Any:
        return self._data[index]

    def get_labels(self) -> set[int]:
        return self._labels

    def get_vocab(self) -> Any:
        return self._vocab


def _datasets(
    name: str,
    root: str | os.PathLike[str] = ".data",
    ngrams: int = 1,
    vocab: Vocab | None = None,
    include_unk: bool = False,
) -> tuple[TextClassificationDataset, ...]:
    """The training and test sets. As in torchtext 0.6, unknown tokens are always kept."""
    splits, tokenize = datapipes(name, root), get_tokenizer("basic_english")

    def tokenized(rows: Any) -> Iterator[tuple[int, Iterator[str]]]:
        return ((label - 1, ngrams_iterator(tokenize(text), ngrams)) for label, text in rows)

    def dataset(rows: Any, vocab: Vocab) -> TextClassificationDataset:
        ids = partial(torch.tensor, dtype=torch.long)
        data = [(label, ids(vocab.lookup_indices(tokens))) for label, tokens in tokenized(rows)]
        return TextClassificationDataset(vocab, data, {label for label, _ in data})

    vocab = vocab or counted(tokens for _, tokens in tokenized(splits[0]))
    return tuple(dataset(rows, vocab) for rows in splits)


DATASETS = {
    name: partial(_datasets, name) for name in CATALOG if CATALOG[name].rows is _formats.classes
}
globals().update(DATASETS)
