"""Google Cloud Storage and Azure, against the emulators that `make test-thorough` installs."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import pytest
import torch

import streamtext as st
from streamtext._cli import main
from streamtext._sources.storage import ahead, store_for
from tests.sources.storage.test_remote import FORMATS, read, told, write
from tests.support import assert_resumes, batches_of, ids_of, make_rows

pytestmark = pytest.mark.thorough

# Set before gcsfs is imported, or it looks for a metadata server and calls Google over gRPC.
os.environ.update(
    NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false"
)

ROWS = make_rows(300)
KEY = base64.b64encode(b"a dummy key").decode()
GCS = """
import sys
from gcp_storage_emulator.server import create_server
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="corpus").start()
"""


class Cloud(NamedTuple):
    root: str
    options: dict
    filesystem: Any

    def put(self, name, data):
        self.filesystem.pipe_file(f"corpus/{name}", data)
        return f"{self.root}/{name}"

    def read(self, kind, name, **options):
        return read(kind, f"{self.root}/{name}", storage_options=self.options, **options)


@contextmanager
def serving(command, folder):
    """Run a command whose last argument is a free port, and give its address once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, str(port)], cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while not listens(port):
                assert process.poll() is None, "the emulator did not start"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def listens(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def google(patch, folder):
    for module in ("gcp_storage_emulator", "gcsfs"):
        pytest.importorskip(module, reason=f"{module} is absent; make test-thorough installs it")
    with serving([sys.executable, "-c", GCS], folder) as address:
        patch.setenv("STORAGE_EMULATOR_HOST", address)
        options = {"token": "anon", "endpoint_url": address, "project": "dummy"}
        yield Cloud("gs://corpus", options, fsspec.filesystem("gs", **options))


@contextmanager
def azure(patch, folder):
    pytest.importorskip("adlfs", reason="adlfs is absent; make test-thorough installs it")
    home = os.environ.get("STREAMTEXT_TEST_EMULATORS")
    if not home:
        pytest.skip("STREAMTEXT_TEST_EMULATORS does not name Azurite's folder")
    patch.setenv("AZURITE_ACCOUNTS", f"dummy:{KEY}")
    flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
    flags += " --blobHost 127.0.0.1 --blobPort"
    with serving([Path(home, "node_modules/.bin/azurite-blob"), *flags.split()], folder) as address:
        connection = f"AccountName=dummy;AccountKey={KEY};BlobEndpoint={address}/dummy"
        options = {"connection_string": f"DefaultEndpointsProtocol=http;{connection}"}
        filesystem = fsspec.filesystem("az", **options)
        filesystem.mkdir("corpus")
        yield Cloud("az://corpus", options, filesystem)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for kind in FORMATS:
        write(folder, kind, ROWS, "one")
        for number in range(3):
            write(folder, kind, ROWS[number::3], f"many{number}")
    return folder


@pytest.fixture(scope="module", params=[google, azure])
def cloud(request, folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("emulator")
    with pytest.MonkeyPatch.context() as patch, request.param(patch, scratch) as cloud:
        for path in folder.iterdir():
            cloud.put(path.name, path.read_bytes())
        yield cloud


@pytest.mark.parametrize(
    ("path", "texts"),
    [
        ("tree", "abc"),
        ("tree/", "abc"),
        ("tree/*.csv", "a"),
        ("tree/*/*.csv", "bc"),
        ("tree/**/*.csv", "abc"),
        ("tree/[x]/?.csv", "b"),
        ("tree/y z/c+é.csv", "c"),
    ],
)
def test_folders_and_globs(cloud, path, texts):
    names = {"tree/a.csv": "a", "tree/x/b.csv": "b", "tree/y z/c+é.csv": "c"}
    for name, text in (names | {"tree/_SUCCESS": "hidden", "trees/d.csv": "beside"}).items():
        cloud.put(name, f"text\n{text}\n".encode())
    pipe = st.read_csv(f"{cloud.root}/{path}", storage_options=cloud.options)
    assert "".join(row["text"] for row in pipe) == texts


def test_a_range_is_exactly_those_bytes(cloud):
    data = bytes(range(256)) * 4
    (file,) = store_for(cloud.put("bytes", data), cloud.options).list()
    for start, stop in [(0, 1), (0, 1024), (1, 2), (300, 700), (1023, 1024), (1000, 2000)]:
        assert file.read(start, stop) == data[start:stop]


@pytest.mark.parametrize("name", ["one", "many*"])
@pytest.mark.parametrize("kind", FORMATS)
def test_small_ranges_give_the_local_batches(cloud, folder, monkeypatch, kind, name):
    monkeypatch.setattr(ahead, "PIECE", 2048)
    pipes = cloud.read(kind, f"{name}.{kind}"), read(kind, folder / f"{name}.{kind}")
    remote, local = (batches_of(st.DataLoader(pipe.shuffle(1).batch(16))) for pipe in pipes)
    assert remote == local
    assert sorted(ids_of(remote)) == list(range(len(ROWS)))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("kind", FORMATS)
def test_each_row_comes_once_from_the_workers_of_both_loaders(cloud, kind):
    pipe = cloud.read(kind, f"many*.{kind}", window_size=1 << 20).shuffle(1).batch(16)
    ours = st.DataLoader(pipe, num_workers=2)
    theirs = torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=2)
    assert sorted(ids_of(ours)) == sorted(ids_of(theirs)) == list(range(len(ROWS)))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_state_resumes_there_and_on_a_local_copy(cloud, folder, kind):
    def loader(rows):
        return st.DataLoader(rows.shuffle(1).batch(50))

    batches = assert_resumes(lambda: loader(cloud.read(kind, f"many*.{kind}")), every=3)
    remote = loader(cloud.read(kind, f"many*.{kind}"))
    steps = iter(remote)
    assert len(list(islice(steps, 2))) == 2
    local = loader(read(kind, folder / f"many*.{kind}"))
    local.load_state_dict(remote.state_dict())
    assert batches_of(local) == batches[2:]


@pytest.mark.parametrize("path", ["corpus/none.csv", "corpus/*.none", "no-bucket/a.csv"])
def test_what_is_missing_is_named(cloud, path):
    url = cloud.root.replace("corpus", path)
    with pytest.raises(FileNotFoundError, match=path.replace("*", ".")) as caught:
        list(st.read_csv(url, storage_options=cloud.options))
    assert KEY not in told(caught.value)


def test_an_object_deleted_after_the_listing_is_named(cloud):
    pipe = st.read_csv(cloud.put("gone.csv", b"text\nold\n"), storage_options=cloud.options)
    assert list(pipe) == [{"text": "old"}]
    cloud.filesystem.rm_file("corpus/gone.csv")
    with pytest.raises(FileNotFoundError, match=r"gone\.csv"):
        list(pipe)


@pytest.mark.parametrize("path", ["changing/a.csv", "changing/*.csv"])
@pytest.mark.parametrize("new", ["text\nnew\n", "text\nlonger\n", ""])
def test_a_rewritten_object_is_caught_and_a_new_pipe_reads_it(cloud, path, new):
    def rows():
        return st.read_csv(f"{cloud.root}/{path}", storage_options=cloud.options)

    cloud.put("changing/a.csv", b"text\nold\n")
    pipe = rows()
    assert list(pipe) == [{"text": "old"}]
    cloud.put("changing/a.csv", new.encode())
    with pytest.raises(st.DataError, match=r"a\.csv has changed"):
        list(pipe)
    assert [row["text"] for row in rows()] == new.split()[1:]


def test_the_command_saves_a_vocabulary_there_and_shows_no_key(cloud, capsys):
    given = [f"{cloud.root}/one.csv", "--storage-options", json.dumps(cloud.options)]
    assert main(["inspect", *given]) == main(["vocab", *given, "-o", f"{cloud.root}/v.json"]) == 0
    assert KEY not in capsys.readouterr().out
    assert "w7" in st.Vocab.load(f"{cloud.root}/v.json", **cloud.options)
