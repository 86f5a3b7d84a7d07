"""Bad records as a cache holds them."""

import re
from typing import Any

from .._sources.base import Problem

_FIRST_SENTENCE = re.compile(r"""((?:"(?:\\.|[^"\\])*"|[^"])*?\.) (?=[A-Z])""")
_SKIP = ' Pass on_error="skip" to drop such rows.'


def problem_of(stored: dict[str, Any] | list[Any]) -> Problem:
    """Up to release 0.2.0 it was a list, with the cause and the remedy as one text."""
    if isinstance(stored, dict):
        return Problem(**stored)
    position, whole, records = stored
    text = whole.removesuffix(_SKIP)
    first = _FIRST_SENTENCE.match(text)
    cause = first[1] if first else text
    return Problem(position, cause, text[len(cause) + 1 :], text != whole, records)
