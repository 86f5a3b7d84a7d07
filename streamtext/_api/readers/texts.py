"""The readers of running text."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.names import call
from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.lines import LineSource
from ..._sources.formats.parallel import ParallelSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..._stages.recipe import Recipe
from ..pipe import DataPipe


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
