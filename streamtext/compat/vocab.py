"""The later `Vocab`, the functions that build it, and pretrained vectors."""

from collections import Counter
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch

from .._api.vocab import Vocab as NativeVocab
from . import _counted
from ._left_out import left_out
from ._vectors import FastText, GloVe, Vectors, pretrained_aliases

__all__ = [
    "FastText",
    "GloVe",
    "Vectors",
    "Vocab",
    "build_vocab_from_iterator",
    "pretrained_aliases",
    "vocab",
]


class Vocab(torch.nn.Module, NativeVocab):
    """A `st.Vocab` that is a torch module, and has no default index until one is set.

    Both generations of torchtext used this name. Given a counter, it makes the earlier kind.

    >>> from streamtext.compat.vocab import Vocab
    >>> Vocab(["a", "b"])(["b"]), Vocab({"a": 3}).itos
    ([1], ['<unk>', '<pad>', 'a'])
    """

    is_jitable = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if "counter" in kwargs or (args and isinstance(args[0], Mapping)):
            if cls is not Vocab:
                raise TypeError(
                    f"{cls.__name__} takes a counter, so derive it from"
                    " streamtext.compat.legacy.vocab.Vocab"
                )
            return _counted.Vocab(*args, **kwargs)
        return super().__new__(cls)

    def __init__(self, tokens: Iterable[str]) -> None:
        torch.nn.Module.__init__(self)
        NativeVocab.__init__(self, tokens)
        self.set_default_index(None)

    forward = NativeVocab.lookup_indices
    __repr__ = NativeVocab.__repr__

    def __getattr__(self, name: str) -> Any:
        if name in ("itos", "stoi"):
            raise AttributeError(
                f"this Vocab has get_{name}() in place of {name}. The earlier kind is in"
                " streamtext.compat.legacy.vocab"
            )
        return super().__getattr__(name)


def vocab(
    ordered_dict: MutableMapping[str, int],
    min_freq: int = 1,
    specials: Iterable[str] | None = None,
    special_first: bool = True,
) -> Vocab:
    """The tokens in the order given. As in torchtext, the specials are removed from the dict.

    >>> from streamtext.compat.vocab import vocab
    >>> vocab({"z": 2, "rare": 1, "a": 5}, min_freq=2).get_itos()
    ['z', 'a']
    """
    specials = list(specials or ())
    for token in specials:
        ordered_dict.pop(token, None)
    words = [token for token, count in ordered_dict.items() if count >= min_freq]
    return Vocab([*specials, *words] if special_first else [*words, *specials])


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]],
    min_freq: int = 1,
    specials: Iterable[str] | None = None,
    special_first: bool = True,
    max_tokens: int | None = None,
) -> Vocab:
    """The rows' tokens by falling count, ties by code point. `max_tokens` includes the specials.

    >>> from streamtext.compat.vocab import build_vocab_from_iterator
    >>> build_vocab_from_iterator([["b", "a"], ["b"]], specials=["<unk>"]).get_itos()
    ['<unk>', 'b', 'a']
    """
    specials = list(specials or ())
    room = None if max_tokens is None else max_tokens - len(specials)
    if room is not None and room < 1:  # torchtext's kind of error
        raise AssertionError(f"max_tokens must be at least {len(specials) + 1}, got {max_tokens}")
    counts: Counter[str] = Counter()
    for tokens in iterator:
        counts.update(tokens)
    kept = {token: counts[token] for token in _counted.ranked(counts)[:room]}
    return vocab(kept, min_freq, specials, special_first)


__getattr__ = left_out(
    __name__,
    {
        "CharNGram": "Use FastText, or a NestedField and embeddings of its characters",
        "SubwordVocab": "Use st.SubwordTokenizer",
    },
)
