"""Both generations of `tokenizers`, and the tokenizers of `transformers`."""

import copy
import json
import multiprocessing
import os
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain, count
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array
from ..._base.threads import Memo
from .config import was_misread
from .engine import PROBE, Engine, SubwordEncoder, digest, flattened, lengths_in
from .native import Native
from .shortcuts import shortcut_for
from .spy import Encode
from .templates import Templates
from .vocabulary import MASK_NAMES, Vocabulary

UNSPELLABLE = "\ufdd0 "  # a noncharacter, and a space, at which text is split

_PARALLELISM = "TOKENIZERS_PARALLELISM"


class Tokenizers(Engine):
    """A private copy, built from the text of a tokenizer.json by whichever version is installed."""

    def __init__(
        self,
        text: str | bytes,
        parse_special: bool,
        pad: str | None = None,
        eos: str | None = None,
        side: str | None = None,
        *,
        from_object: bool = False,
    ) -> None:
        config = json.loads(text)
        if config["model"].get("dropout"):
            raise ValueError("BPE dropout is random, so no epoch could be resumed. Turn it off.")
        config.pop("role_to_token", None)  # it names tokens that `_hide` may rename
        pad = pad or (config.get("padding") or {}).get("pad_token")
        self.truncation_side = side or (config.get("truncation") or {}).get("direction", "right")
        self.truncation_side = self.truncation_side.lower()
        self.padding_side = (config.get("padding") or {}).get("direction", "right").lower()
        # Each generation writes other JSON for an object.
        self._vocabulary = _digest_of_tokens(config) if from_object else None
        # transformers changes these two on each call, and the pipe has stages for both.
        config |= {"padding": None, "truncation": None}
        specials = {each["content"] for each in config.get("added_tokens") or () if each["special"]}
        added = (each["content"] for each in config.get("added_tokens") or ())
        self.matched = tuple(token for token in added if parse_special or token not in specials)
        self._hidden = set() if parse_special else _hide(config, specials)
        text = json.dumps(config)
        # Without the renaming, so that pipes can be mixed whether or not they parse.
        self.content = digest(text.replace(json.dumps(UNSPELLABLE).strip('"'), ""))
        self._text, self._parse_special = text, parse_special
        self.parses_special = parse_special
        self.misread = was_misread(config)
        self._shortcut = Memo[SubwordEncoder]()
        self._native = Native(partial(_build, text, parse_special))
        self._compiled = not hasattr(self._native.get(), "encode_batch_fast")
        self.name_roles(specials, pad, eos)
        word = self.decode([len(config["model"]["vocab"]) // 2])
        self.templates = Templates.learnt(self.encode_text, self._wrap, word)
        # Stored names go by the type ids of `encode_batch_fast`, which may all be 0 by mistake.
        untyped = self.templates._replace(pair=tuple((part, 0) for part, _ in self.templates.pair))
        self.other_names = self.name, self._name_with(untyped)
        if not self._compiled and any(kind for _, kind in self.templates.pair):
            [fast] = self._encode([(word + " a", "a " + word)], add_special_tokens=True)
            self.mistyped_pairs = not any(fast.type_ids)
            self.name = self.other_names[self.mistyped_pairs]

    @cached_property
    def portable_name(self) -> str | None:
        facts = [self.templates, self.pad_id, self.eos_id, self.encode_text(PROBE)]
        return self._vocabulary and digest(repr(facts) + self._vocabulary)

    def fastest(self) -> SubwordEncoder:
        choose = partial(shortcut_for, self, self._text, self._parse_special, _plain_encoder)
        return self._shortcut.get(None, choose)

    def _wrap(self, *texts: str) -> tuple[list[int], list[int]]:
        if self._compiled:
            [encoding] = self._encode([texts if texts[1:] else texts[0]], add_special_tokens=True)
        else:
            encoding = self._native.get().encode(*texts)
        return encoding.ids, encoding.type_ids

    def _encode(self, texts: Sequence[Any], **options: bool) -> list[Any]:
        _use_one_thread()
        with self._native.running() as engine:
            if self._compiled:
                ordinary = not self._parse_special
                return engine.encode_batch(texts, encode_special_tokens=ordinary, **options)
            return engine.encode_batch_fast(texts, **options)

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        encodings = self._encode(texts.to_pylist(), add_special_tokens=False)
        if not self._compiled:
            return flattened(list(map(attrgetter("ids"), encodings)))
        rows = list(map(np.from_dlpack, map(attrgetter("ids_dlpack"), encodings)))
        return np.concatenate(rows, dtype=np.int32), lengths_in(rows)

    def offsets_lacking(self) -> str | None:
        lacking = "tokenizers 1.x gives no offsets. For those, pip install 'tokenizers<1'"
        return lacking if self._compiled else None

    def encode_with_offsets(self, texts: pa.StringArray) -> tuple[Array, Array, Array]:
        _use_one_thread()
        with self._native.running() as engine:
            encodings = engine.encode_batch(texts.to_pylist(), add_special_tokens=False)
        ids, lengths = flattened(list(map(attrgetter("ids"), encodings)))
        pairs = chain.from_iterable(map(attrgetter("offsets"), encodings))
        edges = np.fromiter(chain.from_iterable(pairs), np.int32, 2 * len(ids))
        return ids, lengths, edges.reshape(-1, 2).T.copy()

    def added_tokens(self) -> list[dict[str, Any]]:
        return json.loads(self._text).get("added_tokens") or []

    def parsing_only(self, tokens: Sequence[dict[str, Any]]) -> "Tokenizers":
        """A copy that takes its special tokens for text, and gives new ids to these added ones."""
        config = json.loads(self._text)
        ids = count(max(_ids_by_token(config).values()) + 1)
        config["added_tokens"] += [each | {"id": next(ids), "special": False} for each in tokens]
        return Tokenizers(json.dumps(config), parse_special=False)

    def vocabulary(self) -> Vocabulary:
        config = json.loads(self._text)
        specials = {each["id"] for each in config.get("added_tokens") or () if each["special"]}
        specials |= {part for part, _ in chain(*self.templates) if part >= 0}
        mask_id = self.find(self.mask_token) if self.mask_token else None
        if mask_id is None:
            mask_id = next((i for i in map(self.find, MASK_NAMES) if i in specials), None)
        else:
            specials.add(mask_id)
        return Vocabulary(_ids_by_token(config), specials, mask_id)

    def find(self, token: str) -> int | None:
        return self._native.get().token_to_id(UNSPELLABLE * (token in self._hidden) + token)

    def _decode(self, ids: Sequence[int]) -> str:
        text = self._native.get().decode(list(ids), skip_special_tokens=False)
        return text.replace(UNSPELLABLE, "")


def _ids_by_token(config: dict[str, Any]) -> dict[str, int]:
    vocab, added = config["model"]["vocab"], config.get("added_tokens") or ()
    ids = vocab if isinstance(vocab, dict) else {piece: n for n, (piece, _) in enumerate(vocab)}
    return ids | {each["content"]: each["id"] for each in added}


def _digest_of_tokens(config: dict[str, Any]) -> str:
    ids = _ids_by_token(config)
    return digest("\0".join(sorted(ids, key=ids.__getitem__)))


def _build(text: str, parse_special: bool) -> Any:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(text)
    if hasattr(tokenizer, "compile"):
        return tokenizer.compile()
    tokenizer.encode_special_tokens = not parse_special
    return tokenizer


def _plain_encoder(text: str) -> Encode:
    native = Native(partial(_build, text, True))

    def encode(texts: list[str]) -> list[list[int]]:
        _use_one_thread()
        with native.running() as engine:
            return [e.ids for e in getattr(engine, "encode_batch_fast", engine.encode_batch)(texts)]

    return encode


def _use_one_thread() -> None:
    """The pipe's threads and workers fill the cores already. Both settings are process-wide."""
    import tokenizers

    # A user may ask for the engine's own pool, but a forked worker has none of its threads.
    asked = os.environ.get(_PARALLELISM, "").lower() in ("true", "1")
    if asked and multiprocessing.parent_process() is None:
        return
    if hasattr(tokenizers, "set_max_threads"):
        if tokenizers.get_max_threads() != 1:
            tokenizers.set_max_threads(1)
    elif os.environ.get(_PARALLELISM) != "false":
        os.environ[_PARALLELISM] = "false"


def _hide(config: dict[str, Any], specials: set[str]) -> set[str]:
    """Rename the special tokens that the model would match in text by itself, and return them.

    T5's "</s>", say, is also a piece of its vocabulary, where `encode_special_tokens` has no say.
    """
    model = config["model"]
    if "merges" in model:
        return set()
    hidden = {token for token in specials if len(token) > 1 and token != model.get("unk_token")}

    def renamed(token: str) -> str:
        return UNSPELLABLE + token if token in hidden else token

    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(token): index for token, index in model["vocab"].items()}
    else:
        model["vocab"] = [(renamed(token), score) for token, score in model["vocab"]]
    for added in config.get("added_tokens") or ():
        added["content"] = renamed(added["content"])
    return hidden


class Transformers(Engine):
    """One that has no `tokenizers` backend. Its ids are decided by code, which has no content."""

    def __init__(self, tokenizer: Any, parse_special: bool, target: bool = False) -> None:
        self._tokenizer = copy.deepcopy(tokenizer)
        self._arguments = ("text_target", "text_pair_target") if target else ("text", "text_pair")
        self.specials = tuple(tokenizer.all_special_tokens)
        self.parses_special = parse_special
        # As an argument, transformers 4 ignores this for a list of texts.
        self._tokenizer.split_special_tokens = not parse_special
        vocabulary = repr(sorted(tokenizer.get_vocab().items()))
        self.name = f"{type(tokenizer).__name__} {digest(vocabulary)}"
        self.own_pad_id, self.eos_id = tokenizer.pad_token_id, tokenizer.eos_token_id
        self.truncation_side = tokenizer.truncation_side
        self.templates = Templates.learnt(self.encode_text, self._wrap)

    def _call(self, *texts: Any, **options: bool) -> Any:
        given = dict(zip(self._arguments, texts, strict=False))
        return self._tokenizer(**given, verbose=False, **options)

    def _wrap(self, *texts: str) -> tuple[list[int], list[int]]:
        encoded = self._call(*texts, return_token_type_ids=True)
        return encoded["input_ids"], encoded["token_type_ids"]

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        return flattened(self._call(texts.to_pylist(), add_special_tokens=False)["input_ids"])

    def vocabulary(self) -> Vocabulary:
        own = self._tokenizer
        return Vocabulary(own.get_vocab(), own.all_special_ids, own.mask_token_id)

    def find(self, token: str) -> int | None:
        return self._tokenizer.get_vocab().get(token)

    def _decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids))
