"""The earlier `Vocab`, with `itos`, `stoi`, `freqs` and `vectors`."""

from collections.abc import Iterable

from .._counted import Vocab, counted
from .._vectors import FastText, GloVe, Vectors, pretrained_aliases
from ..vocab import __getattr__ as __getattr__

__all__ = [
    "FastText",
    "GloVe",
    "Vectors",
    "Vocab",
    "build_vocab_from_iterator",
    "pretrained_aliases",
]


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]], num_lines: int | None = None
) -> Vocab:
    """Count the rows' tokens. `num_lines` only sized torchtext's progress bar.

    >>> from streamtext.compat.legacy.vocab import build_vocab_from_iterator
    >>> build_vocab_from_iterator([["b", "a", "b"]]).itos
    ['<unk>', '<pad>', 'b', 'a']
    """
    return counted(iterator)
