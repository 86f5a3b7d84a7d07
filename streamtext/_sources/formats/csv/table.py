"""Finding the table at the start of a CSV file: its delimiter, its quoting and its header.

What the user states is taken as stated. The rest is judged from the first rows, and where they
can be read in two ways the message names the option that chooses.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ...._base.errors import DataError, quoted
from ...text.boundaries import as_array
from ...text.dialects import NO_QUOTE, dialect_of
from ...text.parsing import NAME_ENCODING, not_utf8
from ...text.source import Layout
from ...text.streams import refuse_web_page
from .ambiguities import check_header, check_quotes, misfit_remedy
from .fields import Fields
from .quoting import JUDGED_BYTES, UNCLOSED_QUOTE, Quotes, quotes_among_tabs
from .rows import FirstRows as FirstRows
from .rows import Hints as Hints

DELIMITERS = "\t,;|"
_FEWEST_ROWS, _ENOUGH_BYTES = 20, 64 << 10

_LINE_END = re.compile(rb"\r\n?|\n")
_SEP_LINE = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(\r\n?|\n|\Z)', re.IGNORECASE)
TSV_NAME = re.compile(r"\.(tsv|tab)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout(Layout):
    """A column that has no name, and nothing in the first rows, is named ""."""

    header: Sequence[bytes] = ()  # as written, if a row like it is a mistake
    misfit: str = ""  # the remedy for a wrong width, if most of the first rows have one
    quotes: Quotes = Quotes.ENCLOSE


def find_table(file: str, start: bytes, whole: bool, hints: Hints) -> CsvLayout | None:
    """None asks for more of the file."""
    at = 0
    for _ in range(hints.skip_lines or 0):
        at = end.end() if (end := _LINE_END.search(start, at)) else len(start)
    delimiters = hints.delimiter
    if sep := _SEP_LINE.match(start, at):
        at, delimiters = sep.end(), delimiters or sep[1].decode()
    is_tsv = hints.delimiter == "\t" or bool(TSV_NAME.search(file))
    usual = "\t" if is_tsv else ","
    quotes = cache(partial(_quotes, file, start[at:], hints, is_tsv))

    def read(delimiter: str) -> FirstRows:
        return _table(start, at, whole, hints, delimiter, quotes(delimiter))

    tables = [read(delimiters or usual)]
    if not delimiters:
        # If the usual one gives even rows, a rival must at least be in the first of them.
        merit = tables[0].merit
        reach = tables[0].rows[0].end if merit.even and not merit.height else len(start)
        tables += [read(d) for d in DELIMITERS if d != usual and ord(d) in start[at:reach]]
    # Tabs that give even rows are hardly text. Any other tie goes to the usual delimiter.
    table = max(tables, key=lambda t: (t.merit, t.merit.even and t.dialect.separator == b"\t"))
    if not whole and len(table.rows) < (1 if len(start) >= _ENOUGH_BYTES else _FEWEST_ROWS):
        return None
    delimiter = table.dialect.separator.decode()
    # The same bytes must decide, however many a read happens to give.
    if delimiter == "\t" and hints.quoting is None and not whole and len(start) - at < JUDGED_BYTES:
        return None
    if not table.rows:
        return CsvLayout(len(start), None, table.dialect)
    if hints.skip_lines != 0 and not (hints.names and table.merit.even):
        refuse_web_page(file, start, " If it is a table, pass skip_lines=0.")
    _check_delimiter(file, table, tables)
    line = len(_LINE_END.findall(start, 0, table.rows[table.top].start)) + 1
    check_quotes(file, table, line)
    layout = (_without_header if hints.names else _with_header)(file, table, line)
    return replace(layout, misfit=misfit_remedy(table, line), quotes=quotes(delimiter))


def _quotes(file: str, start: bytes, hints: Hints, is_tsv: bool, delimiter: str) -> Quotes:
    if hints.quoting is not None:
        return Quotes.ENCLOSE if hints.quoting else Quotes.TEXT
    if delimiter != "\t":
        return Quotes.LIKELY_ENCLOSE
    return quotes_among_tabs(file, start, is_tsv, bool(hints.names), hints.escape)


def _table(
    start: bytes, at: int, whole: bool, hints: Hints, delimiter: str, quotes: Quotes
) -> FirstRows:
    quote = NO_QUOTE if quotes in (Quotes.TEXT, Quotes.LIKELY_TEXT) else ord(hints.quotechar or '"')
    dialect = dialect_of(delimiter.encode(), quote, hints.escape)
    table = FirstRows.of(start, at, whole, dialect, hints)
    if delimiter in (",", ";") and not hints.names and table.is_spaced():
        return FirstRows.of(start, at, whole, dialect._replace(spaced=True), hints)
    return table


def _without_header(file: str, table: FirstRows, line: int) -> CsvLayout:
    names, first = table.hints.names, table.rows[0]
    assert names
    if table.hints.skip_lines is None and len(names) > 1 and first.has(names):
        cause = "the first row looks like a header, but names= says that there is none."
        remedy = f"Leave names= out, or pass skip_lines={line}."
        otherwise = f"If the row is data, pass skip_lines={line - 1}."
        raise DataError._at(file, f"line {line}", cause, f"{remedy} {otherwise}")
    return CsvLayout(first.start, table.header_in_full, table.dialect)


def _with_header(file: str, table: FirstRows, line: int) -> CsvLayout:
    header = table.rows[table.top]
    judged = table.hints.skip_lines is None
    place = f"line {line}"
    if header.unclosed:
        raise DataError._at(file, place, UNCLOSED_QUOTE.cause, UNCLOSED_QUOTE.remedy)
    if stray := re.search("[\udc80-\udcff]", "".join(header.cells)):
        raise DataError._at(file, place, not_utf8(ord(stray[0]) - 0xDC00), NAME_ENCODING)
    if judged:
        check_header(file, table, line)
    full = table.header_in_full
    below = [row.cells for row in table.rows[table.top + 1 :] if len(row.cells) == len(full)]
    names = [
        name or (f"column_{index + 1}" if any(cells[index] for cells in below) else "")
        for index, name in enumerate(full)
    ]
    written = Fields.of(as_array(header.written), table.dialect).record(0)
    watched = written if judged and header.filled > 1 else ()
    return CsvLayout(header.end, names, table.dialect, watched)


def _check_delimiter(file: str, best: FirstRows, tables: Sequence[FirstRows]) -> None:
    given = best.hints.delimiter or ""
    if len(given) > 1 and not any(given.encode() in row.written for row in best.rows):
        cause = f"the first rows do not have the delimiter {quoted(given)}."
        remedy = "Give delimiter= the very characters, not a pattern, or leave it out."
        raise DataError._at(file, None, cause, remedy)
    # With no header, two delimiters can both give even rows, as with decimal commas.
    tied = {each.dialect.separator.decode() for each in tables if each.merit == best.merit}
    in_doubt = len(tied) > 1 and "\t" not in tied and best.merit.even and len(best.rows) > 2
    if best.hints.names and in_doubt:
        rivals = " and ".join(map(quoted, sorted(tied)))
        cause = f"{rivals} each divide the first rows into {len(best.hints.names)} fields."
        raise DataError._at(file, None, cause, "Say which with delimiter=.")
