"""The readers of tables: CSV, TSV and workbooks."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.csv.source import CsvSource
from ..._sources.formats.excel import ExcelSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..pipe import DataPipe
from .start import decoding, pipe_of


def read_csv(
    paths: Paths,
    *,
    names: Iterable[str] | None = None,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    delimiter: str | None = None,
    quoting: bool | None = None,
    skip_lines: int | None = None,
    encoding: str | None = None,
    sequential: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
    quotechar: str | None = None,
    escapechar: str | None = None,
) -> DataPipe:
    """Read CSV or TSV from a path, URL, glob, folder or list of them.

    `names` means that the files have no header. Cells are strings unless `types` maps their
    column to int, float or bool. The delimiter and any title rows are found, unless `delimiter`
    and `skip_lines` (the lines above the table) give them. `quoting` says whether quotes enclose
    fields, where a TSV file leaves that open. `sequential` reads each file from its start, as one
    run. `quotechar` and `escapechar` are as in Python's `csv`, and `encoding_errors` is as `errors`
    in `open`. The delimiter may have several characters.

    >>> sorted(next(iter(st.read_csv("data/topics.csv"))))
    ['label', 'text']
    """
    source = CsvSource(**locals())
    return pipe_of(
        source,
        read_csv,
        names=source.names,
        columns=source.columns,
        types=source.types or None,
        delimiter=delimiter,
        quoting=None if quoting is None else bool(quoting),
        skip_lines=skip_lines,
        sequential=sequential,
        quotechar=quotechar,
        escapechar=escapechar,
        **decoding(source),
    )


def read_excel(
    paths: Paths,
    *,
    sheet: str | int | None = None,
    names: Iterable[str] | None = None,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    skip_lines: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read one sheet of each workbook, of up to 64 MiB. It needs `streamtext[excel]`.

    `sheet` is a name or a number from 0, and is needed if several sheets have cells. Cells are
    strings, such as "3" and "2024-01-31". The other options, and the rules for headers and titles,
    are those of `read_csv`.

    >>> import pandas as pd
    >>> pd.DataFrame({"stars": [3], "text": ["Fine"]}).to_excel("a.xlsx", index=False)
    >>> list(st.read_excel("a.xlsx", types={"stars": int}))
    [{'stars': 3, 'text': 'Fine'}]
    """
    source = ExcelSource(**locals())
    return pipe_of(
        source,
        read_excel,
        sheet=sheet,
        names=source.names,
        columns=source.columns,
        types=source.types or None,
        skip_lines=skip_lines,
    )
