"""A subword tokenizer as a file of data and a few settings, from which no code can run."""

import base64
import json
from importlib import import_module
from typing import Any

from .engine import Engine
from .huggingface import UNSPELLABLE, Tokenizers
from .others import SentencePiece, Tiktoken
from .templates import Templates

_SETTINGS = ("own_pad_id", "eos_id", "truncation_side", "padding_side", "takes_type_ids")


def saved(engine: Engine) -> tuple[str, bytes, dict[str, Any]] | None:
    """The file's suffix and content, and the settings. None if only its code defines it."""
    if isinstance(engine, Tokenizers):
        text = engine._text.replace(json.dumps(UNSPELLABLE).strip('"'), "")
        library, suffix, content = "tokenizers", ".json", text.encode()
    elif isinstance(engine, SentencePiece):
        model = engine._native.get().serialized_model_proto()
        library, suffix, content = "sentencepiece", ".model", model
    elif isinstance(engine, Tiktoken):
        own = engine._encoding
        ranks = {base64.b64encode(token).decode(): n for token, n in own._mergeable_ranks.items()}
        parts = {"pat_str": own._pat_str, "special_tokens": own._special_tokens, "ranks": ranks}
        library, suffix, content = "tiktoken", ".json", json.dumps(parts).encode()
    else:
        return None
    settings = {"library": library, "parse_special": getattr(engine, "_parse_special", False)}
    settings |= {name: getattr(engine, name) for name in _SETTINGS}
    return suffix, content, settings | {"templates": engine.templates}


def restored(content: bytes, settings: dict[str, Any]) -> Engine:
    library, parse_special = settings["library"], settings["parse_special"]
    engine: Engine
    if library == "sentencepiece":
        processor = import_module(library).SentencePieceProcessor(model_proto=content)
        engine = SentencePiece(processor, parse_special)
    elif library == "tiktoken":
        parts = json.loads(content)
        ranks = {base64.b64decode(token): n for token, n in parts.pop("ranks").items()}
        encoding = import_module(library).Encoding("saved", mergeable_ranks=ranks, **parts)
        engine = Tiktoken(encoding, parse_special)
    else:
        engine = Tokenizers(content, parse_special)
    vars(engine).update({name: settings[name] for name in _SETTINGS if name in settings})
    engine.templates = Templates(*(tuple(map(tuple, each)) for each in settings["templates"]))
    return engine
