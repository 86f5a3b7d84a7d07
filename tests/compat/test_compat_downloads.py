"""Downloads and archives, on loopback."""

import gzip
import hashlib
import io
import re
import socket
import tarfile
from pathlib import Path

import pytest
import torch

import streamtext as st
from streamtext._sources.storage import remote
from streamtext.compat import data, datasets, vocab
from streamtext.compat.datasets._catalog import CATALOG
from streamtext.compat.utils import download_from_url, extract_archive
from tests.compat.corpora import tar, zipped


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0)


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def test_a_download_shows_progress_and_happens_once(mirror, tmp_path, capsys):
    first = list(datasets.WikiText2(tmp_path, "valid"))
    assert "wikitext-2-v1.zip: 100%" in capsys.readouterr().err
    mirror.files.clear()
    assert list(datasets.WikiText2(tmp_path, "valid")) == first
    assert len(datasets.WikiText2.splits(data.Field(), root=tmp_path)) == 3
    assert files_in(tmp_path / "datasets/WikiText2") == [
        "wikitext-2-v1.zip",
        *(f"wikitext-2/wiki.{split}.tokens" for split in ("test", "train", "valid")),
    ]


def test_a_broken_connection_is_taken_up_again(mirror, tmp_path):
    mirror.fault = lambda request: "cut" if request.number == 1 else None
    assert len(list(datasets.AG_NEWS(tmp_path, "train"))) == 92


@pytest.mark.parametrize("fault", ["closed port", "gone", "cut", "other bytes", "web page"])
def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_file(
    mirror, tmp_path, monkeypatch, fault
):
    split, name = CATALOG["SST2"].splits["dev"], "SST-2.zip"
    if fault == "closed port":
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{name}"
        dead = split._replace(download=split.download._replace(url=url))
        monkeypatch.setitem(CATALOG["SST2"].splits, "dev", dead)
    elif fault == "gone":
        del mirror.files[name]
    elif fault == "cut":
        mirror.fault = lambda request: {0: None, 1: "cut"}.get(request.number, "drop")
    else:
        mirror.files[name] = b"<html>Sign in</html>" if fault == "web page" else zipped({"a": "b"})
    folder = re.escape(str(tmp_path / "datasets/SST2"))
    message = rf"{name} could not.*127\.0\.0\.1.*at {folder}/{name}, or.*{folder}/SST-2/dev\.tsv"
    with pytest.raises(OSError, match=message):
        list(datasets.SST2(tmp_path, "dev"))
    assert files_in(tmp_path) == []


def test_a_local_copy_with_another_checksum_is_read_with_a_warning(tmp_path):
    (tmp_path / "AG_NEWS").mkdir()
    (tmp_path / "AG_NEWS/test.csv").write_text("1,a,b\n")
    with pytest.warns(st.DataWarning, match=r"test\.csv does not have the checksum"):
        assert list(datasets.AG_NEWS(tmp_path, "test")) == [(1, "a b")]


def link(kind):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        info = tarfile.TarInfo("up")
        info.type, info.linkname = kind, ".."
        archive.addfile(info)
        archive.addfile(tarfile.TarInfo("up/out.txt"))
    return packed.getvalue()


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt"])
@pytest.mark.parametrize(("pack", "file"), [(tar, "a.tar.gz"), (zipped, "a.zip")])
def test_no_member_lands_outside(tmp_path, name, pack, file):
    (tmp_path / file).write_bytes(pack({"fine.txt": "a", name.format(tmp_path): "b"}))
    with pytest.raises(st.DataError, match="leads out of the folder"):
        extract_archive(tmp_path / file, tmp_path / "root")
    assert files_in(tmp_path) == [file]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_no_link_is_made(tmp_path, kind):
    (tmp_path / "a.tgz").write_bytes(link(kind))
    with pytest.raises(st.DataError, match='"up" is a link'):
        extract_archive(tmp_path / "a.tgz", tmp_path / "root")
    assert files_in(tmp_path) == ["a.tgz"]


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-8] + bytes(8)])
def test_a_damaged_archive_leaves_nothing(tmp_path, damage):
    packed = tar({"a.txt": "a", "b.txt": str(list(range(9999)))})
    (tmp_path / "a.tar.gz").write_bytes(damage(packed))
    with pytest.raises(st.DataError, match=r"a\.tar\.gz.* cut short or damaged"):
        extract_archive(tmp_path / "a.tar.gz")
    assert files_in(tmp_path) == ["a.tar.gz"]


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    packed = bytearray(gzip.decompress(tar({"a.txt": "a", "b.txt": "b"})))
    packed[packed.index(b"b.txt")] ^= 1
    (tmp_path / "a.tar").write_bytes(packed)
    with pytest.raises(st.DataError, match="a header is damaged"):
        extract_archive(tmp_path / "a.tar")
    assert files_in(tmp_path) == ["a.tar"]


@pytest.mark.parametrize(("pack", "file"), [(tar, "a.tar.gz"), (zipped, "a.zip")])
def test_hidden_and_large_members_are_unpacked(tmp_path, pack, file):
    texts = {".hidden": "a", "_b/large.txt": "b" * (3 << 20), "c.txt": ""}
    (tmp_path / file).write_bytes(pack(texts))
    paths = extract_archive(tmp_path / file, tmp_path / "root")
    assert [Path(path).read_text() for path in paths] == list(texts.values())


def test_an_archive_that_lacks_the_split(mirror, tmp_path):
    mirror.files["trainDevTestTrees_PTB.zip"] = zipped({"other.txt": ""})
    with pytest.raises(st.DataError, match=r'PTB\.zip does not hold "trees/train\.txt"'):
        datasets.SST.splits(data.Field(), data.Field(), tmp_path)


def test_downloading_and_unpacking_by_hand(mirror, tmp_path):
    url, checksum = mirror.url("test.txt.gz"), hashlib.md5(mirror.files["test.txt.gz"]).hexdigest()
    packed = download_from_url(url, root=tmp_path, hash_value=checksum, hash_type="md5")
    [path] = map(Path, extract_archive(packed))
    assert (path, path.read_text()[:2]) == (tmp_path / "test.txt", "A ")
    path.write_text("mine")
    assert Path(extract_archive(packed)[0]).read_text() == "mine"
    assert Path(extract_archive(packed, overwrite=True)[0]).read_text()[:2] == "A "
    with pytest.raises(RuntimeError, match="overwrite=True"):
        download_from_url(url, packed, hash_value="0" * 64)


def test_vectors_by_name_alias_and_url(mirror, tmp_path):
    glove = vocab.GloVe("6B", dim=100, cache=tmp_path, max_vectors=3)
    assert glove.vectors[:, :2].tolist() == [[0, 0.25], [0.25, 0.5], [0.5, 0.75]]
    assert files_in(tmp_path) == ["glove.6B.100d.txt", "glove.6B.zip"]
    own = vocab.Vectors("mine.vec", tmp_path, url=mirror.url("wiki.simple.vec"))
    assert (own.dim, own.itos[:3]) == (300, glove.itos)
    mirror.files.clear()
    assert vocab.pretrained_aliases["glove.6B.50d"](cache=tmp_path).dim == 50
    with pytest.raises(OSError, match=rf"put it at {re.escape(str(tmp_path))}/wiki\.de\.vec$"):
        vocab.FastText("de", cache=tmp_path)
    with pytest.raises(ValueError, match='"50", "100", "200", "300"'):
        vocab.GloVe("6B", 25)


def test_the_vectors_that_torchtext_parsed_serve_without_the_text(tmp_path):
    torch.save((["a", "b"], {"a": 0, "b": 1}, torch.eye(2), 2), tmp_path / "wiki.en.vec.pt")
    assert vocab.FastText(cache=tmp_path)["b"].tolist() == [0, 1]
