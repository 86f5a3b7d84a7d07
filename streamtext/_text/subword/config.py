"""Reading the parts of a tokenizer.json, whichever generation of `tokenizers` wrote it."""

from collections.abc import Sequence
from typing import Any

Config = dict[str, Any]

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_GPT2_SPLIT = {"type": "Split", "pattern": {"Regex": {"pattern": GPT2, "syntax": "fancy_regex"}}}
_BEFORE_METASPACE = {"any_unicode": [{"type": "WhitespaceSplit"}], "only_space": []}


def parts(config: Config, name: str) -> list[Config]:
    """The steps of the "normalizer" or the "pre_tokenizer", in order."""
    part = config.get(name)
    if part is None or part.get("type") != "Sequence":
        return [part] if part else []
    inner = part["normalizers" if name == "normalizer" else "pretokenizers"]
    return [step for each in inner for step in parts({name: each}, name)]


def kinds(steps: Sequence[Config]) -> list[str | None]:
    return [step.get("type") for step in steps]


def was_misread(config: Config) -> bool:
    """Whether gigatoken was once run in its place, though that passes over one of its steps."""
    steps = parts(config, "pre_tokenizer")
    names = kinds(steps)
    if "merges" not in config["model"] or "ByteLevel" not in names:
        return False
    return names != ["Digits", "ByteLevel"] and not _splits_as_gigatoken(steps)


def _splits_as_gigatoken(steps: list[Config]) -> bool:
    *splits, last = steps
    if last.get("type") != "ByteLevel":
        return False
    if not splits:
        return last.get("use_regex", True)
    only_spells = not (last.get("use_regex", True) or last.get("add_prefix_space", True))
    return only_spells and all(
        "Regex" in step.get("pattern", ()) and step["behavior"] == "Isolated" and not step["invert"]
        for step in splits
    )


def in_first_format(config: Config) -> Config | None:
    """1.x writes `ByteLevel` and `Metaspace` as two parts each. None if they cannot be rejoined."""
    extra, steps = config.get("piece_normalizer") or {}, parts(config, "pre_tokenizer")
    model = dict(config["model"])
    if model.pop("byte_level", False):
        if steps[-1:] != [_GPT2_SPLIT] or extra not in ({}, {"type": "PrefixSpace"}):
            return None
        steps[-1] = {"type": "ByteLevel", "add_prefix_space": bool(extra), "trim_offsets": False}
    elif extra:
        mark = extra.get("replacement")
        split = {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext"}
        before = _BEFORE_METASPACE.get(extra.get("whitespace_match", ""))
        if before is None or steps != [split | {"invert": False}]:
            return None
        steps = [
            *before,
            {"type": "Metaspace", "replacement": mark, "prepend_scheme": extra["prepend"]},
        ]
    else:
        return config
    joined = {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0]
    unused = dict.fromkeys(["piece_normalizer", "post_processor", "decoder"])
    return config | unused | {"version": "1.0", "model": model, "pre_tokenizer": joined}
