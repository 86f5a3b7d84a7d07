"""`from_shards`: the guarantees hold for a user's source, and its faults are named."""

import itertools
import json
import sqlite3
import threading
from concurrent.futures import CancelledError
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
import torch

import streamtext as st
from tests.ranks import on_ranks
from tests.support import assert_resumes, batches_of, ids_of

SHARDS = [[n, n + 30] for n in range(0, 240, 30)]
EVERY_ID = list(range(240))


def dicts(keys):
    return ({"id": n, "text": f"row {n}"} for n in range(*keys))


def tables(keys):
    yield pa.table({})
    yield pa.Table.from_pylist(list(dicts(keys)))


def mixed(keys):
    for row in dicts(keys):
        yield row if row["id"] % 3 else pa.RecordBatch.from_pylist([row])


@pytest.mark.sampled
@pytest.mark.parametrize("read", [dicts, tables, mixed])
@pytest.mark.parametrize("sizes", [None, [30] * 8, [0, 1, 900, 5, 5, 5, 5, 5]])
def test_rows_come_once_in_order_and_resume(read, sizes):
    pipe = st.from_shards(SHARDS, read, sizes, window_size=130)
    assert list(pipe) == list(dicts([0, 240]))
    batches = assert_resumes(lambda: st.DataLoader(pipe.shuffle().batch(16)), every=4)
    assert ids_of(batches) != EVERY_ID == sorted(ids_of(batches))


def test_workers_leave_the_batches_unchanged():
    pipe = st.from_shards(SHARDS, lambda keys: dicts(keys), window_size=64).shuffle().batch(7)
    assert batches_of(st.DataLoader(pipe, 2)) == batches_of(st.DataLoader(pipe))
    assert sorted(ids_of(torch.utils.data.DataLoader(pipe, None, num_workers=2))) == EVERY_ID


def on_a_rank(shards, sizes, state=None, stop=None):
    opened = []
    pipe = st.from_shards(shards, lambda keys: opened.append(keys) or dicts(keys), sizes)
    loader = st.DataLoader(pipe.shuffle().batch(7))
    if state:
        loader.load_state_dict(state)
    batches = []
    for batch in loader:
        batches.append(batch)
        if len(batches) == stop:
            state = loader.state_dict()
    real = [batch for batch in batches if not batch.is_filler]
    return {"ids": ids_of(real[:stop]), "steps": len(batches), "opened": opened, "state": state}


@pytest.mark.parametrize("sizes", [None, [30] * 8])
def test_ranks_divide_even_small_data(sizes):
    a, b = on_ranks(2, on_a_rank, SHARDS, sizes)
    assert sorted(a["ids"] + b["ids"]) == EVERY_ID
    assert sorted(a["opened"] + b["opened"]) == SHARDS
    assert a["steps"] == b["steps"]


@pytest.mark.parametrize("shards", [[[0, 240]], [[0, 3], [3, 3], [3, 240]]])
def test_ranks_stay_even_with_few_or_unequal_shards(shards):
    a, b = on_ranks(2, on_a_rank, shards, None)
    assert sorted(a["ids"] + b["ids"]) == EVERY_ID
    assert a["steps"] == b["steps"]


@pytest.mark.filterwarnings("ignore:.*lanes")
def test_a_state_from_two_ranks_resumes_on_one():
    a, b = on_ranks(2, on_a_rank, SHARDS, None, stop=5)
    assert sorted(a["ids"] + b["ids"] + on_a_rank(SHARDS, None, a["state"])["ids"]) == EVERY_ID


def test_a_resume_opens_no_finished_shard():
    opened = []
    pipe = st.from_shards(SHARDS, lambda keys: opened.append(keys) or dicts(keys), window_size=16)
    loader = st.DataLoader(pipe.batch(8))
    state = [loader.state_dict() for _ in loader][20]
    assert "row " not in json.dumps(state)
    opened.clear()
    loader.load_state_dict(state)
    assert ids_of(loader) == EVERY_ID[168:]
    assert opened == SHARDS[5:]


def test_reading_stays_a_few_windows_ahead_and_stops_with_the_loop():
    made, closed = itertools.count(), threading.Event()

    def endless(_):
        try:
            yield from ({"id": n} for n in made)
        finally:
            closed.set()

    assert ids_of(st.from_shards([0], endless, window_size=256).take(5)) == [0, 1, 2, 3, 4]
    assert closed.wait(5)
    assert next(made) < 256 * 8


def test_sqlite_stays_on_one_thread(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:
        db.execute("CREATE TABLE t (id)")
        db.executemany("INSERT INTO t VALUES (?)", zip(EVERY_ID))

    def read(keys):
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            for (n,) in db.execute("SELECT id FROM t WHERE id >= ? AND id < ? ORDER BY id", keys):
                yield {"id": n}

    assert sorted(ids_of(st.from_shards(SHARDS, read, window_size=64).shuffle())) == EVERY_ID


def test_what_the_function_reuses_or_uses_up_is_copied():
    def read(keys):
        row = {"ids": [0], "array": np.zeros(1, int)}
        while keys:
            row["ids"][0] = row["array"][0] = keys.pop()
            yield row

    pipe = st.from_shards([[1, 2]], read)
    assert list(pipe) == list(pipe) == [{"ids": [n], "array": [n]} for n in (2, 1)]


def test_shards_are_passed_as_given():
    shards = [(1, 2), {"a": None}, "x" * 200, "x" * 201, None]
    rows = st.from_shards(shards, lambda shard: [{"text": repr(shard)}])
    assert [row["text"] for row in rows] == list(map(repr, shards))


def test_split_and_estimate():
    pipe = st.from_shards(SHARDS, dicts, [30] * 8)
    train, valid = map(ids_of, pipe.split([0.5, 0.5], by_place=True))
    assert sorted(train + valid) == EVERY_ID
    assert ids_of(st.from_shards(SHARDS, tables).split([0.5, 0.5], by_place=True)[0]) == train
    assert st.DataLoader(pipe.batch(10)).estimate_batches() == 24


def raising(error):
    raise error


NOT_UTF8 = pa.array([b"\xff"]).view(pa.string())


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (lambda: raising(KeyError("k")), "KeyError: 'k'"),
        (lambda: raising(StopIteration()), "StopIteration"),
        (lambda: raising(CancelledError()), "CancelledError"),
        (lambda: (next(iter(())) for _ in "x"), "StopIteration"),
        (lambda: None, "not iterable"),
        (lambda: ["text"], "gave a str"),
        (lambda: {"id": 1}, "gave a str"),
        (lambda: [st.DataError("bad")], "gave a DataError"),
        (lambda: [{}], "column name"),
        (lambda: [{1: 1}], "column name"),
        (lambda: [{"key": 1}], 'columns "key", after "id" in shard "a"'),
        (lambda: [{"id": 1}, {"id": 2, "more": 3}], 'columns "id", "more", after "id"'),
        (lambda: [pa.table({"key": [1]})], 'columns "key"'),
        (lambda: [{"id": 1}, {"id": b"one"}], "one Arrow type"),
        (lambda: [pa.table({"id": NOT_UTF8})], "not valid Arrow data"),
    ],
)
def test_a_fault_names_the_stage_and_the_shard(second, cause):
    def read(shard):
        return second() if shard == "b" else [{"id": 0}]

    with pytest.raises(st.StageError, match=cause) as caught:
        list(st.DataLoader(st.from_shards(["a", "b"], read)))
    assert (caught.value.stage, caught.value.place) == ("from_shards(read)", 'shard "b"')


def test_a_data_error_passes_through():
    with pytest.raises(st.DataError, match=r"^mine$"):
        list(st.from_shards([0], lambda _: raising(st.DataError("mine"))))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], dicts), "is empty"),
        (("abc", dicts), "got a str"),
        (({1, 2}, dicts), "got a set"),
        (([range(3)], dicts), "JSON value"),
        (([float("nan")], dicts), "JSON value"),
        (([1, 2, 1], dicts), "shard 1 is listed twice"),
        (([1], "dicts"), "must be a function"),
        (([1], dicts, [1, 2]), "1 shards but 2 sizes"),
        (([1], dicts, [-1]), "at least 0"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        st.from_shards(*arguments)


@pytest.mark.parametrize(("shards", "sizes"), [(SHARDS[::-1], None), (SHARDS, [30] * 8)])
def test_a_state_of_other_shards_is_refused(shards, sizes):
    state = st.DataLoader(st.from_shards(SHARDS, dicts)).state_dict()
    with pytest.raises(ValueError, match="digest of its shards and sizes"):
        st.DataLoader(st.from_shards(shards, dicts, sizes)).load_state_dict(state)
