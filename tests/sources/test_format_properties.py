"""Each text format and codec, cut at any block size, against Python's own readers."""

import csv
import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as s

from streamtext._sources.text.streams import TextStream
from tests import records
from tests.archives import CODECS

block_sizes = s.integers(1, 200)
stores = s.sampled_from([bytes] * 3 + [*CODECS.values()])

FILLER = "words long enough to fill a vector of sixty-four bytes, and then some"
LINE_PARTS = ["\n", "\n", "\r\n", "\r", " ", "\t", "a", "é", "\u2028", "\x85", "\x1c", "\ufeff"]
CSV_PARTS = [*'"",,;\t\n\n\r a', "\r\n", '""', ',"', '"\n', "1,x\n", "é", FILLER]
JSON_PARTS = [
    *'{}[],:"\\ \n-01.eE+',
    *['{"a":', '"b":{"c":', "}\n", '"x"', "null", "true", "false", "NaN", "Infinity", "\r\n"],
    *["\\u00e9", "\\ud83d", "\\ude00", "\\n", "\\u12", "\t", f'"{FILLER}"'],
]


def soup(parts):
    """Bytes that are mostly made of a format's own signs."""
    pieces = s.sampled_from([*(part.encode() for part in parts), b"\xff"])
    return s.lists(pieces, max_size=40).map(b"".join)


def texts(parts):
    return s.lists(s.sampled_from(parts), max_size=6).map("".join)


@s.composite
def written_csv(draw):
    file = io.StringIO(newline="")
    quoting = draw(s.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(file, quoting=quoting).writerows(
        draw(s.lists(s.tuples(texts(CSV_PARTS), texts(CSV_PARTS)), max_size=12))
    )
    return file.getvalue().encode()


@pytest.mark.parametrize("cuts", ["exact", "inferred", "sequential"])
@given(body=written_csv() | soup(CSV_PARTS), block_size=block_sizes, spaced=s.booleans())
def test_csv(body, block_size, cuts, spaced):
    records.check_csv(body, block_size, cuts, spaced=spaced)


@pytest.mark.parametrize("cuts", ["exact", "inferred"])
@given(body=written_csv() | soup(CSV_PARTS), block_size=s.integers(1500, 4000))
def test_csv_in_blocks_whose_margins_hold_whole_records(body, block_size, cuts):
    records.check_csv((body + b"\n") * (9000 // (len(body) + 20)), block_size, cuts)


@given(soup(CSV_PARTS), block_sizes, s.sampled_from("\t;,"), s.booleans(), stores)
def test_csv_dialects_and_codecs(body, block_size, delimiter, quoting, store):
    records.check_csv(body, block_size, "exact", delimiter, quoting, store=store)


@pytest.mark.parametrize("cuts", ["exact", "inferred", "sequential"])
@given(body=written_csv() | soup(CSV_PARTS), block_size=block_sizes)
def test_csv_in_single_quotes(body, block_size, cuts):
    body = body.replace(b'"', b"'").replace(b";", b'"')
    records.check_csv(body, block_size, cuts, quotechar="'")


@given(soup([*CSV_PARTS, *"\\\\", '\\"']), block_sizes, s.booleans(), s.booleans(), stores)
def test_csv_with_escapes(body, block_size, quoting, spaced, store):
    body += b"x\n"  # Python adds a line end to an escape that ends the file
    records.check_csv(body, block_size, "exact", ",", quoting, spaced, store, escapechar="\\")


@given(soup(CSV_PARTS), block_sizes, s.sampled_from(["::", ":;:", "<SEP>", "§"]), s.booleans())
def test_csv_with_long_delimiters(body, block_size, delimiter, quoting):
    body = body.replace(b",", delimiter.encode()).replace(b"\t", b":")
    records.check_long_delimiter(body, block_size, delimiter, quoting=quoting)


@given(soup([*LINE_PARTS, FILLER]), block_sizes, s.booleans(), stores)
def test_text(body, block_size, keep_blank, store):
    records.check_text(body, block_size, keep_blank, store)


line = texts([*LINE_PARTS[3:], FILLER])
aligned = s.lists(s.tuples(line, line), max_size=12).map(
    lambda pairs: ["".join(f"{pair[side]}\n" for pair in pairs).encode() for side in (0, 1)]
)


@given(aligned | s.tuples(soup(LINE_PARTS), soup(LINE_PARTS)), block_sizes, stores)
def test_parallel(sides, block_size, store):
    records.check_parallel(*sides, block_size, store)


scalars = s.none() | s.booleans() | s.integers() | s.floats() | s.text() | texts(JSON_PARTS)
values = s.recursive(
    scalars,
    lambda inner: s.lists(inner, max_size=3) | s.dictionaries(s.sampled_from("abcé"), inner),
    max_leaves=5,
)
objects = s.fixed_dictionaries(
    {}, optional={"z": values, "a": values, "b": s.fixed_dictionaries({"c": values})}
)


@s.composite
def json_lines(draw):
    """Sound lines, some of them damaged at one place."""
    lines = []
    for record in draw(s.lists(objects, max_size=5)):
        text = json.dumps(record, ensure_ascii=draw(s.booleans()))
        if draw(s.integers(0, 2)) == 2:
            at, cut = draw(s.integers(0, len(text))), draw(s.integers(0, 1))
            text = text[:at] + draw(s.sampled_from(["", *JSON_PARTS])) + text[at + cut :]
        lines.append(text)
    return "\n".join(lines).encode()


@pytest.mark.parametrize("as_text", [True, False])
@given(body=json_lines() | soup(JSON_PARTS), block_size=block_sizes, store=stores)
def test_jsonl(body, block_size, as_text, store):
    records.check_jsonl(body, block_size, as_text, store)


@given(
    items=s.lists(s.fixed_dictionaries({"a": values}, optional={"data": values}), max_size=6),
    others=s.none() | s.tuples(values, values),
    indent=s.sampled_from([None, 0, 2, "\r\t"]),
    escapes=s.booleans(),
    sizes=s.tuples(block_sizes, block_sizes),
    store=stores,
)
def test_json(items, others, indent, escapes, sizes, store):
    whole = others and {'"data":': others[0], "inner": {"data": [1]}, "data": items, "z": others[1]}
    text = json.dumps(whole or items, indent=indent, ensure_ascii=escapes)
    read = TextStream.read

    def read_a_little(stream, size):
        held = vars(stream).get("held") or read(stream, size)
        stream.held = held[sizes[0] :]
        return held[: sizes[0]]

    with mock.patch.object(TextStream, "read", read_a_little):
        records.check_json(text, sizes[1], whole and "data", store)
