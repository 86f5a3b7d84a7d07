"""Listing, read-ahead, and the filesystems that need no server."""

import os
import random
import zipfile
from contextlib import ExitStack, closing
from itertools import pairwise

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import streamtext as st
from streamtext._sources.storage import ahead, store_for
from streamtext._sources.storage.local import LocalStore
from tests.support import make_rows, write_csv

TREE = ["a.csv", "b[1].csv", "_SUCCESS", ".a.crc", "sub/c.csv", "sub/_own.csv", "_tmp/d.csv"]
DATA = random.Random(0).randbytes(4000)


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    url = f"{'memory://' * (request.param == 'memory')}{tmp_path}/.hidden"
    for name in TREE:
        with fsspec.open(f"{url}/{name}", "w") as file:
            file.write(f"text\n{name}\n")
    return url


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("", ["a.csv", "b[1].csv", "sub/c.csv"]),
        ("*", ["a.csv", "b[1].csv"]),
        ("**/*.csv", ["_tmp/d.csv", "a.csv", "b[1].csv", "sub/_own.csv", "sub/c.csv"]),
        ("?.csv", ["a.csv"]),
        ("b[1].csv", ["b[1].csv"]),
        ("_SUCCESS", ["_SUCCESS"]),
        ("_tmp", ["_tmp/d.csv"]),
        ("*/_*.csv", ["sub/_own.csv"]),
    ],
)
def test_what_a_path_names(root, asked, found):
    assert [row["text"] for row in st.read_csv(f"{root}/{asked}")] == found


@pytest.mark.parametrize(("asked", "cause"), [("*.tsv", "matches no"), ("z.csv", "no such file")])
def test_nothing_found_is_an_error(root, asked, cause):
    with pytest.raises(FileNotFoundError, match=cause):
        list(st.read_csv(f"{root}/{asked}"))


def test_a_file_that_changes_between_epochs_is_caught(root):
    pipe = st.read_csv(f"{root}/a.csv")
    assert list(pipe)
    with fsspec.open(f"{root}/a.csv", "w") as file:
        file.write("text\nlonger now\n")
    with pytest.raises(st.DataError, match=r"a\.csv has changed"):
        list(pipe)


def test_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a.csv").write_text("text\nfar\n")
    (tmp_path / "corpus/link").symlink_to(tmp_path / "elsewhere")
    assert list(st.read_csv(tmp_path / "corpus")) == [{"text": "far"}]
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "corpus")
    with pytest.raises(st.DataError, match="links to a folder that holds it"):
        list(st.read_csv(tmp_path / "corpus"))


def test_a_named_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    with pytest.raises(st.DataError, match="not a regular file"):
        store_for(tmp_path / "a.csv", {}).list()


def test_files_inside_an_archive(tmp_path):
    rows = make_rows(300)
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for i in range(3):
            archive.write(write_csv(tmp_path / f"{i}.csv", rows[i * 100 :][:100]), f"{i}.csv")
    pipe = st.read_csv(f"zip://*.csv::{tmp_path}/all.zip", types={"id": int})
    assert list(pipe) == rows


def test_many_shards_are_listed_once_and_few_are_opened(tmp_path, monkeypatch):
    for i in range(1000):
        (tmp_path / f"{i}.csv").write_text("text\n" + "row\n" * 50)
    listings, opened = [], set()
    listing, reading = LocalStore.list, LocalStore.read
    monkeypatch.setattr(LocalStore, "list", lambda *a: listings.append(1) or listing(*a))
    monkeypatch.setattr(LocalStore, "read", lambda *a: opened.add(a[1].path) or reading(*a))
    loader = st.DataLoader(st.read_csv(tmp_path, window_size=2048).shuffle().batch(8).take(1))
    assert len([*loader, *loader]) == 2
    assert len(listings) == 1
    assert len(opened) < 400


class Fetches(list):
    def __call__(self, start, stop):
        self.append((start, stop))
        return DATA[start:stop]

    @property
    def size(self):
        return sum(stop - start for start, stop in self)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(ahead, "PIECE", 50)
    monkeypatch.setattr(ahead, "BUDGET", 1000)


ranges = some.tuples(some.integers(0, 600), some.integers(0, 600)).map(sorted).map(tuple)


@settings(max_examples=60)
@given(spans=some.lists(ranges, max_size=6), reads=some.lists(ranges, max_size=8))
def test_any_read_is_right_whatever_was_expected(small_pieces, spans, reads):
    with closing(ahead.ReadAhead(Fetches(), spans)) as reader:
        assert [reader.read(*each) for each in reads] == [DATA[a:b] for a, b in reads]


def test_interleaved_spans_are_fetched_once(small_pieces):
    fetches, spans = Fetches(), [(0, 400), (400, 3600)]
    with closing(ahead.ReadAhead(fetches, spans)) as reader:
        for step in range(40):
            for start, size in [(10 * step, 10), (400 + 80 * step, 80)]:
                assert reader.read(start, start + size) == DATA[start : start + size]
    assert sorted(fetches) == list(pairwise(range(0, 3601, 50)))


def test_short_neighbours_share_a_request(small_pieces):
    fetches, spans = Fetches(), list(pairwise(range(0, 201, 5)))
    with closing(ahead.ReadAhead(fetches, spans)) as reader:
        assert b"".join(reader.read(*span) for span in spans) == DATA[:200]
    assert len(fetches) == 4


@pytest.mark.parametrize(("files", "read", "pieces_ahead"), [(1, 1, 1), (1, 990, 16), (10, 990, 2)])
def test_read_ahead_ramps_up_to_a_share_of_the_budget(small_pieces, files, read, pieces_ahead):
    fetches = Fetches()
    with ExitStack() as stack:
        readers = [ahead.ReadAhead(fetches, [(0, len(DATA))]) for _ in range(files)]
        for reader in readers:
            stack.callback(reader.close)
            reader.read(0, read)
            for piece in reader._held.values():
                piece.result()
            assert len(reader._held) <= pieces_ahead + 2
    assert fetches.size == files * 50 * (read // 50 + 1 + pieces_ahead)
