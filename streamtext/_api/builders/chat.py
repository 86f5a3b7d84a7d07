"""Fine-tuning a language model on chats, or on preferences between answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from ..._base.errors import at_least
from ..._stages.batches.preferences import SIDES, add_preference_inputs
from ..._stages.rows.chats import Form, add_tokenize_chat
from ..._text.chat import forms
from ..._text.chat.tokenizer import ChatTokenizer
from ..pipe import DataPipe
from . import ends

BATCH_SIZE = ends.DefaultSize(8)

_BESIDE = ("system", "tools")
_ANY_FORM = Form(forms.chat_in, (), (), forms.FIELDS)


def chat_pipeline(
    source: ends.Rows,
    tokenizer: Any,
    *,
    max_length: int | None = 2048,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    pack: bool = False,
    messages: str | None = None,
    tools: str | Sequence[Any] | None = None,
    train_on: Literal["assistant", "last", "all"] = "assistant",
    overlong: Literal["cut", "drop"] = "cut",
    chat_template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    **read_options: Any,
) -> DataPipe:
    """Model inputs from chats, with "labels" on the assistant's tokens.

    A row has "messages", ShareGPT's "conversations", "prompt" and "completion", or Alpaca's
    fields, unless `messages` names its column. "system" and "tools" are used if they are there.
    A batch has `batch_size` rows, 8 by default, or at most `max_tokens` cells. With `pack`, each
    row holds whole chats and is `max_length` long. `keep` names columns for `batch.extras`, and
    `keep_order` gives the rows in the source's order. See `tokenize_chat` for the rest.
    `lengths` fixes the shapes of padded batches, as in `bucket_by_length`.

    >>> template = "{% for each in messages %}{{ each.content }}<|endoftext|>{% endfor %}"
    >>> pipe = st.chat_pipeline("data/chats.jsonl", "data/tokenizer.json", chat_template=template)
    >>> list(next(iter(pipe)))
    ['input_ids', 'attention_mask', 'labels']
    """
    at_least(1, batch_size=batch_size, max_tokens=max_tokens)
    keep = ends.kept(keep, "input_ids", "input_ids_labels")
    if pack and (keep or keep_order):
        raise ValueError("pack=True puts several chats in a row, so it has no keep or keep_order.")
    if pack and max_length is None:
        raise ValueError("pack=True needs max_length, which is the length of its rows.")
    if pack and lengths is not None:
        raise ValueError("pack=True makes every row max_length long. Leave out lengths, or pack.")
    if lengths is None and max_length and max_tokens and max_tokens < max_length:
        raise ValueError(f"max_tokens must be at least max_length, {max_length}, got {max_tokens}")
    chats = ChatTokenizer(tokenizer, chat_template, template_options, parse_special_tokens)
    chats.check(train_on)
    form = _ANY_FORM if messages is None else Form.column(messages)
    form = form._replace(into=("input_ids",), optional=(*form.optional, *_BESIDE))
    rows = ends.whole_rows_of(source, form.optional, read_options)
    options = tools, train_on, max_length, overlong
    pipe = DataPipe(add_tokenize_chat(rows._recipe, form, chats, *options))
    pipe = pipe.select("input_ids", "input_ids_labels", *keep)
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
    if pack and max_length:
        pipe = (pipe.shuffle(seed) if shuffle else pipe).pack(
            "input_ids",
            max_length,
            mode="best_fit",
            value=chats.engine.pad_id or 0,
            labels="input_ids_labels",
        )
        pipe = pipe.batch(min(filter(None, [size, (max_tokens or 0) // max_length])))
    else:
        order: dict[str, Any] = {"ordered": ends.in_order(keep_order, shuffle), "shuffle": shuffle}
        pipe = ends.batched(
            pipe, "input_ids", size, **order, seed=seed, max_tokens=max_tokens, lengths=lengths
        )
    # A chat's tokenizer may pad on the left for generating, which would shift training's positions.
    return ends.delivered(pipe.model_inputs("input_ids", "input_ids_labels", side="right"), device)


def preference_pipeline(
    source: ends.Rows,
    tokenizer: Any,
    *,
    max_length: int | None = 1024,
    batch_size: int | None = BATCH_SIZE,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    tools: str | Sequence[Any] | None = None,
    overlong: Literal["cut", "drop"] = "cut",
    chat_template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    **read_options: Any,
) -> DataPipe:
    """Batches for TRL's `DPOTrainer`, from "prompt", "chosen" and "rejected".

    "input_ids", "attention_mask" and "completion_mask" are each [2 * batch, length], with the
    chosen rows first. Messages go through the chat template. Text is joined as it is, and gets the
    end token. Without a prompt, it is what both answers start with. `chat_pipeline` has the rest.
    `batch_size` counts pairs, and `max_tokens` the cells of each half.

    >>> pairs = st.from_iterable([{"prompt": "a", "chosen": " b", "rejected": " c d"}])
    >>> next(iter(st.preference_pipeline(pairs, "data/tokenizer.json")))["completion_mask"]
    tensor([[0, 1, 1, 0], [0, 1, 1, 1]])
    """
    made = [f"{side}{suffix}" for side in SIDES for suffix in ("", "_labels")]
    keep = ends.kept(keep, *made)
    chats = ChatTokenizer(tokenizer, chat_template, template_options, parse_special_tokens)
    form = Form(forms.preferences_in, SIDES, SIDES, ("prompt", *_BESIDE))
    rows = ends.whole_rows_of(source, form.optional, read_options)
    options = tools, "assistant", max_length, overlong
    pipe = DataPipe(add_tokenize_chat(rows._recipe, form, chats, *options)).select(*made, *keep)
    ordered = ends.in_order(keep_order, shuffle)
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
    pipe = ends.batched(
        pipe,
        SIDES,
        size,
        ordered=ordered,
        shuffle=shuffle,
        seed=seed,
        max_tokens=max_tokens,
        lengths=lengths,
    )
    return ends.delivered(DataPipe(add_preference_inputs(pipe._recipe)), device)
