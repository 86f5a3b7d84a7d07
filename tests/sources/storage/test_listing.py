"""A folder that cannot be listed is tried again or named in an error, and never passed over."""

import glob
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qs

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamtext as st
from streamtext._sources.storage import remote, store_for
from streamtext._sources.storage.base import visible
from tests.server import Server

TREE = ["a.csv", "a-b/c.csv", "a/b.csv", "a/x/b.csv", "a/x/y/z.txt", "b/x/_b.csv", "b/.c/b.csv"]
PATTERNS = "* */* ** **/* **/b.csv */x/* a/**/*.csv */**/_* [ab]/?.csv a*/*.csv */.c/* **/x/**"
THREE = [f"corpus/{folder}/rows.csv" for folder in "abc"]


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)


def plant(root, names):
    for name in names:
        with fsspec.open(f"{root}/{name}", "w") as file:
            file.write(f"text\n{name}\n")


def texts(url, **options):
    return [row["text"] for row in st.read_csv(url, storage_options=options)]


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_a_glob_finds_what_the_libraries_find(tmp_path, pattern):
    asked, memory = f"{tmp_path}/{pattern}", fsspec.filesystem("memory")
    plant(tmp_path, TREE)
    plant(f"memory://{tmp_path}", TREE)
    for url, expected in [
        (asked, filter(os.path.isfile, glob.glob(asked, recursive=True))),
        (f"memory://{asked}", filter(memory.isfile, memory.glob(asked))),
    ]:
        assert [file.name for file in store_for(url, {}).list()] == visible(expected, asked)


def test_a_recursive_glob_does_not_go_in_circles(tmp_path):
    plant(tmp_path, ["a/b.csv"])
    (tmp_path / "a/back").symlink_to(tmp_path)
    with pytest.raises(st.DataError, match="links to a folder that holds it"):
        texts(tmp_path / "**/*.csv")


# The owner of a folder is bound by its mode, but root is not.
LIST_AS_A_USER = """
import os, sys
from streamtext._sources.storage import store_for
stores = [store_for(path, {}) for path in sys.argv[1:]]
if os.getuid() == 0:
    os.setuid(65534)
for store in stores:
    try:
        print(len(store.list()))
    except OSError as error:
        print(type(error).__name__, error)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_an_unreadable_local_folder_is_an_error_if_it_could_hold_a_match():
    refused = ["", "*/*.csv", "*/rows.csv", "**/*.csv", "**", "b/*.csv", "b/rows.csv"]
    with tempfile.TemporaryDirectory() as root:
        plant(root, [*THREE, "corpus/_temporary/rows.csv"])
        folders = [Path(root), *filter(Path.is_dir, Path(root).rglob("*"))]
        for folder in folders:
            folder.chmod(0 if folder.name in ("b", "_temporary") else 0o755)
        paths = [f"{root}/corpus/{each}" for each in [*refused, "[!b]*/*.csv"]]
        command = [sys.executable, "-c", LIST_AS_A_USER, *paths]
        *errors, count = subprocess.check_output(command, text=True).splitlines()
    assert [line.split()[0] for line in errors] == ["PermissionError"] * len(refused)
    assert all(f"{root}/corpus/b" in line for line in errors)
    assert count == "2"


@pytest.mark.parametrize("asked", ["", "*/*.csv", "**/*.csv"])
@pytest.mark.parametrize("error", [ConnectionResetError, PermissionError])
def test_a_filesystem_that_is_walked_folder_by_folder(tmp_path, monkeypatch, asked, error):
    plant(f"memory://{tmp_path}", THREE)
    ls, calls = MemoryFileSystem.ls, []

    def failing(self, path, *args, **kwargs):
        calls.append(path.rstrip("/").rpartition("/")[2])
        if calls[-1] in ("b", "c") and calls.count(calls[-1]) <= 2:
            raise error("no")
        return ls(self, path, *args, **kwargs)

    monkeypatch.setattr(MemoryFileSystem, "ls", failing)
    url = f"memory://{tmp_path}/corpus/{asked}"
    if error is PermissionError:
        with pytest.raises(PermissionError, match=r"listing .*corpus/b"):
            texts(url)
    else:
        store = store_for(url, {"retries": 2})
        assert len(store.list()) == 3
        assert [calls.count(folder) for folder in "abc"] == [1, 3, 3]
        assert texts(store) == THREE


class Bucket(Server):
    """As much of S3 as lists and reads. Each of `refusals` answers one listing of corpus/b."""

    def __init__(self, names, refusals=()):
        super().__init__()
        self.names, self.refusals, self.fault, self.etags = names, [*refusals], self._list, False
        self.files = {f"bucket/{name}": f"text\n{name}\n".encode() for name in names}

    def _list(self, request):
        if request.path != "bucket":
            return None
        query = {name: value for name, [value] in parse_qs(request.query).items()}
        prefix, entries = query.get("prefix", ""), set()
        if prefix.startswith("corpus/b/") and self.refusals:
            return self.refusals.pop()
        for name in (name for name in self.names if name.startswith(prefix)):
            if "delimiter" in query and (end := name.find("/", len(prefix)) + 1):
                entries.add(f"<CommonPrefixes><Prefix>{name[:end]}</Prefix></CommonPrefixes>")
            else:
                entries.add(f"<Contents><Key>{name}</Key><Size>{len(name) + 6}</Size></Contents>")
        body = f"<KeyCount>{len(entries)}</KeyCount>{''.join(entries)}"
        self.files["bucket"] = f"<ListBucketResult>{body}</ListBucketResult>".encode()
        return None

    def texts(self, pattern):
        pytest.importorskip("s3fs")
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": self.url(), "retries": 2}
        return texts(f"s3://bucket/{pattern}", **options)


@pytest.mark.parametrize("pattern", ["corpus/*/*.csv", "corp*/?/rows.csv"])
def test_one_failed_listing_on_s3(pattern):
    with Bucket(THREE, [503, 503]) as bucket:
        assert bucket.texts(pattern) == THREE
        for status, kind in [(503, ConnectionError), (403, PermissionError)]:
            bucket.refusals = [status] * 3
            with pytest.raises(kind, match=f"listing bucket/corpus/b: .* {status}"):
                bucket.texts(pattern)


def test_s3_is_asked_only_for_names_that_could_match():
    with Bucket(THREE, [403]) as bucket:
        assert bucket.texts("corpus/[ac]/ro*") == THREE[::2]
        assert bucket.texts("corpus/**/*.csv") == THREE
    assert any("prefix=corpus%2Fa%2Fro&" in request.query for request in bucket.requests)
