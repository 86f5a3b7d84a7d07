"""tiktoken, sentencepiece and gigatoken."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Spans
from ..._base.errors import quoted
from .engine import PROBE, Engine, digest, flattened
from .native import Native
from .templates import Templates


class Tiktoken(Engine):
    def __init__(self, encoding: Any, parse_special: bool) -> None:
        self._encoding, self._parse_special = encoding, parse_special
        self.parses_special = parse_special
        parts = [encoding._pat_str, encoding._mergeable_ranks, encoding._special_tokens]
        self.content = digest(repr(parts))
        self.name_roles(encoding.special_tokens_set, None, None)

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        # Its batch methods make these same calls, on a new pool of threads each time.
        parsing = partial(self._encoding.encode, allowed_special="all")
        encode = parsing if self._parse_special else self._encoding.encode_ordinary
        return flattened(list(map(encode, texts.to_pylist())))

    def find(self, token: str) -> int | None:
        try:
            return self._encoding.encode_single_token(token)
        except KeyError:
            return None

    def _decode(self, ids: Sequence[int]) -> str:
        return self._encoding.decode(ids)


class SentencePiece(Engine):
    def __init__(self, processor: Any, parse_special: bool) -> None:
        if parse_special:
            raise ValueError("sentencepiece cannot parse special tokens. Use add_tokens for them.")
        model = processor.serialized_model_proto()
        self.content, self._native = digest(model), Native(partial(_sentencepiece, model))
        self.own_pad_id, self.eos_id = (
            None if index < 0 else index for index in (processor.pad_id(), processor.eos_id())
        )
        # The copy lacks the processor's add_bos and add_eos, which go into the templates.
        encode = partial(processor.encode, out_type=int, enable_sampling=False)
        self.templates = Templates.learnt(
            self.encode_text, lambda text: (encode(text), None), pairs=False
        )

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        with self._native.running() as engine:
            return flattened(engine.encode(texts.to_pylist(), num_threads=1))

    def find(self, token: str) -> int | None:
        index = self._native.get().piece_to_id(token)
        return index if self._native.get().id_to_piece(index) == token else None

    def _decode(self, ids: Sequence[int]) -> str:
        return self._native.get().decode(list(ids))


def _sentencepiece(model: bytes) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=model)


class Gigatoken(Engine):
    """It always parses the special tokens that it knows, so a copy is built without them."""

    def __init__(self, given: Any, parse_special: bool) -> None:
        tokenizer = getattr(given, "tokenizer", given)  # inside `as_hf()` or `as_tiktoken()`
        self._specials: dict[str, int] = tokenizer._special_tokens()
        self._refused: list[int] = []
        self.parses_special = parse_special
        if tokenizer._hf_json is None:
            # A file of ranks leaves nothing to build a copy from, and its pattern is not told.
            self._native = Native(lambda: tokenizer)
            self.name = f"gigatoken {digest(repr(self.encode_text(PROBE)))}"
            self._refused = [] if parse_special else list(self._specials.values())
        else:
            config = json.loads(tokenizer._hf_json)
            added = config.get("added_tokens") or ()
            config["added_tokens"] = [t for t in added if parse_special or not t.get("special")]
            self.content = digest(tokenizer._hf_json)
            self._native = native_gigatoken(config)
        named = tokenizer._named_specials
        self.name_roles(self._specials, named.get("pad_token"), named.get("eos_token"))
        if type(given).__name__ == "HFCompat":  # the only form that adds special tokens
            self.templates = Templates.learnt(
                self.encode_text, lambda text: (given.encode(text), None), pairs=False
            )

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        ids, lengths = by_gigatoken(self._native, texts)
        if self._refused and (found := ids[np.isin(ids, self._refused)]).size:
            raise ValueError(
                f"a text spells {quoted(self.decode(found[:1].tolist()))}, which this tokenizer"
                " cannot take as ordinary text. Load it without special tokens, or pass"
                " parse_special_tokens=True"
            )
        return ids, lengths

    def find(self, token: str) -> int | None:
        ids = [self._specials[token]] if token in self._specials else self.encode_text(token)
        return ids[0] if len(ids) == 1 else None

    def _decode(self, ids: Sequence[int]) -> str:
        engine, names = self._native.get(), {i: name for name, i in self._specials.items()}
        pieces = (names[i].encode() if i in names else engine.decode([i]) for i in ids)
        return b"".join(pieces).decode(errors="replace")


def native_gigatoken(config: dict[str, Any]) -> Native:
    """Loaded at once, so that what it cannot load fails here."""
    native = Native(partial(_gigatoken, json.dumps(config)))
    native.get()
    return native


def by_gigatoken(native: Native, texts: pa.StringArray) -> tuple[Array, Array]:
    with native.running() as engine:
        rows = engine.encode_batch(_awkward(texts), parallel=False).layout
    return rows.content.data.view(np.int32), np.diff(rows.offsets.data)


def _awkward(texts: pa.StringArray) -> Any:
    """The same buffer. `ak.from_arrow` takes far longer to find that out."""
    import awkward as ak

    data, starts, ends = Spans.of(texts)
    offsets = ak.index.Index64(
        np.concatenate([starts[:1] if len(ends) else [0], ends]).astype(np.int64)
    )
    content = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
    return ak.Array(
        ak.contents.ListOffsetArray(offsets, content, parameters={"__array__": "bytestring"})
    )


def _gigatoken(text: str) -> Any:
    import gigatoken

    return gigatoken.Tokenizer.from_json(text)
