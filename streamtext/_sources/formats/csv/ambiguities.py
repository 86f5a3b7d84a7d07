"""First rows that can be read in two ways, and the options that choose."""

import re
from collections import Counter

from ...._base.errors import DataError, listed
from .quoting import NAME_QUOTE
from .rows import EVEN, NUMBER, FirstRows

_FEWEST_NUMBERS = 3
_SENTENCE = re.compile(r"(?s).*[.!?\u2026\u3002\uff01\uff1f\u061f\u0964]")
_WORD = re.compile(r"[^\W\d_]")
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none|nil|-?inf(inity)?|unknown|missing")


class NoHeader(DataError):
    """The first row looks like a record."""


def check_quotes(file: str, table: FirstRows, line: int) -> None:
    """`line` is that of the table's first row."""
    if table.hints.quoting is None and _has_single_quotes(table):
        quoting = table.dialect.quote == ord('"')
        remedy = f"{NAME_QUOTE} If they are text, pass quoting={quoting}."
        raise DataError._at(file, f"line {line}", "the fields have single quotes.", remedy)


def check_header(file: str, table: FirstRows, line: int) -> None:
    """Raise unless the table's first row is surely its header, and all of it."""
    header = table.rows[table.top]
    shown = listed(header.cells, 4)
    skip = f"pass skip_lines={line - 1}"
    if table.is_data(table.top) or _heads_sentences_with_sentences(table):
        cause = f"the first row ({shown}) looks like data, not a header."
        remedy = (
            f"If the file has none, name its columns with names=. If that is the header, {skip}."
        )
        raise NoHeader._at(file, f"line {line}", cause, remedy)
    if table.is_doubtful:
        cause = f"this row ({shown}) could be a header below a title, or a record."
        remedy = f"If it is the header, {skip}. If the first row is, pass skip_lines=0."
    elif count := _further_headers(table):
        above = table.rows[table.top : table.top + count + 1]
        lines = line - 1 + sum(len(row.written.splitlines()) for row in above)
        cause = f"the row below the header ({listed(above[1].cells, 4)}) looks like more of it."
        remedy = f"If so, pass names= and skip_lines={lines}. If it is a record, {skip}."
    else:
        return
    raise DataError._at(file, f"line {line}", cause, remedy)


def misfit_remedy(table: FirstRows, line: int) -> str:
    """If most of the first records have the wrong width, the fault is hardly theirs."""
    header, names = table.rows[table.top], table.hints.names
    width = len(table.header_in_full)
    widths = [len(row.cells) for row in table.rows[table.top + (not names) :]]
    if widths.count(width) * 2 >= len(widths):
        return ""
    usual, count = Counter(widths).most_common(1)[0]
    if width == 1 and not table.hints.delimiter:
        remedy = 'If each line is one text, pass delimiter="\\t" or use read_text.'
    else:
        remedy = "If another sign divides the fields, pass it as delimiter=."
    if usual == 1 or count < EVEN * len(widths):
        return remedy
    skip = "" if names else f" and skip_lines={line - 1 + len(header.written.splitlines())}"
    return (
        f"Most records have {usual}: to read them, pass names= with {usual} names{skip}. {remedy}"
    )


def _has_single_quotes(table: FirstRows) -> bool:
    """Whether they enclose every cell of the first row, or of a column."""
    first, *below = rows = table.rows[table.top :]
    if any(b"\"'" in row.written for row in rows):
        return False  # a writer took them for text
    columns = (table.column(index, table.top) for index in range(len(first.cells)))
    groups = [first.cells, *columns] if below and b"'" in below[0].written else [first.cells]
    return any(
        len(cells) > 1 and all(len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in cells)
        for cells in groups
    )


def _heads_sentences_with_sentences(table: FirstRows) -> bool:
    """As in a file of translations. A survey's questions have a plain name beside them."""
    cells = table.rows[table.top].cells
    alike = 0
    if table.rows[table.top].has(table.hints.expected) or any(
        cell.isidentifier() for cell in cells
    ):
        return False
    for index, cell in enumerate(cells):
        below = table.column(index, table.top) if _SENTENCE.fullmatch(cell) else []
        alike += sum(bool(_SENTENCE.fullmatch(each)) for each in below) >= EVEN * len(below) > 0
    return alike >= min(len(cells), 2)


def _further_headers(table: FirstRows) -> int:
    """How many rows below the header have no number, but a word atop each column of numbers."""
    header, *below = table.rows[table.top :]
    if table.hints.typed:  # they are bad records
        return 0
    rows = [row.cells for row in below if len(row.cells) == len(header.cells)]
    count = next((i for i, cells in enumerate(rows) if any(map(NUMBER.fullmatch, cells))), 0)
    if not 0 < count <= 2 or len(rows) < max(count + _FEWEST_NUMBERS, len(below)):
        return 0
    if any(row.after_blank for row in below[:count]):
        return 0
    heads = [
        cell
        for column in zip(*rows, strict=True)
        if all(map(NUMBER.fullmatch, column[count:]))
        for cell in column[:count]
        if cell
    ]
    named = all(_WORD.search(cell) and not _MISSING.fullmatch(cell) for cell in heads)
    return count if heads and named and header.cells not in rows[:count] else 0
