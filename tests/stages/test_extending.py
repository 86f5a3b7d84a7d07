"""A user's own row, window and batching functions keep the guarantees."""

import copy
import itertools
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streamtext as st
from streamtext.testing import assert_resumes
from tests.recipes import COUNT, ROWS, as_ids, read, write_corpus
from tests.support import batches_of, ids_of, plain


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return read(write_corpus(tmp_path_factory.mktemp("corpus")))


def words_of(row):
    reused = {"id": row["id"]}
    for reused["word"] in row["text"].split()[: row["id"] % 3]:
        yield reused


def even_ids(table):
    return table.filter(pc.equal(pc.bit_wise_and(table["id"], 1), 0))


def random_pairs(table, rng):
    return rng.permutation(len(table))[: len(table) // 2 * 2].reshape(-1, 2)


def test_flat_map_gives_any_number_of_rows(rows):
    loader = st.DataLoader(rows.flat_map(words_of))
    assert list(loader) == [dict(each) for row in ROWS for each in words_of(row)]
    assert loader.stats.rows_filtered == COUNT // 3
    assert list(rows.flat_map(lambda row: []).batch(2)) == []


def test_map_window_sees_the_shuffled_rows_and_decides_the_order(rows):
    assert list(rows.shuffle(1).map_window(lambda table: table)) == list(rows.shuffle(1))
    falling = (
        st.from_iterable(ROWS).shuffle().map_window(lambda t: t.sort_by([("id", "descending")]))
    )
    assert ids_of(falling.batch(7)) == list(range(COUNT))[::-1]
    loader = st.DataLoader(rows.map_window(even_ids).map_window(lambda table: table.select(["id"])))
    assert list(loader) == [{"id": n} for n in range(0, COUNT, 2)]
    assert loader.stats.rows_filtered == COUNT // 2
    assert list(rows.map_window(lambda table: table[:0]).batch(2)) == []


def test_later_stages_use_the_columns_that_map_window_made(rows):
    ids = as_ids(rows).map_window(lambda table: even_ids(table).rename_columns(["id", "x"]))
    expected = [i for row in as_ids(rows) if row["id"] % 2 == 0 for i in row["text"]]
    assert [i for row in ids.pack("x", 8, value=-1) for i in row["x"] if i >= 0] == expected
    padded = ids.bucket_by_length("x", 4).pad("x", value=0)
    assert sum(batch["x_lengths"].sum() for batch in padded) == len(expected)
    with pytest.raises(st.StageError, match=r'pad\("text"\) failed.*no such column'):
        list(ids.batch(2).pad("text"))


def test_batch_by_makes_the_batches_and_counts_what_it_leaves_out(rows):
    def by_remainder(table):
        ids = table["id"].to_pylist()
        return ([n for n, each in enumerate(ids) if each % 3 == rest] for rest in (0, 1))

    loader = st.DataLoader(as_ids(rows).shuffle().batch_by(by_remainder).pad("text"))
    batches = list(loader)
    assert all(len(set(plain(batch["id"] % 3))) == 1 for batch in batches)
    assert sorted(ids_of(batches)) == [n for n in range(COUNT) if n % 3 < 2]
    assert loader.stats.rows_dropped == COUNT // 3


def test_random_functions_draw_anew_in_each_epoch(rows):
    loader = st.DataLoader(rows.batch_by(random_pairs, random=True))
    first = batches_of(loader)
    assert first != batches_of(loader)
    assert first == batches_of(rows.batch_by(random_pairs, random=True))


def test_they_resume_with_any_workers(rows):
    windows = rows.flat_map(words_of).shuffle().map_window(even_ids)
    assert_resumes(windows.batch_by(random_pairs, random=True), every=7)


@pytest.mark.parametrize("stage", ["map_window", "batch_by"])
def test_a_window_function_that_changes_its_mind_is_noticed_on_resume(rows, stage):
    flipped = []

    def order(table):
        numbers = list(range(len(table)))[:: -1 if flipped else 1]
        return table.take(numbers) if stage == "map_window" else [[n] for n in numbers]

    loader = st.DataLoader(getattr(rows, stage)(order))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    flipped.append(True)
    with pytest.raises(st.StageError, match="not deterministic"):
        list(loader)


def changing(table):
    return table.rename_columns(["id", "early" if table["id"][0].as_py() < 99 else "late"])


@pytest.mark.parametrize(
    ("stage", "function", "cause"),
    [
        ("flat_map", lambda row: row, "must return or yield rows"),
        ("flat_map", lambda row: None, "must return or yield rows"),
        ("flat_map", lambda row: ["a"], "each row must be a dict"),
        ("flat_map", lambda row: [{"a" if row["id"] < 99 else "b": 1}], '"a", and then "b"'),
        ("flat_map", lambda row: next(iter(())), "StopIteration"),
        ("map_window", lambda table: table.to_pylist(), "must return a pyarrow Table"),
        ("map_window", lambda table: table.append_column("id", table["id"]), "distinct names"),
        ("map_window", lambda table: table.select([]), "distinct names"),
        ("map_window", changing, '"early", and then "id", "late"'),
        ("map_window", lambda _: pa.table({"a": pa.array([b"\xf1"]).view("string")}), "not valid"),
        ("map_window", lambda table: next(iter(())), "StopIteration"),
        ("batch_by", lambda table: [[0, 1], [1]], "named row 1 twice"),
        ("batch_by", lambda table: [[-1]], "named row -1, but the rows are 0 to"),
        ("batch_by", lambda table: [[len(table)]], "but the rows are 0 to"),
        ("batch_by", lambda table: [0, 1], "one or more row numbers"),
        ("batch_by", lambda table: [[]], "one or more row numbers"),
        ("batch_by", lambda table: [[True, False]], "one or more row numbers"),
        ("batch_by", lambda table: None, "a list for each batch"),
    ],
)
def test_a_wrong_result_names_the_stage_and_the_place(rows, stage, function, cause):
    place = r"all\.csv" if stage == "flat_map" else r"window \d of lane 0"
    with pytest.raises(st.StageError, match=f"^{stage}.* failed on {place}: .*{cause}") as caught:
        list(getattr(rows, stage)(function))
    assert caught.value.stage.startswith(stage)


@pytest.mark.parametrize(
    "chain",
    [
        lambda rows: rows.map_window(even_ids).shuffle(),
        lambda rows: rows.map_window(even_ids).tokenize("text"),
        lambda rows: rows.batch(2).map_window(even_ids),
        lambda rows: rows.batch(2).batch_by(random_pairs),
        lambda rows: as_ids(rows).pack("text", 4).batch_by(random_pairs),
    ],
)
def test_a_stage_out_of_its_place_is_refused(rows, chain):
    with pytest.raises(ValueError, match="cannot follow"):
        chain(rows)


def test_select_and_rename_follow_batching(rows):
    ids = as_ids(rows).shuffle()
    budget = {"max_tokens": 96}
    early = ids.rename(text="x").select("x").bucket_by_length("x", **budget).pad("x", multiple_of=8)
    late = (
        ids.bucket_by_length("text", **budget).rename(text="x").select("x").pad("x", multiple_of=8)
    )
    assert batches_of(late) == batches_of(early)
    renamed = early.rename(x="input_ids").select("x_lengths", "input_ids")
    for batch, before in zip(renamed, batches_of(early), strict=True):
        assert type(batch) is st.Batch
        assert [*plain(batch).items()] == [
            ("x_lengths", before["x_lengths"]),
            ("input_ids", before["x"]),
        ]
    packed = ids.pack("text", 8).batch(2, fill=True).select("text")
    assert list(next(iter(packed))) == ["text", "row_mask"]
    with pytest.raises(ValueError, match='no such column "text"'):
        early.select("text")
    with pytest.raises(ValueError, match="two columns would be named"):
        early.rename(x="x_lengths")


def test_a_function_gets_blocks_in_order_on_one_thread_while_other_stages_spread(rows, monkeypatch):
    monkeypatch.setenv("STREAMTEXT_NUM_THREADS", "4")
    counter, threads, others = itertools.count(), set(), Counter()

    def numbered(row):
        threads.add(threading.current_thread())
        return {**row, "number": next(counter)}

    class Watched:
        fingerprint = "watched"

        def encode_chunk(self, texts):
            others[threading.current_thread()] += 1
            return [], [0] * len(texts)

    kept = rows.filter(lambda row: row["id"] // 20 % 2).tokenize("text", Watched()).map(numbered)
    assert [row["number"] for row in kept] == list(range(COUNT // 2))
    assert len(threads) == 1
    assert len(others.keys() - threads) > 1


def test_a_copy_has_its_own_epoch_and_place(rows):
    pipe = rows.shuffle().batch(8)
    other = copy.copy(pipe)
    assert batches_of(other) == batches_of(pipe)
    other.set_epoch(1)
    assert batches_of(other) != batches_of(pipe)
    loader = st.DataLoader(pipe)
    assert batches_of(copy.copy(loader)) == batches_of(loader) == batches_of(pipe)


def test_the_state_is_that_of_the_loop_that_gave_the_latest_batch(rows):
    pipe = rows.shuffle().batch(8)
    loader, expected = st.DataLoader(pipe), batches_of(pipe)
    outer = iter(loader)
    taken = [next(outer)]
    assert sorted(ids_of(loader)) == list(range(COUNT))
    taken.append(next(outer))
    resumed = st.DataLoader(pipe)
    resumed.load_state_dict(loader.state_dict())
    assert (loader.epoch, loader.stats.steps) == (0, 2)
    assert batches_of([*taken, *outer]) == expected == expected[:2] + batches_of(resumed)
    assert loader.epoch == 2


def test_caching_a_users_format_needs_a_key(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"abc")
    rows = st.read_files(tmp_path / "a.bin", lambda file, name: [{"size": len(file.read())}])
    with pytest.raises(ValueError, match=r"function in read_files.* Pass key="):
        rows.cache(tmp_path / "cache")
    cached = rows.cache(tmp_path / "cache", key="1")
    assert list(cached) == list(cached) == [{"size": 3}]


@pytest.mark.parametrize("buffer", [[0], np.zeros(1, int)])
def test_a_function_may_fill_the_same_row_again(buffer):
    reused, rows = {"x": buffer}, st.from_iterable(ROWS)

    def fill(row):
        buffer[0] = row["id"]
        return reused

    expected = [{"x": [n]} for n in range(COUNT)]
    assert list(rows.map(fill)) == list(rows.flat_map(lambda row: [fill(row)])) == expected
    assert list(st.from_iterable(lambda: map(fill, ROWS))) == expected


def test_a_change_of_columns_is_seen_across_workers():
    rows = st.from_iterable([{"x": 0}, {"x": 1}], window_size=1)
    with pytest.raises(st.StageError, match=r"flat_map.*and then"):
        list(st.DataLoader(rows.flat_map(lambda row: [{"ab"[row["x"]]: 1}]), 2))


def test_a_used_generator_is_no_empty_shard():
    generators = {0: (row for row in ROWS)}
    loader = st.DataLoader(st.from_shards([0], generators.get))
    assert list(loader) == ROWS
    with pytest.raises(st.StageError, match="used already"):
        list(loader)


def test_estimates_and_previews_give_a_window_function_whole_windows():
    rows = st.from_iterable([{"x": n} for n in range(5000)], window_size=1024)
    pipe = rows.batch_by(lambda t: np.arange(len(t) // 300 * 300).reshape(-1, 300))
    loader = st.DataLoader(pipe)
    assert loader.estimate_batches() == pytest.approx(loader.count_batches(), abs=1)
    assert "[300]" in pipe.preview()
