"""The rows of each kind of file that the named datasets have, as torchtext 0.18 gave them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from ..._api.pipe import DataPipe
from ..._api.readers.documents import read_documents
from ..._api.readers.json import read_json
from ..._api.readers.tables import read_csv
from ..._api.readers.texts import read_text
from ..._base.errors import DataError, quoted
from ..._runtime.driver import Driver, Options
from ..._sources.text.parsing import not_utf8
from ..._sources.text.streams import byte_lines, one_file, text_lines
from ..utils import unicode_csv_reader

_STRAY_BYTE = re.compile(rb"\xf0(?![\x80-\xbf])")  # one question of TREC has it for a space
_QUESTION = re.compile(r"(?P<fine>(?P<coarse>[^\s:]+):\S+) (?P<text>.*)")
_TREE_TOKEN = re.compile(r"\(([0-4])\s|(\))|([^\s()]+)|\(")
_MEND = "Mend the file, or delete it to download the original."


def _read(reader: Callable[..., DataPipe], path: Path, **options: Any) -> Iterator[dict[str, Any]]:
    """Every row. Iterating the pipe itself would give one worker's or rank's share."""
    try:
        yield from Driver(reader(path, **options)._recipe, Options(lanes=1)).iterate()
    except DataError as error:  # whose remedy may name a reader's option
        file = path / (error.file or "") if path.is_dir() else path
        raise DataError._at(str(file), error.place, error.cause, _MEND) from None


def classes(path: Path) -> Iterator[tuple[int, str]]:
    """CSV with no header: a class's number, and one or more texts, which are joined."""
    first = next(filter(None, unicode_csv_reader(text_lines(one_file(path)))), [])
    texts = [f"text {number}" for number in range(1, max(len(first), 2))]
    options: dict[str, Any] = {"delimiter": ",", "skip_lines": 0, "types": {"class": int}}
    for row in _read(read_csv, path, names=["class", *texts], **options):
        label, *cells = row.values()
        yield label, " ".join(cells)


def sentiments(path: Path) -> Iterator[tuple[Any, ...]]:
    """GLUE's TSV. Its test split has no labels."""
    for row in _read(read_csv, path, delimiter="\t", quoting=False):
        if "sentence" not in row or not row.get("label", "0").isdecimal():
            cause = f"expected a sentence and a whole number as its label, found {quoted(row)}."
            raise DataError._at(str(path), None, cause, _MEND)
        yield row["sentence"].strip(), *([int(row["label"])] if "label" in row else [])


def lines(path: Path) -> Iterator[str]:
    """Each with its end, and blank ones too."""
    return (row["text"] for row in _read(read_text, path, keep_blank=True, keep_ends=True))


def stripped_lines(path: Path) -> Iterator[str]:
    return map(str.strip, lines(path))


def pairs(source: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Unlike `read_parallel`, it keeps a pair of blank lines."""
    for number, (first, second) in enumerate(zip_longest(lines(source), lines(target)), 1):
        if first and second:
            yield first.rstrip("\r\n"), second.rstrip("\r\n")
        elif (first or second).strip():
            longer, shorter = (source, target) if first else (target, source)
            cause = f"{shorter.name} has ended, so the pairs may be out of step."
            raise DataError._at(str(longer), f"line {number}", cause, _MEND)


def reviews(*paths: Path) -> Iterator[tuple[int, str]]:
    """Numbered from 1 by path: a folder of files, or a file into which torchtext joined one."""
    for label, path in enumerate(paths, 1):
        rows = _read(read_documents if path.is_dir() else read_text, path)
        yield from ((label, row["text"]) for row in rows)


def answers(path: Path) -> Iterator[tuple[str, str, list[str], list[int]]]:
    """SQuAD. A question with no answer has an empty one at -1."""
    for number, article in enumerate(_read(read_json, path, field="data"), 1):
        try:
            for paragraph in article["paragraphs"]:
                for asked in paragraph["qas"]:
                    found = asked["answers"] or [{"text": "", "answer_start": -1}]
                    texts, starts = ([each[k] for each in found] for k in ("text", "answer_start"))
                    yield paragraph["context"], asked["question"], texts, starts
        except (KeyError, TypeError) as error:
            cause = f"it is not in SQuAD's form ({error!r})."
            raise DataError._at(str(path), f"article {number}", cause, _MEND) from None


def sentences(
    path: str | os.PathLike[str],
    separator: str | None = "\t",
    encoding: str | None = None,
    least: int = 2,
) -> Iterator[list[list[str]]]:
    """Each sentence's columns. Unlike `read_conll`, it takes every line for a token."""
    file = one_file(path)
    numbered = enumerate(map(str.strip, text_lines(file, encoding)), 1)
    for filled, group in groupby(numbered, lambda pair: bool(pair[1])):
        if filled:
            numbers, rows = zip(*((n, line.split(separator)) for n, line in group), strict=True)
            width = max(len(rows[0]), least)
            for number, row in zip(numbers, rows, strict=True):
                if len(row) != width:
                    cause = f"expected {width} fields, found {len(row)}."
                    remedy = "Mend the line, or check separator=."
                    raise DataError._at(file.name, f"line {number}", cause, remedy)
            yield [list(column) for column in zip(*rows, strict=True)]


def questions(path: str | os.PathLike[str], fine_grained: bool) -> Iterator[tuple[str, str]]:
    """TREC: a label such as "LOC:city", and a question."""
    file = one_file(path)
    for number, line in enumerate(byte_lines(file), 1):
        try:
            text = _STRAY_BYTE.sub(b" ", line).decode().rstrip("\r\n")
        except UnicodeDecodeError as error:
            cause, remedy = not_utf8(error.object[error.start]), "Save the file as UTF-8."
            raise DataError._at(file.name, f"line {number}", cause, remedy) from None
        if found := _QUESTION.match(text):
            yield found["text"], found["fine" if fine_grained else "coarse"]
        elif text.strip():
            cause = f'expected a label such as "LOC:city" and a question, found {quoted(text)}.'
            raise DataError._at(file.name, f"line {number}", cause, _MEND)


def trees(path: str | os.PathLike[str], subtrees: bool) -> Iterator[tuple[str, int]]:
    """The sentiment treebank: each line's words and grade, and then those of its phrases."""
    file = one_file(path)
    for number, line in enumerate(text_lines(file), 1):
        if line.strip():
            if not (phrases := _phrases(line)):
                cause = "expected one tree with grades from 0 to 4, such as (3 (2 a) (4 joy))."
                raise DataError._at(file.name, f"line {number}", cause, _MEND)
            yield from ((" ".join(w), grade) for w, grade in phrases[: None if subtrees else 1])


def _phrases(line: str) -> Sequence[tuple[list[str], int]]:
    """In the order in which they open. None at all, unless the line is one whole tree."""
    phrases: list[tuple[list[str], int]] = []
    unclosed: list[list[str]] = []
    for grade, end, word in _TREE_TOKEN.findall(line):
        if grade and (unclosed or not phrases):
            unclosed.append([])
            phrases.append((unclosed[-1], int(grade)))
        elif end and unclosed:
            unclosed.pop()
        elif word and unclosed:
            for words in unclosed:
                words.append(word)
        else:
            return []
    return [] if unclosed else phrases
