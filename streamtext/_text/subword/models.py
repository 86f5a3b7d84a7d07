"""From new pieces to their ids, by a tokenizer's steps and then its model."""

from typing import NamedTuple, Protocol

import numpy as np

from ..._base.arrays import Array, Spans
from ..._base.jit import VECTOR
from .bpe import Bpe
from .config import Config
from .unigram import Unigram
from .word_piece import WordPiece
from .words import NO_ID, Edge, Step, Unsupported, Words


class Model(Protocol):
    name: str

    def encode(self, words: Words, ids: Array, lengths: Array) -> int:
        """Write the words' ids end to end, add to each piece's length, and return the count.

        `ids` has a vector's worth of room to spare.
        """

    def cross(self, edge: Edge) -> None:
        """As a `Step` does."""


def model_of(config: Config) -> Model | None:
    model = config["model"]
    vocab = model["vocab"]
    top = max(vocab.values()) if isinstance(vocab, dict) else len(vocab)
    if max(top, len(model.get("merges", ()))) >= NO_ID:
        return None
    try:
        if "merges" in model:
            return Bpe(model)
        if "max_input_chars_per_word" in model:
            return WordPiece(model)
        return Unigram(model) if isinstance(vocab, list) else None
    except Unsupported:
        return None


class Kernels(NamedTuple):
    steps: list[Step]
    model: Model

    def encode(self, pieces: Spans) -> tuple[Array, Array, Array]:
        """Ids and lengths as from an engine, and which pieces are done. The others have no ids."""
        words = Words.of(pieces)
        for step in self.steps:
            words = step.apply(words)
        ids = np.empty(words.size + len(words.rows) + VECTOR, np.int32)
        lengths = np.zeros(len(words.sure), np.int32)
        ids = ids[: self.model.encode(words, ids, lengths)]
        if not words.sure.all():
            ids = ids[np.repeat(words.sure, lengths)]
            lengths *= words.sure
        return ids, lengths, words.sure
