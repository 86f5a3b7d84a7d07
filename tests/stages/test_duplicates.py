"""`deduplicate` and `exclude`, against a Python set."""

import csv
import errno
import io
import json
import os
import pickle
import random
import resource
import sys
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from streamtext._base import hashing
from streamtext._base.arrays import Spans
from streamtext._runtime.driver import Driver, Options
from streamtext._runtime.plan import Sizes
from streamtext._runtime.state import LanePosition, Position
from streamtext._stages.rows.hashes import hashes_of
from tests.support import SAMPLES, assert_resumes, ids_of, thorough, write_csv

pytest.importorskip("duckdb")

BPE = str(SAMPLES / "tokenizer.json")
_rng = random.Random(0)
ROWS = [{"id": n, "text": f"text\n{_rng.randrange(300)}"} for n in range(600)]


def firsts(rows, key=lambda row: row["text"]):
    return list({key(row): row["id"] for row in reversed(rows)}.values())


def kept(rows=ROWS, **options):
    return sorted(firsts(rows, **options))


def numbers(items):
    return list(map(int, ids_of(items)))


def source(kind, folder):
    parts = [ROWS[start : start + 200] for start in (0, 200, 400)]
    if kind == "iterable":
        return st.from_iterable(ROWS, window_size=256)
    if kind == "shards":
        return st.from_shards([0, 1, 2], parts.__getitem__, window_size=256)
    for number, part in enumerate(parts):
        if kind == "csv":
            write_csv(folder / f"{number}.csv", part)
        elif kind == "parquet":
            pq.write_table(pa.Table.from_pylist(part), folder / f"{number}.parquet", 50)
        else:
            with pa.output_stream(folder / f"{number}.jsonl.gz") as file:
                file.write("".join(json.dumps(row) + "\n" for row in part).encode())
    return getattr(st, f"read_{kind}")(folder, window_size=4096)


def at_block_size(pipe, size):
    driver = Driver(pipe._recipe, Options())
    driver.start_at(Position(sizes=(Sizes(size, 4 * size),), lanes=(LanePosition(),)))
    return list(driver.iterate())


def test_the_hash_is_sip_hash():
    """The paper's key, on its messages of no bytes and of fifteen."""
    hashes = np.frombuffer(bytes(range(16)) * 2, np.uint64).reshape(2, 2).copy()
    hashing._sip_hash(Spans.of(pa.array([b"", bytes(range(15))])), hashes)
    assert hashes[0].tobytes().hex() == "a3817f04ba25a8e66df67214c7550293"
    assert hashes[1].tobytes().hex() == "5493e99933b0a8117e08ec0f97cfc3d9"


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "iterable", "shards"])
def test_the_first_row_stays_however_the_corpus_is_read(kind, tmp_path):
    pipe = source(kind, tmp_path).deduplicate("text")
    loader = st.DataLoader(pipe)
    assert numbers(loader) == kept()
    assert loader.stats.rows_filtered == len(ROWS) - len(kept())
    assert sorted(numbers(st.DataLoader(pipe.shuffle(3), lanes=3))) == kept()
    assert numbers(at_block_size(pipe, 97)) == kept()


@pytest.mark.thorough
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_worker_processes_keep_the_same_rows(context, tmp_path):
    pipe = source("csv", tmp_path).deduplicate("text", num_workers=2)
    assert numbers(st.DataLoader(pipe, num_workers=2, multiprocessing_context=context)) == kept()


def test_ranks_that_each_make_the_pass_share_the_same_rows(tmp_path):
    rows = source("csv", tmp_path)
    pipes = [rows.deduplicate("text").shuffle() for _ in range(2)]
    loaders = [st.DataLoader(pipe, rank=n, world_size=2) for n, pipe in enumerate(pipes)]
    assert sorted(number for each in loaders for number in numbers(each)) == kept()


def test_documents_of_a_token_file(tmp_path):
    documents = [[1 + n * n % 7] * (n % 3) + [0] for n in range(2000)]
    np.concatenate(documents).astype(np.uint16).tofile(tmp_path / "a.bin")
    pipe = st.read_tokens(tmp_path / "a.bin", dtype="uint16", eos=0).deduplicate("input_ids")
    expected = [{"input_ids": list(each)} for each in dict.fromkeys(map(tuple, documents))]
    assert list(pipe) == at_block_size(pipe, 50) == expected


@pytest.mark.parametrize("count", [40, thorough(1100)])
def test_small_files_that_share_a_block_are_told_apart(count, tmp_path):
    for number in range(count):
        (tmp_path / f"{number:04}.txt").write_text(f"text {number % 30}")
    texts = [f"text {number}" for number in range(30)]
    for read in (st.read_text, st.read_documents):
        pipe = read(tmp_path).deduplicate("text")
        assert [row["text"] for row in pipe] == texts
        assert [row["text"] for row in at_block_size(pipe, 20)] == texts


@pytest.mark.thorough
def test_a_spilled_file_and_a_pickled_pipe_keep_the_same_rows(tmp_path):
    rows = [{"id": n, "text": f"text {n * n % 1009}"} for n in range(4000)]
    with pa.output_stream(tmp_path / "a.jsonl.gz") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
    pipe = st.read_jsonl(tmp_path / "a.jsonl.gz", window_size=4096).deduplicate("text")
    spilled = pipe.shuffle(spill=tmp_path / "spill")
    assert sorted(ids_of(st.DataLoader(spilled))) == kept(rows)
    assert list((tmp_path / "spill").glob("*/*/blocks"))
    assert ids_of(pickle.loads(pickle.dumps(pipe))) == kept(rows)


def test_it_resumes_and_a_state_knows_what_was_excluded(tmp_path):
    rows = source("csv", tmp_path)

    def loader(banned=ROWS[:9]):
        pipe = rows.exclude(st.from_iterable(banned), "text").deduplicate("text")
        return st.DataLoader(pipe.shuffle().batch(64))

    banned = {row["text"] for row in ROWS[:9]}
    expected = kept([row for row in ROWS if row["text"] not in banned])
    assert sorted(numbers(assert_resumes(loader, every=3))) == expected
    with pytest.raises(ValueError, match="exclude"):
        loader(ROWS[20:29]).load_state_dict(loader().state_dict())


def test_a_cache_on_either_side_follows_the_files(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    write_csv(folder / "b.csv", ROWS[300:])
    for rows in (ROWS[300:], ROWS):
        pipe = st.read_csv(folder, columns=["id", "text"])
        for _ in range(2):
            assert numbers(pipe.cache(tmp_path / "one").deduplicate("text")) == kept(rows)
            assert numbers(pipe.deduplicate("text").cache(tmp_path / "two")) == kept(rows)
        write_csv(folder / "a.csv", ROWS[:300])


def test_rows_of_one_record_and_of_a_mix():
    words = st.from_iterable(["a b a", "b c c"]).flat_map(
        lambda row: [{"text": word} for word in row["text"].split()]
    )
    assert [row["text"] for row in words.deduplicate("text")] == ["a", "b", "c"]
    halves = [st.from_iterable(ROWS[:300]), st.from_iterable(ROWS[300:])]
    assert sorted(ids_of(st.mix(halves).deduplicate("text"))) == kept()
    second = st.mix(halves, [0, 1], exhausted="stop")
    assert sorted(ids_of(second.deduplicate("text"))) == kept(ROWS[300:])


def test_values_are_told_apart_in_any_type_of_column():
    values = [None, "", "a", "a\x1fb", 7, 1.5, True, [], [None], [""], ["a"], ["a", "b"], ["ab"]]
    values += [[[1], [2]], [[1, 2]], {}, {"a": "b"}, {"a": {"b": 1}, "c": [1]}]
    rows = [{"id": n, "text": value} for n, value in enumerate(values * 2)]
    rows += [{"id": 98, "text": "7"}, {"id": 99, "text": {"c": [1], "d": None, "a": {"b": 1}}}]
    pipe = st.from_iterable(rows).deduplicate("text")
    for size in (1, 2, 100):  # alone, most values get a type of Arrow's own
        assert ids_of(at_block_size(pipe, size)) == list(range(len(values)))
    odd = pa.record_batch({"x": [b"\xff", b"\xfe"], "y": [{"z": b"\xff"}, {"z": b"\xfe"}]})
    assert all(len(np.unique(hashes_of(odd, [name]), axis=0)) == 2 for name in "xy")


def test_several_columns_and_ids():
    rows = [{"id": n, "a": a, "b": b} for n, (a, b) in enumerate(["xy", "yx", ("xy", ""), "xy"])]
    assert ids_of(st.from_iterable(rows).deduplicate(["a", "b"])) == [0, 1, 2]
    assert ids_of(st.from_iterable(ROWS).tokenize("text", BPE).deduplicate("text")) == kept()


def test_exclude_needs_no_pass_over_its_own_pipe(tmp_path):
    other = st.read_csv(write_csv(tmp_path / "a.csv", ROWS[:500]))  # its ids are text
    assert ids_of(st.from_iterable(iter(ROWS)).exclude(other, "id")) == list(range(500, 600))
    nothing = other.filter(lambda row: False)
    assert len(list(st.from_iterable(ROWS).exclude(nothing, "text"))) == len(ROWS)
    assert not list(nothing.deduplicate("text"))


def test_names_and_paths_stay_text_and_nothing_is_left_on_disk(tmp_path):
    name = "x\"'; DROP TABLE hashes; --"
    spill = tmp_path / name
    pipe = st.from_iterable([{name: "a"}, {name: "a"}]).deduplicate(name, spill=spill)
    assert list(pipe) == [{name: "a"}]
    assert [each.name for each in spill.rglob("*")] == [f"streamtext-spill-{os.getuid()}"]


def upper(rows):
    return {"text": [text.upper() for text in rows["text"].to_pylist()]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: rows.deduplicate("txt"), 'no such column "txt"'),
        (lambda rows: rows.batch(2).deduplicate("text"), "cannot follow batch"),
        (lambda rows: rows.deduplicate("text", memory_limit=5), "memory_limit must be at least"),
        (lambda rows: rows.deduplicate("text", spill="s3://a/b"), "local or mounted"),
        (lambda rows: rows.filter(max, random=True).deduplicate("text"), "in each epoch"),
        (lambda rows: rows.map(upper, batched=True).deduplicate("text"), "hides which record"),
        (lambda _: st.from_iterable(iter("ab")).deduplicate("text"), "use the iterator up"),
        (lambda _: st.from_iterable(["a"], sharded=True).deduplicate("text"), "whole source"),
        (lambda rows: rows.exclude(["a"], "text"), "takes a pipe"),
        (lambda rows: rows.exclude(rows.take(1), "text"), "in the other pipe.*follow take"),
        (lambda rows: rows.tokenize("text", BPE).exclude(rows, "text"), "not tokenized alike"),
    ],
)
def test_what_would_give_wrong_rows_is_refused(make, message):
    with pytest.raises((TypeError, ValueError, st.StageError), match=message):
        make(st.read_csv(SAMPLES / "topics.csv"))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r"streamtext\[duckdb\]"):
        st.from_iterable(["a"]).deduplicate("text")


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def counted_twice(count):
    return st.from_iterable(pa.table({"id": np.arange(2 * count) % count}), window_size=1 << 22)


@pytest.mark.thorough
def test_a_full_disk_is_an_error(tmp_path, monkeypatch):
    from streamtext._runtime.passes import grouping

    with files_of_at_most(1 << 20), pytest.raises(OSError, match="too little room") as caught:
        counted_twice(50_000).deduplicate("id", spill=tmp_path)
    assert caught.value.errno == errno.ENOSPC
    settings = grouping._settings
    little = {"max_temp_directory_size": "1MB"}
    monkeypatch.setattr(grouping, "_settings", lambda *given: settings(*given) | little)
    with pytest.raises(OSError, match=r"too little room.*spill="):
        counted_twice(4_000_000).deduplicate("id", spill=tmp_path, memory_limit=256 << 20)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.thorough
def test_more_values_than_the_memory_holds():
    pipe = counted_twice(4_000_000).deduplicate("id", memory_limit=256 << 20)
    ids = np.concatenate([batch["id"] for batch in pipe.batch(1 << 20)])
    assert np.array_equal(ids, np.arange(4_000_000))


@pytest.mark.thorough
def test_the_corpus(shared):
    path = shared / "data" / "mixed.csv.zst"
    csv.field_size_limit(1 << 30)
    rows = csv.DictReader(io.TextIOWrapper(pa.input_stream(path), "utf-8", newline=""))
    expected = list(dict.fromkeys(row["text"] for row in rows))
    assert len(expected) == 200_717
    assert [row["text"] for row in st.read_csv(path).deduplicate("text")] == expected
