"""The earlier `Vocab`, with `itos`, `stoi`, `freqs` and `vectors`."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

from .._counted import Vocab
from .._vectors import Vectors
from ..vocab import __getattr__ as __getattr__

__all__ = ["Vectors", "Vocab", "build_vocab_from_iterator"]


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]], num_lines: int | None = None
) -> Vocab:
    """Count the rows' tokens. `num_lines` only sized torchtext's progress bar.

    >>> from streamtext.compat.legacy.vocab import build_vocab_from_iterator
    >>> build_vocab_from_iterator([["b", "a", "b"]]).itos
    ['<unk>', '<pad>', 'b', 'a']
    """
    return Vocab(Counter(chain.from_iterable(iterator)))
