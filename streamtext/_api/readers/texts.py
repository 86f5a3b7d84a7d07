"""The readers of running text."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ..._base.errors import one_of
from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.conll import ConllSource
from ..._sources.formats.fasttext import LABEL_PREFIX, FastTextSource
from ..._sources.formats.lines import LineSource
from ..._sources.formats.paragraphs import ParagraphSource
from ..._sources.formats.parallel import ParallelSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..pipe import DataPipe
from .start import decoding, pipe_of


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
    keep_ends: bool = False,
    by: Literal["line", "paragraph"] = "line",
    encoding_errors: str = "strict",
) -> DataPipe:
    """Read each line as a row with the column "text". Only LF, CRLF and CR end a line.

    Lines of nothing but spaces and tabs are passed over, unless `keep_blank`. With
    `by="paragraph"` they divide the rows, and a row's lines are joined by LF. `keep_ends` leaves
    each line its own end. `encoding_errors` is as `errors` in Python's `open`.

    >>> _ = open("poem.txt", "w").write("One fish\\n\\nTwo fish\\n")
    >>> list(st.read_text("poem.txt"))
    [{'text': 'One fish'}, {'text': 'Two fish'}]
    """
    options = dict(locals())
    one_of(("line", "paragraph"), by=options.pop("by"))
    if keep_blank and by == "paragraph":
        raise ValueError("read_text: blank lines divide paragraphs, so leave keep_blank out")
    source = (LineSource if by == "line" else ParagraphSource)(**options)
    return pipe_of(
        source, read_text, keep_blank=keep_blank, keep_ends=keep_ends, by=by, **decoding(source)
    )


def read_parallel(
    paths: Mapping[str, Paths],
    *,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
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
    return pipe_of(
        source,
        read_parallel,
        paths=list(paths),
        columns=chosen,
        encoding=source.encoding,
        encoding_errors=encoding_errors,
    )


def read_conll(
    paths: Paths,
    *,
    names: Iterable[str] | None = None,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
) -> DataPipe:
    """Read text with a token on each line and a blank line after each sentence, as a row each.

    The usual layouts give "tokens" and "tags", and CoNLL-U its own names. For any other, `names`
    has a name for each field of a line. Each column is a list of strings. `-DOCSTART-` lines,
    comments, and CoNLL-U's multiword ranges and empty nodes are left out.

    >>> _ = open("a.conll", "w").write("Oslo B-LOC\\nsleeps O\\n\\nHush O\\n")
    >>> next(iter(st.read_conll("a.conll")))
    {'tokens': ['Oslo', 'sleeps'], 'tags': ['B-LOC', 'O']}
    """
    source = ConllSource(**locals())
    return pipe_of(
        source, read_conll, names=source.names, columns=source.columns, **decoding(source)
    )


def read_fasttext(
    paths: Paths,
    *,
    label_prefix: str = LABEL_PREFIX,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
) -> DataPipe:
    """Read each line as its "labels", the words that start with `label_prefix`, and its "text".

    A label may stand anywhere in a line, and loses its prefix. A line with none has an empty list.

    >>> _ = open("a.txt", "w").write("__label__tea __label__milk Which goes in first?\\n")
    >>> list(st.read_fasttext("a.txt"))
    [{'labels': ['tea', 'milk'], 'text': 'Which goes in first?'}]
    """
    source = FastTextSource(**locals())
    return pipe_of(
        source, read_fasttext, label_prefix=label_prefix, columns=source.columns, **decoding(source)
    )
