"""A vocabulary as JSON values."""

from typing import Any

FORMAT = "streamtext.vocab"
VERSION = 1


def packed(tokens: list[str], default: int | None) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "default_index": default, "tokens": tokens}


def unpacked(stored: Any) -> tuple[list[str], int | None]:
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f'its "format" is not "{FORMAT}"')
    if stored.get("version") != VERSION:
        raise ValueError(f"it has version {stored.get('version')}, which needs a newer streamtext")
    if not isinstance(stored.get("tokens"), list) or "default_index" not in stored:
        raise ValueError('it needs a list of "tokens" and a "default_index"')
    return stored["tokens"], stored["default_index"]
