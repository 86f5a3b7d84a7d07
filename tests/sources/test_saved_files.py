"""However a file was saved, it gives the rows of the clean one or says what to pass."""

import csv
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from streamtext._api.readers.choosing import read_any
from tests.archives import CODECS

TEXTS = ['A café, with "quotes" in it', "plain words", "NA", "über; unter", "007", "the end"]
ROWS = [{"label": number % 3, "text": text} for number, text in enumerate(TEXTS)]


def table(header=("label", "text"), label="{}", above=(), end=(), **dialect):
    file = io.StringIO()
    body = [[label.format(row["label"]), row["text"], *end] for row in ROWS]
    csv.writer(file, lineterminator="\n", **dialect).writerows([*above, [*header, *end], *body])
    return file.getvalue()


def tsv(**changes):
    return table(delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None, **changes)


def jsonl(header=("label", "text"), label="{}"):
    rows = ([label.format(row["label"]), row["text"]] for row in ROWS)
    text = "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    return text.replace("\\u00e9", "é")


CLEAN = {"csv": table(), "tsv": tsv(), "jsonl": jsonl(), "txt": "\n".join([*TEXTS, ""])}
SAVINGS = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n\n  \n")).encode(),
    "compressed UTF-16": lambda text: CODECS["gzip"](text.encode("utf-16")),
}


def assert_clean(path, data, **options):
    path.write_bytes(data)
    if options.get("format") == "text":
        assert [row["text"] for row in read_any(path, window_size=1024, **options)] == TEXTS
        return
    chosen = {"columns": ["label", "text"], "types": {"label": int}}
    assert list(read_any(path, window_size=1024, **chosen, **options)) == ROWS
    # With no names to go by, the same table must be found.
    rows = [list(row.values()) for row in read_any(path, **options)]
    assert [(float(label), text) for label, text in rows] == [(*row.values(),) for row in ROWS]


def options_for(suffix):
    return {"format": "text"} if suffix == "txt" else {}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("suffix", CLEAN)
def test_encodings_and_line_ends(tmp_path, suffix, saving):
    assert_clean(tmp_path / f"a.{suffix}", SAVINGS[saving](CLEAN[suffix]), **options_for(suffix))


@pytest.mark.parametrize(
    "change",
    [{"header": (" Label", "TEXT ")}, {"label": " {}"}, {"label": "{}.0"}, {"label": "{:.1e}"}],
    ids=str,
)
@pytest.mark.parametrize(("suffix", "write"), [("csv", table), ("tsv", tsv), ("jsonl", jsonl)])
def test_names_and_labels_as_typed(tmp_path, suffix, write, change):
    assert_clean(tmp_path / f"a.{suffix}", write(**change).encode())


@pytest.mark.parametrize(
    "change",
    [
        {"above": [["Reviews"]]},
        {"above": [["Reviews, spring; 2024", ""], ["", ""]]},
        {"above": [["Report"], ["Exported by", "the shop"], ["Rows", "6"], []]},
        {"end": ["", ""]},
    ],
    ids=str,
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_title_rows_and_empty_columns(tmp_path, delimiter, change):
    assert_clean(tmp_path / "a.csv", table(delimiter=delimiter, **change).encode())
    if delimiter == "\t":
        assert_clean(tmp_path / "a.tsv", tsv(**change).encode())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", table(delimiter=";").encode()),
        ("a.csv", table(delimiter="|").encode()),
        ("a.txt", table(delimiter="\t").encode("utf-16")),
        ("a.csv", ("sep=:\r\n" + table(delimiter=":")).encode("utf-8-sig")),
        ("a.tsv", ("sep=\t\n" + tsv()).encode()),
        ("a.tsv", table().encode()),
        ("a.csv", table(quoting=csv.QUOTE_ALL).encode()),
        ("a.TSV", table(delimiter="\t", quoting=csv.QUOTE_ALL).encode()),
        ("a.csv", table(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", ").encode()),
        ("a.csv", (table() + ",\n,\n").encode()),
    ],
    ids=range(10),
)
def test_delimiters_and_quoting(tmp_path, name, data):
    assert_clean(tmp_path / name, data)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("cp1252", r'line \d: .*encoding="cp1252"'), ("utf-16-le", 'encoding="utf-16-le"')],
)
@pytest.mark.parametrize("suffix", CLEAN)
def test_an_unmarked_encoding_names_the_option(tmp_path, suffix, encoding, message):
    path, data, options = tmp_path / f"a.{suffix}", CLEAN[suffix].encode(encoding), {}
    options = options_for(suffix)
    with pytest.raises(st.DataError, match=rf"a\.{suffix}.*{message}"):
        assert_clean(path, data, **options)
    assert_clean(path, data, encoding=encoding, **options)


def test_other_kinds_of_file_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n")
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.write(tmp_path / "a.csv")
    with tarfile.open(tmp_path / "tar", "w:gz") as archive:
        archive.add(tmp_path / "a.csv")
    pq.write_table(pa.table({"a": [1]}), tmp_path / "Parquet")
    (tmp_path / "Git LFS").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name in ("zip", "tar", "Parquet", "Git LFS"):
        with pytest.raises(st.DataError, match=f"{name} is (a )?{name}"):
            list(st.read_text(tmp_path / name))


@pytest.mark.parametrize("compress", [bytes, CODECS["zstd"]], ids=["plain", "zstd"])
@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("a", CLEAN["csv"], "csv"),
        ("a.txt", CLEAN["tsv"], "csv"),
        ("a.txt", CLEAN["jsonl"], "jsonl"),
        ("a.json.gz", CLEAN["jsonl"], "jsonl"),
        ("a.csv.gz", "text\nwords\n", "csv"),
        ("a.en", CLEAN["txt"], "text"),
        ("a.txt", "Well, hello there\nYes, good day\n", "text"),
        ("a.txt", "{\\an8} a subtitle\n", "text"),
    ],
    ids=range(8),
)
def test_the_format_is_told_by_content_and_name(tmp_path, name, text, format, compress):
    (tmp_path / name).write_bytes(compress(text.encode()))
    facts = read_any(tmp_path)._recipe.branches[0].source.describe()
    assert (facts["format"], facts["codec"]) == (format, None if compress is bytes else "zstd")
    assert "text" in facts["columns"]


def test_a_readme_does_not_turn_its_neighbours_into_plain_text(tmp_path):
    (tmp_path / "README.md").write_text("# Reviews\n")
    (tmp_path / "train.jsonl").write_text(CLEAN["jsonl"], "utf-8")
    with pytest.raises(st.DataError, match=r"README\.md is plain text, but train\.jsonl .*glob"):
        read_any(tmp_path, columns="text")
    assert len(list(read_any(tmp_path, format="text"))) == 1 + len(ROWS)
