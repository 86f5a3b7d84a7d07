"""Telling quickly that a small file has its neighbour's layout. `find_table` takes far longer."""

import csv
import io
import re
from itertools import islice
from typing import Any

from ...._base.names import Spellings
from ...text.dialects import NO_QUOTE
from .rows import MOST_ROWS, NUMBER, Hints
from .table import DELIMITERS, TSV_NAME, CsvLayout

# Of a web page, or of the line that names the delimiter.
_ODD_START = re.compile(rb'(?i)\s*<|"?sep=')
_CLOSING_QUOTE = re.compile(rb"'\s*(?![\w\s])")


def is_surely_like(file: str, data: bytes, layout: CsvLayout, head: bytes, hints: Hints) -> bool:
    """It holds for a file that starts with `head`, if all its records then prove sound."""
    separator, names = layout.dialect.separator, layout.names or ()
    if hints.skip_lines or hints.quotechar or layout.dialect.spaced or _ODD_START.match(data):
        return False
    is_tsv = hints.delimiter == "\t" or bool(TSV_NAME.search(file))
    if not hints.delimiter:
        rivals = DELIMITERS.encode().replace(separator, b"")
        reach = head if head and len(names) > 1 else data
        if separator != (b"\t" if is_tsv else b",") or any(each in reach for each in rivals):
            return False
    if hints.quoting is None:
        as_text = is_tsv and layout.dialect.quote == NO_QUOTE and b'"' not in data
        if separator == b"\t" and not as_text:
            return False
        if b"'" in data and (b"'\t" in data or _CLOSING_QUOTE.search(data)):
            return False
    if "" in names:
        return False
    if hints.names and (head or len(names) == 1):
        return not head
    quoting: Any = csv.QUOTE_NONE if layout.dialect.quote == NO_QUOTE else csv.QUOTE_MINIMAL
    lines = io.StringIO(data.decode(errors="replace"), newline="")
    read = islice(csv.reader(lines, delimiter=separator.decode(), quoting=quoting), MOST_ROWS)
    rows = [[cell.strip() for cell in row] for row in read]
    if not rows or not all(map(any, rows)):  # a blank row could set titles apart
        return False
    if hints.names:  # the first row must not be a header, in any spelling
        return not Spellings(rows[0]).of(names[0])
    header, *below = rows
    if header != list(names) or separator + b" " in head or not all(map(str.isidentifier, header)):
        return False
    # Below the header, no row may look like it or like more of it.
    numbered = [any(map(NUMBER.fullmatch, row)) for row in below[:3]]
    ends = not any(numbered) or numbered[0]
    return ends and all(map(set(header).isdisjoint, below))
