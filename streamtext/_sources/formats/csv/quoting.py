"""Whether quotes enclose a file's fields, and what to say of records that suggest otherwise."""

import re

from ...._base.errors import Fault
from ...text.dialects import NO_ESCAPE, NO_QUOTE, AnyDialect

QUOTES_AS_TEXT = "If quotes are ordinary text, pass quoting=False."
NAME_ESCAPE = 'If a backslash escapes the next character, pass escapechar="\\\\".'
NAME_QUOTE = """If single quotes enclose fields, pass quotechar="'"."""

UNCLOSED_QUOTE = Fault("a quote is never closed.", QUOTES_AS_TEXT)
MERGED = Fault(
    "quotes join lines that could each be a record.",
    f"{QUOTES_AS_TEXT} If they enclose fields, pass quoting=True.",
)
AFTER_QUOTE = Fault(
    "a field goes on after its closing quote.",
    f"{QUOTES_AS_TEXT} To drop them, pass quoting=True.",
)
ESCAPED_QUOTES = (
    "has a backslash before a quote that does not end its field.",
    f"{NAME_ESCAPE} If not, pass quoting=True to go on without this warning.",
)

_QUOTED_CELL = re.compile(rb'"(?<![^\t\r\n]")[^"]*(?:""[^"]*)*"(?![^\t\r\n])')
_ALL_QUOTED = re.compile(rb'"[^"\t\r\n]*"(\t"[^"\t\r\n]*")+[\r\n]')


def quotes_cells(file: str, text: bytes, whole: bool, is_tsv: bool, escape: int) -> bool:
    """Whether a file with tabs was saved by the rules of CSV, as spreadsheets save them."""
    cells = _quoted_cells(_unescaped(text, escape), whole)
    if cells is None:
        return False
    return bool(_ALL_QUOTED.match(text) if is_tsv else cells or ".csv" in file.lower())


def doubt_of_quoting(records: bytes, dialect: AnyDialect) -> tuple[str, str] | None:
    """Why these records, with tabs, may not follow their file's quoting, and the remedy."""
    quoting, records = dialect.quote != NO_QUOTE, _unescaped(records, dialect.escape)
    cells = _quoted_cells(records, whole=True) if quoting or b'""' in records else []
    if quoting and cells is None:
        return (
            "began with quoted fields, but has quotes that look like text.",
            "Pass quoting=False to keep all its quotes, or quoting=True to go on without this"
            " warning.",
        )
    if not quoting and any(b'""' in cell[1:-1] for cell in cells or ()):
        return (
            "seems to quote its fields, but in TSV a quote is text.",
            "Pass quoting=True to remove them, or quoting=False to keep them without this warning.",
        )
    return None


def joins_records(record: bytes, separator: bytes, width: int) -> bool:
    """Whether the first and last of a record's lines would be whole records, were quotes text."""
    lines = [line for line in record.splitlines() if line.strip()]
    if len(lines) < 2 or any(lines[i].count(separator) != width - 1 for i in (0, -1)):
        return False
    cell = rb'"[^"]*(?:""[^"]*)*"'  # only a writer would quote every field
    return not re.fullmatch(rb"%b(?:%b%b)+\s*" % (cell, re.escape(separator), cell), record)


def has_text_after_quote(record: bytes, dialect: AnyDialect) -> bool:
    separator = re.escape(dialect.separator)
    field = rb'(?:"[^"]*(?:""[^"]*)*"|(?!")(?:(?!%b).)*)' % separator
    fields = rb"%b(?:%b%b)*[\r\n]*" % (field, separator, field)
    return not re.fullmatch(fields, _unescaped(record, dialect.escape))


def other_signs(record: bytes, dialect: AnyDialect, width: int) -> str | None:
    """The remedy for a record of the wrong width, if it looks written in another dialect."""
    cells = [cell.strip() for cell in record.split(dialect.separator)]
    if dialect.escape == NO_ESCAPE:
        escaped = record.count(b"\\" + dialect.separator)
        if escapes_quotes(record, dialect) or (escaped and len(cells) - escaped == width):
            return NAME_ESCAPE
    if dialect.quote == NO_QUOTE:
        if any(cell.startswith(b'"') or cell.endswith(b'"') for cell in cells):
            return "If quotes enclose fields, pass quoting=True."
    elif len(cells) == width and any(cell.count(dialect.quote) == 1 == len(cell) for cell in cells):
        return QUOTES_AS_TEXT
    opens, closes = (any(cell[i:][:1] == b"'" for cell in cells) for i in (0, -1))
    if dialect.quote != ord("'") and opens and (closes or len(cells) < width):
        return NAME_QUOTE
    return None


def escapes_quotes(record: bytes, dialect: AnyDialect) -> bool:
    unheeded = dialect.escape == NO_ESCAPE and dialect.quote != NO_QUOTE
    return unheeded and b"\\%c" % dialect.quote in record


def _unescaped(text: bytes, escape: int) -> bytes:
    """With a doubled quote for each escaped one, and a letter for any other escaped character."""
    if escape == NO_ESCAPE:
        return text
    pair = b"(?s)" + re.escape(bytes([escape])) + b"(.)"
    return re.sub(pair, lambda found: b'""' if found[1] == b'"' else b"x", text)


def _quoted_cells(text: bytes, whole: bool) -> list[bytes] | None:
    """The quoted cells among tabs, or None if a quote stands where no CSV writer would put one."""
    rest = _QUOTED_CELL.sub(b"", text)
    stray = rest.find(b'"')
    cut_short = not whole and rest[stray - 1 : stray] in b"\t\r\n" and b"\t" not in rest[stray:]
    return _QUOTED_CELL.findall(text) if stray < 0 or cut_short else None
