"""To follow an error's remedy gives the right rows, and skipping is advised only where it does."""

import pytest

import streamtext as st
from streamtext._sources.advice import SKIP
from streamtext._sources.base import Problem
from streamtext._stored.problems import problem_of

ESCAPED = {"escapechar": "\\"}
NAMED = {"names": [*"abc"], "skip_lines": 1}


@pytest.mark.parametrize(
    ("saved", "options", "advice", "followed", "last"),
    [
        (b"a,b\n1,x,y\n2,x,z\n", {}, "names= with 3 names and skip_lines=1", NAMED, "z"),
        (b"1,x,y\n2,x,z\n", {"names": [*"ab"]}, "with 3 names", {"names": [*"abc"]}, "z"),
        (b"1:x\n2:z\n", {"names": [*"ab"]}, "delimiter=", {"delimiter": ":"}, "z"),
        (b"text\nso, so\nno, no\n", {}, r'delimiter="\t"', {"delimiter": "\t"}, "no, no"),
        (b"a,b,\n" + b"1,x,\n" * 40 + b"2,y,z\n", {}, "names= with skip_lines=", NAMED, "z"),
        (b"a,b\n1,x\n2,y\n3,caf\xe9\n", {}, 'encoding="cp1252"', {"encoding": "cp1252"}, "café"),
        (b"a,b\n1,x\n2,\xff\n", {}, "encoding_errors=", {"encoding_errors": "replace"}, "\ufffd"),
        (b'a,b\n1,x\n2,"open\n3,z\n', {}, "quoting=False", {"quoting": False}, "z"),
        (b'a,b,c\n1,x,y\n",",O\n', {}, "quoting=False", {"quoting": False}, "O"),
        (b'a,b\n1,x\n2,"\\"So\\", he said"\n', {}, "escapechar=", ESCAPED, '"So", he said'),
        (b'a,b\n1,x\n2,"12\\""\n', {}, "escapechar=", ESCAPED, '12"'),
        (b"a,b\n1,x\n2,so\\, so\n", {}, "escapechar=", ESCAPED, "so, so"),
        (b"a,b\n1,x\n2,'so, so'\n", {}, "quotechar=", {"quotechar": "'"}, "so, so"),
        (
            b'a\tb\n1\t5" nail\n2\t"x\ty"\n',
            {"delimiter": "\t"},
            "quoting=True",
            {"quoting": True},
            "x\ty",
        ),
        (b"a,b\nx,pos\ny,neg\n", {"types": {"b": int}}, "out of types=", {"types": None}, "neg"),
    ],
)
def test_remedies_for_csv(tmp_path, saved, options, advice, followed, last):
    (tmp_path / "a.csv").write_bytes(saved)
    with pytest.raises(st.DataError) as caught:
        list(st.read_csv(tmp_path, **options))
    error = caught.value
    assert advice in error.remedy
    assert "on_error" not in str(error)
    assert "=" not in error.cause
    assert str(error) == f"a.csv, {error.place}: {error.cause} {error.remedy}"
    assert [*list(st.read_csv(tmp_path, **options | followed))[-1].values()][-1] == last


@pytest.mark.parametrize(
    ("read", "saved", "advice"),
    [
        (st.read_text, b"fine\nfine\ncaf\xe9\n", "encoding="),
        (st.read_jsonl, b'{"a": 1}\n{"a": 2}\n{"a": "caf\xe9"}\n', "encoding="),
        (st.read_jsonl, b'{"a": 1}\n{"a": ' + b"[" * 200 + b"]" * 200 + b"}\n", "max_depth"),
        (st.read_jsonl, b"{'a': 1}\n{'a': 2}\n", "format"),
        (lambda path: st.read_parallel({"a": path}), b"fine\nfine\ncaf\xe9\n", "encoding="),
    ],
)
def test_other_formats_advise_no_skipping_where_it_loses_sound_rows(tmp_path, read, saved, advice):
    (tmp_path / "a").write_bytes(saved)
    with pytest.raises(st.DataError) as caught:
        list(read(tmp_path / "a"))
    assert advice in caught.value.remedy
    assert "on_error" not in str(caught.value)


@pytest.mark.parametrize("bad", ["2,x,y", "2", "n,text", "two,x"])
def test_skipping_is_advised_for_a_stray_record(tmp_path, bad):
    (tmp_path / "a.csv").write_text(f"n,text\n1,x\n{bad}\n3,y\n4,z\n")
    with pytest.raises(st.DataError) as caught:
        list(st.read_csv(tmp_path, types={"n": int}))
    assert caught.value.remedy.endswith(SKIP)
    with pytest.warns(st.DataWarning, match="Bad records in this file"):
        rows = list(st.read_csv(tmp_path, types={"n": int}, on_error="skip"))
    assert [row["n"] for row in rows] == [1, 3, 4]


@pytest.mark.parametrize("window_size", [1 << 12, 1 << 26])
@pytest.mark.parametrize(("end", "told"), [("", "Every record of this"), ("1,x\n", "Bad records")])
def test_the_warning_says_if_every_record_is_skipped(tmp_path, end, told, window_size):
    (tmp_path / "a.csv").write_text("n,text\n" + "1,x,y\n" * 1000 + end)
    with pytest.warns(st.DataWarning, match=f"names=.*{told}") as caught:
        rows = list(st.read_csv(tmp_path, on_error="skip", window_size=window_size))
    assert (len(rows), len(caught)) == (bool(end), 1)


def test_a_cell_does_not_end_the_cause_in_an_old_cache():
    cause = r'"One. Two \". Three" in column "a" is not a number.'
    assert problem_of([5, cause, 1]) == Problem(5, cause)
    assert problem_of([5, f"{cause} Do so. Or not.", 2]) == Problem(
        5, cause, "Do so. Or not.", records=2
    )
    assert problem_of([5, f"{cause} Do so. {SKIP}", 1]) == Problem(5, cause, "Do so.", or_skip=True)


def test_a_cache_gives_the_same_advice_as_its_file(tmp_path):
    (tmp_path / "a.csv").write_text("n,text\n1,x\nOne. Two,y\n3,z\n")
    told = []
    for _ in range(2):
        pipe = st.read_csv(tmp_path / "a.csv", types={"n": int}, on_error="skip")
        with pytest.warns(st.DataWarning) as caught:
            list(pipe.cache(tmp_path / "cache"))
        told.append((caught[0].message.cause, caught[0].message.remedy))
    assert told[0] == told[1]
    assert told[0][0] == '"One. Two" in column "n" is not a whole number.'
