"""The earlier `Vocab`, which a `Field` builds: a list and a dict that programs edit in place."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import torch

from .._sources.formats.vectors import Initializer
from .._text.words.encoder import PAD, UNK
from ._vectors import Path, Vectors, as_vectors

VectorSources = Vectors | Path | list[Vectors | Path]


def ranked(counts: Mapping[Any, int]) -> list[Any]:
    """Tokens by falling count, ties by code point."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)


class TokenIds(dict[Any, int]):
    """Unknown tokens get the id `default`, and are not added."""

    default: int | None = None

    def __missing__(self, token: Any) -> int:
        if self.default is None:
            raise KeyError(
                f"{token!r} is not in the vocabulary, which has no unknown token. Pass every"
                " dataset to build_vocab, or give the Field an unk_token"
            )
        return self.default


class Vocab:
    """The specials, and the counter's tokens by falling count. `max_size` excludes the specials.

    >>> from streamtext.compat.legacy.vocab import Vocab
    >>> vocab = Vocab({"cat": 1, "the": 2})
    >>> vocab.itos, vocab.stoi["dog"]
    (['<unk>', '<pad>', 'the', 'cat'], 0)
    """

    UNK = UNK

    def __init__(
        self,
        counter: Mapping[Any, int],
        max_size: int | None = None,
        min_freq: int = 1,
        specials: Iterable[Any] = (UNK, PAD),
        vectors: VectorSources | None = None,
        unk_init: Initializer | None = None,
        vectors_cache: Path | None = None,
        specials_first: bool = True,
        *,
        unk_token: Any = UNK,
    ) -> None:
        specials, least = dict.fromkeys(specials), max(min_freq, 1)
        kept = {word: n for word, n in counter.items() if n >= least and word not in specials}
        words = ranked(kept)[:max_size]
        self.freqs = counter
        self.itos = [*specials, *words] if specials_first else [*words, *specials]
        self.stoi = TokenIds(zip(self.itos, range(len(self.itos)), strict=True))
        self.unk_index = self.stoi.default = self.stoi[unk_token] if unk_token in specials else None
        self.vectors: torch.Tensor | None = None
        if vectors is not None:
            self.load_vectors(vectors, unk_init=unk_init, cache=vectors_cache)

    def __len__(self) -> int:
        return len(self.itos)

    def __contains__(self, token: Any) -> bool:
        return token in self.stoi

    def __getitem__(self, token: Any) -> int:
        return self.stoi[token]

    # Without this, iterating would ask for tokens 0, 1, 2 and so on, and never end.
    def __iter__(self) -> Any:
        return iter(self.itos)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vocab):
            return NotImplemented
        if self.vectors is None or other.vectors is None:
            same_vectors = self.vectors is other.vectors
        else:
            same_vectors = torch.equal(self.vectors, other.vectors)
        return same_vectors and (self.itos, self.freqs) == (other.itos, other.freqs)

    def lookup_indices(self, tokens: Iterable[Any]) -> list[int]:
        return [self.stoi[token] for token in tokens]

    def extend(self, v: "Vocab | Vectors", sort: bool = False) -> None:
        """Append the tokens of `v` that are new."""
        for token in sorted(v.itos) if sort else v.itos:
            if token not in self.stoi:
                self.stoi[token] = len(self.itos)
                self.itos.append(token)

    def load_vectors(
        self, vectors: VectorSources, unk_init: Initializer | None = None, **kwargs: Any
    ) -> None:
        """Set `self.vectors` from `Vectors`, a file or an alias. Several lie side by side."""
        parts = []
        for source in vectors if isinstance(vectors, list) else [vectors]:
            each = as_vectors(source, **kwargs)
            parts.append(self._rows(each.stoi, each.vectors, each.dim, unk_init or each.unk_init))
        self.vectors = torch.cat(parts, dim=1)

    def set_vectors(
        self,
        stoi: Mapping[str, int],
        vectors: Any,
        dim: int,
        unk_init: Initializer = torch.Tensor.zero_,
    ) -> None:
        """Set `self.vectors` from rows that are in memory: a token's is `vectors[stoi[token]]`."""
        self.vectors = self._rows(stoi, vectors, dim, unk_init)

    def _rows(
        self, stoi: Mapping[str, int], vectors: Any, dim: int, unk_init: Initializer
    ) -> torch.Tensor:
        rows = torch.zeros(len(self), dim)
        for index, token in enumerate(self.itos):
            found = token in stoi
            rows[index] = torch.as_tensor(vectors[stoi[token]]) if found else unk_init(rows[index])
        return rows


def counted(rows: Iterable[Iterable[Any]]) -> Vocab:
    return Vocab(Counter(chain.from_iterable(rows)))
