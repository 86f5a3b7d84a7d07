import json
import multiprocessing
import os
import signal
import time

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch.distributed as dist
from fsspec.implementations.memory import MemoryFileSystem

import streamtext as st
from tests.ranks import on_ranks
from tests.support import make_rows, write_csv

ROWS = make_rows(2000)
both = pytest.mark.parametrize("kind", ["parquet", "jsonl"])


@pytest.fixture
def rows(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    return st.read_csv(path, types={"id": int}, window_size=1 << 15)


def write(pipe, kind, folder, **options):
    return getattr(pipe, f"write_{kind}")(folder, **{"shard_size": 1 << 14} | options)


def read(kind, folder, **options):
    return list(getattr(st, f"read_{kind}")(folder, **options))


def stored(folder):
    """The rows, as other libraries read them."""
    found = []
    for path in sorted(folder.glob("[!_.]*")):
        if path.suffix == ".parquet":
            found += pq.read_table(path).to_pylist()
        else:
            found += map(json.loads, path.read_bytes().splitlines())
    return found


@pytest.mark.sampled
@both
@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows,
        lambda rows: rows.tokenize("text").shuffle(3),
        lambda rows: rows.shuffle().take(700),
        lambda rows: rows.filter(lambda row: row["id"] > 900),
        lambda rows: st.mix([rows, rows], [1, 3], exhausted="drain"),
    ],
)
def test_the_shards_hold_the_pipe_s_rows_in_order(rows, tmp_path, kind, build):
    pipe, folder = build(rows), tmp_path / "out [1]"
    pipe.set_epoch(2)
    written = write(pipe, kind, folder)
    assert stored(folder) == read(kind, folder) == list(pipe)
    assert written == len(stored(folder))
    sizes = [path.stat().st_size for path in folder.glob(f"part-*.{kind}")]
    assert len(sizes) > 1
    assert max(sizes) <= 1 << 14
    assert [path.name for path in folder.glob("_*")] == ["_SUCCESS"]


@both
@pytest.mark.parametrize("cu_seqlens", [False, True])
def test_packed_rows_are_written(tmp_path, kind, cu_seqlens):
    rows = st.from_iterable([{"ids": list(range(n % 9 + 1))} for n in range(200)])
    pipe = rows.pack("ids", 16, value=0, labels=True, cu_seqlens=cu_seqlens)
    write(pipe, kind, tmp_path)
    assert stored(tmp_path) == list(pipe)


@both
def test_json_comes_back_as_it_was(tmp_path, kind):
    values = [{"a": 1}, {"b": [2.0, "x", None]}, {}, 2, 2.0, "2", None, [], 10**30, "\u2028é"]
    rows = [{"value": values[n % 10], "late": None if n < 900 else [n]} for n in range(1000)]
    rows += [{"value": n if n < 2000 else n / 2, "late": []} for n in range(4000)]
    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    for pipe in st.read_jsonl(path), st.from_iterable(rows, window_size=512):
        write(pipe, kind, folder := tmp_path / str(len(os.listdir(tmp_path))))
        assert list(map(repr, read(kind, folder))) == list(map(repr, rows))


def test_what_cannot_be_written_is_refused(rows, tmp_path):
    with pytest.raises(ValueError, match=r"writes rows, not batches.*batch\(2\)"):
        rows.batch(2).write_parquet(tmp_path / "a")
    with pytest.raises(ValueError, match="Leave repeat out"):
        rows.repeat().write_parquet(tmp_path / "a")
    assert not (tmp_path / "a").exists()
    with pytest.raises(st.StageError, match='"raw" holds binary'):
        st.from_iterable([{"raw": b"\xff"}]).write_jsonl(tmp_path / "a")
    changing = rows.map(lambda b: pa.table({f"c{b['id'][0]}": b["id"]}), batched=True)
    with pytest.raises(st.StageError, match="columns"):
        changing.write_parquet(tmp_path / "a")


@both
def test_a_folder_with_other_data_is_refused_and_left_alone(rows, tmp_path, kind):
    with pytest.raises(FileExistsError, match=r'already holds "rows\.csv"'):
        write(rows, kind, tmp_path)
    with pytest.raises(FileExistsError):
        write(rows, kind, tmp_path / "rows.csv")
    assert os.listdir(tmp_path) == ["rows.csv"]
    write(rows, kind, tmp_path / "out")
    with pytest.raises(FileExistsError, match="part-00000"):
        write(rows.take(1), kind, tmp_path / "out")
    assert stored(tmp_path / "out") == ROWS


def die_in_the_third_shard(rows, kind, folder):
    filesystem = fsspec.get_filesystem_class("file")
    put = filesystem.pipe_file

    def put_half(self, path, data):
        if path.endswith(f"-0-2.{kind}"):
            put(self, path, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        put(self, path, data)

    filesystem.pipe_file = put_half
    write(rows, kind, folder)


@both
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_killed_writer_leaves_nothing_to_read_and_can_start_again(rows, tmp_path, kind):
    folder = tmp_path / "out"
    writer = multiprocessing.get_context("fork").Process(
        target=die_in_the_third_shard, args=(rows, kind, folder)
    )
    writer.start()
    writer.join(60)
    assert writer.exitcode == -signal.SIGKILL
    assert len(list(folder.glob("_UNFINISHED-*"))) == 3
    assert stored(folder) == []
    for paths in folder, folder / f"*.{kind}":
        with pytest.raises((FileNotFoundError, st.DataError)):
            read(kind, paths)
    write(rows, kind, folder)
    assert stored(folder) == ROWS
    assert not list(folder.glob("_UNFINISHED*"))


@both
def test_a_folder_with_only_some_shards_renamed_is_refused(rows, tmp_path, kind, monkeypatch):
    filesystem, folder = fsspec.filesystem("file"), tmp_path / "out"

    def move(old, new):
        if "part-00002" in new:
            raise KeyboardInterrupt
        os.rename(old, new)

    monkeypatch.setattr(filesystem, "mv", move)
    with pytest.raises(KeyboardInterrupt):
        write(rows, kind, folder)
    assert 0 < len(stored(folder)) < len(ROWS)
    for paths in folder, folder / "*":
        with pytest.raises(st.DataError, match="writer has not finished"):
            read(kind, paths)


@pytest.mark.thorough
def test_two_ranks_write_each_row_once(rows, tmp_path):
    def work():
        own = st.from_iterable(ROWS[dist.get_rank() :: 2], sharded=True)
        pipes = [rows, rows.shuffle(), st.from_iterable(ROWS), own]
        for number, pipe in enumerate(pipes):
            kind, folder = ["parquet", "jsonl"][number % 2], tmp_path / str(number)
            assert write(pipe, kind, folder) == len(ROWS)
            assert sorted(stored(folder), key=lambda row: row["id"]) == ROWS
        seen = []
        write(rows.map(lambda row: seen.append(1) or row), "jsonl", tmp_path / "shared")
        assert st.from_iterable(["a"]).write_parquet(tmp_path / "one") == 1
        assert own.count("id") == dict.fromkeys(range(len(ROWS)), 1)
        return len(seen)

    assert on_ranks(2, work) == [pytest.approx(1000, abs=150)] * 2


def test_one_rank_s_failure_stops_both_and_shows_no_shard(rows, tmp_path):
    pipe = rows.map(lambda row: {"x": 1 / (row["id"] - 1999)})
    for error in on_ranks(2, write, pipe, "jsonl", tmp_path / "out", check=False):
        assert "ZeroDivisionError" in str(error)
    assert stored(tmp_path / "out") == []


@pytest.mark.thorough
def test_a_rank_waits_for_as_long_as_another_is_writing(tmp_path):
    def work():
        def own():
            for row in ROWS[: 400 * dist.get_rank()]:
                time.sleep(0.01)
                yield row

        pipe = st.from_iterable(own, sharded=True, window_size=64)
        dist.barrier()
        return pipe.write_jsonl(tmp_path, shard_size=500, rank_timeout=2.5)

    assert on_ranks(2, work) == [400, 400]


def test_a_remote_folder_and_its_secrets(rows, tmp_path, monkeypatch):
    url = f"memory://{tmp_path.name}/out"
    write(rows, "parquet", url)
    assert read("parquet", url) == ROWS

    def refuse(*args, **options):
        raise PermissionError("the token s3cr3t has expired")

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", refuse)
    with pytest.raises(PermissionError, match=r"token \*\*\* has"):
        write(rows, "parquet", f"{url}2", storage_options={"token": "s3cr3t"})
