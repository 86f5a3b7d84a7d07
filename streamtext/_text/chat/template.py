"""Writing a chat out with its template. transformers does that, in its sandbox."""

import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import Any

from ..._base.errors import quoted
from .messages import BadChat, Message

Tools = list[Any] | None
Span = tuple[int, int]

SOUGHT = "streamtext looks for this"
CLOCK = "strftime_now"

_DIRECTIVE = re.compile(r"%-?[aAbBcCdDeFgGhHIjmMpRSTuUVwWxXyYzZ]")
_MARKS = re.compile(r"\{%-?\s*generation\s*-?%\}")


class Template:
    """`named` holds templates by name, as a tokenizer does: "default", and perhaps "tool_use"."""

    def __init__(
        self, named: Mapping[str, str], variables: Mapping[str, Any], today: str | None = None
    ) -> None:
        self.named = {name: _dated(text, today) for name, text in named.items()}
        self.source = "".join(named.values())
        # Only those that are used, as each rendering copies them.
        self.variables = {name: each for name, each in variables.items() if name in self.source}
        self._marked = {text for text in self.named.values() if _MARKS.search(text)}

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
        render = _renderer()
        options = self.variables | options
        try:
            return render([messages], tools, chat_template=self._text(tools), **options)
        except ImportError:
            raise
        except Exception as error:  # a template may raise anything
            raise BadChat(f"the chat template rejects it with {quoted(error, 200)}.") from error


def _dated(text: str, today: str | None) -> str:
    """A macro hides transformers' clock, as its sandbox takes no function from us."""
    if today is None or CLOCK not in text:
        return text
    day = date.fromisoformat(today)
    changes = "".join(
        f".replace({each!r}, {day.strftime(each)!r})"
        for each in sorted(set(_DIRECTIVE.findall(text)))
    )
    return f"{{% macro {CLOCK}(format) %}}{{{{ format{changes} }}}}{{% endmacro %}}\n{text}"


@cache
def _renderer() -> Any:
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template
