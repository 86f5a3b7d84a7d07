"""Tokenizers whose ids show what one part of another does, as 1.x cannot run a part alone.

The engine's own answers are used because its version of Unicode need not be Python's.
"""

import json
from collections.abc import Callable
from typing import Any

from .config import Config

Encode = Callable[[list[str]], list[list[int]]]

_BYTES = {
    "type": "BPE",
    "vocab": {f"<0x{byte:02X}>": byte for byte in range(256)},
    "merges": [],
    "byte_fallback": True,
}
_WORDS = {
    "type": "WordPiece",
    "vocab": {"?": 0, "b": 1},
    "unk_token": "?",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 9,
}


class Spy:
    def __init__(self, build: Callable[[str], Encode]) -> None:
        self._build = build

    def _with(self, **parts: Any) -> Encode:
        unused = ["normalizer", "pre_tokenizer", "post_processor", "decoder"]
        empty: Config = {"version": "1.0", "added_tokens": [], **dict.fromkeys(unused)}
        return self._build(json.dumps(empty | parts))

    def normaliser(self, steps: list[Config]) -> Callable[[list[str]], list[str]]:
        encode = self._with(normalizer={"type": "Sequence", "normalizers": steps}, model=_BYTES)
        return lambda texts: [bytes(ids).decode() for ids in encode(texts)]

    def matcher(self, expression: str) -> Callable[[list[str]], set[str]]:
        """A function that picks the characters that a regular expression matches."""
        split = {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Removed"}
        encode = self._with(pre_tokenizer=split | {"invert": True}, model=_BYTES)
        return lambda characters: set(bytes(encode(["".join(characters)])[0]).decode())

    def counter(self, pre_tokenizer: Config) -> Callable[[list[str]], list[int]]:
        """A function that counts the words made of each character between two letters."""
        steps = [{"type": "WhitespaceSplit"}, pre_tokenizer]
        encode = self._with(
            pre_tokenizer={"type": "Sequence", "pretokenizers": steps}, model=_WORDS
        )

        def count(characters: list[str]) -> list[int]:
            [ids] = encode([" b ".join(f"a{each}a" for each in characters)])
            return list(map(len, bytes(ids).split(b"\1")))

        return count
