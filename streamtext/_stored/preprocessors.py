"""A preprocessor's folder: its calls as JSON, and a file per vocabulary, tokenizer and template."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from .._base.arrays import strings
from .._base.errors import DataError, listed, quoted
from .._base.names import as_names, name_of
from .._base.redaction import shown
from .._sources.storage.whole import read_bytes, write_bytes
from .._stages.call import Call, Phase
from .._stages.rows.chats import SharedTools
from .._text.chat.tokenizer import ChatTokenizer, Settings
from .._text.subword import Engine, is_subword
from .._text.subword.saving import restored, saved
from .._text.words.encoder import Encoder
from . import vocabularies
from .spelling import bound

T = TypeVar("T")

FORMAT = "streamtext.preprocessor"
VERSION = 2

# The stages that a preprocessor runs too, unless they are random.
REPEATED = {"map", "flat_map", "select", "rename", "join_columns", "tidy_labels", "tokenize"}
REPEATED |= {"to_ids", "add_tokens", "truncate", "pad", "flatten", "model_inputs", "transpose"}
REPEATED |= {"tokenize_prompt", "require_tokens", "label_vectors"}

_INDEX = "preprocessor.json"
_REMEDY = "Copy the folder again, or save the preprocessor anew."


def save(calls: Sequence[Call], folder: str, options: Mapping[str, Any]) -> None:
    files: dict[str, bytes] = {}
    functions: dict[str, Any] = {}

    def stored(kind: str, suffix: str, content: bytes) -> str:
        name = f"{kind}-{_digest(content)}{suffix}"
        files[name] = content
        return name

    def written(value: Any) -> Any:
        """Every JSON object has one key, which says what it stands for."""
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Encoder):
            vocabulary = vocabularies.packed(value.tokens.to_pylist(), value.default)
            content = json.dumps(vocabulary, ensure_ascii=False, indent=0).encode()
            return {"vocabulary": stored("vocabulary", ".json", content)}
        if isinstance(value, Engine) and (parts := saved(value)):
            suffix, content, settings = parts
            return {"tokenizer": {"file": stored("tokenizer", suffix, content), **settings}}
        if isinstance(value, ChatTokenizer):
            content = json.dumps(value.settings._asdict(), indent=2).encode()
            file = stored("template", ".json", content)
            return {"chat": {"file": file, "engine": written(value.engine)}}
        if isinstance(value, SharedTools):
            return {"tools": value.schemas}
        if isinstance(value, Mapping):
            return {"dict": {key: written(each) for key, each in value.items()}}
        if isinstance(value, tuple):
            return list(map(written, value))
        name = "tokenizer" if isinstance(value, Engine) else name_of(value)
        if name == "<lambda>" or functions.setdefault(name, value) is not value:
            raise ValueError(
                f"a preprocessor notes your functions by name, and {quoted(name)} does not tell"
                " this one from others. Define each with def, under a name of its own."
            )
        return {"function": name}

    stages = [
        {
            "stage": call.name,
            "options": written(call.options)["dict"],
            "on_batches": call.phase > Phase.BATCHING,
        }
        for call in calls
    ]
    index = {"format": FORMAT, "version": VERSION, "stages": stages}
    # Last, so that a save that is cut short leaves any earlier preprocessor whole.
    files[_INDEX] = json.dumps(index, indent=2).encode() + b"\n"
    for name, content in files.items():
        write_bytes(f"{folder.rstrip('/')}/{name}", content, options)


def load(
    make: Callable[[list[Call]], T],
    folder: str,
    functions: Mapping[str, Any],
    options: Mapping[str, Any],
) -> T:
    place = f"{shown(folder).rstrip('/')}/"

    def read(name: str) -> bytes:
        if "/" in name or "\\" in name:
            raise ValueError(f"{quoted(name)} is not a file of the folder")
        try:
            content = read_bytes(f"{folder.rstrip('/')}/{name}", options)
        except FileNotFoundError:
            remedy = "Pass the folder that Preprocessor.save wrote." if name == _INDEX else _REMEDY
            raise DataError._about(place + name, "is missing.", remedy) from None
        if name != _INDEX and _digest(content) not in name:
            raise DataError._about(place + name, "is damaged, or has been changed.", _REMEDY)
        return content

    def value_of(item: Any) -> Any:
        if not isinstance(item, dict):
            return tuple(map(value_of, item)) if isinstance(item, list) else item
        [(kind, inner)] = item.items()
        if kind == "vocabulary":
            tokens, default = vocabularies.unpacked(json.loads(read(inner)))
            return Encoder(strings(tokens), default)
        if kind == "tokenizer":
            return restored(read(inner.pop("file")), inner)
        if kind == "chat":
            settings = Settings(**json.loads(read(inner["file"])))
            return ChatTokenizer(value_of(inner["engine"]), settings)
        if kind == "tools":
            return SharedTools(inner)
        if kind == "function" and inner not in functions:
            given = f" Only {listed(functions)} were given." * bool(functions)
            remedy = f"Pass it to load, as in functions={{{quoted(inner)}: ...}}.{given}"
            raise DataError._about(place + _INDEX, f"needs your {quoted(inner)}.", remedy)
        return functions[inner] if kind == "function" else values_of(item["dict"])

    def values_of(items: dict[str, Any]) -> dict[str, Any]:
        return {key: value_of(each) for key, each in items.items()}

    def call_of(stage: dict[str, Any]) -> Call:
        name = stage["stage"].removeprefix("_")
        if name not in REPEATED:
            raise ValueError(f"{quoted(name)} is not a stage that this release repeats")
        call = Call(name, values_of(stage["options"]))
        if index["version"] == 1:
            call = _upgraded(call, value_of(stage["arguments"]))
        tokenizer = call.options.get("tokenizer")
        if isinstance(tokenizer, str) and is_subword(tokenizer):
            raise ValueError("it names a tokenizer that lies outside the folder")
        return replace(call, phase=Phase.BATCHES if stage["on_batches"] else Phase.ROWS)

    try:
        index = json.loads(read(_INDEX))
        if index["format"] != FORMAT:
            raise ValueError(f'its "format" is not "{FORMAT}"')
        if index["version"] not in range(1, VERSION + 1):
            cause = f"has version {index['version']!r}, and this streamtext reads up to {VERSION}."
            remedy = "Upgrade to the release that saved it, or a later one."
            raise DataError._about(place + _INDEX, cause, remedy)
        return make(list(map(call_of, index["stages"])))
    except DataError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"is damaged ({type(error).__name__}: {error})."
        raise DataError._about(place + _INDEX, cause, _REMEDY) from error


def _upgraded(call: Call, arguments: Sequence[Any]) -> Call:
    """Version 1 held a method's arguments as they were given."""
    if call.name == "rename":
        return Call("rename", {"mapping": {**dict(*filter(None, arguments)), **call.options}})
    if call.name == "select" and arguments:
        arguments = [(*as_names(arguments[0]), *arguments[1:])]
    call = bound(call.name, list(arguments), dict(call.options))
    # Its model was trained on rows whose special tokens these two did not heed.
    return call.changed(literal=True) if call.name in ("truncate", "add_tokens") else call


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
