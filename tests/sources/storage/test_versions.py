"""What counts as a change of a remote file, and copies of one on the local disk."""

import pickle
import random
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamtext as st
from streamtext._sources.storage import ahead, remote
from tests.server import Server
from tests.sources.storage.test_remote import FORMATS, listed, read, write
from tests.support import make_rows

DATA = random.Random(0).randbytes(9000)
ROWS = make_rows(200)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)
    monkeypatch.setattr(ahead, "PIECE", 4096)
    with Server() as started:
        yield started


def altered(at):
    return DATA[:at] + bytes([DATA[at] ^ 1]) + DATA[at + 1 :]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("ranges", [True, False])
def test_mirrors_may_label_one_content_differently(server, tmp_path, kind, ranges):
    server.ranges, server.label = ranges, lambda request: request.number % 3
    url = server.add(write(tmp_path, kind, ROWS))
    assert list(read(kind, url, storage_options={"mirrors_differ": True})) == ROWS


def test_a_new_version_is_an_error_though_the_change_lies_in_unread_bytes(server):
    server.files["a"] = DATA
    file = listed(server.url("a"))
    server.files["a"] = altered(8000)
    server.label = lambda request: "new"
    with pytest.raises(st.DataError, match=r"a has changed.*mirrors_differ"):
        file.read(7000, 9000)


def test_a_new_label_costs_one_more_reading_of_what_was_read(server):
    server.files["a"] = DATA
    file = listed(server.url("a"), mirrors_differ=True)
    assert file.read(2000, 5000) == DATA[2000:5000]
    server.label, before = lambda request: "touched", len(server.requests)
    assert file.read(5000, 6000) + file.read(6000, 9000) == DATA[5000:]
    assert [request.start for request in server.requests[before:]] == [5000, 0, 2000, 5000, 6000]


@pytest.mark.parametrize("at", [0, 2000, 4321, 4999])
@pytest.mark.parametrize("pickled", [False, True])
def test_one_changed_byte_is_caught(server, at, pickled):
    server.files["a"] = DATA
    file = listed(server.url("a"), mirrors_differ=True)
    file.read(2000, 5000)
    file = pickle.loads(pickle.dumps(file)) if pickled else file
    server.files["a"], server.label = altered(at), lambda request: "new"
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(5000, 6000)


@pytest.mark.parametrize("header", ["x-goog-hash", "x-ms-blob-content-md5", "x-amz-request-id"])
def test_a_checksum_shows_a_change_in_bytes_that_were_never_read(server, header):
    server.files["a"], server.headers = DATA, {header: "crc32c=old"}
    file = listed(server.url("a"))
    assert file.read(0, 10) == DATA[:10]
    server.files["a"], server.headers = altered(8000), {header: "crc32c=new"}
    server.label = lambda request: "new"
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(10, 20)


def test_a_range_that_reads_differently_is_caught_under_any_label(server):
    server.files["a"], server.etags = DATA, False
    file = listed(server.url("a"))
    file.read(5000, 6000)
    server.files["a"] = altered(5500)
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(5000, 6000)


@pytest.mark.parametrize("digest", [None, "crc32c", "content_settings"])
def test_an_update_of_metadata_is_no_change_but_one_of_contents_is(tmp_path, monkeypatch, digest):
    info, ls, update = MemoryFileSystem.info, MemoryFileSystem.ls, {"etag": "1"}
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *a, **k: info(*a, **k) | update)
    monkeypatch.setattr(MemoryFileSystem, "ls", lambda *a, **k: [e | update for e in ls(*a, **k)])

    def store(data, etag):
        fsspec.filesystem("memory").pipe(f"{tmp_path}/a", data)
        value = {"content_md5": hash(data)} if digest == "content_settings" else hash(data)
        update.update({"etag": etag, digest: value})

    store(DATA, "1")
    file = listed(f"memory://{tmp_path}/a", mirrors_differ=not digest)
    file.read(0, 100)
    store(DATA, "2")
    assert file.read(100, 200) == DATA[100:200]
    store(altered(8000 if digest else 150), "3")
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(200, 300)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("how", "first"), [("gzip", 1), ("gzip", 2), ("gzip range", 0), ("gzip range", 1)]
)
def test_a_server_that_compresses_unasked(server, tmp_path, kind, how, first):
    server.fault = lambda request: how if request.number >= first else None
    server.label = lambda request: "-gzip" * (request.number >= first)
    assert list(read(kind, server.add(write(tmp_path, kind, ROWS)))) == ROWS


@pytest.mark.parametrize("new", [altered(10), DATA[:-1], DATA + b"x"], ids=len)
def test_compression_hides_no_change(server, new):
    server.files["a"] = DATA
    file = listed(server.url("a"))
    server.files["a"], server.fault = new, lambda request: "gzip"
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(0, 9000)


@pytest.mark.parametrize("kind", FORMATS)
def test_simplecache_fetches_a_file_once_for_each_version(server, tmp_path, kind):
    url = "simplecache::" + server.add(write(tmp_path, kind, ROWS))
    options = {"simplecache": {"cache_storage": tmp_path / "kept"}, "http": {"headers": {"A": "b"}}}
    server.fault = lambda request: {1: 503, 2: "cut"}.get(request.number)
    assert list(read(kind, url, storage_options=options)) == ROWS
    before = len(server.requests)
    assert list(read(kind, url, storage_options=options)) == ROWS
    assert len(server.requests) == before + 1
    server.add(write(tmp_path, kind, ROWS[::-1]))
    assert list(read(kind, url, storage_options=options)) == ROWS[::-1]
    assert all(request.headers["A"] == "b" for request in server.requests)


@pytest.mark.parametrize("source", ["{}/*.csv", "file://{}/*.csv", "zip://*.csv::{}/all.zip"])
def test_simplecache_with_a_temporary_folder(tmp_path, source):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(write(tmp_path, "csv", ROWS), "rows.csv")
    pipe = read("csv", "simplecache::" + source.format(tmp_path))
    assert list(pipe) == list(pickle.loads(pickle.dumps(pipe))) == ROWS


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_inside_a_chain(server, tmp_path, cache):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(write(tmp_path, "csv", ROWS), "rows.csv")
    assert list(read("csv", f"zip://*.csv::{cache}::{server.add(tmp_path / 'all.zip')}")) == ROWS
