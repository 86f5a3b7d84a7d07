"""`hf://`, against a stand-in for the Hub and its content network on loopback."""

import hashlib
import json
import pickle
import socket
from urllib.parse import unquote

import pytest

import streamtext as st
from streamtext._sources.storage import ahead, remote
from tests.server import Server
from tests.sources.storage.test_remote import ROWS, listed, read, write

constants = pytest.importorskip("huggingface_hub.constants")

API, RESOLVE, REPO = "api/datasets/o/n", "datasets/o/n/resolve/main/", "hf://datasets/o/n"


class Hub(Server):
    """Large files, as Git LFS has them, are redirected to `network`. The Hub serves the others."""

    def __init__(self, network):
        super().__init__()
        self.network, self.contents, self.large = network, {}, True
        self.refuse = lambda request: None
        self.fault = lambda request: self.refuse(request) or self._answer(request)
        self.options = {"endpoint": self.url().rstrip("/"), "token": "hf_dummy"}
        self.files[API] = self.files[f"{API}/revision/main"] = b'{"id": "o/n"}'

    def _answer(self, request):
        path = unquote(request.path)
        if path.startswith(f"{API}/tree/main"):
            folder = path.removeprefix(f"{API}/tree/main").strip("/")
            if not (entries := self._tree(folder, "recursive=true" in request.query.lower())):
                return 404, {"X-Error-Code": "EntryNotFound"}
            self.files[request.path] = json.dumps(entries).encode()
        elif data := self.contents.get(path.removeprefix(RESOLVE)):
            digest = hashlib.sha256(data).hexdigest()
            if self.large:
                self.network.files[digest] = data
                return 302, {"Location": self.network.url(digest), "X-Linked-Etag": f'"{digest}"'}
            self.files[request.path], self.etags = data, False
            self.headers = {"ETag": f'"{digest[:40]}"'}
        return None

    def _tree(self, folder, recursive):
        entries = {}
        for name, data in self.contents.items():
            parent, digest = name.rpartition("/")[0], hashlib.sha256(data).hexdigest()
            if parent and not folder:
                entries[parent] = {"type": "directory", "path": parent, "oid": "0"}
            if parent == folder or (recursive and not folder):
                lfs = {"oid": digest, "size": len(data), "pointerSize": 1} if self.large else None
                entries[name] = {"type": "file", "path": name, "size": len(data)}
                entries[name] |= {"oid": digest[:40], "lfs": lfs}
        return list(entries.values())

    def count(self, start):
        return sum(request.path.startswith(start) for request in self.requests)


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)
    monkeypatch.setattr(ahead, "PIECE", 4096)
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    with Server() as network, Hub(network) as started:
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield started


@pytest.mark.sampled
@pytest.mark.parametrize("large", [True, False])
@pytest.mark.parametrize("asked", ["", "/*/*.csv", "/**/*.csv"])
def test_requests_grow_with_files_and_not_with_ranges(hub, tmp_path, large, asked):
    hub.large = large
    for i in range(2):
        hub.contents[f"{i}/a b.csv"] = write(tmp_path, "csv", ROWS[i * 400 :][:400]).read_bytes()
    pipe = read("csv", REPO + asked, storage_options=hub.options)
    assert list(pipe) == list(pipe) == ROWS
    assert hub.count(RESOLVE) == (2 if large else 4)
    assert hub.count(API) <= 6
    assert all("hf_dummy" in str(request.headers) for request in hub.requests)
    assert len(hub.network.requests) > 20 or not large
    assert not any("hf_dummy" in str(request.headers) for request in hub.network.requests)
    assert list(pickle.loads(pickle.dumps(pipe))) == ROWS


def test_a_list_of_urls_shares_one_listing_and_a_new_pipe_makes_another(hub):
    for pipes in (1, 2):
        hub.contents = {f"data/{i}.csv": b"text\n%d\n" % (i * pipes) for i in range(20)}
        rows = st.read_csv([f"{REPO}/{name}" for name in hub.contents], storage_options=hub.options)
        assert [row["text"] for row in rows] == [str(i * pipes) for i in range(20)]
        assert hub.count(API) == 2 * pipes


@pytest.mark.parametrize("place", [API, RESOLVE])
@pytest.mark.parametrize(("left", "wait"), [(0, 123), (7, 0)])
def test_a_spent_quota_is_waited_for(hub, monkeypatch, place, left, wait):
    waits, refusals = [], [(429, {"RateLimit": f'"api";r={left};t=123'})]
    monkeypatch.setattr(remote, "pause", waits.append)
    hub.refuse = lambda request: request.path.startswith(place) and refusals and refusals.pop()
    hub.contents["a.csv"] = b"text\na\n"
    assert list(st.read_csv(f"{REPO}/*.csv", storage_options=hub.options)) == [{"text": "a"}]
    assert waits == [pytest.approx(wait, abs=0.01)]


@pytest.mark.parametrize("large", [True, False])
def test_a_commit_after_the_listing_is_caught(hub, large):
    hub.large, hub.contents["a"] = large, b"old"
    file = listed(f"{REPO}/a", **hub.options)
    hub.contents["a"] = b"new"
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(0, 3)


def test_a_commit_never_mixes_with_what_was_read(hub):
    hub.contents["a"] = old = bytes(5000)
    file = listed(f"{REPO}/a", **hub.options)
    file.read(0, 10)
    hub.contents["a"] = bytes(4999) + b"x"
    assert file.read(4000, 5000) == old[4000:]
    hub.network.files.clear()  # the link expires
    with pytest.raises(st.DataError, match="a has changed"):
        file.read(3000, 4000)
