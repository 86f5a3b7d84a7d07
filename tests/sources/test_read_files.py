"""`read_files`: the guarantees hold for a user's format, on local, remote and packed files."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from contextlib import suppress

import pyarrow as pa
import pytest

import streamtext as st
from tests.ranks import on_ranks
from tests.server import Server
from tests.support import assert_resumes, batches_of, ids_of, make_rows

ROWS = make_rows(300)
PACKERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def encoded(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def lines(file, name):
    for line in io.TextIOWrapper(file, "utf-8"):
        try:
            yield json.loads(line)
        except ValueError:
            yield st.DataError("it is not JSON")


def whole(file, name):
    yield pa.Table.from_pylist(list(map(json.loads, file.read().splitlines())))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for n, pack in enumerate(PACKERS.values()):
        (tmp_path / f"in/{n}.data").write_bytes(pack(encoded(ROWS[n * 60 : n * 60 + 60])))
    (tmp_path / "in/empty.data").touch()
    return tmp_path / "in"


@pytest.mark.parametrize("decode", [lines, whole])
def test_rows_come_once_with_workers_and_on_resume(folder, decode):
    pipe = st.read_files(folder, decode, window_size=6000)
    assert list(pipe) == ROWS
    pipe = pipe.shuffle().batch(16)
    batches = assert_resumes(lambda: st.DataLoader(pipe), every=5)
    assert sorted(ids_of(batches)) == list(range(300))
    assert batches_of(st.DataLoader(pipe, 2)) == batches


def on_a_rank(folder, window_size):
    pipe = st.read_files(folder, lines, window_size=window_size)
    batches = list(st.DataLoader(pipe.shuffle().batch(7)))
    return ids_of(batch for batch in batches if not batch.is_filler), len(batches)


@pytest.mark.parametrize("window_size", [3000, 1 << 20])
def test_ranks_share_the_rows_evenly(folder, window_size):
    (a, a_steps), (b, b_steps) = on_ranks(2, on_a_rank, folder, window_size)
    assert sorted(a + b) == list(range(300))
    assert a_steps == b_steps


def test_remote_files_are_retried(folder):
    with Server() as server:
        urls = [server.add(path) for path in sorted(folder.glob("?.data"))]
        server.fault = lambda request: {6: 503, 8: "cut"}.get(request.number)
        assert list(st.read_files(urls, lines)) == ROWS
        assert len(server.requests) > 8


def forgiving(file, name):
    with suppress(Exception):
        yield from lines(file, name)


@pytest.mark.parametrize("decode", [lines, forgiving])
def test_a_failure_to_fetch_or_unpack_is_raised_as_it_is(tmp_path, decode):
    (tmp_path / "a.gz").write_bytes(gzip.compress(encoded(ROWS))[:-50])
    with pytest.raises(st.DataError, match="cut short") as caught:
        list(st.read_files(tmp_path / "a.gz", decode, on_error="skip"))
    assert caught.value.file == "a.gz"
    with Server() as server:
        server.files["a"] = encoded([{"text": "x" * 100_000}] * 25)
        server.fault = lambda request: 403 if (request.start or 0) >= 1 << 20 else None
        with pytest.raises(PermissionError, match="403"):
            list(st.read_files(server.url("a"), decode))


def test_only_a_plain_file_seeks(folder, tmp_path):
    rows = st.read_files(folder, lambda file, name: [{"name": name, "seeks": file.seekable()}])
    assert [row["name"] for row in rows if row["seeks"]] == ["0.data", "empty.data"]

    def members(file, name):
        with zipfile.ZipFile(file) as archive:
            yield from ({"size": len(archive.read(each))} for each in archive.namelist())

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "x" * 1_500_000)
        archive.writestr("b", "xy")
    with Server() as server:
        for path in (tmp_path / "a.zip", server.add(tmp_path / "a.zip")):
            assert list(st.read_files(path, members)) == [{"size": 1_500_000}, {"size": 2}]


@pytest.mark.parametrize("as_table", [False, True])
def test_blocks_are_bounded_by_what_the_rows_hold(folder, as_table):
    rows = [{"nested": {"words": ["x" * 500] * 2}}] * 200
    pipe = st.read_files(folder, lambda *_: [pa.Table.from_pylist(rows)] if as_table else rows)
    blocks = list(pipe._recipe.branches[0].source.read(0, 5000))
    assert sum(len(block.decode().rows) for block in blocks) == 200
    assert max(block.decode().rows.get_total_buffer_size() for block in blocks) < 11_000


def test_bad_records_follow_on_error(tmp_path):
    (tmp_path / "a").write_bytes(encoded(ROWS[:2]) + b"{\n" + encoded(ROWS[2:4]))
    (tmp_path / "b").write_bytes(b"{\n")
    with pytest.raises(st.DataError, match=r"^a, row 3: it is not JSON\. Pass on_error="):
        list(st.read_files(tmp_path, lines))
    pipe = st.read_files(tmp_path, lines, on_error="skip")
    loader = st.DataLoader(pipe)
    with pytest.warns(st.DataWarning):
        rows, parts = list(loader), [ids_of(part) for part in pipe.split([0.5, 0.5], by_place=True)]
    assert (rows, loader.stats.rows_skipped) == (ROWS[:4], 2)
    assert sorted(parts[0] + parts[1]) == [0, 1, 2, 3]


@pytest.mark.parametrize("decode", [lines, whole])
def test_columns_are_chosen_and_checked(folder, decode):
    (folder / "z.data").write_bytes(encoded([{"ID": 300, "other": 1}]))
    assert list(st.read_files(folder, decode, columns="id")) == [{"id": n} for n in range(301)]
    for columns, cause in [(None, 'after "id", "text" in 0.data'), ("text", "no such column")]:
        with pytest.raises(st.StageError, match=cause) as caught:
            list(st.read_files(folder, decode, columns=columns))
        assert caught.value.file == "z.data"


def test_the_functions_own_error_names_the_file(folder):
    def decode(file, name):
        yield from gzip.GzipFile(fileobj=file)

    with pytest.raises(st.StageError, match=r"^read_files\(decode\) failed on 0.data: BadGzipFile"):
        list(st.read_files(folder, decode))


def test_a_cached_file_is_decoded_once(folder, tmp_path):
    (folder / "empty.data").unlink()
    names = []
    pipe = st.read_files(folder, lambda file, name: names.append(name) or lines(file, name))
    pipe = pipe.cache(tmp_path / "cache", key="v1")
    assert list(pipe) == list(pipe) == ROWS
    assert len(names) == 5
