"""What `csv` and pandas write reads back with no options, or is one of the stated ambiguities."""

import csv
import io
import random

import pandas as pd
import pytest

import streamtext as st
from streamtext._sources.formats.csv.quoting import Quotes

pytestmark = pytest.mark.filterwarnings("error::streamtext.DataWarning")

TABLES = 120
PARTS = [*'""\',,;|\t\n\n\\ #', "\r\n", "word", "word", "two words", "é", "7", "NA"]
QUOTINGS = [csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]
NAMES = [(",", "a.csv"), (";", "a.csv"), ("\t", "a.tsv"), ("\t", "a.csv"), ("\t", "a.txt")]


def table(rng):
    header = ["text", "label", "note"][: rng.randint(1, 3)]
    rows = [
        ["".join(rng.choices(PARTS, k=rng.randint(0, 4))) for _ in header]
        for _ in range(rng.randint(1, 8))
    ]
    # A row with nothing in it is passed over, as spreadsheets save their empty rows so.
    rows = [row for row in rows if "".join(row).strip(" ") or row == [""]]
    if rng.random() < 0.3:
        return ["id", *header], [[number, *row] for number, row in enumerate(rows)]
    return header, rows


def written(rng, delimiter):
    """The text of a file, and its header and rows."""
    header, rows = table(rng)
    style = {"quoting": rng.choice(QUOTINGS), "lineterminator": rng.choice(["\n", "\r\n"])}
    file = io.StringIO(newline="")
    writer = rng.choice(["csv", "pandas", "pandas with its index"])
    if writer == "csv":
        csv.writer(file, delimiter=delimiter, **style).writerows([header, *rows])
    else:
        frame = pd.DataFrame(rows, columns=header)
        frame.to_csv(file, sep=delimiter, index=writer != "pandas", **style)
    if writer == "pandas with its index":
        header = ["column_1", *header]
        rows = [[number, *row] for number, row in enumerate(rows)]
    return file.getvalue(), header, rows


def is_ambiguous(error, delimiter, header):
    if len(header) == 1 and delimiter != ",":  # nothing shows its delimiter
        return "delimiter=" in error.remedy or "quoting=" in error.remedy
    if len(header) == 1 and "below a title" in error.cause:
        return True
    return "quotes join lines" in error.cause or "looks like more of it" in error.cause


@pytest.mark.thorough
@pytest.mark.parametrize(("delimiter", "name"), NAMES)
def test_awkward_tables_read_back(tmp_path, delimiter, name):
    rng = random.Random(f"{delimiter}{name}")
    path = tmp_path / name
    refused = 0
    for _ in range(TABLES):
        text, header, rows = written(rng, delimiter)
        path.write_bytes(text.encode())
        expected = [dict(zip(header, map(str, row), strict=True)) for row in rows]
        try:
            found = list(st.read_csv(path, window_size=rng.choice([4096, 1 << 20])))
        except st.DataError as error:
            if not is_ambiguous(error, delimiter, header):
                pytest.fail(f"{text!r}: {error}")
            refused += 1
            found = list(st.read_csv(path, delimiter=delimiter, quoting=True, skip_lines=0))
        assert found == expected, text
    assert refused < TABLES / 6


def test_no_public_table_is_refused(shared):
    paths = [path for path in (shared / "data").rglob("*.csv*") if path.parent.name != "ag_news"]
    assert len(paths) > 10
    for path in paths:  # AG News has no header, and a test of its own
        assert sum(len(batch) for batch in st.read_csv(path).batch(1 << 16)), path


def test_an_earlier_cache_does_not_keep_the_quotes(tmp_path, monkeypatch):
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"say ""hi"""\n')

    def texts():
        return [row["text"] for row in st.read_csv(tmp_path / "a.tsv").cache(tmp_path / "cache")]

    with monkeypatch.context() as earlier:
        earlier.setattr("streamtext._stored.caches.REVISION", 0)
        earlier.setattr(
            "streamtext._sources.formats.csv.table.quotes_among_tabs", lambda *_: Quotes.TEXT
        )
        assert texts() == ['"say ""hi"""']
    assert texts() == ['say "hi"']
