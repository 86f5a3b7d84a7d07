"""Holding the text formats to Python's own readers, on any bytes and at any block size.

The property tests and `fuzz_records` share these checks.
"""

import codecs
import csv
import json
import re
from itertools import accumulate, zip_longest

from streamtext._base.errors import DataError
from streamtext._sources.formats.csv.source import CsvSource
from streamtext._sources.formats.jsonl.array import JsonSource
from streamtext._sources.formats.jsonl.source import JsonlSource
from streamtext._sources.formats.lines import LineSource
from streamtext._sources.formats.parallel import ParallelSource
from streamtext._sources.storage import File, Store

OPTIONS = {
    "encoding": "utf-8",
    "max_record_size": 1 << 20,
    "storage_options": None,
    "on_error": "skip",
    "window_size": 1 << 20,
}
MAX_DEPTH = 5


class Bytes(Store):
    """One file, held in memory."""

    local = True

    def __init__(self, data):
        super().__init__("file")
        self.data, self.fetched = data, 0

    def list(self):
        return [File("file", len(self.data), "1", "file", self)]

    def read(self, file, start, stop):
        self.fetched += stop - start
        return self.data[start:stop]


def read_blocks(source, block_size):
    """Every row and every bad record's cause, each by its position."""
    rows, problems = [], []
    for run in range(len(source.runs(block_size))):
        for block in source.read(run, block_size):
            records = block.decode()
            records.rows.validate(full=True)
            rows += zip(records.positions.tolist(), records.rows.to_pylist(), strict=True)
            problems += [(each.position, str(each.fault)) for each in records.problems]
    for found in (rows, problems):
        assert [at for at, _ in found] == sorted(dict(found)), "out of order, or read twice"
    return dict(rows), dict(problems)


def lines_of(data):
    """Each line with its offset. For bytes, `splitlines` knows only LF, CRLF and CR."""
    lines = data.splitlines(keepends=True)
    return zip(accumulate(map(len, lines), initial=0), lines, strict=False)


def decoded(data):
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def csv_source(data, cuts, **options):
    """`cuts` is "exact", "inferred" or "sequential"."""
    unset = dict.fromkeys(["names", "columns", "types", "delimiter", "quoting", "skip_lines"])
    source = CsvSource(Bytes(data), sequential=cuts == "sequential", **unset | OPTIONS | options)
    source.local = cuts != "inferred"
    return source


def check_csv(
    body, block_size, cuts, delimiter=",", quoting=True, spaced=False, store=bytes, **signs
):
    """`signs` are `quotechar` and `escapechar`."""
    gap = (delimiter + " " * spaced).encode()
    header = b"a" + gap + b"b\n"
    data = header + b"1" + gap + b"x\n" + body
    dialect = {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        "skipinitialspace": spaced,
        **signs,
    }
    records = list(_csv_records(data, dialect))[1:]
    source = csv_source(
        store(data), cuts, delimiter=delimiter, quoting=quoting, skip_lines=0, **signs
    )
    try:
        rows, problems = read_blocks(source, block_size)
    except DataError as error:
        excused = any(
            signs.get("quotechar", '"') in text
            and (len(text) > block_size or not _is_strict(text, dialect))
            for _, text, _ in records
        )
        if cuts == "inferred" and "sequential=True" in str(error) and excused:
            return
        raise
    for at, text, cells in records:
        if not text.strip(f" \r\n{delimiter}"):
            continue
        cells = [decoded(cell.encode("latin-1")) for cell in cells]
        still_open = len(list(_csv_records(text.encode("latin-1") + b"\nx", dialect))) == 1
        if "never closed" in problems.get(at, ""):
            assert not _is_strict(text, dialect)
            del problems[at]
        elif len(cells) != 2 or decoded(text.encode("latin-1")) is None:
            del problems[at]
        else:
            assert not still_open
            assert rows.pop(at) == dict(zip("ab", cells, strict=True))
    assert (rows, problems) == ({}, {})


def check_long_delimiter(body, block_size, delimiter, **options):
    """Python's csv has no such delimiter, so one character stands in for it there."""
    data = f"a{delimiter}b\n1{delimiter}x\n".encode() + body
    plain = data.replace(delimiter.encode(), b"\x1f")
    check_csv(plain.split(b"\n", 2)[2], block_size, "exact", "\x1f", **options)
    options = {"quoting": True, "skip_lines": 0} | options
    rows, problems = read_blocks(
        csv_source(data, "exact", delimiter=delimiter, **options), block_size
    )
    expected, bad = read_blocks(csv_source(plain, "exact", delimiter="\x1f", **options), len(plain))
    assert list(rows.values()) == [
        {name: cell.replace("\x1f", delimiter) for name, cell in row.items()}
        for row in expected.values()
    ]
    assert len(problems) == len(bad)


def _csv_records(data, dialect):
    """Each record's offset, text and cells, with a character for each byte."""
    lines = [line.decode("latin-1") for line in data.splitlines(keepends=True)]
    reader, first, at = csv.reader(lines, **dialect), 0, 0
    for cells in reader:
        text = "".join(lines[first : reader.line_num])
        yield at, text, cells
        first, at = reader.line_num, at + len(text)


def _is_strict(text, dialect):
    try:
        list(csv.reader(re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text), strict=True, **dialect))
    except csv.Error:
        return False
    return True


def check_text(body, block_size, keep_blank=False, store=bytes):
    data = b"first\n" + body
    source = LineSource(Bytes(store(data)), columns=None, keep_blank=keep_blank, **OPTIONS)
    rows, problems = read_blocks(source, block_size)
    texts = [decoded(_bare(line)) for _, line in lines_of(data)]
    kept = [text for text in texts if text is not None and (keep_blank or text.strip(" \t"))]
    assert [row["text"] for row in rows.values()] == kept
    assert len(problems) == texts.count(None)


def _bare(line):
    return line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")


def check_parallel(left, right, block_size, store=bytes):
    sides = {"left": b"first\n" + left, "right": b"first\n" + right}
    paths = {name: Bytes(store(data)) for name, data in sides.items()}
    lines = [[*map(_bare, re.findall(rb"[^\n]*\n|[^\n]+", data))] for data in sides.values()]
    pairs = [pair for pair in zip_longest(*lines) if b"".join(filter(None, pair)).strip(b" \t")]
    uneven = any(None in pair for pair in pairs)
    try:
        rows, problems = read_blocks(ParallelSource(paths, columns=None, **OPTIONS), block_size)
    except DataError as error:
        if uneven and all(f"has {len(each):,}" in str(error) for each in lines):
            return
        raise
    assert not uneven
    texts = [tuple(map(decoded, pair)) for pair in pairs]
    assert [tuple(row.values()) for row in rows.values()] == [t for t in texts if None not in t]
    assert len(rows) + len(problems) == len(pairs)


def check_jsonl(body, block_size, as_text=True, store=bytes):
    """Fields "a" and "b.c": as text, so that any value will do, or as they are."""
    data = b'{"a": null, "b": {"c": null}}\n' + body
    records = {at: _json(_bare(line)) for at, line in lines_of(data) if _bare(line).strip(b" \t")}
    if any(key.strip().casefold() == "b.c" for each in records.values() for key in each or ()):
        return  # such a key is taken in place of the path
    names = ["a", "b.c"]
    types = dict.fromkeys(names, str) if as_text else None
    options = {"columns": names, "types": types, "max_depth": MAX_DEPTH}
    rows, problems = read_blocks(JsonlSource(Bytes(store(data)), **options, **OPTIONS), block_size)
    for at, record in records.items():
        if record is None:
            del problems[at]
            continue
        inner = record.get("b")
        values = [record.get("a"), inner.get("c") if isinstance(inner, dict) else None]
        texts = [each for each in values if isinstance(each, str) or not as_text]
        if _has_half_a_pair(texts):
            del problems[at]
        else:
            for value, found in zip(values, rows.pop(at).values(), strict=True):
                if as_text and not isinstance(value, str | None):
                    found = json.loads(found)
                assert repr(found) == repr(value)
    assert (rows, problems) == ({}, {})


def check_json(text, block_size, field=None, store=bytes):
    """`text` is an array of objects with the field "a", or an object that holds one."""
    options = {"columns": ["a"], "types": None, "max_depth": 128, **OPTIONS}
    source = JsonSource(Bytes(store(text.encode())), field=field, **options)
    items = json.loads(text) if field is None else json.loads(text)[field]
    rows, problems = read_blocks(source, block_size)
    assert repr(list(rows.values())) == repr([{"a": item.get("a")} for item in items])
    assert not problems


def _has_half_a_pair(value):
    return re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False))


def _json(line):
    """The object on the line, or None if the line is bad."""
    try:
        record = json.loads(line.decode())
        as_lists = json.loads(line.decode(), object_pairs_hook=lambda pairs: [v for _, v in pairs])
    except (ValueError, RecursionError):
        return None
    level = [as_lists]
    for _ in range(MAX_DEPTH):
        level = [item for each in level if isinstance(each, list) for item in each]
    too_deep = any(isinstance(each, list) for each in level)
    return record if isinstance(record, dict) and not too_deep else None
