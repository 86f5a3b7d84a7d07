"""`streamtext check`: every block is read as training would read it, and nothing stops it."""

import threading
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, TypeVar

import pyarrow as pa

from .._base.errors import DataError
from .._base.stopping import Helpers, pause
from .._runtime.reporting.stats import progress_bar
from .._sources.base import Place, Problem
from .._sources.files import FileSource
from .._sources.formats.documents import DocumentSource
from .._sources.storage import File
from .._sources.text.source import TextSource
from .arguments import in_flags
from .corpus import open_corpus
from .sampling import joined
from .terminal import counted, in_bytes, present

T = TypeVar("T")

_AT_ONCE = 512


@dataclass
class _Findings:
    rows: int = 0
    bad_records: int = 0
    listed: list[tuple[File, Problem]] = field(default_factory=list)  # up to the limit
    unlisted: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # by file: what stopped its reading
    schemas: list[tuple[str, pa.Schema]] = field(default_factory=list)  # one run's, with its file

    def add(self, other: "_Findings", limit: int) -> None:
        self.rows += other.rows
        self.bad_records += other.bad_records
        room = limit - len(self.listed)
        self.listed += other.listed[:room]
        self.unlisted += other.unlisted + len(other.listed[room:])
        for file, cause in other.failures.items():
            self.failures.setdefault(file, cause)


def run(arguments: Namespace) -> int:
    corpus = open_corpus(arguments)
    source = corpus.source
    assert isinstance(source, FileSource)
    identity = source.identity()
    with progress_bar(corpus.pipe._recipe, "checking", wanted=True) as show_done:
        found = _Checker(source, arguments.limit, show_done).read_all()
    facts = {
        "files": identity["files"],
        "bytes": identity["bytes"],
        "rows": found.rows,
        "bad_records": found.bad_records,
        "problems": list(_placed(source, found.listed)),
        "unlisted": found.unlisted,
        "unreadable": [{"file": file, "cause": cause} for file, cause in found.failures.items()],
    }
    present(facts, _report, arguments.json)
    return 1 if found.bad_records or found.failures else 0


class _Checker:
    def __init__(
        self, source: FileSource, limit: int, show_done: Callable[[float], None] | None
    ) -> None:
        self._source, self._limit, self._show_done = source, limit, show_done
        self._block_size = source.block_size(source.window_size)
        self._done, self._lock = 0, threading.Lock()
        self._columns = pa.table({})  # no rows, but the types of all those so far

    def read_all(self) -> _Findings:
        found, files = _Findings(), self._source.files
        with closing(Helpers(self._source.readers())) as helpers:
            # File by file: the source's own table of runs fails whole if one file is damaged.
            counts = (n for some in _in_groups(files) for n in helpers.map(self._runs, some))
            runs = ((f, n) for f, count in zip(files, counts, strict=True) for n in range(count))
            for some in _in_groups(runs):
                for each in helpers.map(self._read, some):
                    self._compare_types(each)
                    found.add(each, self._limit)
        return found

    def _compare_types(self, run: _Findings) -> None:
        """Blocks that are each sound may not fit together when they are shuffled."""
        for file, schema in run.schemas:
            try:
                if schema != self._columns.schema:
                    self._columns = joined(self._source, [self._columns, schema.empty_table()])
            except DataError as error:
                run.failures.setdefault(file, f"{file}: {error}")

    def _runs(self, file: File) -> int:
        try:
            return len(self._source._divide(file, self._block_size))
        except DataError:
            return 1  # which fails in the same way when it is read

    def _read(self, run: tuple[File, int]) -> _Findings:
        found, (file, part) = _Findings(), run
        try:
            with closing(self._source._read(file, part, self._block_size)) as blocks:
                for block in blocks:
                    pause(0)  # raises after Ctrl-C
                    rows, _, problems = block.decode()
                    listed = [(file, problem) for problem in problems]
                    bad = sum(problem.records for problem in problems)
                    found.add(_Findings(len(rows), bad, listed), self._limit)
                    if len(rows) and (file.name, rows.schema) not in found.schemas[-1:]:
                        found.schemas.append((file.name, rows.schema))
                    self._advance(block.stored)
        except DataError as error:
            # The fault may lie in the first file, which gives the others their columns.
            named = error.file == file.name
            found.failures[file.name] = str(error) if named else f"{file.name}: {error}"
        return found

    def _advance(self, stored: int) -> None:
        with self._lock:
            self._done += stored
            if self._show_done:
                self._show_done(self._done)


def _in_groups(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _AT_ONCE)), [])


def _placed(source: FileSource, listed: list[tuple[File, Problem]]) -> Iterator[dict[str, Any]]:
    for file, group in groupby(listed, lambda each: each[0]):
        problems = sorted(problem for _, problem in group)
        positions = [problem.position for problem in problems]
        if isinstance(source, TextSource):  # positions are offsets, and one pass counts the lines
            lines = source.lines_at(file, positions)
            places = [Place(file.name, f"line {line}") for line in lines]
        else:
            lines = [position + 1 for position in positions]
            places = [source.place(file.name, position) for position in positions]
        for line, place, problem in zip(lines, places, problems, strict=True):
            where = {"file": file.name, "line": line, "place": str(place)}
            if isinstance(source, DocumentSource):  # a run has many files
                where |= {"file": place.file, "line": int(place.within.split()[-1])}
            yield where | {"cause": str(problem.fault), "records": problem.records}


def _report(facts: dict[str, Any]) -> Iterator[str]:
    for each in facts["problems"]:
        extent = f" ({each['records']:,} lines)" if each["records"] > 1 else ""
        yield f"{each['place']}{extent}: {in_flags(each['cause'])}"
    if facts["unlisted"]:
        yield f"... and {facts['unlisted']:,} more. Raise --limit to list them."
    yield from (in_flags(each["cause"]) for each in facts["unreadable"])
    bad = facts["bad_records"]
    verdict = counted(bad, "bad record") if bad else "no bad records"
    if facts["unreadable"]:
        verdict += f", {counted(len(facts['unreadable']), 'file')} that cannot be read as a whole"
    size = f"{counted(facts['files'], 'file')}, {in_bytes(facts['bytes'])}"
    yield f"{size}: {counted(facts['rows'], 'sound row')}, {verdict}."
