"""Translation, and other tasks from one sequence to another."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import Paths
from ..._stages.batches.repeats import add_unlabelling
from ..._text.subword import is_subword
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..readers.texts import read_parallel
from ..vocab import Vocab
from . import ends

SIDES = ("src", "trg")
BATCH_SIZE = 64


def translation_pipeline(
    source: Mapping[str, Paths] | ends.Rows,
    *,
    src: str = "src",
    trg: str | None = "trg",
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
    lengths: Iterable[int] | None = None,
    batch_first: bool = True,
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    **read_options: Any,
) -> DataPipe:
    """Padded batches of "src" and "trg", each from `bos` to `eos`, with their "_lengths".

    `source` maps names to files that are aligned line by line, or is a pipe of rows, a frame,
    table or dataset, or paths to a table; `src` and `trg` choose its columns. `tokenizer` and
    `vocab` are one for both sides, or a pair. Vocabularies are built unless given: get them with
    `pipe.vocab("src")` and `pipe.vocab("trg")`. A subword tokenizer needs none, but `bos` and `eos`
    must be its tokens. `trg=None` is for prediction.
    Pairs with a side over `max_length` are dropped. A batch holds up to `batch_size` pairs and
    `max_tokens` cells on each side; given neither, it holds 64 pairs. `lengths` fixes its shapes,
    as in `bucket_by_length`.
    `keep` names columns to carry along, and `keep_order` gives the rows in the source's order.

    >>> files = {"src": "data/parallel/train.de", "trg": "data/parallel/train.en"}
    >>> pipe = st.translation_pipeline(files, max_tokens=256)
    >>> pipe.vocab("trg").lookup_tokens(next(iter(pipe))["trg"][0])[0]
    '<bos>'
    """
    if isinstance(source, Mapping):
        source, read_options = read_parallel(source, **read_options), {}
    names = {src: "src"} if trg is None else {src: "src", trg: "trg"}
    sides = list(names.values())
    pipe = ends.rows_of(source, [src, trg, *ends.kept(keep, *names, *sides)], read_options)
    pipe = pipe.rename(names)
    words = []  # the sides that need a vocabulary
    for side, each in zip(sides, _by_side("tokenizer", tokenizer).values(), strict=False):
        pipe = pipe.tokenize(side, each, add_special_tokens=not is_subword(each))
        words += [] if is_subword(each) else [side]
    vocabs = _by_side("vocab", vocab)
    if vocab is None and words:
        specials = [UNK, PAD, *dict.fromkeys(filter(None, [bos, eos]))]
        for group in [words] if shared_vocab else [[side] for side in words]:
            built = pipe.build_vocab(group, min_freq=min_freq, specials=specials)
            vocabs |= dict.fromkeys(group, built)
    for side in sides:
        pipe = pipe.to_ids(side, vocabs[side]) if side in words else pipe
        pipe = pipe.add_tokens(side, bos, eos) if bos or eos else pipe
    if max_length is not None:
        pipe = pipe.filter_by_length(sides, max_length=max_length)
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
    if trg is not None and not shuffle and keep_order is None:
        ends.warn_of_reordering("translation_pipeline", "sorted by length")
        keep_order = False
    ordered = ends.in_order(keep_order, shuffle, trg is not None)
    pipe = ends.batched(
        pipe,
        sides,
        size,
        ordered=ordered,
        shuffle=shuffle,
        seed=seed,
        max_tokens=max_tokens,
        lengths=lengths,
        balance=False,
    ).pad(sides, value=pad_id)
    if lengths is not None and trg is not None:
        pipe = DataPipe(add_unlabelling(pipe._recipe, "trg", pad_id))
    return ends.delivered(pipe if batch_first else pipe.transpose(sides), device)


def _by_side(name: str, value: Any) -> dict[str, Any]:
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one for both sides or a pair, got {len(pair)} items")
    return dict(zip(SIDES, pair, strict=True))
