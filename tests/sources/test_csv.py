import csv
import gzip
import json

import pytest

import streamtext as st
from tests import records
from tests.support import ids_of, make_rows, write_csv


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(st.read_csv(tmp_path / name, **options))

    return read


def test_csv_spectrum(shared, read):
    paths = sorted((shared / "data" / "csv-spectrum").glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        data = path.read_bytes()
        if path.stem.endswith("_crlf") and b"\r" not in data:  # a copy whose line ends git changed
            data = data.replace(b"\n", b"\r\n")
        for window_size in (64, 1 << 20):
            assert read(data, window_size=window_size) == expected, path.name


def test_ag_news_asks_for_names_and_then_equals_python(shared):
    path = shared / "data" / "ag_news" / "test.csv"
    with pytest.raises(st.DataError, match=r"line 1: .* looks like data.*names="):
        list(st.read_csv(path))
    with open(path, newline="", encoding="utf-8") as file:
        assert list(st.read_csv(path, names=[*"abc"])) == list(csv.DictReader(file, [*"abc"]))


def test_cells_stay_text(read):
    cells = ["NA", "null", "007", "0x1F", "true", "2024-01-02", "1" * 23, " 3 ", ""]
    rows = read("id,cell\n" + "".join(f"r{i},{cell}\n" for i, cell in enumerate(cells)))
    assert [row["cell"] for row in rows] == cells


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (
            int,
            {"3": 3, " 3": 3, "3.0": 3, "+3": 3, "-007": -7, "3e2": 300, str(2**63 - 1): 2**63 - 1},
            ["", "-", "3.5", "0x1F", "1e-1", "NA", str(2**63)],
        ),
        (float, {"1.5": 1.5, " 2 ": 2.0, "-1e3": -1000.0, ".5": 0.5}, ["", "1,5", "one"]),
        (bool, {"TRUE": True, "false": False, " 1": True, "0.0": False}, ["yes", "2"]),
    ],
)
def test_types(read, kind, good, bad):
    def cells(values, **options):
        text = "n,x\n" + "".join(f'"{value}",x\n' for value in values)
        return [row["n"] for row in read(text, types={"n": kind}, **options)]

    assert cells(good) == list(good.values())
    for value in bad:
        with pytest.raises(st.DataError, match=r'a\.csv, line 2: .* in column "n" is not'):
            cells([value])
    with pytest.warns(st.DataWarning):
        assert cells([*bad, *good], on_error="skip") == list(good.values())


def test_a_quote_is_text_in_tsv(read):
    texts = ['"Hi," she said', '"never closed', 'five feet 3"', '"whole"']
    saved = "id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))
    for name, options in [("a.tsv", {}), ("a.csv", {"delimiter": "\t"}), ("a.txt", {})]:
        assert [row["text"] for row in read(saved, name, **options)] == texts


def test_tsv_that_a_csv_writer_quoted_is_read_as_written(read):
    saved = 'id\ttext\n1\t"say ""hi"""\n'
    assert read(saved, "a.tsv")[0]["text"] == 'say "hi"'
    assert read(saved, "a.tsv", quoting=False)[0]["text"] == '"say ""hi"""'
    assert read('id\ttext\n1\t"two\nlines"\n', "a.tsv")[0]["text"] == "two\nlines"


def test_quotes_that_are_tokens_in_tsv(read):
    rows = read('a\tO\n"\tO\nb\tO\n"\tO\n', "a.tsv", names=["token", "tag"])
    assert [row["token"] for row in rows] == [*'a"b"']


@pytest.mark.parametrize(
    "saved",
    [
        "1,good film\n2,bad film\n",
        "pos,good\nneg,bad\npos,fine\npos,great\n",
        "It was a good film.,pos\nIt was bad.,neg\n",
    ],
)
def test_a_missing_header_names_both_options(read, saved):
    with pytest.raises(st.DataError, match=r"a\.csv, line 1: .*names=.*skip_lines=0"):
        read(saved)
    assert len(read(saved, names=["a", "b"])) == saved.count("\n")
    assert len(read(saved, skip_lines=0)) == saved.count("\n") - 1


def test_a_header_despite_names_is_not_read_as_a_row(read):
    saved = "Label,Text\n1,good\n"
    with pytest.raises(st.DataError, match=r"looks like a header.*skip_lines=1"):
        read(saved, names=["label", "text"])
    assert read(saved, names=["label", "text"], skip_lines=1) == [{"label": "1", "text": "good"}]


@pytest.mark.parametrize(
    ("name", "early", "late", "remedy"),
    [
        ("a.tsv", "plain", '"say ""hi"""', "quoting=True"),
        ("a.tsv", "plain", '""', "quoting=True"),
        ("a.txt", "plain", '"say ""hi"""', "quoting=True"),
        ("a.txt", '"Hi."', '"Hi," she said', "quoting=False"),
    ],
)
def test_quotes_that_belie_the_start_are_refused(read, name, early, late, remedy):
    saved = f"id\ttext\n0\t{early}\n" + f"1\t{'word ' * 20}\n" * 3000 + f"2\t{late}\n"
    for window_size in (1 << 20, 1 << 18):
        with pytest.raises(st.DataError, match=f"{name}, line 3003: .*{remedy}"):
            read(saved, name, window_size=window_size)
    with pytest.raises(st.DataError, match=remedy):
        read(saved, name, on_error="skip")
    assert read(saved, name, quoting=False)[-1]["text"] == late


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.csv", "text,\nnice film,pos\nbad film,neg\nfine,meh\n"),
        ("a.csv", "word,gloss,\r\r\nHund,dog,m\r\r\nKatze,cat,f\r\r\nPferd,horse,n\r\r\n"),
        ("a.csv", "Review Text\nso good; so cheap\ntoo big; too dear\nall in; all out\n"),
        ("a.tsv", "Full name\nSmith, Jo\nJones, Al\nBrown, Di\n"),
    ],
)
def test_a_header_is_not_taken_for_a_title_on_a_guess(read, name, saved):
    with pytest.raises(st.DataError, match=r"below a title, or a record.*skip_lines=0"):
        read(saved, name)
    assert len(read(saved, name, skip_lines=0)) == 3


def test_a_title_above_a_table_of_texts(read):
    saved = "Phrases\nde;en\nguten Tag;good day\nbis bald;see you\n"
    assert read(saved)[0] == {"de": "guten Tag", "en": "good day"}


def test_a_title_as_wide_as_the_table(read):
    saved = "Reviews, spring\nlabel,text\n1,good\n"
    assert read(saved, columns=["label", "text"]) == [{"label": "1", "text": "good"}]
    with pytest.raises(st.DataError, match=r"no such column.*skip_lines="):
        read(saved, columns="text")


def test_a_repeated_header_with_spaces_is_not_a_row(read):
    with pytest.raises(st.DataError, match="line 3: the header appears again"):
        read(" Label ;TEXT\n1;good\n" * 2)


@pytest.mark.parametrize("delimiter", ";|")
def test_a_delimiter_that_could_be_either_is_asked_for(read, delimiter):
    saved = "a;0,5\nb;1,5\nc;2,5\n".replace(";", delimiter)
    with pytest.raises(st.DataError, match="delimiter="):
        read(saved, names=["x", "y"])
    assert read(saved, names=["x", "y"], delimiter=delimiter)[0] == {"x": "a", "y": "0,5"}


@pytest.mark.parametrize(
    ("saved", "first", "count"),
    [
        ("text\none; two\nthree\nfour | five\n", {"text": "one; two"}, 3),
        ("text\nGood; very good.\nBad; it is very bad.\n", {"text": "Good; very good."}, 2),
        ("text\nred|green\nblue|grey\npink|tan\n", {"text": "red|green"}, 3),
        ("label;text\npos;so, so\nneg;no, no\n", {"label": "pos", "text": "so, so"}, 2),
        ("id,tags\n1,a|b\n2,c|d\n", {"id": "1", "tags": "a|b"}, 2),
        ("word,count\nword,5\nword,7\n", {"word": "word", "count": "5"}, 2),
        (",text\n0,good\n1,bad\n", {"column_1": "0", "text": "good"}, 2),
        (",text\n\nx,so good\ny,so bad\n", {"column_1": "x", "text": "so good"}, 2),
        (",text\r\r\nx,good\r\r\ny,bad\r\r\n", {"column_1": "x", "text": "good"}, 2),
        ("label,text\n\npos,good\nneg,bad\n", {"label": "pos", "text": "good"}, 2),
        ("a,b\nx,\ny,z\nu,v\n", {"a": "x", "b": ""}, 3),
    ],
)
def test_plain_files_are_not_taken_for_odd_ones(read, saved, first, count):
    rows = read(saved)
    assert (rows[0], len(rows)) == (first, count)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('a,b\n1,"x\ny"\n2,x,y\n', "line 4: expected 2 fields, found 3"),
        ("a,b\r\n1,x\r\n\r\n2\r\n", "line 4: expected 2 fields, found 1"),
        ("a,b\n1,x,y\n2,x,y\n", "line 2: expected 2 fields, found 3"),
        ("text\nso, so\nno, no\nah, ah\n", "line 2: expected 1 fields, found 2"),
        ('a,b\n1,x\n2,"open\n3,x\n', "line 3: a quote is never closed"),
        ('a,b\n1,"open\n2,x\n3,"closed"\n', "line 2: a quote is never closed"),
        ('a,"b\n1,x\n', "line 1: a quote is never closed"),
        ("a,b\n1,x\n\ufeffa,b\n2,y\n", "line 3: the header appears again"),
        ("a,b,\n" + "1,x,\n" * 40 + "2,y,z\n", "line 42: field 3 is filled"),
        (b"a,b\n1,x\n2,caf\xe9\n", 'line 3: byte 0xE9 .*encoding="cp1252"'),
        (b"a,caf\xe9\n1,x\n", "line 1: byte 0xE9 .*encoding="),
    ],
)
def test_bad_records_name_file_and_line(read, saved, message):
    for window_size in (128, 1 << 20):
        with pytest.raises(st.DataError, match=rf"a\.csv, {message}"):
            read(saved, window_size=window_size)


@pytest.mark.parametrize(
    ("bad", "remedy"), [("7,too,many\n", 'on_error="skip"'), ('7,"never closed\n', "quoting=False")]
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_the_message_comes_back_from_a_worker(tmp_path, bad, remedy, compress):
    saved = "id,text\n" + '1,"two\nlines"\n' * 2000 + bad + "1,x\n" * 9
    (tmp_path / "a.csv").write_bytes(compress(saved.encode()))
    loader = st.DataLoader(st.read_csv(tmp_path / "a.csv").batch(64), num_workers=1)
    with pytest.raises(st.DataError, match=rf"^a\.csv, line 4002: .*{remedy}"):
        list(loader)


def test_skip_drops_counts_and_warns(tmp_path):
    lines = [f"{i},x,y\n" if i % 100 == 7 else f"{i},x\n" for i in range(1000)]
    (tmp_path / "a.csv").write_text("id,text\n" + "".join(lines) + '1000,"open\n1001,x\n')
    pipe = st.read_csv(tmp_path / "a.csv", types={"id": int}, on_error="skip")
    loader = st.DataLoader(pipe.batch(64))
    with pytest.warns(st.DataWarning, match=r"a\.csv, line 9: expected 2 fields") as caught:
        assert ids_of(loader) == [i for i in range(1000) if i % 100 != 7]
    assert (loader.stats.rows_skipped, len(caught)) == (12, 1)


def test_inferred_cuts_read_ordinary_files_and_fetch_little_more(tmp_path):
    rows = make_rows(6000)
    for row in rows[::50]:
        row["text"] = "a table:\n" + "1,2\n" * 100
    data = write_csv(tmp_path / "a.csv", rows).read_bytes() + b'6000,five feet 3" tall\r\n'
    source = records.csv_source(data, "inferred", types={"id": int})
    found, problems = records.read_blocks(source, 1 << 16)
    assert (list(found.values())[:-1], problems) == (rows, {})
    assert source.files[0].store.fetched < 1.2 * len(data)


def test_a_table_in_a_field_longer_than_a_block_is_never_misread():
    table = "".join(f"{i},cell\n" for i in range(1000))
    data = f'id,text\n0,"{table}"\n1,end\n'.encode()
    with pytest.raises(st.DataError, match="sequential=True"):
        records.read_blocks(records.csv_source(data, "inferred"), 1024)
    for cuts in ("exact", "sequential"):
        rows, _ = records.read_blocks(records.csv_source(data, cuts), 1024)
        assert [row["text"] for row in rows.values()] == [table, "end"]


def test_an_unclosed_quote_in_a_large_file_stops_at_the_limit():
    data = b'id,text\n0,x\n1,"open\n' + b"2,y\n" * 500_000
    for cuts in ("inferred", "sequential"):
        source = records.csv_source(data, cuts, max_record_size=10_000)
        with pytest.raises(st.DataError, match=r"line 3: .* 10,000 bytes.*quote.*max_record_size"):
            records.read_blocks(source, 4096)
        assert source.files[0].store.fetched < len(data) / 4
