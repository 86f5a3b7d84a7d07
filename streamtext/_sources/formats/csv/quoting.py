"""Whether quotes enclose a file's fields, and what to say of records that suggest otherwise."""

import re
from enum import Enum, auto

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
ESCAPED = Fault(
    "a quote after a backslash does not end its field.",
    f"{NAME_ESCAPE} If not, pass quoting=True.",
)
LATE_QUOTES = Fault(
    "a field is quoted as a CSV writer would quote it, though none is at the start of the file.",
    f"If quotes enclose fields, pass quoting=True. {QUOTES_AS_TEXT}",
)
# Such a record is not damaged: the file may have been misread, so to skip it is no remedy.
AMBIGUOUS = (MERGED, AFTER_QUOTE, ESCAPED, LATE_QUOTES)

JUDGED_BYTES = 256 << 10

_OPENING = rb'"(?<![^\t\r\n]")'
_QUOTED_CELL = re.compile(_OPENING + rb'[^"]*(?:""[^"]*)*"(?![^\t\r\n])')
_CUT_SHORT = re.compile(_OPENING + rb'[^"]*(?:""[^"]*)*\Z')
_ALL_QUOTED = re.compile(rb'"[^"\t\r\n]*"(\t"[^"\t\r\n]*")+[\r\n]')
_ONLY_NUMBERS = re.compile(rb"(?:[\s\d.e+-]|True|False|nan|inf)*")
# On one line: an empty text, a text with doubled quotes, or the start of one with a tab or lines.
WRITERS_FIELD = re.compile(_OPENING + rb'(?:"|[^"\t\r\n]*(?:(?:""[^"\t\r\n]*)+"?)?)(?![^\t\r\n])')


class Quotes(Enum):
    """What is known of a file's quotes. Records are checked against what is only likely."""

    ENCLOSE = auto()
    LIKELY_ENCLOSE = auto()
    LIKELY_TEXT = auto()
    TEXT = auto()


def quotes_among_tabs(file: str, start: bytes, is_tsv: bool, named: bool, escape: int) -> Quotes:
    """Some programs write tabs by the rules of CSV, and others join the cells as they are."""
    text = _unescaped(start[:JUDGED_BYTES], escape)
    if not named and _ALL_QUOTED.match(text):
        return Quotes.ENCLOSE
    cells = _QUOTED_CELL.findall(text)
    rest = _QUOTED_CELL.sub(b"", text)
    if len(start) >= JUDGED_BYTES:
        rest = _CUT_SHORT.sub(b"", rest)
    if b'"' in rest:  # where no CSV writer would put one
        return Quotes.TEXT
    if any(b'""' in cell[1:-1] for cell in cells) or (cells and _ONLY_NUMBERS.fullmatch(rest)):
        return Quotes.ENCLOSE
    if not is_tsv:
        return Quotes.LIKELY_ENCLOSE if cells or ".csv" in file.lower() else Quotes.LIKELY_TEXT
    needed = [cell for cell in cells if WRITERS_FIELD.match(cell)]
    if not needed:
        return Quotes.LIKELY_TEXT
    return Quotes.TEXT if any(map(_spans_tokens, needed)) else Quotes.LIKELY_ENCLOSE


def _spans_tokens(cell: bytes) -> bool:
    """Whether both quotes are rather tokens, each in the first field of its line."""
    return bool(re.fullmatch(rb'"(?:\t\S+)+[\r\n]+(?:\S+(?:\t\S+)+[\r\n]+)+"', cell))


def joins_records(record: bytes, separator: bytes, width: int) -> bool:
    """Whether a record's lines would be whole records, were quotes text."""
    lines = [line.split(separator) for line in record.splitlines() if line.strip()]
    if separator == b"\t" or len(separator) > 1:  # text seldom has these, but to indent a line
        whole = len(lines) > 1 and len(lines[0]) == len(lines[-1]) == width and bool(lines[-1][0])
    else:
        whole = len(lines) > 2 and all(len(cells) == width and all(cells) for cells in lines)
    cell = rb'"[^"]*(?:""[^"]*)*"'  # only a writer would quote every field
    quoted = rb"%b(?:%b%b)+\s*" % (cell, re.escape(separator), cell)
    return whole and not re.fullmatch(quoted, record)


def has_text_after_quote(record: bytes, dialect: AnyDialect) -> bool:
    separator = re.escape(dialect.separator)
    opening = b' *"' if dialect.spaced else b'"'
    field = rb'(?:%b[^"]*(?:""[^"]*)*"|(?!%b)(?:(?!%b).)*)' % (opening, opening, separator)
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
