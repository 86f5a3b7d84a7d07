"""Fine-tuning an encoder-decoder model, such as T5 or BART."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import Paths
from ..pipe import DataPipe
from ..readers.texts import read_parallel
from . import ends

BATCH_SIZE = 32


def seq2seq_pipeline(
    source: Mapping[str, Paths] | ends.Rows,
    tokenizer: Any,
    *,
    src: str = "src",
    trg: str | None = "trg",
    max_length: int | None = None,
    max_target_length: int | None = None,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    **read_options: Any,
) -> DataPipe:
    """Model inputs from the text in `src`, with the ids of the text in `trg` as "labels".

    `source` and the sizes of batches are as in `translation_pipeline`, with 32 rows by default.
    `tokenizer` is a subword tokenizer, or a pair where the target has its own. The sides are cut to
    `max_length` and `max_target_length`. `trg=None` is for prediction. `keep` names columns for
    `batch.extras`, and `keep_order` gives the rows in the source's order, as `shuffle=False` does.

    >>> files = {"src": "data/parallel/train.de", "trg": "data/parallel/train.en"}
    >>> list(next(iter(st.seq2seq_pipeline(files, "data/tokenizer.json"))))
    ['input_ids', 'attention_mask', 'labels']
    """
    if isinstance(source, Mapping):
        source, read_options = read_parallel(source, **read_options), {}
    each = tokenizer if isinstance(tokenizer, tuple | list) else [tokenizer]
    if len(each) not in (1, 2):
        raise ValueError(f"tokenizer must be one for both sides or a pair, got {len(each)} items")
    source_code, target_code = (getattr(tokenizer, f"{side}_lang", None) for side in ("src", "tgt"))
    if trg is not None and target_code not in (None, source_code):
        raise ValueError(
            "the tokenizer has a tgt_lang, but the targets would get its src_lang's code. Pass a"
            f" pair, whose second tokenizer has src_lang={target_code!r}."
        )
    engines = [ends.subword("seq2seq_pipeline", one) for one in each]
    pipe = ends.rows_of(source, [src, trg, *ends.kept(keep, src, trg)], read_options)
    pipe, sides = pipe.tokenize(src, engines[0], max_length=max_length), [src]
    if trg is not None:
        pipe, sides = pipe.tokenize(trg, engines[-1], max_length=max_target_length), [src, trg]
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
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
    )
    return ends.delivered(pipe.model_inputs(src, trg), device)
