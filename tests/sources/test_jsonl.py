import json

import pytest
import torch

import streamtext as st
from tests.support import batches_of, ids_of

# More than the start of a file from which the types are taken.
MANY = 300
PADDING = "x" * 1000


@pytest.fixture
def pipe_of(tmp_path):
    def pipe_of(lines, **options):
        lines = (each if isinstance(each, str) else json.dumps(each) for each in lines)
        (tmp_path / "a.jsonl").write_text("\n".join(lines), encoding="utf-8")
        return st.read_jsonl(tmp_path / "a.jsonl", **options)

    return pipe_of


def test_every_kind_of_value(pipe_of):
    record = {
        "text": 'é "😀"\n\u2028\\',
        "date": "2024-01-02",
        "whole": -(2**63),
        "real": 1.5e-7,
        "flag": True,
        "nothing": None,
        "ids": [1, 2],
        "chat": [{"role": "user", "parts": [["a"], []]}],
        "meta": {"a.b": {"c": 1}},
    }
    assert list(pipe_of([record, {}])) == [record, dict.fromkeys(record)]


def test_dotted_paths_while_other_fields_change(pipe_of):
    lines = [
        {"id": 1, "meta": {"Year": 1999}, "a.b": "dots"},
        {"id": "two", "meta": "unknown", "late": [1, "x"]},
        {"meta": {"Year": 2001, "more": {}}, "id": 2**70},
    ]
    assert list(pipe_of(lines, columns=["meta.year", "a.b"])) == [
        {"meta.year": 1999, "a.b": "dots"},
        {"meta.year": None, "a.b": None},
        {"meta.year": 2001, "a.b": None},
    ]


@pytest.mark.parametrize("window_size", [1 << 16, 1 << 25])
def test_types_may_change_after_the_first_records(pipe_of, window_size):
    early = {"n": 1, "note": None, "ids": [], "meta": {"a": 1}, "pad": PADDING}
    late = {"n": 2.5, "note": "hi", "ids": [7], "meta": {"b": "x"}, "pad": ""}
    rows = list(pipe_of([early] * MANY + [late], window_size=window_size).shuffle())
    (last,) = (row for row in rows if not row["pad"])
    assert last == late
    assert sum(row["n"] == 1 and row["meta"]["a"] == 1 for row in rows) == MANY


def test_a_late_3_point_0_keeps_labels_whole(pipe_of):
    lines = [{"label": 1, "pad": PADDING}] * MANY + [{"label": 3.0}]
    labels = [batch["label"] for batch in pipe_of(lines, columns="label").batch(64)]
    assert {each.dtype for each in labels} == {torch.int64}
    assert labels[-1][-1] == 3


def test_id_lists_pad(pipe_of):
    pipe = pipe_of([{"ids": [5, 6]}, {"ids": []}, {"ids": None}]).batch(3).pad("ids", value=0)
    assert batches_of(pipe) == [{"ids": [[5, 6], [0, 0], [0, 0]], "ids_lengths": [2, 0, 0]}]


def test_given_types_convert(pipe_of):
    lines = [{"n": " 3", "id": 7}, {"n": 3.0, "id": "a"}, {"n": 3, "id": {"k": ["\n"]}}]
    rows = list(pipe_of(lines, types={"n": int, "id": str}))
    assert rows == [{"n": 3, "id": each} for each in ("7", "a", '{"k": ["\\n"]}')]


def test_a_late_field_is_never_dropped_in_silence(pipe_of):
    lines = [{"pad": PADDING}] * MANY + [{"pad": "", "late": 1}]
    with pytest.raises(st.DataError, match=rf'line {MANY + 1}: the field "late".*types='):
        list(pipe_of(lines))
    with pytest.raises(st.DataError, match=r'the field "late".*types='):
        list(pipe_of(lines, on_error="skip"))
    assert list(pipe_of(lines).select("pad"))[-1] == {"pad": ""}
    assert list(pipe_of([*lines[:-1], {"pad": "", "late": None}]))[-1] == {"pad": ""}
    assert list(pipe_of(lines, types={"late": int}))[-1] == lines[-1]
    with pytest.raises(st.DataError, match=r'no such field "late".*"pad".*types='):
        list(pipe_of(lines, columns="late"))
    with pytest.warns(st.DataWarning, match='no field "late" in its first records'):
        assert list(pipe_of(lines, columns="late", types={"late": int}))[-1] == {"late": 1}


@pytest.mark.parametrize(
    ("late", "spelling"),
    [({"Meta": {"year": 2}}, "Meta.year"), ({"meta": {"YEAR": 2}}, "meta.YEAR")],
)
def test_a_field_that_changes_its_case_is_not_lost_in_silence(pipe_of, late, spelling):
    lines = [{"meta": {"year": 1}, "pad": PADDING}] * MANY + [{}, late]
    with pytest.raises(st.DataError, match=f'"{spelling}" in place of "meta.year"'):
        list(pipe_of(lines, columns="meta.year"))


@pytest.mark.parametrize("first", [1, 1.5])
def test_whole_numbers_among_floats_are_never_rounded(pipe_of, first):
    start = [{"n": first, "pad": PADDING}] * MANY + [{"n": 0.5}]
    exact = [{"n": 2**53 - 1}, {"n": 1e30}, {"n": None}]
    assert list(pipe_of(start + exact, columns="n"))[-3:] == exact
    rounded = [*start, {"n": -(2**53) - 1}]
    assert list(pipe_of(rounded, columns="n"))[-1] == rounded[-1]
    assert batches_of(pipe_of(rounded, columns="n").batch(1000))[-1]["n"][-1] == -(2**53) - 1
    assert list(pipe_of(rounded, columns="n", types={"n": float}))[-1] == {"n": -(2.0**53)}


def test_a_file_that_lacks_a_chosen_field_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "x"}')
    (tmp_path / "b.jsonl").write_text('{"content": "y"}')
    with pytest.raises(st.DataError, match=r'b\.jsonl: no such field "text".*"content"'):
        list(st.read_jsonl(tmp_path, columns="text"))
    with pytest.warns(st.DataWarning, match=r'b\.jsonl has no field "text"'):
        list(st.read_jsonl(tmp_path, columns="text", types={"text": str}))


BAD = {
    '{"id": 1, "text": "cut': "the line ends before",
    '{"id": 1,, "text": "x"}': "invalid JSON at character 10",
    '{"id": 1} {"id": 2}': "invalid JSON at character 11",
    '{"id": 1, "other": tru}': "invalid JSON",
    "[1, 2]": "expected a JSON object",
    '{"id": 1, "text": ["\\ud83d"]}': 'field "text" holds half of a surrogate pair',
    '{"id": 1, "text": ["x"]}': 'field "text" has a list where others have text',
    '{"id": 1, "text": "\\ud83d"}': 'field "text" holds half of a surrogate pair',
    '{"id": 1, "other": ' + "[" * 100_000: "the JSON is nested more than 128 deep.*max_depth",
}


@pytest.mark.parametrize("line", BAD, ids=range(len(BAD)))
def test_bad_lines_are_named_or_skipped(pipe_of, line):
    good = [{"id": i, "text": "x"} for i in range(6)]
    lines = [*good[:3], "", line, *good[3:]]
    with pytest.raises(st.DataError, match=rf"a\.jsonl, line 5: {BAD[line]}"):
        list(pipe_of(lines).tokenize("text"))
    loader = st.DataLoader(pipe_of(lines, on_error="skip").tokenize("text"))
    with pytest.warns(st.DataWarning, match="line 5"):
        assert ids_of(loader) == list(range(6))
    assert loader.stats.rows_skipped == 1


def test_the_depth_limit_is_adjustable(pipe_of):
    line = '{"text": "x", "tree": ' + "[" * 499 + "]" * 499 + "}"
    assert list(pipe_of([line], columns="text", max_depth=500)) == [{"text": "x"}]
    with pytest.raises(st.DataError, match="more than 499 deep"):
        list(pipe_of([line], columns="text", max_depth=499))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("columns", [None, "text"])
@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_not_an_empty_epoch(pipe_of, on_error, columns, indent):
    saved = json.dumps([{"text": "x"}, {"text": "y"}], indent=indent)
    with pytest.raises(st.DataError, match=r"a\.jsonl.*one whole object on each line.*read_json\."):
        list(pipe_of([saved], columns=columns, on_error=on_error))


def test_a_key_is_known_however_it_is_escaped(tmp_path):
    lines = [
        r'{"é/": 1, "é": 0, "é/x": 0}',
        r'{"\u00e9\/": 2, "\u00e9\/\/": 0, "\u00e9": 0}',
        r'{"é/": 0, "other": {"é/": 0}, "\u00e9\u002f": 3}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines), encoding="utf-8")
    assert list(st.read_jsonl(tmp_path, columns="é/")) == [{"é/": n} for n in (1, 2, 3)]
