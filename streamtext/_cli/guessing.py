"""Formats and options that are likely but not certain. The command takes them, and says so."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from .._base.errors import listed, quoted
from .._sources import sniffing
from .._sources.files import list_files
from .._sources.formats.conll import CONLLU
from .._sources.storage import File, Store

_DELIMITERS = ("\t", "::", " ||| ", " +++$+++ ")  # which prose hardly has on every line
_LANGUAGE_SUFFIX = re.compile(r"\.([a-z]{2}|src|tgt|trg|source|target)(?=$|\.)(?<!\.gz|\.xz|\.md)")
_MOST = 0.9  # the share of the first lines that must fit
_MANY_FILES, _FEW_BYTES = 20, 16 << 10


class Guess(NamedTuple):
    format: str
    options: dict[str, Any]
    doubt: str | None = None


class Files(NamedTuple):
    stores: Sequence[Store]
    first: File
    options: dict[str, Any]
    format: str  # as given, or as a builder would read them

    def lines(self) -> list[str]:
        return sniffing.lines_of(sniffing.start_of(self.first, self.options))


def guess(stores: Sequence[Store], format: str | None, options: dict[str, Any]) -> Guess:
    """A `format` that is given stands, but the options that it needs may still be guessed."""
    found = format or sniffing.format_of(stores, options)
    files = Files(stores, sniffing.first_file(stores), options, found)
    guesses = (rule(files) for rule in _RULES.get(found, ()))
    return next((g for g in guesses if g and format in (None, g.format)), Guess(found, {}))


def numbered(width: int) -> list[str]:
    return [f"column_{n + 1}" for n in range(width)]


def _array_under_a_key(files: Files) -> Guess | None:
    sizes = {} if "field" in files.options else sniffing.arrays_in(files.first, files.options) or {}
    if not (keys := sorted(filter(sizes.get, sizes), key=lambda key: -sizes[key])):
        return None
    others = f", such as {listed(keys[1:], 5)}" if keys[1:] else ""
    doubt = f"The rows are taken from the array under {quoted(keys[0])}."
    return Guess("json", {"field": keys[0]}, f"{doubt} --field names another{others}.")


def _sentences(files: Files) -> Guess | None:
    """Blocks of lines that each have a token and its tags."""
    if files.options.keys() & {*sniffing.CSV_OPTIONS, "by"}:
        return None
    lines = files.lines()
    marked = any(line.startswith(("-DOCSTART-", "# sent_id")) for line in lines)
    tabs = any("\t" in line.strip() for line in lines)
    left_out = r"-DOCSTART-|#[^\t]*$" if tabs else "-DOCSTART-"
    lines = [line for line in lines if not re.match(left_out, line)]
    rows = [line.strip().split("\t" if tabs else None) for line in lines if line.strip()]
    width = _usual_width(rows)
    blocks = sum(filled for filled, _ in groupby(bool(line.strip()) for line in lines))
    likely = (
        width > 1
        and 2 <= blocks <= len(rows) / 2
        and sum(" " in cell for row in rows for cell in row) <= (1 - _MOST) * len(rows)
        and len({row[-1] for row in rows}) <= len(rows) / 3
    )
    if not width or not (likely or marked or files.format == "conll"):
        return None
    otherwise = "" if files.format == "conll" else f" If it is not, pass --format {files.format}."
    doubt = "This is taken for CoNLL, with a sentence to each block of lines"
    if "names" in files.options:
        return Guess("conll", {}, f"{doubt}.{otherwise}" if otherwise else None)
    counted = all(row[0][:1].isdecimal() for row in rows)
    if width == len(CONLLU) and counted:
        return Guess("conll", {} if tabs else {"names": list(CONLLU)})
    names = numbered(width)
    names[-1] = "tags"
    names[counted and width > 2] = "tokens"
    return Guess("conll", {"names": names}, f"{doubt} and --names {','.join(names)}.{otherwise}")


def _table(delimiter: str, files: Files) -> Guess | None:
    """The delimiter between cells, and not just in front of a line."""
    rows = [line.split(delimiter) for line in files.lines() if line.strip()]
    width = _usual_width(rows)
    if width < 2 or len(rows) < 2 or "by" in files.options:
        return None
    if sum(sum(map(bool, row)) > 1 for row in rows) < _MOST * len(rows):
        return None
    doubt = (
        f"This is taken for a table, divided by {quoted(delimiter)}. For lines, pass --format text."
    )
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    headed = any(not top.isdecimal() and all(map(str.isdecimal, rest)) for top, *rest in columns)
    options = {"skip_lines": 0} if headed else {"names": numbered(width)}
    return Guess("csv", {"delimiter": delimiter, **options}, doubt)


def _header(files: Files) -> Guess | None:
    if sniffing.format_by_name(files.first.name) or files.options:
        return None
    doubt = "This is taken for a table with a header. If it has none, pass --names."
    return Guess("csv", {}, f"{doubt} For lines, pass --format text.")


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    """0 if there is none."""
    widths = Counter(map(len, rows))
    return next((width for width, count in widths.items() if count >= _MOST * len(rows)), 0)


def _class_folders(files: Files) -> Guess | None:
    every = list_files(files.stores)
    if "by" in files.options or not sniffing.in_class_folders(every):
        return None
    doubt = "Each file is taken for one document. For a row to each line, pass --format text."
    [(depth, _)] = Counter(file.name.count("/") for file in every).most_common(1)
    if strays := [file.name for file in every if file.name.count("/") != depth]:
        doubt += f" A glob can leave out those at another depth: {listed(strays, 3)}."
    return Guess("documents", {}, doubt)


def _aligned_files(files: Files) -> Guess | None:
    names = [file.name for file in list_files(files.stores)]
    for pair in pairwise(names):
        first, second = (_LANGUAGE_SUFFIX.sub("", name) for name in pair)
        if first == second and first not in pair:
            doubt = f"{listed(pair)} are read one after the other. --parallel pairs their lines."
            return Guess("text", {}, doubt)
    return None


def _small_files(files: Files) -> Guess | None:
    sizes = [file.size for file in list_files(files.stores)]
    if not _MANY_FILES <= len(sizes) > sum(sizes) / _FEW_BYTES:
        return None
    return Guess("text", {}, "Each line is a row. For a row to each file, pass --format documents.")


def _wrapped_lines(files: Files) -> Guess | None:
    lines = [line.strip() for line in files.lines()]
    filled = [pair for pair in pairwise(lines) if pair[0]]
    ends = sum(not after for _, after in filled)
    if "by" in files.options or not 2 <= ends <= len(filled) * 2 / 3:
        return None
    doubt = "Each line is a row, but blank lines group them. --by paragraph keeps groups whole."
    return Guess("text", {}, doubt)


def _partitions(files: Files) -> Guess | None:
    keys = re.findall(r"(?:^|/)([^/=]+)=[^/]*(?=/)", list_files(files.stores)[0].name)
    if not keys or "partitions" in files.options:
        return None
    return Guess(
        "parquet", {}, f"The folders name {listed(keys)}. --partitions makes them columns."
    )


# For the format that a builder would choose: the first of these that has a guess.
_RULES: dict[str, list[Callable[[Files], Guess | None]]] = {
    "json": [_array_under_a_key],
    "conll": [_sentences],
    "csv": [_sentences, _header],
    "parquet": [_partitions],
    "text": [
        _sentences,
        *(partial(_table, each) for each in _DELIMITERS),
        _aligned_files,
        _class_folders,
        _small_files,
        _wrapped_lines,
    ],
}
