"""A tokenizer together with its chat template."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..subword import engine_of
from ..subword.engine import digest
from ..subword.huggingface import Tokenizers
from .forms import Message, Plain
from .ids import Spelt, Tokens, any_of, tokens_of
from .template import Template, Tools
from .turns import Parts, Turns


class ChatText(NamedTuple):
    parts: Parts
    disguised: bool


class ChatTokenizer:
    """As they stood when they were given. It pickles, and threads can share it."""

    def __init__(
        self,
        given: Any,
        template: str | None,
        options: Mapping[str, Any] | None,
        parse_special: bool,
    ) -> None:
        tokenizer = _of_transformers(given)
        engine = engine_of(tokenizer, parse_special=True)
        if not isinstance(engine, Tokenizers) or engine.offsets_lacking():
            raise TypeError("chats need a tokenizer that has a tokenizer.json: a fast one.")
        self.engine = engine
        variables = json.loads(json.dumps({**tokenizer.special_tokens_map, **(options or {})}))
        self._template = Template(_templates(tokenizer.chat_template, template), variables)
        added = (each["content"] for each in engine.added_tokens() if each["content"].strip())
        self._turns = Turns(self._template, any_of(added))
        self.parses_special_tokens = parse_special
        self._spelt = None if parse_special else Spelt(engine)
        ends = engine.templates.single[0][0], -1 if engine.eos_id is None else engine.eos_id
        self._bos, self._eos = (tokenizer.convert_ids_to_tokens(n) if n >= 0 else "" for n in ends)

    def __str__(self) -> str:
        template = json.dumps([self._template.named, self._template.variables], sort_keys=True)
        return f"<{self.engine.name}, template {digest(template)}>"

    def check(self, train_on: str) -> None:
        if (text := self._template.named.get("default")) is None:
            raise ValueError("the tokenizer has no chat template. Pass one as chat_template=.")
        if "strftime_now" in text and "date_string" not in self._template.variables:
            warnings.warn(
                "the chat template may write today's date, so a run that resumes on another day"
                ' gets other rows. Fix the date, with template_options={"date_string": ...} if the'
                " template takes that, or else in a chat_template= of your own.",
                stacklevel=3,
            )
        if train_on != "all":
            self._turns.check()

    def written(self, chat: list[Message] | Plain, tools: Tools, train_on: str) -> list[ChatText]:
        """Its rows as text. It raises `BadChat`."""
        if isinstance(chat, Plain):
            texts = [chat.prompt, chat.completion.removesuffix(self._eos)]
            (prompt, completion), disguised = self._disguised(texts)
            return [ChatText([self._bos + prompt, completion + self._eos], disguised)]
        if "default" not in self._template.named:
            self.check(train_on)
        (messages, tools), disguised = self._disguised([chat, tools])
        rows = self._turns.parts(messages, tools, train_on)
        self._template.warn_of_leaving_out(messages, tools)
        return [ChatText(parts, disguised) for parts in rows]

    def _disguised(self, values: list[Any]) -> tuple[list[Any], bool]:
        if self._spelt and self._spelt.is_in(values):
            return self._spelt.disguised(values), True
        return values, False

    def tokens(self, rows: Sequence[ChatText]) -> list[Tokens]:
        usual = iter(tokens_of(self.engine, [each.parts for each in rows if not each.disguised]))
        spelt = self._spelt
        return [
            spelt.tokens_of(row.parts) if spelt and row.disguised else next(usual) for row in rows
        ]


def _of_transformers(tokenizer: Any) -> Any:
    if find_spec("transformers") is None:
        raise ImportError("chat templates need pip install 'streamtext[transformers]'")
    import transformers
    from transformers.utils import chat_template_utils

    if not hasattr(chat_template_utils, "render_jinja_template"):
        raise ImportError("chat templates need pip install 'transformers>=4.52'")
    if hasattr(tokenizer, "apply_chat_template"):
        return getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
    if not isinstance(tokenizer, str | os.PathLike):
        raise TypeError(
            "chats need a tokenizer of transformers, or its folder or name on the model hub, got"
            f" a {type(tokenizer).__name__}"
        )
    name = os.path.expanduser(tokenizer)
    if name.endswith(".json"):
        return transformers.PreTrainedTokenizerFast(tokenizer_file=name)
    return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def _templates(own: str | Mapping[str, str] | None, given: str | None) -> dict[str, str]:
    named = {"default": own} if isinstance(own, str) else dict(own or {})
    if given is None:
        return named
    if given not in named and "{" not in given:
        raise ValueError(f"chat_template takes a template's text, not a name or a path: {given!r}")
    return {"default": named.get(given, given)}
