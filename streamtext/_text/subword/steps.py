"""A tokenizer.json's added tokens, normalizer and pre-tokenizer, as steps in the engine's order."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from .added import Added, Token
from .config import GPT2, Config, kinds, parts
from .marking import BYTE_LEVEL, Marking, When
from .patterns import Pattern, Reader, Replace, Split, StripEnd
from .spelling import LOCAL, Spelling
from .spy import Spy
from .words import WHITE_SPACE, Edge, Step, Unsupported, Words

_LITERAL = re.compile(r"(\[\^)?(?:\\([^\w])|([^\\.\[(]))(?(1)\])")  # or all but one character
_SCHEMES = {"always": When.IF_MISSING, "first": When.IF_MISSING_AT_START, "never": When.NEVER}

# In these patterns `\w` is what a pre-tokenizer keeps within a word, and `\W` what it splits off.
_WORDS = {"BertPreTokenizer": r"\w+|\W", "Whitespace": r"\w+|\W+"}


class Unread:
    """A pre-tokenizer that treats each word alike, in a way that only the engine knows."""

    def apply(self, words: Words) -> Words:
        words.sure[:] = False
        return words

    def cross(self, edge: Edge) -> None:
        edge.join()


class Steps(NamedTuple):
    each: list[Step]
    added: Added | None  # the tokens that are found before normalising
    prepends: bool  # whether every text gets the mark that stands for a space
    complete: bool  # whether kernels can run them all

    @classmethod
    def of(cls, config: Config, ids: dict[str, int | None], spy: Spy) -> "Steps":
        """`ids` are those of the added tokens that text can spell. It raises `Unsupported`."""
        normalizers, splitters = parts(config, "normalizer"), parts(config, "pre_tokenizer")
        raw, normalised = _added(config, ids, spy)
        steps = [raw, *_normalising(normalizers, spy), normalised]

        # Gemma splits at spaces, having replaced them all.
        last = normalizers[-1] if normalizers else {}
        spaces = {"String": " "}
        replaced = last.get("pattern") == spaces and " " not in last["content"]
        if replaced and splitters and splitters[0].get("pattern") == spaces:
            splitters = splitters[bool(splitters[0]["behavior"] != "Removed") :]
        for splitter in splitters:
            steps += _splitting(splitter, spy)

        # Where the text began is known only before the first split, and if nothing was deleted.
        firsts = [each.get("prepend_scheme") == "first" for each in splitters]
        if any(firsts[1:]):
            raise Unsupported("a mark for the first word, after a split")
        unread = any(isinstance(step, Unread) for step in steps)
        complete = not unread and not (any(firsts) and normalizers)
        return cls([step for step in steps if step], raw, "Prepend" in kinds(normalizers), complete)


def _added(config: Config, ids: dict[str, int | None], spy: Spy) -> list[Added | None]:
    """The steps for the tokens that are found before normalising, and after."""
    steps: list[Added | None] = []
    normalizers = parts(config, "normalizer")
    for normalized in (False, True):
        tokens = [each for each in config["added_tokens"] if each["normalized"] == normalized]
        texts = [each["content"] for each in tokens]
        if ids and texts and normalized and normalizers:
            texts = spy.normaliser(normalizers)(texts)
        found = [
            Token(
                text, ids.get(each["content"]), each["lstrip"], each["rstrip"], each["single_word"]
            )
            for text, each in zip(texts, tokens, strict=True)
        ]
        steps.append(Added(found) if ids and found else None)
    return steps


def _normalising(normalizers: list[Config], spy: Spy) -> Iterator[Step]:
    if "Prepend" in kinds(normalizers):
        mark = normalizers[0].get("prepend")
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": mark}
        if mark is None or normalizers[1:] != [spaces]:
            raise Unsupported("a prefix that does not stand for a space")
        yield Marking({ord(" "): mark}, mark, When.ALWAYS)
        return
    for local, group in groupby(normalizers, lambda each: each.get("type") in LOCAL):
        steps = list(group)
        if local:
            yield Spelling(spy.normaliser(steps), "Precompiled" in kinds(steps))
        else:
            yield from (_replacing(step, spy) for step in steps)


def _replacing(step: Config, spy: Spy) -> Step:
    if step == {"type": "Strip", "strip_left": False, "strip_right": True}:
        return StripEnd(Pattern(r"\s+(?!.)", _by_white_space), "")
    if step.get("type") != "Replace":
        raise Unsupported(step.get("type"))
    if step["pattern"] == {"String": " "} and len(step["content"]) == 1:
        return Marking({ord(" "): step["content"]})
    return Replace(Pattern(_source(step["pattern"]), _by_engine(spy)), step["content"])


def _splitting(step: Config, spy: Spy) -> Iterator[Step]:
    kind = step.get("type")
    if kind == "WhitespaceSplit":
        yield Split(Pattern(r"\S+", _by_white_space), keeps_gaps=False)
    elif kind in _WORDS:
        yield Split(Pattern(_WORDS[kind], _by_counting(spy, step)), keeps_gaps=False)
    elif kind == "Digits":
        reader = _by_counting(spy, step | {"individual_digits": True})
        yield Split(Pattern(r"\W" if step["individual_digits"] else r"\W+", reader))
    elif kind == "Punctuation":
        reader = _by_counting(spy, step | {"behavior": "Isolated"})
        behavior = step.get("behavior", "Isolated")
        if behavior == "Contiguous":
            yield Split(Pattern(r"\W+", reader))
        else:
            yield _split(r"\W", reader, behavior, invert=False)
    elif kind == "Split":
        yield _split(_source(step["pattern"]), _by_engine(spy), step["behavior"], step["invert"])
    elif kind == "Metaspace":
        mark = step["replacement"]
        usual = "never" if step.get("add_prefix_space") is False else "always"
        yield Marking({ord(" "): mark}, mark, _SCHEMES[step.get("prepend_scheme", usual)])
        if step.get("split", True):
            yield Split(Pattern("{0}[^{0}]*".format(re.escape(mark)), _by_engine(spy)))
    elif kind == "ByteLevel":
        if step.get("add_prefix_space", True):
            yield Marking({}, " ", When.IF_MISSING)
        if step.get("use_regex", True):
            yield Split(Pattern(GPT2, _by_engine(spy)))
        yield Marking(BYTE_LEVEL)
    else:
        raise Unsupported(kind)


def _split(source: str, reader: Reader, behavior: str, invert: bool) -> Step:
    if behavior not in ("Isolated", "Removed"):
        return Unread()
    try:
        pattern = Pattern(source, reader)
    except Unsupported:
        return Unread()
    return Split(pattern) if behavior == "Isolated" else Split(pattern, invert, not invert)


def _source(pattern: Config) -> str:
    if "String" in pattern:
        return re.escape(pattern["String"])
    source = pattern["Regex"]
    return source if isinstance(source, str) else source["pattern"]  # as 1.x writes it


def _by_engine(spy: Spy) -> Reader:
    def picker(atom: str) -> Callable[[list[str]], Collection[str]]:
        if not (literal := _LITERAL.fullmatch(atom)):
            return spy.matcher(atom)
        own = {literal[2] or literal[3]}
        return lambda characters: set(characters) - own if literal[1] else own & set(characters)

    def reader(atoms: list[str]) -> Callable[[list[str]], list[Collection[str]]]:
        pickers = list(map(picker, atoms))
        return lambda characters: [pick(characters) for pick in pickers]

    return reader


def _by_counting(spy: Spy, pre_tokenizer: Config) -> Reader:
    count = spy.counter(pre_tokenizer)

    def pick(atoms: list[str], characters: list[str]) -> list[Collection[str]]:
        counts = dict(zip(characters, count(characters), strict=True))
        wanted = [{r"\w": 1, r"\W": 3}[atom] for atom in atoms]
        return [[each for each in characters if counts[each] == words] for words in wanted]

    return lambda atoms: lambda characters: pick(atoms, characters)


def _by_white_space(atoms: list[str]) -> Callable[[list[str]], list[Collection[str]]]:
    def pick(characters: list[str]) -> list[Collection[str]]:
        every = set(characters)
        classes = {r"\s": every & WHITE_SPACE, r"\S": every - WHITE_SPACE, ".": every}
        return [classes[atom] for atom in atoms]

    return pick
