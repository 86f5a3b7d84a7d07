"""S3, against moto on loopback, and against the failing server for what moto cannot do."""

import pickle
import subprocess
import sys

import pytest
import torch

import streamtext as st
from streamtext._sources.storage import remote
from tests.server import Server
from tests.sources.storage.test_remote import loader, our_threads, read, told, write
from tests.support import batches_of, ids_of, make_rows, thorough

s3fs = pytest.importorskip("s3fs")

ROWS = make_rows(100)
# In a process of its own, so that no worker is forked while one of its threads holds a lock.
MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


def options_for(endpoint):
    keys = {"key": "dummy-key", "secret": "dummy-s3cr3t"}
    return {**keys, "endpoint_url": endpoint, "client_kwargs": {"region_name": "us-east-1"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write(folder, "csv", ROWS, "one")
    for i in range(3):
        write(folder, "parquet", ROWS[i::3], f"many{i}")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture(scope="module")
def options(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", MOTO], **pipes) as moto:
        options = options_for(f"http://127.0.0.1:{int(moto.stdout.readline())}")
        bucket = s3fs.S3FileSystem(**options)
        bucket.call_s3("create_bucket", Bucket="corpus")
        for path in folder.iterdir():
            bucket.pipe(f"corpus/{path.name}", path.read_bytes())
        yield options


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, thorough(1), 2, thorough(3), thorough(4)])
@pytest.mark.parametrize(("kind", "name"), [("csv", "one.csv"), ("parquet", "many*")])
def test_each_row_comes_once_under_both_loaders(options, folder, kind, name, workers):
    def make(path):
        rows = read(kind, path, storage_options=options, window_size=1 << 20)
        return rows.shuffle(1).batch(16)

    pipe = make(f"s3://corpus/{name}")
    ours = batches_of(st.DataLoader(pipe, num_workers=workers))
    assert ours == batches_of(st.DataLoader(make(folder / name)))
    assert sorted(ids_of(ours)) == list(range(len(ROWS)))
    theirs = torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=workers)
    assert sorted(ids_of(theirs)) == list(range(len(ROWS)))


def test_simplecache(options):
    pipe = read("csv", "simplecache::s3://corpus/*.csv", storage_options={"s3": options})
    assert list(pipe) == ROWS


def test_a_folder_and_a_pickled_pipe(options):
    files = {"sub/a.csv": b"text\na\n", "sub/deep/b.csv": b"text\nb\n", "sub/_SUCCESS": b"x"}
    s3fs.S3FileSystem(**options).pipe({f"corpus/{name}": data for name, data in files.items()})
    pipe = st.read_csv("s3://corpus/sub/", storage_options=options)
    assert list(pipe) == list(pickle.loads(pickle.dumps(pipe))) == [{"text": "a"}, {"text": "b"}]
    assert "dummy" not in repr([pipe, st.DataLoader(pipe).state_dict()])


@pytest.mark.parametrize("new", [b"text\nnew\n", b""])
def test_a_rewritten_object_is_caught_and_a_new_pipe_reads_it(options, new):
    bucket = s3fs.S3FileSystem(**options)
    bucket.pipe("corpus/changing/a.csv", b"text\nold\n")
    pipe = st.read_csv("s3://corpus/changing/*.csv", storage_options=options)
    assert list(pipe) == [{"text": "old"}]
    bucket.pipe("corpus/changing/a.csv", new)
    with pytest.raises(st.DataError, match=r"a\.csv has changed"):
        list(pipe)
    again = st.read_csv("s3://corpus/changing/*.csv", storage_options=options)
    assert list(again) == [{"text": "new"}] * bool(new)


@pytest.mark.parametrize("path", ["corpus/none.csv", "corpus/*.none", "no-bucket/a.csv"])
def test_what_is_missing_is_named(options, path):
    with pytest.raises(FileNotFoundError, match=path.replace("*", ".")):
        list(st.read_csv(f"s3://{path}", storage_options=options))


@pytest.fixture
def failing(folder, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)
    with Server() as server:
        server.files["corpus/one.csv"] = (folder / "one.csv").read_bytes()
        yield server


def from_failing(server, **more):
    options = options_for(server.url()) | more
    return loader("csv", "s3://corpus/one.csv", storage_options=options, window_size=1 << 20)


def test_passing_failures_are_retried(failing, folder):
    faults = {0: 503, 2: "cut", 3: 429, 5: "drop", 7: 500, 8: "shift"}
    failing.fault = lambda request: faults.get(request.number)
    local = loader("csv", folder / "one.csv", window_size=1 << 20)
    assert batches_of(from_failing(failing)) == batches_of(local)


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (404, 1), (503, 3)])
def test_a_lasting_failure_gives_its_status_and_no_secret(failing, status, attempts):
    failing.fault = lambda request: status if request.number else None
    with pytest.raises(OSError, match=rf"one\.csv, byte 0: the server answered {status}") as caught:
        list(from_failing(failing, retries=2))
    assert len(failing.requests) == 1 + attempts
    assert "dummy" not in told(caught.value)


def test_break_interrupts_a_stalled_request(failing):
    failing.files["corpus/one.csv"] = b"text\n" + b"a row of text\n" * 600
    failing.fault = lambda request: "stall" if (request.start or 0) > 7000 else None
    options = options_for(failing.url()) | {"config_kwargs": {"read_timeout": 300}}
    pipe = st.read_csv("s3://corpus/one.csv", storage_options=options, window_size=4096)
    assert next(iter(st.DataLoader(pipe))) == {"text": "a row of text"}
    assert not our_threads()


@pytest.mark.thorough
def test_predictions_go_on_in_a_bucket(options):
    s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="predicted")
    pipe, url = st.from_iterable(ROWS, window_size=20).batch(8), "s3://predicted/out"
    assert pipe.predict(dict, url, rank=1, world_size=2, storage_options=options) is None
    with pytest.raises(st.DataError, match="writer has not finished"):
        list(st.read_parquet(url, storage_options=options))
    assert pipe.predict(dict, url, storage_options=options) == len(ROWS)
    assert list(st.read_parquet(url, storage_options=options)) == ROWS


def test_rows_are_written_to_a_bucket(options):
    s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="written")
    rows, url = st.from_iterable(ROWS), "s3://written/out"
    rows.write_parquet(url, shard_size=2000, storage_options=options | {"retries": 1})
    assert list(st.read_parquet(url, storage_options=options)) == ROWS
    with pytest.raises(FileExistsError, match="part-00000"):
        rows.write_jsonl(url, storage_options=options)
