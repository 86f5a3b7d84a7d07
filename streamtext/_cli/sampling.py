"""A few megabytes of rows from all over a corpus."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._base.errors import DataError
from .._base.json_values import has_json
from .._base.stopping import Helpers
from .._sources import json_columns
from .._sources.base import Problem, Source

SAMPLE_SIZE = 8 << 20

_BLOCKS, _FEWEST_RUNS, _MOST_RUNS = 64, 8, 512
_JSON = ("json", "jsonl")
_MOST_PLANNED = 1 << 20  # runs, as each takes a little memory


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
        joined(source, tables),
        sum(problem.records for _, problem in problems),
        problems[0] if problems else None,
        min(max(stored, 1) / total, 0.999) if cut or len(runs) < len(sizes) else 1,
        cut,
    )


def joined(source: Source, tables: Sequence[pa.Table]) -> pa.Table:
    """Only in JSON is it no fault for a column to change its type from block to block."""
    try:
        if tables and (getattr(source, "format", "") in _JSON or any(map(has_json, tables))):
            return json_columns.joined(tables)
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"a column changes its type ({error}). Leave it out with columns=."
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
