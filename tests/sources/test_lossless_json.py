"""JSON values come out as they went in. `repr` tells 2 from 2.0, and shows the order of keys."""

import datetime
import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as s

import streamtext as st
from streamtext._runtime.cache import Entry
from tests.sources.test_format_properties import values
from tests.support import assert_resumes, batches_of

CALLS = [{"city": "Paris"}, {"n": 2}, {"n": 2.5, "city": None}, {}, None, {"n": 2.0}]
ODD = [1, "1", 2**70, [1, 2.5], True, 0.5, [[0, "a"]], None]
ROWS = [
    {"id": n, "call": CALLS[n % 6], "odd": ODD[n // 30], "score": [1, 0.5][n // 50 % 2]}
    for n in range(240)
]


def written(folder, rows, name="a.jsonl", **options):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return st.read_jsonl(folder / name, **options)


def same(value):
    return value


def assert_exact(rows, expected=ROWS):
    assert list(map(repr, sorted(rows, key=lambda row: row["id"]))) == list(map(repr, expected))


STAGES = {
    "shuffle": lambda pipe: pipe.shuffle(),
    "map": lambda pipe: pipe.map(same).shuffle(),
    "flat_map": lambda pipe: pipe.flat_map(lambda row: [row]),
    "rename": lambda pipe: pipe.rename(odd="x").rename(x="odd").select(*ROWS[0]),
    "batched map": lambda pipe: pipe.map(same, batched=True),
    "batched take": lambda pipe: pipe.map(lambda rows: rows[::-1], batched=True),
    "batched filter": lambda pipe: pipe.filter(lambda b: pc.is_valid(b["id"]), batched=True),
    "map_window": lambda pipe: pipe.shuffle().map_window(same),
    "sorted window": lambda pipe: pipe.shuffle().map_window(lambda table: table.sort_by("id")),
}


@pytest.mark.sampled
@pytest.mark.parametrize("window_size", [2048, 1 << 20])
@pytest.mark.parametrize("stage", STAGES)
def test_through_each_stage(tmp_path, stage, window_size):
    assert_exact(STAGES[stage](written(tmp_path, ROWS, window_size=window_size)))
    assert_exact(STAGES[stage](st.from_iterable(ROWS, window_size=window_size // 16)))


def test_through_mix_cache_and_workers(tmp_path):
    pipes = [written(tmp_path, ROWS[:30]), written(tmp_path, ROWS[30:], "b.jsonl")]
    pipe = st.mix(pipes, exhausted="drain").cache(tmp_path / "cache").shuffle()
    assert_exact(st.DataLoader(pipe, num_workers=2))
    entries = {entry: entry.stat().st_ino for entry in tmp_path.glob("cache/*/*")}
    assert_exact(pipe)
    assert entries
    assert entries == {entry: entry.stat().st_ino for entry in entries}


@given(s.lists(values, min_size=1, max_size=8), s.integers(1, 300))
def test_any_values_from_python(items, window_size):
    rows = [{"id": n, "value": each} for n, each in enumerate(items)]
    assert_exact(st.from_iterable(rows, window_size=window_size).map(same).shuffle(), rows)
    assert_exact(st.from_shards([0], lambda _: rows, window_size=window_size).shuffle(), rows)


def test_values_that_json_lacks_stay_as_arrow_has_them():
    rows = [{"id": 0, "meta": {"day": datetime.date(2020, 1, 2), "raw": b"\xff"}}]
    rows += [{"id": 1, "meta": {"day": None, "raw": None}}]
    assert_exact(st.from_iterable(rows, window_size=64).shuffle(), rows)
    with pytest.raises(st.DataError, match="one Arrow type"):
        list(st.from_iterable([{"counts": {1: 2}}]))


@pytest.mark.thorough
def test_it_resumes_and_notices_other_rows(tmp_path):
    pipe = written(tmp_path, ROWS, window_size=4096).select("call").shuffle().batch(16)
    assert_resumes(lambda: st.DataLoader(pipe), every=3)
    loader = st.DataLoader(pipe)
    next(iter(loader))
    state = loader.state_dict()
    path = tmp_path / "a.jsonl"
    path.write_text(path.read_text().replace("Paris", "Turin"))
    loader = st.DataLoader(st.read_jsonl(path, window_size=4096).select("call").shuffle().batch(16))
    with pytest.raises(ValueError, match=r"contents of a\.jsonl have changed"):
        loader.load_state_dict(state)


def test_a_batched_function_gets_structs(tmp_path):
    def cities(rows):
        assert rows["call"].type == pa.struct({"city": pa.string(), "n": pa.float64()})
        return {"id": rows["id"], "city": rows["call"].field("city"), "kept": rows["call"]}

    pipe = written(tmp_path, ROWS).map(cities, batched=True)
    calls = [row["call"] for row in ROWS]
    assert repr([row["kept"] for row in pipe]) == repr(calls)
    assert [row["city"] for row in pipe.take(1)] == ["Paris"]


def test_a_batch_has_tensors_of_numbers_and_lists_of_the_rest(tmp_path):
    rows = [{"x": 1, "xs": [1], "id": 1}, {"x": 0.5, "xs": [2, 0.5], "id": "b"}]
    for pipe in (written(tmp_path, rows), st.from_iterable(rows)):
        [batch] = pipe.batch(2).pad("xs", value=0)
        assert (batch["x"].tolist(), batch["xs"].tolist()) == ([1, 0.5], [[1, 0], [2, 0.5]])
        assert batch["id"] == [1, "b"]
    scores = written(tmp_path, ROWS, columns="score", window_size=2048).batch(4)
    assert {batch["score"].dtype for batch in scores} == {torch.float64}


def test_chats_are_measured_and_cut_as_they_are(tmp_path):
    turns = [{"content": "a"}, {"content": [{"n": 1}], "name": "b"}, {"content": None}]
    pipe = written(tmp_path, [{"turns": turns[:n]} for n in range(4)])
    pipe = pipe.filter_by_length("turns", min_length=1).truncate("turns", 2, side="left")
    [batch] = batches_of(pipe.bucket_by_length("turns", 3))
    assert sorted(map(repr, batch["turns"])) == sorted(map(repr, [turns[:1], turns[:2], turns[1:]]))


def test_a_stage_that_needs_one_type_after_a_function(tmp_path):
    rows = [{"text": each} for each in (1, 2, 3, "a b")]
    texts = written(tmp_path, rows).filter(lambda row: isinstance(row["text"], str))
    assert list(texts.tokenize("text")) == [{"text": ["a", "b"]}]
    rows = [{"text": each} for each in ("a", "b", 3)]
    with pytest.raises(st.StageError, match=r'tokenize.*line 3.*"text" has a number.*types=.*map'):
        list(written(tmp_path, rows).map(same).tokenize("text"))
    loader = st.DataLoader(written(tmp_path, rows, on_error="skip").map(same).tokenize("text"))
    with pytest.warns(st.DataWarning, match="has a number"):
        assert list(loader) == [{"text": ["a"]}, {"text": ["b"]}]
    assert loader.stats.rows_skipped == 1


def test_parquet_as_datasets_writes_it(tmp_path):
    datasets = pytest.importorskip("datasets")
    if not hasattr(datasets, "Json"):
        pytest.skip("this version of datasets has no JSON columns")
    calls = [call for call in CALLS if call is not None]
    rows = [{"id": n, "call": c, "turns": [{"args": c}]} for n, c in enumerate(calls)]
    kinds = {"id": datasets.Value("int64"), "call": datasets.Json()}
    features = datasets.Features(kinds | {"turns": datasets.List({"args": datasets.Json()})})
    dataset = datasets.Dataset.from_list(rows, features=features)
    dataset.to_parquet(tmp_path / "a.parquet")
    assert_exact(st.read_parquet(tmp_path / "a.parquet").shuffle(), rows)
    assert_exact(st.from_iterable(pq.read_table(tmp_path / "a.parquet")), rows)


def test_invalid_json_in_parquet_is_a_bad_record(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": pa.array(['{"a":\n1}', "1,2", None], pa.json_())}), path)
    with pytest.raises(st.DataError, match='row 2: column "x" holds invalid JSON'):
        list(st.read_parquet(path))
    with pytest.warns(st.DataWarning):
        assert list(st.read_parquet(path, on_error="skip")) == [{"x": {"a": 1}}, {"x": None}]


@pytest.mark.parametrize(("column", "used"), [("id", True), ("call", False)])
def test_a_cache_from_before_exact_json_is_used_only_for_flat_fields(
    tmp_path, monkeypatch, column, used
):
    seen, write = [], Entry.write
    pipe = written(tmp_path, ROWS, columns=column).map(lambda row: seen.append(0) or {"n": 1})
    pipe = pipe.cache(tmp_path / "cache", key="1")

    def write_as_released(entry, block, rows, lineage, notes):
        write(entry, block, rows, lineage, {name: notes[name] for name in ("counts", "problems")})

    with monkeypatch.context() as patch:
        patch.setattr(Entry, "write", write_as_released)
        list(pipe)
    list(pipe)
    list(pipe)
    assert len(seen) == len(ROWS) * (1 if used else 2)
