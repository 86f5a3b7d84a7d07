"""Fine-tuning a language model on chats, or on preferences between answers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from ..._stages.batches.preferences import SIDES
from ..._stages.call import Call
from ..._stages.rows.chats import MARGIN, Form
from ..._stages.windows.shuffle import Spill
from ..._text.chat import forms
from ..._text.chat.tokenizer import ChatTokenizer
from ..models.choosing import Attention
from ..pipe import DataPipe
from . import head
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 8


@builder
def chat_pipeline(
    source: head.Rows,
    tokenizer: Any,
    *,
    pack: bool = False,
    messages: str | None = None,
    prompt: str | None = None,
    completion: str | None = None,
    system: str | None = None,
    tools: str | Sequence[Any] | None = None,
    train_on: Literal["assistant", "last", "all"] = "assistant",
    chat_template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    max_length: int | None = 2048,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    model: Any = None,
    attention: Attention | None = None,
    **read_options: Any,
) -> DataPipe:
    """Model inputs from chats, with "labels" on the assistant's tokens.

    A row has "messages", ShareGPT's "conversations", "prompt" and "completion", or Alpaca's
    fields, unless `messages`, or `prompt` and `completion`, name its columns. "system" and "tools"
    are used if they are there, and the options of those names choose other columns.
    With `pack`, each row holds whole chats and is `max_length` long. A batch has 8 rows by default.
    `model` and `attention` keep packed chats apart, as in `language_model_pipeline`.
    See `tokenize_chat` for the options of templates.
    The manual's page on stages has the options that all builders share.

    >>> template = "{% for each in messages %}{{ each.content }}<|endoftext|>{% endfor %}"
    >>> pipe = st.chat_pipeline("data/chats.jsonl", "data/tokenizer.json", chat_template=template)
    >>> list(next(iter(pipe)))
    ['input_ids', 'attention_mask', 'labels']
    """
    given = dict(locals())
    tail = Tail.of(given, BATCH_SIZE)
    keep = head.kept(keep, "input_ids", "input_ids_labels")
    if pack and keep:
        raise ValueError("pack=True puts several chats in a row, so it can keep no column.")
    if pack and max_length is None:
        raise ValueError("pack=True needs max_length, which is the length of its rows.")
    if pack and lengths is not None:
        raise ValueError("pack=True makes every row max_length long. Leave out lengths, or pack.")
    if lengths is None and max_length and max_tokens and max_tokens < max_length:
        raise ValueError(f"max_tokens must be at least max_length, {max_length}, got {max_tokens}")
    chats = ChatTokenizer.of(tokenizer, chat_template, template_options, parse_special_tokens)
    chats.check(train_on)
    form = _form_of_chats(_named(given, "messages", "prompt", "completion", "system"), keep)
    pipe = head.whole_rows_of(source, form.optional, read_options)
    pipe = pipe._tokenize_chat(form, given | {"tokenizer": chats})
    pipe = pipe.select("input_ids", "input_ids_labels", *keep)
    if pack and max_length:
        pipe = tail.shuffled(pipe).pack(
            "input_ids",
            max_length,
            mode=tail.whole_documents,
            value=chats.engine.pad_id or 0,
            labels="input_ids_labels",
        )
        pipe = pipe.batch(tail.packed_rows(max_length))
    else:
        pipe = tail.batched(pipe, ["input_ids"])
    # A chat's tokenizer may pad on the left for generating, which would shift training's positions.
    side: Any = "right" if chats.engine.padding_side == "left" else None
    pipe = pipe.model_inputs(
        "input_ids", "input_ids_labels", side=side, model=model, attention=attention
    )
    return tail.delivered(pipe)


@builder
def preference_pipeline(
    source: head.Rows,
    tokenizer: Any,
    *,
    prompt: str | None = None,
    chosen: str | None = None,
    rejected: str | None = None,
    system: str | None = None,
    tools: str | Sequence[Any] | None = None,
    chat_template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    max_length: int | None = 1024,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    **read_options: Any,
) -> DataPipe:
    """Batches for TRL's `DPOTrainer`, from "prompt", "chosen" and "rejected".

    "input_ids", "attention_mask" and "completion_mask" are each [2 * batch, length], with the
    chosen rows first. Messages go through the chat template. Text is joined as it is, and gets the
    end token. Without a prompt, it is what both answers start with. `chat_pipeline` has the rest.
    The options `prompt`, `chosen` and `rejected` name other columns. A "margin" joins the batch.
    `batch_size` counts pairs, and `max_tokens` the cells of each half.

    >>> pairs = st.from_iterable([{"prompt": "a", "chosen": " b", "rejected": " c d"}])
    >>> next(iter(st.preference_pipeline(pairs, "data/tokenizer.json")))["completion_mask"]
    tensor([[0, 1, 1, 0], [0, 1, 1, 1]])
    """
    given = dict(locals())
    tail = Tail.of(given, BATCH_SIZE)
    made = [f"{side}{suffix}" for side in SIDES for suffix in ("", "_labels")]
    keep = head.kept(keep, *made)
    chats = ChatTokenizer.of(tokenizer, chat_template, template_options, parse_special_tokens)
    form = _form_of_pairs(_named(given, "prompt", *SIDES, "system"), keep)
    pipe = head.whole_rows_of(source, form.optional, read_options)
    pipe = pipe._tokenize_chat(form, given | {"tokenizer": chats, "train_on": "assistant"})
    pipe = tail.batched(pipe.select(*made, *keep, MARGIN), SIDES)
    return tail.delivered(pipe._with(Call("preference_inputs")))


def _named(given: Mapping[str, Any], *options: str) -> dict[str, str]:
    return {name: given[name] for name in options if given[name] is not None}


def _form_of_chats(named: Mapping[str, str], keep: Sequence[str]) -> Form:
    """Once the user has named a form's columns, those of other forms are passed over."""
    own: Sequence[str] = forms.RIVALS
    if named.keys() & {"prompt", "completion"}:
        if "messages" in named:
            raise ValueError("pass either messages=, or prompt= and completion=.")
        own = ("prompt", "completion", "input", "instruction", "question")
    elif "messages" in named:
        own = ()
    optional = (*own, *forms.ADDITIONS, *forms.BESIDE, *forms.RATINGS)
    find = partial(forms.good_chat_in, spared=keep)
    return Form(find, tuple(named.values()), ("input_ids",), optional, named, tuple(keep))


def _form_of_pairs(named: Mapping[str, str], keep: Sequence[str]) -> Form:
    sides = (name for pair in forms.PAIRS for name in pair)
    optional = (*sides, *forms.QUESTIONS, *forms.ADDITIONS, *forms.BESIDE, "margin")
    find = partial(forms.preferences_in, spared=keep)
    return Form(find, tuple(named.values()), SIDES, optional, named)
