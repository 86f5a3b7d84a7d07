"""Fine-tuning an encoder-decoder model, such as T5 or BART."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import Paths
from ..._stages.windows.shuffle import Spill
from ..._text.subword import target_engine_of
from ..pipe import DataPipe
from ..readers.texts import read_parallel
from . import head
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 32


@builder
def seq2seq_pipeline(
    source: Mapping[str, Paths] | head.Rows,
    tokenizer: Any,
    *,
    src: str = "src",
    trg: str | None = "trg",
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
    """Model inputs from the text in `src`, with the ids of the text in `trg` as "labels".

    `source` may also map names to files that are aligned line by line. `tokenizer` is a subword
    tokenizer, or a pair where the target has its own. Targets get the ids of `text_target=`.
    `max_length` holds for both sides, unless `max_target_length` is given. `trg=None` is for
    prediction. A batch has 32 rows by default.
    The manual's page on stages has the options that all builders share.

    >>> files = {"src": "data/parallel/train.de", "trg": "data/parallel/train.en"}
    >>> list(next(iter(st.seq2seq_pipeline(files, "data/tokenizer.json"))))
    ['input_ids', 'attention_mask', 'labels']
    """
    tail = Tail.of(locals(), BATCH_SIZE, labelled=trg is not None)
    if isinstance(source, Mapping):
        source, read_options = read_parallel(source, **read_options), {}
    first, second = head.pair_of("tokenizer", tokenizer)
    engines = [head.subword("seq2seq_pipeline", first, parse_special_tokens)] * 2
    own = second is not first
    if trg is not None and (target := target_engine_of(second, bool(parse_special_tokens), own)):
        engines[1] = target
    elif own:
        engines[1] = head.subword("seq2seq_pipeline", second, parse_special_tokens)
    limits = {src: max_length} | ({} if trg is None else {trg: max_target_length or max_length})
    pipe = head.rows_of(source, [src, trg, *head.kept(keep, src, trg)], read_options)
    for (side, limit), engine in zip(limits.items(), engines, strict=False):
        pipe = pipe.tokenize(
            side, engine, max_length=tail.cut_at(limit), parse_special_tokens=parse_special_tokens
        )
    pipe = tail.batched(tail.dropping(pipe, limits), list(limits))
    return tail.delivered(pipe.model_inputs(src, trg))
