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

    template: Template
    shapes: Shapes
    turns: Turns
    losses: Losses
    prompt_losses: Losses


class Settings(NamedTuple):
    """All but the engine, as JSON values. A preprocessor's folder holds them under these names."""

    templates: dict[str, str]
    variables: dict[str, Any]
    date: str | None  # if a template asks for it
    chose_date: bool
    parse_special: bool
    bos: str
    eos: str


class ChatTokenizer:
    """As they stood when they were given. It pickles, and threads can share it."""

    def __init__(self, engine: Tokenizers, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.date = settings.date
        self.chose_date = settings.chose_date
        self._template = Template(settings.templates, settings.variables)
        added = (each["content"] for each in engine.added_tokens() if each["content"].strip())
        self._added = any_of(added)
        self._writers: dict[str, _Writer] = {}
        self._spelt = None if settings.parse_special else Spelt(engine)

    @classmethod
    def of(
        cls,
        given: Any,
        template: str | None,
        options: Mapping[str, Any] | None,
        parse_special: bool,
    ) -> "ChatTokenizer":
        tokenizer = _of_transformers(given)
        engine = engine_of(tokenizer, parse_special=True)
        if not isinstance(engine, Tokenizers) or engine.offsets_lacking():
            raise TypeError("chats need a tokenizer that has a tokenizer.json: a fast one.")
        options = dict(options or {})
        chosen = options.pop(CLOCK, None)
        variables = json.loads(json.dumps({**tokenizer.special_tokens_map, **options}))
        # A processor's own template comes first.
        own = getattr(given, "chat_template", None) or tokenizer.chat_template
        templates = _templates(own, template)
        day = None
        if CLOCK in "".join(templates.values()):
            today = datetime.now(timezone.utc).date()  # the same in every time zone
            day = str(today if chosen is None else date.fromisoformat(str(chosen)))
        ends = engine.templates.single[0][0], -1 if engine.eos_id is None else engine.eos_id
        bos, eos = (tokenizer.convert_ids_to_tokens(n) if n >= 0 else "" for n in ends)
        chose_date = chosen is not None
        return cls(engine, Settings(templates, variables, day, chose_date, parse_special, bos, eos))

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

    def require_template(self) -> None:
        if "default" not in self._template.named:
            raise ValueError("the tokenizer has no chat template. Pass one as chat_template=.")

    def check(self, train_on: str) -> None:
        self.require_template()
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
            turns = Turns(template, self._added)
            losses = Losses(template, prompts=False), Losses(template, prompts=True)
            writer = _Writer(template, Shapes(template), turns, *losses)
            self._writers[key] = writer
        return writer

    def written(
        self, chat: list[Message] | Plain, tools: Tools, options: Mapping[str, Any], train_on: str
    ) -> list[ChatText]:
        """Its rows as text. `options` are the row's own for the template. It raises `BadChat`."""
        if isinstance(chat, Plain):
            eos = self.settings.eos
            texts = [chat.prompt, chat.completion.removesuffix(eos)]
            # Joined too, as a token may be split over the two.
            (prompt, completion, _), disguised = self._disguised([*texts, "".join(texts)])
            return [ChatText([self.settings.bos + prompt, completion + eos], disguised)]
        self.require_template()
        writer, messages, tools, disguised = self._fitted(chat, tools, options)
        rows = writer.turns.parts(messages, tools, train_on)
        writer.losses.check(messages, tools, "".join(map("".join, rows)))
        return [ChatText(parts, disguised) for parts in rows]

    def prompt_for(self, chat: list[Message], tools: Tools, options: Mapping[str, Any]) -> ChatText:
        """Its text up to where an answer would start. It raises `BadChat`."""
        writer, messages, tools, disguised = self._fitted(chat, tools, options)
        text = writer.template.write(messages, tools, prompt=True)
        writer.prompt_losses.check(messages, tools, text)
        return ChatText([text], disguised)

    def _fitted(
        self, chat: list[Message], tools: Tools, options: Mapping[str, Any]
    ) -> tuple[_Writer, list[Message], Tools, bool]:
        """As its writer takes them, and whether they are in disguise."""
        writer = self._writer(options)
        values = [writer.shapes.messages(chat), writer.shapes.tools(tools), options]
        (messages, tools, options), disguised = self._disguised(values)
        return self._writer(options) if disguised else writer, messages, tools, disguised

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


def has_template(tokenizer: Any) -> bool:
    is_name = isinstance(tokenizer, str | os.PathLike) and not str(tokenizer).endswith(".json")
    loaded = _of_transformers(tokenizer) if is_name else tokenizer
    return bool(getattr(loaded, "chat_template", None))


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
