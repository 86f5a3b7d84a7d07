"""A sorted file that can be read only from its start, and is several windows long."""

import gc
import gzip
import io
import json
import os
import shutil
import signal
import tarfile
import tempfile
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import streamtext as st
from streamtext._runtime.spill import store
from tests.ranks import on_ranks
from tests.support import ids_of

COUNT, WINDOW = 2000, 50_000
ROWS = [{"id": n, "text": f"{n:090}"} for n in range(COUNT)]
SMALL = {"window_size": WINDOW}


def gzipped(path, rows):
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    gzipped(folder / "one.gz", ROWS)
    for name, count in [("three", 3), ("many", 20)]:
        for n, part in enumerate(np.array_split(ROWS, count)):
            gzipped(folder / f"{name}-{n:02}.gz", part)
    (folder / "array.json").write_text(json.dumps(ROWS))
    (folder / "side.txt").write_text("".join(row["text"] + "\n" for row in ROWS))
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, folder / "one.parquet")
    with pa.ipc.new_file(folder / "one.arrow", table.schema) as out:
        out.write_table(table)
    with tarfile.open(folder / "one.tar", "w") as archive:
        for row in ROWS:
            member = tarfile.TarInfo(f"{row['id']}.txt")
            member.size = len(row["text"])
            archive.addfile(member, io.BytesIO(row["text"].encode()))
    return folder


@pytest.fixture(autouse=True)
def spilt(tmp_path, monkeypatch):
    """A function that lists the spills on disk."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: sorted(tmp_path.glob("streamtext-spill-*/*/blocks"))


@pytest.fixture
def writes(tmp_path, monkeypatch):
    """A function that counts the spills written, by any forked process."""
    log, write = tmp_path / "log", store.Spill._write

    def logged(*arguments):
        with log.open("a") as file:
            file.write(".")
        write(*arguments)

    monkeypatch.setattr(store.Spill, "_write", logged)
    return lambda: len(log.read_text())


def lines(file, name):
    return map(json.loads, file)


READERS = {
    "gzip": lambda d: st.read_jsonl(d / "one.gz", **SMALL),
    "three": lambda d: st.read_jsonl(d / "three-*", **SMALL),
    "array": lambda d: st.read_json(d / "array.json", **SMALL),
    "parquet": lambda d: st.read_parquet(d / "one.parquet", **SMALL),
    "arrow": lambda d: st.read_arrow(d / "one.arrow", **SMALL),
    "tar": lambda d: st.read_documents(d / "one.tar", **SMALL),
    "files": lambda d: st.read_files(d / "one.gz", lines, **SMALL),
    "parallel": lambda d: st.read_parallel({"text": d / "side.txt", "b": d / "side.txt"}, **SMALL),
}
one = READERS["gzip"]


def numbers(rows):
    return [int(row["text"]) for row in rows]


def assert_mixed(order):
    assert sorted(order) == list(range(COUNT))
    assert abs(np.corrcoef(order, range(COUNT))[0, 1]) < 0.3
    assert len({n * 12 // COUNT for n in order[:200]}) >= 10


@pytest.mark.sampled
@pytest.mark.parametrize("name", READERS)
def test_every_kind_of_long_run_is_mixed(data, name, spilt):
    pipe = READERS[name](data).shuffle()
    assert_mixed(numbers(pipe))
    assert 0 < sum(each.stat().st_size for each in spilt()) < 4 * COUNT * 120
    del pipe
    gc.collect()
    assert spilt() == []


def test_what_needs_no_spill_makes_none(data, spilt):
    many = st.read_jsonl(data / "many-*", **SMALL)
    short = st.read_jsonl(data / "one.gz", window_size=3 * WINDOW)
    for pipe in (many, short):
        assert ids_of(pipe.shuffle()) == ids_of(pipe.shuffle(spill=False))
    pipe = one(data)
    assert ids_of(pipe) == list(range(COUNT))
    assert max(ids_of(pipe.shuffle(spill=False))[:200]) < COUNT / 3
    pipe.shuffle().preview()
    pipe.shuffle().tokenize("text").build_vocab("text")
    loader = st.DataLoader(pipe.shuffle().batch(10))
    loader.estimate_batches()
    loader.state_dict()
    assert spilt() == []


def test_a_state_resumes_where_there_is_no_spill(data, tmp_path):
    loader = st.DataLoader(one(data).shuffle().batch(50), lanes=2)
    batches = iter(loader)
    first = ids_of(islice(batches, 17))
    state = json.loads(json.dumps(loader.state_dict()))
    rest = ids_of(batches)
    assert_mixed(first + rest)
    other = st.DataLoader(one(data).shuffle(spill=tmp_path / "other").batch(50), num_workers=1)
    other.load_state_dict(state)
    assert ids_of(other) == rest
    assert list(tmp_path.glob("other/*/*/blocks"))


@pytest.mark.filterwarnings("ignore:going on from")
@pytest.mark.parametrize("size", [50, 25])
def test_an_unspilled_epoch_is_finished_so_and_the_next_spills(data, size, spilt):
    loader = st.DataLoader(one(data).shuffle(spill=False).batch(50))
    batches = iter(loader)
    first = ids_of(islice(batches, 17))
    other = st.DataLoader(one(data).shuffle().batch(size))
    other.load_state_dict(loader.state_dict(), on_change="repeat")
    rest = ids_of(other)
    assert set(first + rest) == set(range(COUNT))
    assert size != 50 or rest == ids_of(batches)
    assert spilt() == []
    assert_mixed(ids_of(other))


@pytest.mark.filterwarnings("ignore:going on from")
def test_on_change_goes_on_in_a_spill_and_adds_a_source(data):
    def loader(**pipes):
        return st.DataLoader(st.mix(pipes).shuffle().batch(50))

    before = loader(a=one(data))
    first = ids_of(islice(before, 17))
    added = st.read_parquet(data / "one.parquet", **SMALL).map(lambda r: r | {"id": -1 - r["id"]})
    after = loader(a=one(data), b=added)
    after.load_state_dict(before.state_dict(), on_change="repeat")
    rest = ids_of(after)
    assert set(first + rest) == set(range(-COUNT, COUNT))
    assert_mixed([-1 - n for n in rest if n < 0])


@pytest.mark.thorough
def test_ranks_share_one_copy_and_give_the_same_batches(data, spilt, tmp_path):
    def epoch():
        loader = st.DataLoader(one(data).shuffle(spill=tmp_path).batch(50), lanes=2)
        ids = ids_of(loader)
        return ids, [(each, each.stat().st_mtime_ns) for each in spilt()]

    (first, [copy]), (second, [same]) = on_ranks(2, epoch)
    assert copy == same
    assert set(first + second) == set(range(COUNT))
    assert epoch()[0][:100] == first[:50] + second[:50]


@pytest.mark.thorough
def test_plain_workers_share_one_copy_over_epochs(data, spilt, writes):
    pipe = one(data).shuffle()
    loader = torch.utils.data.DataLoader(pipe.batch(50), None, num_workers=2)
    for _ in range(2):
        assert_mixed(ids_of(loader))
    assert writes() == 1
    del loader
    gc.collect()
    assert spilt() == []


def test_what_a_killed_process_left_is_cleared(data, spilt):
    if not (child := os.fork()):
        try:
            pipe = one(data).shuffle()
            next(iter(pipe))
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    [left] = spilt()
    pipe = READERS["parquet"](data).shuffle()
    next(iter(pipe))
    assert len(spilt()) == 1
    assert not left.exists()


def test_a_folder_that_others_can_write_is_refused(data, tmp_path):
    root = tmp_path / f"streamtext-spill-{os.getuid()}"
    root.mkdir()
    root.chmod(0o777)
    with pytest.raises(PermissionError, match="yours alone"):
        list(one(data).shuffle())


def test_a_changed_file_is_never_served_stale(tmp_path):
    path = gzipped(tmp_path / "one.gz", ROWS)
    old = one(tmp_path).shuffle()
    list(old)
    gzipped(path, [row | {"id": -1} for row in ROWS])
    assert set(ids_of(one(tmp_path).shuffle())) == {-1}
    with pytest.raises(st.DataError, match="has changed"):
        list(old)


def test_two_functions_of_one_name_do_not_share(data):
    def pipe(value):
        def decode(file, name):
            return (row | {"id": value} for row in lines(file, name))

        return st.read_files(data / "one.gz", decode, **SMALL).shuffle()

    pipes = [pipe(1), pipe(2)]
    assert [set(ids_of(each)) for each in pipes] == [{1}, {2}]


def test_too_little_room_names_the_remedies(data, spilt, monkeypatch):
    usage = shutil.disk_usage(data)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(store, "_JUDGED_AFTER", 1000)
    with pytest.raises(OSError, match=r"one\.parquet.*too little room.*write_parquet.*spill=False"):
        list(READERS["parquet"](data).shuffle())
    assert spilt() == []


def test_rows_keep_their_places(data, tmp_path):
    text = gzip.decompress((data / "one.gz").read_bytes()).splitlines(keepends=True)
    (tmp_path / "one.gz").write_bytes(gzip.compress(b"".join([*text[:1500], b"{\n", *text[1500:]])))
    with pytest.raises(st.DataError, match="line 1501"):
        list(one(tmp_path).shuffle())
    part = one(data).split([0.5, 0.5], by="id")[0]
    assert sorted(ids_of(part.shuffle())) == ids_of(part)
    loader = st.DataLoader(one(data).shuffle().batch(5), trace=True)
    batch = next(iter(loader))
    for number, [origin] in zip(batch["id"].tolist(), batch.origins, strict=True):
        assert origin.position == sum(map(len, text[:number]))


@pytest.mark.thorough
def test_a_cache_changes_nothing_and_saves_the_room(data, tmp_path, spilt):
    expected = ids_of(one(data).shuffle())
    for _ in range(2):
        pipe = None
        gc.collect()
        pipe = one(data).cache(tmp_path / "cache").shuffle()
        assert ids_of(pipe) == expected
    assert [each.stat().st_size for each in spilt()] == [0]
    next(tmp_path.glob("cache/*/*-7.arrow")).unlink()
    assert ids_of(pipe) == expected


def test_writers_mix(data, tmp_path):
    one(data).shuffle().write_parquet(tmp_path / "out")
    assert_mixed(ids_of(st.read_parquet(tmp_path / "out")))


@pytest.mark.parametrize("spill", [True, False])
@pytest.mark.thorough
def test_builders_take_the_option(tmp_path, spill, spilt):
    path = gzipped(tmp_path / "a.jsonl.gz", [row | {"label": row["id"] // 1000} for row in ROWS])
    pipe = st.classification_pipeline(path, spill=spill, **SMALL)
    next(iter(pipe))
    assert len(spilt()) == spill
