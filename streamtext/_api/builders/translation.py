"""Translation, and other tasks from one sequence to another."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.errors import at_least
from ..._sources.files import Paths
from ..._stages.windows.shuffle import Spill
from ..._text.subword import is_subword, target_engine_of
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..readers.texts import read_parallel
from ..vocab import Vocab
from . import head
from .tail import Device, Overlong, Tail, builder

SIDES = ("src", "trg")
BATCH_SIZE = 64


@builder
def translation_pipeline(
    source: Mapping[str, Paths] | head.Rows,
    tokenizer: Any = "basic_english",
    *,
    src: str = "src",
    trg: str | None = "trg",
    vocab: Vocab | tuple[Vocab, Vocab] | None = None,
    shared_vocab: bool = False,
    min_freq: int = 1,
    bos: str | None = "<bos>",
    eos: str | None = "<eos>",
    pad_id: int | None = None,
    batch_first: bool = True,
    max_target_length: int | None = None,
    max_length: int | None = None,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    parse_special_tokens: bool | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    **read_options: Any,
) -> DataPipe:
    """Padded batches of "src" and "trg", each from `bos` to `eos`, with their "_lengths".

    `source` may also map names to files that are aligned line by line; `src` and `trg` choose its
    columns. `tokenizer` and `vocab` are one for both sides, or a pair. Vocabularies are built
    unless given: get them with `pipe.vocab("src")` and `pipe.vocab("trg")`. A subword tokenizer
    needs none, but `bos` and `eos` must be its tokens. `max_length` holds for both sides, unless
    `max_target_length` is given. `trg=None` is for prediction. A batch has 64 pairs by default.
    The manual's page on stages has the options that all builders share.

    >>> files = {"src": "data/parallel/train.de", "trg": "data/parallel/train.en"}
    >>> pipe = st.translation_pipeline(files, max_tokens=256)
    >>> pipe.vocab("trg").lookup_tokens(next(iter(pipe))["trg"][0])[0]
    '<bos>'
    """
    tail = Tail.of(locals(), BATCH_SIZE, labelled=trg is not None)
    if isinstance(source, Mapping):
        source, read_options = read_parallel(source, **read_options), {}
    names = {src: "src"} if trg is None else {src: "src", trg: "trg"}
    sides = list(names.values())
    pipe = head.rows_of(source, [src, trg, *head.kept(keep, *names, *sides)], read_options)
    pipe = pipe.rename(names)
    words = []  # the sides that need a vocabulary
    for side, each in zip(sides, head.pair_of("tokenizer", tokenizer), strict=False):
        subword = is_subword(each)
        if side == "trg" and subword and not hasattr(each, "backend_tokenizer"):
            target = target_engine_of(each, bool(parse_special_tokens), own=True)
            if target and target.content is None:  # any other differs only in its special tokens
                each = target
        pipe = pipe.tokenize(
            side, each, add_special_tokens=not subword, parse_special_tokens=parse_special_tokens
        )
        words += [] if subword else [side]
    vocabs = dict(zip(SIDES, head.pair_of("vocab", vocab), strict=True))
    marks = list(filter(None, [bos, eos]))
    if vocab is None and words:
        specials = [UNK, PAD, *dict.fromkeys(marks)]
        for group in [words] if shared_vocab else [[side] for side in words]:
            built = pipe.build_vocab(group, min_freq=min_freq, specials=specials)
            vocabs |= dict.fromkeys(group, built)
    limits = dict(zip(sides, [max_length, max_target_length or max_length], strict=False))
    for side in sides:
        pipe = pipe.to_ids(side, vocabs[side]) if side in words else pipe
        if (limit := tail.cut_at(limits[side])) is not None:
            at_least(len(marks) + 1, max_length=limit)
            pipe = pipe.truncate(side, limit - len(marks))
        pipe = pipe.add_tokens(side, bos, eos) if marks else pipe
    pipe = tail.batched(tail.dropping(pipe, limits), sides).pad(sides, value=pad_id)
    pipe = pipe if trg is None else tail.unlabelling(pipe, "trg", pad_id)
    return tail.delivered(pipe if batch_first else pipe.transpose(sides))
