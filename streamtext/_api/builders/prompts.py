"""Prompts for a model to answer or continue."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..._base.errors import listed
from ..._base.names import spelling_of
from ..._runtime.passes.counting import first_rows
from ..._stages.call import Call
from ..._stages.rows.chats import tools_for
from ..._stages.rows.prompts import form_of_prompts, prompt_call
from ..._stages.windows.shuffle import Spill
from ..._text.chat import forms
from ..._text.chat.tokenizer import ChatTokenizer, has_template
from ..methods.base import Side
from ..models import configuration
from ..pipe import DataPipe
from . import head
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 8

_IDS = "input_ids"
_OF_CHATS = ("messages", "prompt", "system", "tools", "chat_template", "template_options")
_NAME_IT = "Name it with text= to take it as it is, or with prompt= or messages= for the template."


@builder
def prompt_pipeline(
    source: head.Rows,
    tokenizer: Any,
    *,
    text: str | None = None,
    messages: str | None = None,
    prompt: str | None = None,
    system: str | None = None,
    tools: str | Sequence[Any] | None = None,
    chat_template: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    max_length: int | None = None,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    parse_special_tokens: bool | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = False,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    model: Any = None,
    **read_options: Any,
) -> DataPipe:
    """Prompts, padded on the left and in the source's order, for `model.generate(**batch)`.

    A "text" is taken as it is. Chats, in the forms of `chat_pipeline`, go through the template and
    end with its generation prompt; an answer at the end is left out. A "prompt" or "question" is a
    user's message if the tokenizer has a template, and else a text. `text`, `messages` or `prompt`
    names the column, and so the kind. A batch has 8 rows by default.

    `max_length` cuts a prompt's start. An encoder-decoder's loses its end, and is padded on the
    right if it counts positions, as BART does. `model`, or else the configuration beside the
    tokenizer, tells which it is. The manual's page on stages has the options that builders share.

    >>> [batch] = st.prompt_pipeline(st.from_iterable(["a", "a b"]), "data/tokenizer.json")
    >>> batch["attention_mask"]
    tensor([[0, 1], [1, 1]])
    """
    given = dict(locals())
    tail = Tail.of(given, BATCH_SIZE)
    keep = head.kept(keep, _IDS)
    of_chats = [name for name in _OF_CHATS if given[name] is not None]
    if text is not None and of_chats:
        raise ValueError(f"text= is taken as it is, so {of_chats[0]}= has no use. Pass prompt=.")
    if messages is not None and prompt is not None:
        raise ValueError("pass either messages= or prompt=.")
    if text is None and not of_chats:
        text = _text_in(head.whole_rows_of(source, forms.QUESTIONS, read_options), tokenizer)
    pipe = _of_chats(given, keep) if text is None else _of_texts(given, text, keep)
    home = getattr(pipe._recipe.columns[_IDS].codec, "home", None)
    cut, padded = _sides(configuration.beside(home) if model is None else model.config)
    if length := tail.cut_at(max_length):
        pipe = pipe.truncate(_IDS, length, side=cut)
    pipe = tail.dropping(pipe.select(_IDS, *keep), {_IDS: max_length})
    return tail.delivered(tail.batched(pipe, [_IDS]).model_inputs(_IDS, side=padded))


def _of_texts(given: Mapping[str, Any], text: str, keep: tuple[str, ...]) -> DataPipe:
    parse = given["parse_special_tokens"]
    engine = head.subword("prompt_pipeline", given["tokenizer"], parse)
    pipe = head.rows_of(given["source"], list(dict.fromkeys([text, *keep])), given["read_options"])
    pipe = pipe.join_columns([text], into=_IDS, keep=text in keep)
    pipe = pipe.tokenize(_IDS, engine, parse_special_tokens=parse)
    return pipe._with(Call("require_tokens", {"column": _IDS}, bare=1))


def _of_chats(given: Mapping[str, Any], keep: tuple[str, ...]) -> DataPipe:
    parse = given["parse_special_tokens"]
    template = given["chat_template"]
    chats = ChatTokenizer.of(given["tokenizer"], template, given["template_options"], bool(parse))
    chats.require_template()
    chats.tell_date()
    named = {name: given[name] for name in ("messages", "prompt", "system") if given[name]}
    rare = form_of_prompts(_IDS, named, keep).optional
    pipe = head.whole_rows_of(given["source"], rare, given["read_options"])
    tools = tools_for(given["tools"])
    return pipe._with(prompt_call(_IDS, chats, tools, named, keep, parse, chats.date))


def _text_in(pipe: DataPipe, tokenizer: Any) -> str | None:
    """The column to take as it is, going by the first rows. None if they are chats."""
    if any(branch.source.one_shot for branch in pipe._recipe.branches):
        raise ValueError(f"looking for the prompts' column would use the iterator up. {_NAME_IT}")
    rows = next(iter(first_rows(pipe._recipe, 1)), None)
    if rows is None:
        return "text"
    filled = [name for name in rows.schema.names if rows[name].null_count < len(rows)]
    found = {name: own for name in (*forms.QUESTIONS, "text") if (own := spelling_of(name, filled))}
    if found.keys() & set(forms.WHOLE):
        return None
    if "instruction" in found:  # Alpaca's "text" is the whole example, with its answer
        found.pop("text", None)
    if found and "text" not in found:
        are_texts = all(rows[own].type == pa.string() for own in found.values())
        if not are_texts or has_template(tokenizer):
            return None
    if len(found) != 1 or any(spelling_of(name, filled) for name in ("system", *forms.ADDITIONS)):
        raise ValueError(f"cannot tell which of {listed(filled)} holds the prompts. {_NAME_IT}")
    return next(iter(found.values()))


def _sides(config: Any) -> tuple[Side, Side]:
    """Where a prompt is cut, and where it is padded."""
    if not getattr(config, "is_encoder_decoder", False):
        return "left", "left"
    # `generate` counts positions from the mask only for a decoder.
    return "right", "right" if hasattr(config, "max_position_embeddings") else "left"
