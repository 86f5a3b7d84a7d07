"""What to say of first rows that can be read in another way. Nothing here changes a row."""

import re
from collections import Counter

from ...._base.errors import listed
from .quoting import NAME_QUOTE
from .rows import EVEN, NUMBER, FirstRows

Doubt = tuple[str, str]  # what the file has, and the remedy

_FEWEST_NUMBERS = 3
_SENTENCE = re.compile(r"(?s).*[.!?\u2026\u3002\uff01\uff1f\u061f\u0964]")
_WORD = re.compile(r"[^\W\d_]")
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none|nil|-?inf(inity)?|unknown|missing")


def doubts_of(table: FirstRows, line: int) -> list[Doubt]:
    """`line` is that of the table's first row."""
    hints, header, doubts = table.hints, table.rows[table.top], []
    if hints.quoting is None and _has_single_quotes(table):
        quoting = table.dialect.quote == ord('"')
        keep = f"To keep them without this warning, pass quoting={quoting}."
        doubts.append(("has fields in single quotes.", f"{NAME_QUOTE} {keep}"))
    if hints.names or hints.skip_lines is not None:
        return doubts
    if not header.has(hints.expected) and _heads_sentences_with_sentences(table):
        cause = f"starts with a row ({listed(header.cells, 4)}) that could be a header or a record."
        remedy = f"If it is a record, pass names=. If it is the header, pass skip_lines={line - 1}."
        doubts.append((cause, remedy))
    if not hints.typed and (count := _further_headers(table)):  # else they are bad records
        last, second = table.rows[table.top + count], table.rows[table.top + 1]
        above = table.rows[table.top : table.top + count + 1]
        lines = line - 1 + sum(len(row.written.splitlines()) for row in above)
        if not (second.after_blank or last.after_blank):
            cause = f"has a row ({listed(second.cells, 4)}) that looks like more of its header."
            remedy = (
                f"If so, pass names= and skip_lines={lines}. If it is a record, pass"
                f" skip_lines={line - 1}."
            )
            doubts.append((cause, remedy))
    return doubts


def misfit_remedy(table: FirstRows, line: int) -> str:
    """If most of the first records have the wrong width, the fault is hardly theirs."""
    header, names = table.rows[table.top], table.hints.names
    width = len(names or table.header_in_full)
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
    cells, alike = table.rows[table.top].cells, 0
    if any(cell.isidentifier() for cell in cells):
        return False
    for index, cell in enumerate(cells):
        below = table.column(index, table.top) if _SENTENCE.fullmatch(cell) else []
        alike += sum(bool(_SENTENCE.fullmatch(each)) for each in below) >= EVEN * len(below) > 0
    return alike >= min(len(cells), 2)


def _further_headers(table: FirstRows) -> int:
    """How many rows below the header have no number, but a word atop each column of numbers."""
    header, *below = table.rows[table.top :]
    rows = [row.cells for row in below if len(row.cells) == len(header.cells)]
    count = next((i for i, cells in enumerate(rows) if any(map(NUMBER.fullmatch, cells))), 0)
    if not 0 < count <= 2 or len(rows) < max(count + _FEWEST_NUMBERS, len(below)):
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
