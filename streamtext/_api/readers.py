"""The functions that start a pipe. Each is lazy: rows are read when the pipe is iterated."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, Literal

from .._base.errors import DataError, one_of
from .._base.names import call
from .._sources.blocks import Item
from .._sources.decoded import UserFileSource
from .._sources.files import WINDOW_SIZE, Paths, stores_for
from .._sources.formats.csv.source import CsvSource
from .._sources.formats.jsonl.source import MAX_DEPTH, JsonlSource
from .._sources.formats.lines import LineSource
from .._sources.formats.parallel import ParallelSource
from .._sources.formats.parquet import ParquetSource
from .._sources.iterable import WINDOW_ROWS, IterableSource
from .._sources.shards import ShardSource
from .._sources.sniffing import format_of
from .._sources.text.source import MAX_RECORD_SIZE
from .._stages.recipe import Recipe
from .._stages.windows.mix import mixed
from .pipe import DataPipe

OnError = Literal["raise", "skip"]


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
) -> DataPipe:
    """Read CSV or TSV from a path, URL, glob, folder or list of them.

    `names` means that the files have no header. Cells are strings unless `types` maps their
    column to int, float or bool. The delimiter and any title rows are found, unless `delimiter`
    and `skip_lines` (the lines above the table) give them. `quoting` says whether quotes enclose
    fields, which in TSV they do not. `sequential` reads each file from its start, as one run.

    >>> sorted(next(iter(st.read_csv("data/topics.csv"))))
    ['label', 'text']
    """
    source = CsvSource(**locals())
    label = call(
        "read_csv",
        names=source.names,
        columns=source.columns,
        types=source.types or None,
        delimiter=delimiter,
        quoting=None if quoting is None else int(quoting),
        skip_lines=skip_lines,
        encoding=source.encoding,
        sequential=sequential,
    )
    return DataPipe(Recipe.of(source, label))


def read_parquet(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read Parquet from a path, URL, glob, folder or list of them. Only `columns` are fetched.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [7], "text": ["hello"]}), "notes.parquet")
    >>> list(st.read_parquet("notes.parquet", columns="text"))
    [{'text': 'hello'}]
    """
    source = ParquetSource(**locals())
    return DataPipe(Recipe.of(source, call("read_parquet", columns=source.columns)))


def read_jsonl(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    max_depth: int = MAX_DEPTH,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read JSON Lines from a path, URL, glob, folder or list of them.

    `columns` names fields, nested ones by dotted path, and the others may then hold anything. A
    record that lacks a field gives None. The first records give each column's type, unless `types`
    maps it to int, float, bool, str, list or dict.

    >>> _ = open("posts.jsonl", "w").write('{"text": "hello", "meta": {"year": 1999}}')
    >>> list(st.read_jsonl("posts.jsonl", columns=["text", "meta.year"]))
    [{'text': 'hello', 'meta.year': 1999}]
    """
    source = JsonlSource(**locals())
    label = call(
        "read_jsonl",
        columns=source.columns,
        types=source.types or None,
        encoding=source.encoding,
        max_depth=None if max_depth == MAX_DEPTH else max_depth,
    )
    return DataPipe(Recipe.of(source, label))


def read_text(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    keep_blank: bool = False,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read each line as a row with the column "text". Only LF, CRLF and CR end a line.

    Lines of nothing but spaces and tabs are passed over, unless `keep_blank`.

    >>> _ = open("poem.txt", "w").write("One fish\\n\\nTwo fish\\n")
    >>> list(st.read_text("poem.txt"))
    [{'text': 'One fish'}, {'text': 'Two fish'}]
    """
    source = LineSource(**locals())
    label = call("read_text", keep_blank=keep_blank, encoding=source.encoding)
    return DataPipe(Recipe.of(source, label))


def read_parallel(
    paths: Mapping[str, Paths],
    *,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read text files that are aligned line by line, each into the column that `paths` names.

    Where a column has several files, they are matched with the other columns' in order. Files of
    unequal lengths are an error.

    >>> _ = open("a.de", "w").write("Hallo\\n"), open("a.en", "w").write("Hello\\n")
    >>> list(st.read_parallel({"src": "a.de", "trg": "a.en"}))
    [{'src': 'Hallo', 'trg': 'Hello'}]
    """
    options = dict(locals())
    source = ParallelSource(options.pop("paths"), **options)
    chosen = None if columns is None else source.columns
    label = call("read_parallel", list(paths), columns=chosen, encoding=source.encoding)
    return DataPipe(Recipe.of(source, label))


def read_files(
    paths: Paths,
    decode: Callable[[BinaryIO, str], Iterable[Item | DataError]],
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read any format: `decode(file, name)` yields a file's rows, as dicts or Arrow record batches.

    `file` is binary, fetched with retries and unpacked. It can seek unless it was compressed.
    Yield a `DataError` in place of a bad record, and `on_error` applies to it.

    >>> def words(file, name):
    ...     for word in file.read().decode().split():
    ...         yield {"word": word, "file": name}
    >>> _ = open("a.txt", "w").write("One fish")
    >>> list(st.read_files("a.txt", words))
    [{'word': 'One', 'file': 'a.txt'}, {'word': 'fish', 'file': 'a.txt'}]
    """
    source = UserFileSource(**locals())
    return DataPipe(Recipe.of(source, source.label))


def from_shards(
    shards: Iterable[Any],
    read: Callable[[Any], Iterable[Item]],
    sizes: Iterable[int] | None = None,
    *,
    window_size: int = WINDOW_ROWS,
) -> DataPipe:
    """Read any source: `read(shard)` yields a shard's rows, as dicts or Arrow record batches.

    A shard is any JSON value, and must give the same rows each time. Ranks divide the shards, and
    a resume passes over those that are finished. `sizes` are their rough numbers of rows, which
    even out the ranks' shares. `window_size` counts rows.

    >>> list(st.from_shards([[0, 2], [2, 3]], lambda keys: ({"id": n} for n in range(*keys))))
    [{'id': 0}, {'id': 1}, {'id': 2}]
    """
    source = ShardSource(**locals())
    return DataPipe(Recipe.of(source, source.label))


def from_iterable(
    iterable: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    names: Iterable[str] | None = None,
    sharded: bool | None = None,
    window_size: int = WINDOW_ROWS,
) -> DataPipe:
    """Read dicts, strings (as column "text") or tuples (with `names`) from Python.

    Give something that can be iterated again in the same order, such as a list, a data frame or a
    Hugging Face dataset, or a function that returns an iterator. `sharded` says that it divides
    itself among ranks and workers. `window_size` counts rows.

    >>> list(st.from_iterable([(1, "good")], names=["label", "text"]))
    [{'label': 1, 'text': 'good'}]
    """
    source = IterableSource(iterable, names, sharded, window_size)
    label = call("from_iterable", names=source.peek_columns(), sharded=sharded)
    return DataPipe(Recipe.of(source, label))


READERS: Mapping[str, Callable[..., DataPipe]] = {
    "csv": read_csv,
    "jsonl": read_jsonl,
    "parquet": read_parquet,
    "text": read_text,
}


def read_any(paths: Paths, *, format: str | None = None, **options: Any) -> DataPipe:
    """Read as `format`, or else with whichever reader suits the first file and the options."""
    stores = stores_for(paths, options.get("storage_options"))
    if not isinstance(options.get("columns"), str | None):
        options["columns"] = list(options["columns"])
    format = format or format_of(stores, options)
    one_of(READERS, format=format)
    reader = READERS[format]
    if unknown := options.keys() - inspect.signature(reader).parameters.keys():
        raise TypeError(f"the files are read with {reader.__name__}, which has no {min(unknown)}=")
    return reader(stores, **options)


def mix(
    pipes: Iterable[DataPipe],
    weights: Sequence[float] | None = None,
    *,
    by: Literal["rows", "tokens"] = "rows",
    column: str = "text",
    exhausted: Literal["stop", "drain", "repeat"] = "drain",
) -> DataPipe:
    """Interleave pipes of rows, weighed by rows or by the tokens of `column`.

    When one runs out, "drain" goes on with the others, so that each row comes once; "stop" ends
    the epoch; and "repeat" starts that one again, until every pipe has been through once.

    >>> pipes = [st.from_iterable(["a"] * 99), st.from_iterable(["b"] * 99)]
    >>> "".join(row["text"] for row in st.mix(pipes, weights=[2, 1]).take(9))
    'abaabaaba'
    """
    one_of(("rows", "tokens"), by=by)
    one_of(("stop", "drain", "repeat"), exhausted=exhausted)
    each = [] if isinstance(pipes, DataPipe) else list(pipes)
    if not each or not all(isinstance(pipe, DataPipe) for pipe in each):
        raise TypeError("mix takes a list of pipes, as in mix([a, b], weights=[0.7, 0.3])")
    return DataPipe(mixed([pipe._recipe for pipe in each], weights, by, column, exhausted))
