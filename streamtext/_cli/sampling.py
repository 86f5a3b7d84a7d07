"""A few megabytes of rows from all over a corpus, and what each of their columns holds."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._base.arrays import is_list
from .._base.errors import DataError, listed, no_such_column
from .._base.stopping import Helpers
from .._sources.base import Problem, Source

SAMPLE_SIZE = 8 << 20

_BLOCKS, _FEWEST_RUNS, _MOST_RUNS = 64, 8, 512
_MOST_PLANNED = 1 << 20  # runs, as each takes a little memory

_TEXT_NAMES = ("text", "content")
_LABEL_NAMES = ("label", "class", "category", "target", "sentiment")
_MOST_LABELS = 100
_WHOLE_NUMBER = r"^ *(0|-?[1-9]\d{0,17})(\.0*)? *$"  # not "007", which is a name


class Sample(NamedTuple):
    rows: pa.Table  # in file order, from the first row of all
    bad_records: int
    first_problem: tuple[str, Problem] | None  # with its file
    share: float  # of the corpus, by stored size; exactly 1 if it was all read
    from_starts: bool  # long runs were sampled, which can be entered only at their start


class _Taken(NamedTuple):
    rows: list[pa.RecordBatch]
    problems: list[tuple[str, Problem]]
    stored: float
    whole: bool


def sample_of(source: Source, size: int) -> Sample:
    block_size = max(size // _BLOCKS, source.size() // _MOST_PLANNED)
    sizes = source.runs(block_size)
    total = max(int(sizes.sum()), 1)
    count = min(max(size * len(sizes) // total, _FEWEST_RUNS), _MOST_RUNS)
    runs: Sequence[int] = range(len(sizes))
    if len(sizes) > count:
        # Evenly spaced in bytes, so that a corpus sorted by label or by source shows all its parts.
        # The offsets keep the points from falling at the same place in each of many equal files.
        numbers = np.arange(count)
        points = (numbers + numbers * 0.618034 % 1) * (total / count)
        runs = np.unique(np.cumsum(sizes).searchsorted(points, "right")).tolist()
    with closing(Helpers(source.readers())) as helpers:
        allowance = max(size // max(len(runs), 1), 1)
        parts = helpers.map(partial(_take, source, block_size, allowance), runs)
    problems = [problem for part in parts for problem in part.problems]
    tables = [pa.table(rows) for part in parts for rows in part.rows if len(rows)]
    stored = sum(
        int(sizes[n]) if part.whole else part.stored for n, part in zip(runs, parts, strict=True)
    )
    cut = not all(part.whole for part in parts)
    return Sample(
        joined(tables),
        sum(problem.records for _, problem in problems),
        problems[0] if problems else None,
        min(max(stored, 1) / total, 0.999) if cut or len(runs) < len(sizes) else 1,
        cut,
    )


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """As the blocks of a window are, which fails if a column's type changes too much."""
    try:
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"a column changes its type ({error}). Leave it out with columns=, or in JSON Lines"
            " name its type in types=."
        ) from None


def _take(source: Source, block_size: int, allowance: int, run: int) -> _Taken:
    rows: list[pa.RecordBatch] = []
    problems: list[tuple[str, Problem]] = []
    size = stored = 0
    with closing(source.read(run, block_size)) as blocks:
        for block in blocks:
            if size >= allowance:
                return _Taken(rows, problems, stored, whole=False)
            records = block.decode()
            rows.append(records.rows)
            problems += [(block.file, problem) for problem in records.problems]
            size, stored = size + block.size, stored + block.stored
    return _Taken(rows, problems, stored, whole=True)


class Profile(NamedTuple):
    name: str
    type: str
    empty: int  # nulls and empty strings
    distinct: int | None  # None for lists and structs
    characters: float = 0  # the means, for strings
    words: float = 0
    digits: bool = False  # they are strings, and each is a whole number

    @classmethod
    def of(cls, name: str, values: pa.ChunkedArray) -> "Profile":
        kind = values.type
        if pa.types.is_nested(kind) or pa.types.is_null(kind):
            shown = "list" if is_list(kind) else str(kind).partition("<")[0]
            return cls(name, shown, values.null_count, None)
        distinct = pc.count_distinct(values).as_py()
        try:
            strings = values.cast(pa.string()) if kind == pa.binary() else values
        except pa.ArrowInvalid:
            strings = values
        if strings.type != pa.string():
            return cls(name, str(kind), values.null_count, distinct)
        strings = strings.fill_null("")
        lengths = pc.utf8_length(strings)
        return cls(
            name,
            "string",
            pc.sum(pc.equal(lengths, 0)).as_py(),
            distinct,
            pc.mean(lengths).as_py(),
            pc.mean(pc.count_substring(strings, " ")).as_py() + 1,
            pc.all(pc.match_substring_regex(strings, _WHOLE_NUMBER)).as_py(),
        )


def profiles_of(rows: pa.Table) -> list[Profile]:
    return [Profile.of(name, rows[name]) for name in rows.column_names]


def text_columns(profiles: Sequence[Profile], asked: Sequence[str] | None) -> list[str]:
    """Those asked for; else the one so named; else those of several words; else the longest."""
    strings = {each.name: each for each in profiles if each.type == "string"}
    for name in asked or ():
        if name not in (names := [each.name for each in profiles]):
            raise ValueError(f"--text: {no_such_column(name, names)}")
        if name not in strings:
            others = listed(strings) or "none"
            raise ValueError(f"--text: {listed([name])} holds no text; those that do are {others}")
    named = [name for name in strings if name.lower() in _TEXT_NAMES][:1]
    words = [each for each in strings.values() if not each.digits]
    prose = [each.name for each in words if each.words >= 3]
    longest = [each.name for each in sorted(words, key=lambda each: -each.characters)][:1]
    return list(asked or named or prose or longest)


def label_column(profiles: Sequence[Profile], texts: Sequence[str], rows: int) -> str | None:
    """A column that is always filled, and is named like a label or has few values."""
    fitting = [
        each
        for each in profiles
        if each.name not in texts and not each.empty and each.type.startswith(("string", "int"))
    ]
    named = [each for each in fitting if each.name.lower() in _LABEL_NAMES]
    few = [each for each in fitting if 2 <= (each.distinct or 0) <= min(_MOST_LABELS, rows / 2)]
    return next((each.name for each in (*named, *few)), None)
