"""Whole files as rows, from folders and archives."""

import gzip
import io
import pickle
import random
import tarfile
import zipfile

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from tests.archives import CODECS
from tests.server import Server
from tests.support import assert_resumes

POSTS = {f"{kind}/{n:03}.txt": f"{kind} {n}\n".encode() for kind in "ab" for n in range(150)}


def tar_of(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def zip_of(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return out.getvalue()


PACKERS = {"x.tar": tar_of, "x.zip": zip_of, "x.tgz": lambda files: CODECS["gzip"](tar_of(files))}
KINDS = ["x", *PACKERS]


def saved(folder, kind, files):
    for name, data in ({"": PACKERS[kind](files)} if kind in PACKERS else files).items():
        (folder / kind / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / kind / name).write_bytes(data)
    return folder / kind


def rows_of(files):
    return [
        {"text": data.decode(), "path": name, "folder": name.split("/")[-2]}
        for name, data in files.items()
    ]


@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
@given(
    some.dictionaries(
        some.sampled_from([f"{a}/{b}" for a in ("a", "é, b", "a/" + "c" * 120) for b in "1234"]),
        some.text("ab é\r\n", max_size=30).map(str.encode),
        min_size=1,
    ),
    some.sampled_from([64, 64 * 40, 1 << 26]),
)
def test_rows_are_the_files(tmp_path_factory, kind, files, window):
    path = saved(tmp_path_factory.mktemp("documents"), kind, files)
    expected = rows_of(files if kind in PACKERS else dict(sorted(files.items())))
    assert list(st.read_documents(path, window_size=window)) == expected


def test_paths_start_below_what_was_asked_for(tmp_path):
    root = saved(tmp_path, "x", {"a/b/1.txt": b""})
    asked = {"": "a/b/1.txt", "a/*/*.txt": "b/1.txt", "a/b": "1.txt", "a/b/1.txt": "1.txt"}
    memory = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{memory}/a/b/1.txt", b"")
    for tail, path in asked.items():
        for place in (root / tail, f"{memory}/{tail}"):
            assert list(st.read_documents(place)) == [{"text": "", "path": path, "folder": "b"}]


@pytest.mark.parametrize("kind", KINDS)
def test_files_as_saved(tmp_path, kind):
    files = {"a/1": "é".encode("utf-16"), "a/2": "é".encode("utf-8-sig")}
    files |= {"a/3.gz": gzip.compress("é".encode()), "a/._1": b"\xff", "__MACOSX/a/1": b"\xff"}
    assert (
        list(st.read_documents(saved(tmp_path, kind, files), columns="text")) == [{"text": "é"}] * 3
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_document_is_placed_or_skipped(tmp_path, kind):
    path = saved(tmp_path, kind, {"a/1": b"fine", "b/2": b"one\ncaf\xe9"})
    with pytest.raises(st.DataError, match="b/2, line 2: byte 0xE9 is not valid UTF-8"):
        list(st.read_documents(path))
    with pytest.warns(st.DataWarning, match="b/2"):
        assert list(st.read_documents(path, on_error="skip")) == rows_of({"a/1": b"fine"})
    assert list(st.read_documents(path, encoding="cp1252"))[1]["text"] == "one\ncafé"
    assert list(st.read_documents(path, encoding_errors="ignore"))[1]["text"] == "one\ncaf"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("data", [b"a" * 2000, gzip.compress(b"a" * 2000)], ids=["plain", "gzip"])
def test_a_large_document_is_refused(tmp_path, kind, data):
    path = saved(tmp_path, kind, {"a/big": data})
    with pytest.raises(st.DataError, match=r'big" is larger than 1,000 bytes.*max_record_size'):
        list(st.read_documents(path, max_record_size=1000, on_error="skip"))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_or_damaged_archive_never_gives_other_rows(tmp_path, kind):
    files, path, rng = dict(list(POSTS.items())[:4]), tmp_path / kind, random.Random(0)
    data = PACKERS[kind](files)
    end = 4096 if kind == "x.tar" else len(data)
    for size in {*range(0, end, 512), *rng.sample(range(end), 20), end - 1}:
        path.write_bytes(data[:size])
        with pytest.raises(st.DataError, match=kind):
            list(st.read_documents(path, on_error="skip"))
    # A plain tar has checksums for its headers alone.
    for at in range(0, end, 1024) if kind == "x.tar" else range(0, end, 3):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        try:
            rows = list(st.read_documents(path))
        except st.DataError:
            continue
        assert rows == rows_of(files), at


def test_joined_tars_are_one_and_a_link_is_a_bad_record(tmp_path):
    link = tarfile.TarInfo("a/link")
    link.type, link.linkname = tarfile.LNKTYPE, "a/1"
    (path := tmp_path / "download").write_bytes(tar_of({"./a/1": b"x"}) + tar_of({"a/2": b"y"}))
    assert list(st.read_documents(path)) == rows_of({"a/1": b"x", "a/2": b"y"})
    path.write_bytes(link.tobuf() + bytes(1024))
    with pytest.raises(st.DataError, match="member 1: a/link is a link"):
        list(st.read_documents(path))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_remote_archive(tmp_path, kind):
    with Server() as server:
        assert list(st.read_documents(server.add(saved(tmp_path, kind, POSTS)))) == rows_of(POSTS)
        assert len(server.requests) < 30


@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
def test_resuming_splitting_and_workers(tmp_path, kind):
    path = saved(tmp_path, kind, POSTS)
    small, large = (st.read_documents(path, window_size=n) for n in (2048, 1 << 26))
    assert list(small.split([0.5, 0.5], by_place=True)[0]) == list(
        large.split([0.5, 0.5], by_place=True)[0]
    )
    pipe = pickle.loads(pickle.dumps(small.shuffle().batch(20)))
    batches = assert_resumes(lambda: st.DataLoader(pipe), every=5)
    assert [each["path"] for each in st.DataLoader(pipe, 1)] == [each["path"] for each in batches]
    assert sorted(name for each in batches for name in each["path"]) == list(POSTS)
    if kind in ("x", "x.zip"):
        assert set(batches[0]["folder"]) == {"a", "b"}


def test_a_cache_notices_any_file_of_a_run(tmp_path):
    path = saved(tmp_path, "x", POSTS)
    assert list(st.read_documents(path).cache(tmp_path / "cache")) == rows_of(POSTS)
    (path / "a/005.txt").write_bytes(b"A 5\n")
    assert list(st.read_documents(path).cache(tmp_path / "cache"))[5]["text"] == "A 5\n"
