"""CSV that is not in the ordinary dialect gives its rows, or names the option that does."""

import csv
import gzip
import json
import warnings

import pytest

import streamtext as st
from streamtext._cli import main

pytestmark = pytest.mark.filterwarnings("error::streamtext.DataWarning")

TEXTS = ['the "eco" mode', "it's small, but bright", "two\nlines", "D:\\notes\\", "a::b", "end"]
ROWS = [{"id": str(number), "text": text} for number, text in enumerate(TEXTS)]
TAGGED = ["token", "tag"]


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return list(st.read_csv(tmp_path / name, **options))

    return read


@pytest.mark.sampled
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("signs", "style"),
    [
        ({"quotechar": "'"}, {}),
        ({"quotechar": "'"}, {"quoting": csv.QUOTE_ALL}),
        ({"escapechar": "\\"}, {"doublequote": False, "quoting": csv.QUOTE_ALL}),
        ({"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}),
        ({"quotechar": "'", "escapechar": "\\"}, {"doublequote": False}),
    ],
    ids=str,
)
def test_what_python_writes_is_read_back(tmp_path, signs, style, delimiter):
    with open(tmp_path / "a.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text"], delimiter=delimiter, **signs, **style)
        writer.writeheader()
        writer.writerows(ROWS * 50)
    assert list(st.read_csv(tmp_path / "a.csv", window_size=2048, **signs)) == ROWS * 50


@pytest.mark.parametrize("delimiter", ["::", " +++$+++ ", "\t\t", "§"])
def test_a_delimiter_of_several_bytes(read, delimiter):
    saved = 'id,text\n1,a: b\n2,"c,d"\n'.replace(",", delimiter)
    assert [row["text"] for row in read(saved, delimiter=delimiter)] == ["a: b", f"c{delimiter}d"]
    saved = f'id{delimiter}text\n1{delimiter}"Cats" (1998)\n'
    with pytest.raises(st.DataError, match=r"line 2: .*quoting=False"):
        read(saved, delimiter=delimiter)
    assert read(saved, delimiter=delimiter, quoting=False)[0]["text"] == '"Cats" (1998)'


@pytest.mark.parametrize("pattern", [r"\t", r"\s+"])
def test_a_delimiter_is_no_pattern(read, pattern):
    with pytest.raises(st.DataError, match="not a pattern"):
        read("id\ttext\n1\tgood\n", delimiter=pattern)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ""},
        {"delimiter": ":\n"},
        {"delimiter": "'", "quotechar": "'"},
        {"quotechar": "''"},
        {"quotechar": "'", "quoting": False},
        {"escapechar": '"'},
        {"escapechar": "é"},
        {"encoding_errors": "skip"},
        {"encoding_errors": "surrogateescape"},
    ],
    ids=str,
)
def test_unusable_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        st.read_csv("absent.csv", **options)


@pytest.mark.parametrize("errors", ["replace", "ignore", "backslashreplace"])
def test_encoding_errors_are_as_pythons(tmp_path, errors):
    (tmp_path / "a.csv").write_bytes(b"id,text\n" + b"1,caf\xc3\xa9 \xa35 \xe2\x82\n" * 3000)
    with open(tmp_path / "a.csv", encoding="utf-8", errors=errors) as file:
        expected = list(csv.DictReader(file))
    assert list(st.read_csv(tmp_path, encoding_errors=errors, window_size=1 << 16)) == expected


@pytest.mark.sampled
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("window_size", [1 << 12, 1 << 16, 1 << 26])
@pytest.mark.parametrize("unpack", [bytes, gzip.decompress])
def test_wnut_loses_no_row(shared, tmp_path, unpack, window_size, on_error):
    path = tmp_path / "dev.conll"
    path.write_bytes(unpack((shared / "data/wnut17/emerging.dev.conll.gz").read_bytes()))
    options = {"names": TAGGED, "window_size": window_size, "on_error": on_error}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.DataWarning)
        with pytest.raises(st.DataError, match="quoting=False"):
            list(st.read_csv(path, **options))
    assert len(list(st.read_csv(path, quoting=False, **options))) == 15_733


@pytest.mark.sampled
@pytest.mark.parametrize("before", [0, 5000])
@pytest.mark.parametrize("delimiter", ["\t", ",", " ", "::"])
@pytest.mark.parametrize("lines", ['"_O\nword_O\n\n"_O\n', 'O_"\nO_word\nO_"\n'])
def test_quotes_that_are_tokens_join_no_lines(read, lines, delimiter, before):
    saved = ("word_O\n" * before + lines + "end_O\n").replace("_", delimiter)
    options = {"names": TAGGED, "delimiter": None if delimiter == "\t" else delimiter}
    for on_error in ("raise", "skip"):
        with pytest.raises(st.DataError, match=r"quotes join lines.*quoting=False"):
            read(saved, on_error=on_error, **options)
    assert len(read(saved, quoting=False, **options)) == before + 4
    assert len(read(saved, quoting=True, **options)) == before + 2


def test_a_quotation_over_several_records_joins_no_lines(read):
    with pytest.raises(st.DataError, match=r"line 2: .*quoting=False"):
        read('id\ttext\n1\t"It is late.\n2\tCome in.\n3\tSit down."\n', "a.txt")


def test_check_finds_the_joined_lines(tmp_path, capsys):
    (tmp_path / "a.conll").write_text('a\tO\n"\tO\nb\tO\n"\tO\n')
    assert main(["check", str(tmp_path), "--format", "csv", "--names", "token,tag", "--json"]) == 1
    assert "quoting=False" in json.dumps(json.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("saved", "rows"),
    [
        ("a;b\r\n1;x;\r\n2;y;\r\n", [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}]),
        ('"a","b"\n"1","x",,\n', [{"a": "1", "b": "x"}]),
        ("a|b|\n1|x\n", [{"a": "1", "b": "x"}]),
        ('"n"\t"b"\n"Fiat"\t4\t"x"\n', [{"column_1": "Fiat", "n": "4", "b": "x"}]),
        ('"n","b"\n"1",4,""\n', [{"column_1": "1", "n": "4", "b": ""}]),
    ],
)
def test_a_header_that_plainly_differs_in_width(read, saved, rows):
    assert read(saved) == rows


@pytest.mark.parametrize(
    ("saved", "advice", "followed", "last", "quiet"),
    [
        ('a,b\n1,"a 12\\" pan"\n', "escapechar=", {"escapechar": "\\"}, 'a 12" pan', "quoting"),
        ("a,b\n1,'x'\n2,'y'\n", "quotechar=", {"quotechar": "'"}, "y", "quoting"),
        ("Go.\tVa !\nRun!\tCours !\n", "names=", {"names": [*"ab"]}, "Cours !", "skip_lines"),
        (
            "n,b\nIts number,Its name\n#id,#name\n1,x\n2,y\n3,z\n",
            "names= and skip_lines=3",
            {"names": [*"ab"], "skip_lines": 3},
            "z",
            "skip_lines",
        ),
    ],
)
def test_two_likely_readings_are_refused(read, saved, advice, followed, last, quiet):
    for on_error in ("raise", "skip"):
        with pytest.raises(st.DataError, match=advice):
            read(saved, on_error=on_error)
    assert read(saved, **followed)[-1]["b"] == last
    plain = csv.DictReader(saved.splitlines(), delimiter="\t" if "\t" in saved else ",")
    assert read(saved, **{quiet: {"quoting": True, "skip_lines": 0}[quiet]}) == list(plain)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_delimiter_at_the_end_of_each_record_with_names(read, delimiter):
    rows = read("pos,warm,\nneg,torn,\n".replace(",", delimiter), names=[*"ab"])
    assert rows == [{"a": "pos", "b": "warm"}, {"a": "neg", "b": "torn"}]


@pytest.mark.parametrize(
    "saved",
    [
        'a,b\n1,"C:\\"\n2,"say \\""hi\\"""\n',
        "a,b\n1,'tis so\n2,'Go'\n",
        "n,b\nNA,x\n1,x\n2,y\n3,z\n",
        "Time,Why?,What else?\nnoon,It was late.,No.\ndusk,It rained.,Yes.\n",
        'a\tb\n1\t"two\nlines"\n2\t"a\ttab\nand a line"\n',
        '"a"\t"b"\n"1"\t"x\ny\tz"\n',
        'a,b\n1,",\n"\n2,","\n',
    ],
)
def test_ordinary_files_raise_no_doubt(read, saved):
    lines = saved.splitlines(keepends=True)
    assert read(saved) == list(csv.DictReader(lines, delimiter="\t" if "\t" in saved else ","))


@pytest.mark.parametrize(
    "page",
    [
        "\ufeff\n<!doctype html>\n<title>Sign in, please</title>\n",
        '<HTML lang="en"><body>Not found</body></HTML>',
        "<!-- served at noon -->\n<html>\n</html>\n",
        '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    ],
)
def test_a_web_page_is_no_table(tmp_path, page):
    (tmp_path / "a").write_text(page, "utf-8")
    for pipe in (
        st.read_csv(tmp_path),
        st.read_csv(tmp_path, names=[*"abc"], on_error="skip"),
        st.read_jsonl(tmp_path, columns="text", on_error="skip"),
    ):
        with pytest.raises(st.DataError, match="a is a web page, in HTML"):
            list(pipe)
    assert list(st.read_text(tmp_path))


def test_a_table_may_hold_web_pages(read):
    assert len(read("<html>a</html>,spam\n<html>b</html>,ham\n", names=["page", "label"])) == 2
    assert len(read("<html>a</html>\n<html>b</html>\n", names=["page"], skip_lines=0)) == 2
