"""Subword tokenizers as transforms. Each takes a text or a list of them, from a path or a URL."""

import json
import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from torch.nn import Module

from .._base.errors import DataError
from .._sources.text.streams import one_file, text_lines
from .._text.subword.huggingface import Tokenizers
from ._vectors import Path
from .data.functional import load_sp_model

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_UNKNOWN = "[UNK]"


class _Tokenizer(Module):
    is_jitable = False

    def forward(self, input: str | list[str]) -> Any:
        texts = [input] if isinstance(input, str) else input
        if not isinstance(texts, list | tuple) or not all(isinstance(t, str) for t in texts):
            raise TypeError(f"expected a string or a list of strings, got {input!r:.60}")
        rows = list(map(self._tokens, texts))
        return rows[0] if isinstance(input, str) else rows

    def _tokens(self, text: str) -> list[str]:
        raise NotImplementedError


class SentencePieceTokenizer(_Tokenizer):
    """Text to the pieces of a SentencePiece model."""

    def __init__(self, sp_model_path: Path) -> None:
        super().__init__()
        self.sp_model = load_sp_model(sp_model_path)

    def _tokens(self, text: str) -> list[str]:
        return self.sp_model.encode(text, out_type=str)


class _OnEngine(_Tokenizer):
    """`parts` are those of a tokenizer.json. The ids come as strings, as in torchtext."""

    _whole: re.Pattern[str] | None = None  # its one group matches tokens that are never split

    def __init__(self, return_tokens: bool, **parts: Any) -> None:
        if find_spec("tokenizers") is None:
            raise ImportError(f"{type(self).__name__} needs pip install 'streamtext[tokenizers]'")
        super().__init__()
        self._engine = Tokenizers(
            json.dumps({"version": "1.0", "added_tokens": [], **parts}), False
        )
        self._ids: dict[str, int] = parts["model"]["vocab"]
        self._names = {index: token for token, index in self._ids.items()}
        self._return_tokens = return_tokens

    def _keep_whole(self, tokens: Iterable[str], pattern: str) -> None:
        choices = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
        self._whole = re.compile(pattern.format(choices)) if choices else None

    def _tokens(self, text: str) -> list[str]:
        ids: list[int] = []
        for number, part in enumerate(self._whole.split(text) if self._whole else [text]):
            ids += [self._ids[part]] if number % 2 else self._engine.encode_text(part)
        return list(map(self._names.__getitem__ if self._return_tokens else str, ids))


class BERTTokenizer(_OnEngine):
    """Text to WordPiece ids or tokens, given a vocab.txt. Lower-casing also strips accents.

    >>> from streamtext.compat.transforms import BERTTokenizer
    >>> _ = open("vocab.txt", "w").write("[UNK]\\ndog\\n##s\\n")
    >>> BERTTokenizer("vocab.txt")("Dogs!")
    ['1', '2', '0']
    """

    def __init__(
        self,
        vocab_path: Path,
        do_lower_case: bool = True,
        strip_accents: bool | None = None,
        return_tokens: bool = False,
        never_split: Iterable[str] | None = None,
    ) -> None:
        file = one_file(vocab_path)
        ids = {line.rstrip("\r\n"): index for index, line in enumerate(text_lines(file))}
        if _UNKNOWN not in ids:
            raise DataError._about(file.name, f"has no line {_UNKNOWN}.", "Pass BERT's vocab.txt.")
        normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
        case = {"lowercase": do_lower_case, "strip_accents": bool(do_lower_case or strip_accents)}
        model = {"type": "WordPiece", "vocab": ids, "unk_token": _UNKNOWN}
        super().__init__(
            return_tokens,
            normalizer=normalizer | case,
            pre_tokenizer={"type": "BertPreTokenizer"},
            model=model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        )
        self._keep_whole(ids.keys() & (never_split or ()), r"(?<!\S)({})(?!\S)")


class GPT2BPETokenizer(_OnEngine):
    """Text to byte-level BPE ids or tokens, given an encoder.json and a vocab.bpe."""

    def __init__(
        self, encoder_json_path: Path, vocab_bpe_path: Path, return_tokens: bool = False
    ) -> None:
        ids = json.loads("".join(text_lines(one_file(encoder_json_path))))
        lines = map(str.strip, text_lines(one_file(vocab_bpe_path)))
        merges = [line for line in lines if line and not line.startswith("#version")]
        model = {"type": "BPE", "vocab": ids, "merges": merges}
        super().__init__(return_tokens, pre_tokenizer=_BYTE_LEVEL, decoder=_BYTE_LEVEL, model=model)
        self._specials: set[str] = set()

    def add_special_tokens(self, special_tokens_dict: Mapping[str, str | Iterable[str]]) -> int:
        """Keep these whole, with a space on either side. Return how many are new."""
        before = len(self._ids)
        for tokens in special_tokens_dict.values():
            for token in [tokens] if isinstance(tokens, str) else tokens:
                self._names[self._ids.setdefault(token, len(self._ids))] = token
                self._specials.add(token)
        self._keep_whole(self._specials, " ?({}) ?")
        return len(self._ids) - before

    def decode(self, tokens: Iterable[str | int]) -> str:
        """Ids to text. A space divides a special token from its neighbours."""
        runs = groupby(map(int, tokens), lambda index: self._names[index] in self._specials)
        return " ".join(
            " ".join(map(self._names.__getitem__, ids)) if special else self._engine.decode([*ids])
            for special, ids in runs
        )
