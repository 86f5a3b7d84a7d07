"""From whatever `tokenize` was given to an `Engine`. No library is imported to find out which."""

import copy
import difflib
import json
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..._base.errors import listed, quoted
from ..._base.redaction import shown_unreached
from ..words.tokenizers import DEFINITIONS
from .engine import Custom, Engine, SubwordTokenizer
from .huggingface import Tokenizers, Transformers
from .others import Gigatoken, SentencePiece, Tiktoken

_FILE, _SETTINGS, _MODEL = "tokenizer.json", "tokenizer_config.json", "config.json"
_ROLES = "special_tokens_map.json"

# Classes of transformers whose code holds a setting that their files leave out.
_PAD_LEFT = ("Llama", "CodeLlama", "Gemma", "Cohere", "Ergo", "Siglip2", "XLNet")
_WITH_LANGUAGES = ("Nllb", "MBart", "MBart50", "M2M100", "PLBart", "SeamlessM4T", "Marian")


def is_subword(tokenizer: Any) -> bool:
    """Whether it is anything but a built-in name or a plain function."""
    if isinstance(tokenizer, str):
        return tokenizer not in DEFINITIONS
    known = isinstance(tokenizer, SubwordTokenizer) or _library(tokenizer) is not None
    return known or not callable(tokenizer)


def engine_of(tokenizer: Any, parse_special: bool | None = False) -> Engine:
    parse_special = bool(parse_special)
    if isinstance(tokenizer, Engine):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return _named(tokenizer, parse_special)
    if isinstance(tokenizer, SubwordTokenizer):
        if parse_special:
            raise ValueError("parse_special_tokens cannot be passed on to your own tokenizer.")
        return Custom(tokenizer)
    library = _library(tokenizer)
    if library is None:
        raise TypeError(
            f"a {type(tokenizer).__name__} is not a subword tokenizer. Give a name on the model"
            f" hub, a {_FILE}, an object from {listed(_LIBRARIES)}, or a SubwordTokenizer."
        )
    return _LIBRARIES[library](tokenizer, parse_special)


def target_engine_of(tokenizer: Any, parse_special: bool, own: bool = False) -> Engine | None:
    """For what `tokenizer(text_target=...)` gives. None if it treats targets as it does sources.

    `own` says that it is given just for the targets, so its one language is theirs.
    """
    named = isinstance(tokenizer, str | os.PathLike)
    loaded = _with_languages(_path_of(tokenizer)) if named else tokenizer
    if not hasattr(loaded, "_switch_to_target_mode"):
        return None
    if getattr(loaded, "tgt_lang", "") is None:
        if own:
            return None
        if named or not hasattr(loaded, "backend_tokenizer"):
            raise ValueError(
                "the tokenizer marks each text's language, and has none for the targets. Pass"
                " AutoTokenizer.from_pretrained(..., src_lang=..., tgt_lang=...)."
            )
    switched = copy.deepcopy(loaded)
    switched._switch_to_target_mode()
    engine = _from_transformers(switched, parse_special, target=True)
    source = engine_of(tokenizer, parse_special)
    if isinstance(engine, Tokenizers) and engine.templates == source.templates:
        return source
    engine.mistaken_for = source.mistaken_for or source.name
    return engine


def _from_tokenizers(tokenizer: Any, parse_special: bool) -> Engine:
    # A compiled one shows its JSON only to pickle.
    text = tokenizer.to_str() if hasattr(tokenizer, "to_str") else tokenizer.__reduce__()[1][0]
    return Tokenizers(text, parse_special, from_object=True)


def _from_transformers(tokenizer: Any, parse_special: bool, target: bool = False) -> Engine:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        engine: Engine = Transformers(tokenizer, parse_special, target)
    else:
        settings = tokenizer.pad_token, tokenizer.eos_token, tokenizer.truncation_side
        engine = Tokenizers(backend.to_str(), parse_special, *settings, from_object=True)
    engine.padding_side = tokenizer.padding_side
    engine.home = tokenizer.name_or_path
    engine.mask_token = tokenizer.special_tokens_map.get("mask_token")
    engine.takes_type_ids = "token_type_ids" in tokenizer.model_input_names
    return engine


_LIBRARIES: dict[str, Any] = {
    "tokenizers": _from_tokenizers,
    "transformers": _from_transformers,
    "tiktoken": Tiktoken,
    "sentencepiece": SentencePiece,
    "gigatoken": Gigatoken,
}


def _library(tokenizer: Any) -> str | None:
    homes = (kind.__module__.partition(".")[0] for kind in type(tokenizer).__mro__)
    library = next((home for home in homes if home in _LIBRARIES), None)
    return library if hasattr(tokenizer, "encode") or hasattr(tokenizer, "compile") else None


def _is_local(name: str | os.PathLike[str]) -> bool:
    if not isinstance(name, str) or name.endswith(".json") or name.startswith(tuple("./~")):
        return True
    return Path(name, _FILE).exists()


def _path_of(name: str | os.PathLike[str]) -> Path:
    """Of its tokenizer.json, which is downloaded if need be."""
    if "://" in str(name):
        raise ValueError(f"{shown_unreached(str(name))}: download the tokenizer, and give its path")
    path = Path(name).expanduser()
    local = _is_local(name)
    if local and path.is_dir():
        path = path / _FILE
    if not local:
        _check_spelling(str(name))
    elif not path.is_file() and _class_of(path) not in _WITH_LANGUAGES:
        raise FileNotFoundError(f"there is no tokenizer at {path}")
    if find_spec("tokenizers") is None:
        raise ImportError(
            f"{quoted(name)} is not one of {listed(DEFINITIONS)}, and a subword tokenizer needs"
            " pip install 'streamtext[tokenizers]'"
        )
    return path if local else _download(str(name))


def _named(name: str | os.PathLike[str], parse_special: bool) -> Engine:
    path = _path_of(name)
    loaded = _with_languages(path)
    if loaded is None:
        return _from_files(path, parse_special, None if _is_local(name) else str(name))
    engine = _from_transformers(loaded, parse_special)
    if path.is_file():
        plain = _from_files(path, parse_special, None)
        if plain.templates == engine.templates:
            return plain
        engine.mistaken_for = plain.name
    return engine


def _class_of(path: Path) -> str:
    return str(_beside(path, _SETTINGS).get("tokenizer_class")).partition("Tokenizer")[0]


def _with_languages(path: Path) -> Any:
    """The tokenizer of transformers, if only its code knows where the languages' codes go."""
    if _class_of(path) not in _WITH_LANGUAGES:
        return None
    if find_spec("transformers") is None:
        raise ImportError(
            f"the tokenizer in {path.parent} has languages, which need"
            " pip install 'streamtext[transformers]'"
        )
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(path.parent, trust_remote_code=False)


def _from_files(path: Path, parse_special: bool, on_hub: str | None) -> Engine:
    try:
        engine = Tokenizers(path.read_bytes(), parse_special, *_settings(path))
    except Exception as error:  # tokenizers 0.2x raises nothing narrower
        raise ValueError(f"{path} cannot be used as a {_FILE}: {error!r}") from error
    settings = _beside(path, _ROLES) | _beside(path, _SETTINGS)
    usual_side = "left" if _class_of(path) in _PAD_LEFT else engine.padding_side
    engine.padding_side = settings.get("padding_side") or usual_side
    engine.mask_token = _spelling(settings.get("mask_token"))
    engine.takes_type_ids = _takes_type_ids(engine, path, on_hub)
    if path.name == _FILE:
        engine.home = on_hub or str(path.parent.absolute())
    return engine


def _check_spelling(name: str) -> None:
    for close in difflib.get_close_matches(name.lower(), DEFINITIONS, 1, cutoff=0.7):
        if "/" not in name:
            raise ValueError(f"there is no tokenizer {quoted(name)}. Did you mean {quoted(close)}?")


def _download(name: str) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        path = Path(hf_hub_download(name, _FILE))
    except Exception as error:  # the hub's errors share no class
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"the tokenizer {quoted(name)} is not one of {listed(DEFINITIONS)}, nor a path, and"
            f" the model hub gave no {_FILE} for it ({cause})"
        ) from error
    try:
        hf_hub_download(name, _SETTINGS, revision=path.parent.name)  # into the same folder
    except errors.EntryNotFoundError as error:
        # A model need not have the file, but a failed download must not change the end token.
        if isinstance(error, errors.LocalEntryNotFoundError) and not constants.HF_HUB_OFFLINE:
            raise
    return path


def _settings(path: Path) -> list[str | None]:
    """The pad and end tokens and the side to cut, if transformers saved them beside it."""
    settings = _beside(path, _SETTINGS)
    tokens = (settings.get(role) for role in ("pad_token", "eos_token", "truncation_side"))
    return list(map(_spelling, tokens))


def _spelling(token: str | dict[str, Any] | None) -> str | None:
    return token["content"] if isinstance(token, dict) else token


def _beside(path: Path, name: str) -> dict[str, Any]:
    beside = path.with_name(name)
    return json.loads(beside.read_bytes()) if path.name == _FILE and beside.exists() else {}


def _takes_type_ids(engine: Engine, path: Path, on_hub: str | None) -> bool:
    """DistilBERT has BERT's tokenizer.json and takes none, which only the files beside it tell."""
    settings = _beside(path, _SETTINGS)
    if "model_input_names" in settings:
        return "token_type_ids" in settings["model_input_names"]
    if not engine.takes_type_ids:
        return False
    kind = settings.get("tokenizer_class")
    with suppress(Exception):  # the model's file is a hint, without which the template decides
        if not kind and on_hub:
            from huggingface_hub import hf_hub_download

            hf_hub_download(on_hub, _MODEL, revision=path.parent.name)
        kind = kind or _beside(path, _MODEL)["model_type"]
    return not str(kind).lower().startswith("distilbert")
