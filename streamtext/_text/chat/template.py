"""Writing a chat out with its template. transformers does that, in its sandbox."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ..._base.errors import DataWarning, quoted
from .forms import BadChat, Message

Tools = list[Any] | None
Span = tuple[int, int]

SOUGHT = "streamtext looks for this"

_MARKS = re.compile(r"\{%-?\s*generation\s*-?%\}")


class Template:
    """`named` holds templates by name, as a tokenizer does: "default", and perhaps "tool_use"."""

    def __init__(self, named: Mapping[str, str], variables: Mapping[str, Any]) -> None:
        self.named = named
        # Only those that are used, as each rendering copies them.
        self.variables = {k: v for k, v in variables.items() if k in "".join(named.values())}
        self._marked = {text for text in named.values() if _MARKS.search(text)}
        self._tried: set[tuple[str, type]] = set()

    def is_marked(self, tools: Tools) -> bool:
        return self._text(tools) in self._marked

    def write(self, messages: list[Message], tools: Tools = None, prompt: bool = False) -> str:
        return self._render(messages, tools, add_generation_prompt=prompt)[0][0]

    def write_marked(self, messages: list[Message], tools: Tools) -> tuple[str, list[Span]]:
        [text], [spans] = self._render(messages, tools, return_assistant_tokens_mask=True)
        return text, spans

    def _text(self, tools: Tools) -> str:
        return self.named["tool_use" if tools and "tool_use" in self.named else "default"]

    def _render(self, messages: list[Message], tools: Tools, **options: bool) -> Any:
        render, options = _renderer(), self.variables | options
        try:
            return render([messages], tools, chat_template=self._text(tools), **options)
        except ImportError:
            raise
        except Exception as error:  # a template may raise anything
            raise BadChat(f"the chat template rejects it with {quoted(error, 200)}.") from error

    def warn_of_leaving_out(self, messages: list[Message], tools: Tools) -> None:
        """Templates pass over what they do not know. Each kind of thing is tried once."""
        if tools and self._is_new("tools"):
            self._warn_if_alike("the tools", messages, tools, messages, None)
        for number, message in enumerate(messages):
            role, content = message["role"], message.get("content")
            if message.get("tool_calls"):
                if not self._is_new("tool_calls"):
                    continue
                what, other = "tool calls", {"role": role, "content": content or ""}
            elif content and self._is_new(role, type(content)):
                plain = isinstance(content, str)
                what = f"{quoted(role)} messages whose content is {'text' if plain else 'a list'}"
                text = f"{SOUGHT} {content}"
                other = message | {"content": text if plain else [{"type": "text", "text": text}]}
            else:
                continue
            changed = [*messages[:number], other, *messages[number + 1 :]]
            self._warn_if_alike(what, messages, tools, changed, tools)

    def _is_new(self, name: str, kind: type = object) -> bool:
        new = (name, kind) not in self._tried
        self._tried.add((name, kind))
        return new

    def _warn_if_alike(
        self, what: str, chat: list[Message], tools: Tools, other: list[Message], its_tools: Tools
    ) -> None:
        with suppress(BadChat):
            if self.write(chat, tools) == self.write(other, its_tools):
                cause = f"the chat template leaves out {what}, so the model does not see them."
                remedy = "Pass a chat_template= that writes them, or rewrite the messages with map."
                warnings.warn(DataWarning._of(cause, cause, remedy), stacklevel=1)


@cache
def _renderer() -> Any:
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template
