"""Reading over HTTP, from a loopback server that fails in every way it can."""

import gzip
import json
import pickle
import random
import socket
import sys
import threading
import time
import traceback
from email.utils import formatdate
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import streamtext as st
from streamtext._base.errors import causes
from streamtext._sources.storage import ahead, remote, store_for
from tests.server import Server
from tests.support import batches_of, ids_of, make_rows, plain, write_csv

ROWS = make_rows(800)
FORMATS = ["csv", "parquet", "jsonl.gz"]
SIGNED = "name='a'&X-Amz-Credential=key%2F2026%2Fs3&X-Amz-Signature=s3cr3t%7Esig%2B%3D"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)
    monkeypatch.setattr(ahead, "PIECE", 4096)
    with Server() as started:
        yield started


def write(folder, kind, rows=ROWS, name="rows"):
    path = folder / f"{name}.{kind}"
    if kind == "csv":
        write_csv(path, rows)
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=200)
    else:
        path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    return path


def read(kind, paths, **options):
    options = {"window_size": 64 << 10} | options
    if kind == "csv":
        return st.read_csv(paths, types={"id": int}, **options)
    return (st.read_parquet if kind == "parquet" else st.read_jsonl)(paths, **options)


def write_noise(folder, kind):
    """About 300 KB however it is stored, which is more than a decompressor asks for at once."""
    rng = random.Random(0)
    size = 300 if kind == "jsonl.gz" else 150
    return write(folder, kind, [{"id": i, "text": rng.randbytes(size).hex()} for i in range(1000)])


def loader(kind, paths, **options):
    return st.DataLoader(read(kind, paths, **options).shuffle(3).batch(50))


def listed(url, **options):
    return store_for(url, options).list()[0]


def our_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith("streamtext")]


def told(error):
    """Everything that a traceback, or a walk down the chain of causes, could show."""
    chain = list(causes(error))
    return "".join(traceback.format_exception(error)) + repr(chain)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", FORMATS)
def test_an_epoch_over_a_failing_network_equals_the_local_one(server, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(remote, "LONGEST_WAIT", 0.001)
    paths = [write(tmp_path, kind, ROWS[i:300:2], f"part{i}") for i in range(2)]
    faults = ["cut", 503, None, "drop", (429, {"Retry-After": "0"}), None, "shift", 500, None]
    stalls = {2: "stall", 6: "hang"}
    server.fault = lambda request: stalls.get(request.number) or faults[request.number % 9]
    urls, options = [server.add(path) for path in paths], {"timeout": 0.5, "retries": 1000}
    assert batches_of(loader(kind, urls, storage_options=options)) == batches_of(
        loader(kind, paths)
    )
    assert len(server.requests) > 7
    assert not our_threads()


@pytest.mark.sampled
@pytest.mark.parametrize("kind", FORMATS)
def test_a_lasting_failure_names_its_place_and_the_last_state_resumes(server, tmp_path, kind):
    path = write_noise(tmp_path, kind)
    url, size = server.add(path), path.stat().st_size
    bad = size * 7 // 10
    server.fault = lambda request: 503 if request.start <= bad < request.stop < size else None

    def make(where):
        pipe = read(kind, where, storage_options={"retries": 2}, window_size=150_000)
        return st.DataLoader(pipe.batch(50))

    first, seen = make(url), []
    states = []

    def train():
        for batch in first:
            seen.append(plain(batch))
            states.append(json.dumps(first.state_dict()))

    with pytest.raises(ConnectionError, match=rf"^rows.{kind}, byte [\d,]+: .* 503 .*attempt 3"):
        train()
    assert not our_threads()
    server.fault = lambda request: None
    resumed = make(url)
    resumed.load_state_dict(json.loads(states[-1]))
    assert seen + batches_of(resumed) == batches_of(make(path))


def test_a_cut_body_goes_on_from_where_it_broke(server):
    server.files["a"] = data = random.Random(0).randbytes(1000)
    file = listed(server.url("a"))
    server.fault = lambda request: "cut" if request.number < 3 else None
    assert file.read(200, 1000) == data[200:]
    assert [request.start for request in server.requests[1:]] == [200, 600, 800]


@pytest.mark.parametrize("form", ["seconds", "date", "nonsense"])
def test_backoff_doubles_and_honours_retry_after(server, monkeypatch, form):
    waits = []
    monkeypatch.setattr(remote, "pause", waits.append)
    monkeypatch.setattr(remote, "FIRST_WAIT", 1)
    after = {"seconds": 200, "date": formatdate(time.time() + 200, usegmt=True)}.get(form, "soon")
    answers = [503, 503, 503, (429, {"Retry-After": after}), None]
    server.files["a"], server.fault = b"abc", lambda request: answers[request.number]
    assert listed(server.url("a")).size == 3
    assert all(2**i / 2 <= wait <= 2**i for i, wait in enumerate(waits[:3]))
    assert 4 <= waits[3] <= 8 if form == "nonsense" else 150 < waits[3] <= 208


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, PermissionError), (403, PermissionError), (404, FileNotFoundError), (400, OSError)],
)
def test_a_refusal_fails_at_once_with_its_status(server, status, kind):
    server.fault = lambda request: status
    with pytest.raises(kind, match=rf"rows.csv: the server answered {status}"):
        list(st.read_csv(server.url("rows.csv")))
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("etags", [True, False])
def test_an_object_that_changes_is_caught(server, tmp_path, kind, etags):
    server.etags = etags
    url = server.add(write(tmp_path, kind))
    old = server.files[f"rows.{kind}"]

    def replace(request):
        if request.number == 3:  # an ETag tells even when the size stays
            server.files[request.path] = old[::-1] if etags else old + b"\n"

    server.fault = replace
    with pytest.raises(st.DataError, match=f"rows.{kind} has changed"):
        list(read(kind, url))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_server_without_ranges(server, tmp_path, kind, framing):
    path = write(tmp_path, kind)
    server.ranges, server.framing = False, framing
    server.fault = lambda request: "cut" if request.number == 1 else None
    assert batches_of(loader(kind, server.add(path))) == batches_of(loader(kind, path))
    assert len(server.requests) == (3 if framing == "length" else 4)


def test_a_download_that_restarts_notices_other_contents(server):
    server.ranges = server.etags = False
    server.files["a"] = bytes(3 << 20)

    def fault(request):
        if request.number == 2:
            server.files["a"] = b"x" * (3 << 20)
        return "cut" if request.number == 1 else None

    server.fault = fault
    with pytest.raises(ConnectionError, match="has changed"):
        listed(server.url("a")).read(0, 3 << 20)


@pytest.mark.parametrize("ranges", [True, False])
def test_an_empty_object_has_no_rows(server, tmp_path, ranges):
    server.files["empty.csv"], server.ranges = b"", ranges
    urls = [server.url("empty.csv"), server.add(write(tmp_path, "csv", ROWS[:5]))]
    assert list(read("csv", urls)) == ROWS[:5]


def test_content_encoding_does_not_confuse_a_gzip_file(server, tmp_path):
    server.headers = {"Content-Encoding": "gzip"}
    assert list(read("jsonl.gz", server.add(write(tmp_path, "jsonl.gz")))) == ROWS


def test_a_presigned_query_arrives_as_written_and_is_kept_nowhere(server, tmp_path):
    url = server.add(write(tmp_path, "csv", ROWS[:100]))
    server.files["rows.csv"] += b"1,2,3\r\n"
    server.fault = lambda request: None if request.query.startswith(SIGNED) else 403

    def make(query):
        rows = read("csv", f"{url}?{query}", on_error="skip", window_size=1 << 20)
        return st.DataLoader(rows.cache(tmp_path / "cache").batch(10))

    first = make(SIGNED)
    with pytest.warns(st.DataWarning) as caught:
        assert ids_of(first) == list(range(100))
    shown = [first, first.dataset, first.state_dict(), *(each.message for each in caught)]
    cached = sorted((tmp_path / "cache").rglob("*"))
    shown += [cached, *(path.read_bytes() for path in cached if path.is_file())]
    assert "s3cr3t" not in repr(shown)
    # Signed anew, it is the same file to a state and to the cache.
    second = make(f"{SIGNED}&X-Amz-Date=2")
    second.load_state_dict(first.state_dict())
    with pytest.warns(st.DataWarning):
        assert ids_of(second) + ids_of(second)
    assert sorted((tmp_path / "cache").rglob("*")) == cached


@pytest.mark.parametrize("fault", [403, 503, "drop", "stall", "refused", "header", "loop"])
def test_errors_show_no_secret(server, fault):
    options = {"retries": 1, "timeout": 0.1 if fault == "stall" else 30}
    options["headers"] = {"X-Key": "Bearer s3cr3t" + "\n" * (fault == "header")}
    loop = (302, {"Location": f"/rows.csv?{SIGNED}"})
    server.fault = lambda request: loop if fault == "loop" else fault
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1] if fault == "refused" else server.server_port
        url = f"http://user:s3cr3t@127.0.0.1:{port}/rows.csv?{SIGNED}"
        with pytest.raises(OSError, match=r"rows\.csv") as caught:
            list(st.read_csv(url, storage_options=options))
    assert "s3cr3t" not in told(caught.value)


def test_urls_that_differ_in_their_queries_are_different_files(server):
    server.files["get"] = b"a\n1\n"
    urls = [server.url("get?id=1"), server.url("get?id=2")]
    assert len(list(st.read_csv(urls))) == 2
    with pytest.raises(ValueError, match="listed twice"):
        list(st.read_csv([f"{urls[0]}&sig=a", f"{urls[0]}&sig=b"]))


def test_a_redirect_is_followed_once_and_again_when_it_expires(server):
    with Server() as other:
        other.files["blob"] = b"0123456789"
        tickets = count()
        server.fault = lambda request: (302, {"Location": other.url(f"blob?t={next(tickets)}")})
        other.fault = lambda request: 403 if request.number == 3 else None
        file = listed(server.url("a"), headers={"Authorization": "Bearer ours"})
        assert [file.read(i, i + 2) for i in (0, 2, 4, 6)] == [b"01", b"23", b"45", b"67"]
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer ours"] * 2
    assert not any("Authorization" in request.headers for request in other.requests)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("fault", [(503, {"Retry-After": 300}), "stall", "hang"])
def test_break_interrupts_any_wait(server, tmp_path, kind, fault):
    """Each of these waits is longer than the limit on a test."""
    path = write_noise(tmp_path, kind)
    waiting = threading.Event()

    def strike(request):
        if request.start <= 85_000 < request.stop:  # just after what the first window needs
            waiting.set()
            return fault
        return None

    pipe = read(kind, server.add(path), storage_options={"timeout": 300}, window_size=50_000)
    next(iter(pipe))  # reads the sample that gives JSON its types
    server.fault = strike
    for _ in st.DataLoader(pipe.batch(10)):
        assert waiting.wait(60)
        break
    assert not our_threads()


@pytest.mark.parametrize("ranges", [True, False])
def test_forked_workers_leave_the_parents_connections_alone(server, tmp_path, ranges):
    server.ranges = ranges
    pipe = read("csv", server.add(write(tmp_path, "csv", ROWS[:200]))).batch(50)
    forked = torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=2)
    assert ids_of(pipe) == sorted(ids_of(forked)) == ids_of(pipe) == list(range(200))


def test_the_listing_is_made_once_and_travels_with_the_pipe(server, tmp_path):
    url = server.add(write(tmp_path, "csv", [{"label": "a", "text": "b"}]))
    pipe = st.classification_pipeline(url)
    assert len([*pipe, *pipe, *pickle.loads(pickle.dumps(pipe))]) == 3
    assert [request.stop for request in server.requests].count(1024) == 1


def test_parquet_fetches_only_the_chosen_columns(server, tmp_path):
    rng = random.Random(0)
    path = write(tmp_path, "parquet", [row | {"blob": rng.randbytes(1000)} for row in ROWS])
    assert list(st.read_parquet(server.add(path), columns=["text", "id"])) == ROWS
    assert server.sent < path.stat().st_size / 8


@pytest.mark.parametrize("url", ["*.csv", "folder/"])
def test_http_cannot_list(server, url):
    with pytest.raises(ValueError, match="Pass a list"):
        st.read_csv(server.url(url))


def test_an_unknown_http_option_is_refused(server):
    with pytest.raises(ValueError, match=r'may hold .*"headers".*, got "Authorization"'):
        st.read_csv(server.url("a.csv"), storage_options={"Authorization": "x"})


@pytest.mark.parametrize(("protocol", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure")])
def test_a_missing_extra_is_named(monkeypatch, protocol, extra):
    for module in ("s3fs", "gcsfs", "adlfs"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, protocol, raising=False)
    with pytest.raises(ImportError, match=rf"streamtext\[{extra}\]"):
        st.read_csv(f"{protocol}://bucket/a.csv")


def test_a_missing_http_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "requests", None)
    monkeypatch.delitem(sys.modules, "streamtext._sources.storage.http", raising=False)
    with pytest.raises(ImportError, match=r"streamtext\[http\]"):
        st.read_csv(server.url("a.csv"))
