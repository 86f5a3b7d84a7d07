"""A tokenizer together with its chat template."""

import copy
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timezone
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..subword import engine_of
from ..subword.engine import digest
from ..subword.huggingface import Tokenizers
from .forms import Plain
from .ids import Spelt, Tokens, any_of, tokens_of
from .losses import Losses
from .messages import ASSISTANT, BadChat, Message
from .shapes import Shapes
from .template import CLOCK, Template, Tools
from .turns import Parts, Turns

_MOST_WRITERS = 64


class ChatText(NamedTuple):
    parts: Parts
    disguised: bool


class _Writer(NamedTuple):
    """A template with its variables, and what has been found out about it."""

    shapes: Shapes
    turns: Turns
    losses: Losses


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
        options = dict(options or {})
        chosen = options.pop(CLOCK, None)
        variables = json.loads(json.dumps({**tokenizer.special_tokens_map, **options}))
        own = (
            getattr(given, "chat_template", None) or tokenizer.chat_template
        )  # a processor's first
        self._template = Template(_templates(own, template), variables)
        self.chose_date = chosen is not None
        self.date = None
        if CLOCK in self._template.source:
            today = datetime.now(timezone.utc).date()  # the same in every time zone
            self.date = str(today if chosen is None else date.fromisoformat(str(chosen)))
        added = (each["content"] for each in engine.added_tokens() if each["content"].strip())
        self._added = any_of(added)
        self._writers: dict[str, _Writer] = {}
        self.parses_special_tokens = parse_special
        self._spelt = None if parse_special else Spelt(engine)
        ends = engine.templates.single[0][0], -1 if engine.eos_id is None else engine.eos_id
        self._bos, self._eos = (tokenizer.convert_ids_to_tokens(n) if n >= 0 else "" for n in ends)

    def __str__(self) -> str:
        template = json.dumps([self._template.named, self._template.variables], sort_keys=True)
        return f"<{self.engine.name}, template {digest(template)}>"

    def on(self, day: str | None) -> "ChatTokenizer":
        """With this date for its template."""
        if day == self.date:
            return self
        other = copy.copy(self)
        other.date = day
        other._writers = {}
        return other

    def check(self, train_on: str) -> None:
        if "default" not in self._template.named:
            raise ValueError("the tokenizer has no chat template. Pass one as chat_template=.")
        if train_on != "all":
            self._writer({}).turns.check()

    def tell_date(self) -> None:
        if self.date and not self.chose_date and self._writes_date():
            warnings.warn(
                f"the chat template writes today's date, {self.date}. This run keeps it, also"
                " when it resumes. To give a new run the same rows, pass"
                f' template_options={{"{CLOCK}": "{self.date}"}}.',
                stacklevel=4,
            )

    def _writes_date(self) -> bool:
        chat = [{"role": role, "content": "a"} for role in ("user", ASSISTANT)]
        own = self._template
        with suppress(BadChat):
            days = (self.date, "2001-02-03")
            return len({Template(own.named, own.variables, day).write(chat) for day in days}) > 1
        return True

    def _writer(self, options: Mapping[str, Any]) -> _Writer:
        key = repr(options) if options else ""
        if (writer := self._writers.get(key)) is None:
            if len(self._writers) >= _MOST_WRITERS:
                self._writers.clear()
            own = self._template
            template = Template(own.named, {**own.variables, **options}, self.date)
            writer = _Writer(Shapes(template), Turns(template, self._added), Losses(template))
            self._writers[key] = writer
        return writer

    def written(
        self, chat: list[Message] | Plain, tools: Tools, options: Mapping[str, Any], train_on: str
    ) -> list[ChatText]:
        """Its rows as text. `options` are the row's own for the template. It raises `BadChat`."""
        if isinstance(chat, Plain):
            texts = [chat.prompt, chat.completion.removesuffix(self._eos)]
            # Joined too, as a token may be split over the two.
            (prompt, completion, _), disguised = self._disguised([*texts, "".join(texts)])
            return [ChatText([self._bos + prompt, completion + self._eos], disguised)]
        if "default" not in self._template.named:
            self.check(train_on)
        writer = self._writer(options)
        values = [writer.shapes.messages(chat), writer.shapes.tools(tools), options]
        (messages, tools, options), disguised = self._disguised(values)
        if disguised:
            writer = self._writer(options)
        rows = writer.turns.parts(messages, tools, train_on)
        writer.losses.check(messages, tools, "".join(map("".join, rows)))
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
