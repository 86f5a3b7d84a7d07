"""Translation, and other tasks from one sequence to another."""

from collections.abc import Mapping
from typing import Any

import torch

from ..._sources.files import Paths
from ..._text.subword import is_subword
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..readers.texts import read_parallel
from ..vocab import Vocab
from .ends import delivered, rows_of

SIDES = ("src", "trg")
BATCH_SIZE = 64


def translation_pipeline(
    source: Mapping[str, Paths] | Paths | DataPipe,
    *,
    src: str = "src",
    trg: str = "trg",
    tokenizer: Any = "basic_english",
    vocab: Vocab | tuple[Vocab, Vocab] | None = None,
    shared_vocab: bool = False,
    min_freq: int = 1,
    bos: str | None = "<bos>",
    eos: str | None = "<eos>",
    pad_id: int | None = None,
    max_length: int | None = None,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    batch_first: bool = True,
    shuffle: bool = True,
    seed: int = 0,
    device: torch.device | str | None = None,
    **read_options: Any,
) -> DataPipe:
    """Padded batches of "src" and "trg", each from `bos` to `eos`, with their "_lengths".

    `source` maps names to files that are aligned line by line, or is a pipe of rows, or paths to a
    table; `src` and `trg` choose its columns. `tokenizer` and `vocab` are one for both sides, or a
    pair. Vocabularies are built unless given: get them with `pipe.vocab("src")` and
    `pipe.vocab("trg")`. A subword tokenizer needs none, but `bos` and `eos` must be its tokens.
    Pairs with a side over `max_length` are dropped. A batch holds up to `batch_size` pairs and
    `max_tokens` cells on each side; given neither, it holds 64 pairs.

    >>> files = {"src": "data/parallel/train.de", "trg": "data/parallel/train.en"}
    >>> pipe = st.translation_pipeline(files, max_tokens=256, shuffle=False)
    >>> pipe.vocab("trg").lookup_tokens(next(iter(pipe))["trg"][0])[0]
    '<bos>'
    """
    if isinstance(source, Mapping):
        source, read_options = read_parallel(source, **read_options), {}
    pipe = rows_of(source, [src, trg], read_options).rename({src: "src", trg: "trg"})
    words = []  # the sides that need a vocabulary
    for side, each in _by_side("tokenizer", tokenizer).items():
        pipe = pipe.tokenize(side, each, add_special_tokens=not is_subword(each))
        words += [] if is_subword(each) else [side]
    vocabs = _by_side("vocab", vocab)
    if vocab is None and words:
        specials = [UNK, PAD, *dict.fromkeys(filter(None, [bos, eos]))]
        for sides in [words] if shared_vocab else [[side] for side in words]:
            built = pipe.build_vocab(sides, min_freq=min_freq, specials=specials)
            vocabs |= dict.fromkeys(sides, built)
    for side in SIDES:
        pipe = pipe.to_ids(side, vocabs[side]) if side in words else pipe
        pipe = pipe.add_tokens(side, bos, eos) if bos or eos else pipe
    if max_length is not None:
        pipe = pipe.filter_by_length(SIDES, max_length=max_length)
    if batch_size is None and max_tokens is None:
        batch_size = BATCH_SIZE
    pipe = pipe.shuffle(seed) if shuffle else pipe
    pipe = pipe.bucket_by_length(SIDES, batch_size, max_tokens=max_tokens).pad(SIDES, value=pad_id)
    return delivered(pipe if batch_first else pipe.transpose(SIDES), device)


def _by_side(name: str, value: Any) -> dict[str, Any]:
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one for both sides or a pair, got {len(pair)} items")
    return dict(zip(SIDES, pair, strict=True))
