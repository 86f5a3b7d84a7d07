import json
import multiprocessing
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import fsspec
import pytest
from tokenizers import Tokenizer

import streamtext as st
from tests.ranks import on_ranks
from tests.support import SAMPLES
from tests.token_files import documents, ids_in, read_megatron

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tokens-v1"
IN_FIXTURE = [[1, 2, 65535], [], [4], [5, 6, 7, 8, 9, 10, 11, 12]]
DOCUMENTS = [*documents(300), []]


def rows_of(lists):
    return st.from_iterable([{"ids": each} for each in lists])


def write(folder, **options):
    return rows_of(DOCUMENTS).write_tokens(folder, "ids", shard_size=6000, **options)


def stored(folder):
    return [row for path in sorted(folder.glob("part-*.bin")) for row in read_megatron(path)]


@pytest.mark.parametrize(("dtype", "size"), [(None, 4), ("uint16", 2), ("int64", 8)])
def test_each_row_is_a_document(tmp_path, dtype, size):
    assert write(tmp_path, dtype=dtype) == len(DOCUMENTS)
    assert stored(tmp_path) == ids_in(st.read_tokens(tmp_path)) == DOCUMENTS
    sizes = [path.stat().st_size for path in tmp_path.glob("*.bin")]
    assert sum(sizes) == size * sum(map(len, DOCUMENTS))
    assert max(sizes) <= 6000


def test_the_stored_shards_are_read_and_written_alike(tmp_path):
    assert ids_in(st.read_tokens(FIXTURE)) == IN_FIXTURE
    rows_of(IN_FIXTURE).write_tokens(tmp_path, "ids", dtype="uint16")
    for path in FIXTURE.iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_a_small_vocabulary_is_written_as_uint16(tmp_path):
    texts = ["The mill turns.", "A boat"]
    tokenizer = str(SAMPLES / "tokenizer.json")
    st.from_iterable(texts).tokenize("text", tokenizer).write_tokens(tmp_path, "text")
    expected = [Tokenizer.from_file(tokenizer).encode(each).ids for each in texts]
    assert ids_in(st.read_tokens(tmp_path, "uint16")) == expected


def test_packed_rows_are_written(tmp_path):
    rows_of([[1, 2, 3], [4, 5]]).pack("ids", 4, value=0).write_tokens(tmp_path, "ids")
    assert stored(tmp_path) == [[1, 2, 3, 4], [5, 0, 0, 0]]


def test_what_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"ids": [1], "text": "a"}\n{"ids": [2, 70000], "text": "b"}')
    rows = st.read_jsonl(tmp_path / "a.jsonl")
    out = tmp_path / "out"
    with pytest.raises(st.StageError, match=r"a\.jsonl, line 2.*70,000 does not fit in uint16"):
        rows.write_tokens(out, "ids", dtype="uint16")
    with pytest.raises(st.StageError, match="70,000 does not fit in uint16"):
        rows.pack("ids", 2, value=0).write_tokens(out, "ids", dtype="uint16")
    with pytest.raises(st.StageError, match="Tokenize it first"):
        rows.write_tokens(out, "text")
    with pytest.raises(ValueError, match=r"cannot hold uint32.*int32"):
        rows.write_tokens(out, "ids", dtype="uint32")
    assert stored(out) == []


def test_a_lost_shard_is_noticed(tmp_path):
    write(tmp_path)
    for path in tmp_path.glob("part-00001-*"):
        path.unlink()
    with pytest.raises(st.DataError, match=r"part-00001.* is missing"):
        list(st.read_tokens(tmp_path))


@pytest.mark.thorough
def test_two_ranks_write_each_document_once(tmp_path):
    assert on_ranks(2, write, tmp_path) == [len(DOCUMENTS)] * 2
    assert sorted(stored(tmp_path)) == sorted(DOCUMENTS)


def die_in(method, folder):
    filesystem = fsspec.get_filesystem_class("file")
    act = getattr(filesystem, method)

    def die_at_the_second_index(self, path, argument):
        if path.endswith("-0-1.idx"):
            os.kill(os.getpid(), signal.SIGKILL)
        act(self, path, argument)

    setattr(filesystem, method, die_at_the_second_index)
    write(folder)


@pytest.mark.thorough
@pytest.mark.parametrize(("method", "whole"), [("pipe_file", 0), ("mv", 1)])
def test_a_killed_writer_leaves_no_partial_shard(tmp_path, method, whole):
    writer = multiprocessing.get_context("fork").Process(target=die_in, args=(method, tmp_path))
    writer.start()
    writer.join(60)
    assert writer.exitcode == -signal.SIGKILL
    indexes = list(tmp_path.glob("part-*.idx"))
    assert len(indexes) == whole
    for index in indexes:
        rows = read_megatron(index.with_suffix(".bin"))
        assert rows == DOCUMENTS[: len(rows)]
    with pytest.raises(st.DataError, match="writer has not finished"):
        list(st.read_tokens(tmp_path))
    if not whole:
        write(tmp_path)
        assert stored(tmp_path) == DOCUMENTS


WITH_MEGATRON = """
import json, sys
from megatron.core.datasets.indexed_dataset import IndexedDataset
shards = [IndexedDataset(prefix) for prefix in sys.argv[1:]]
assert all(list(each.document_indices) == list(range(len(each) + 1)) for each in shards)
print(json.dumps([each[n].tolist() for each in shards for n in range(len(each))]))
"""


@pytest.mark.thorough
@pytest.mark.skipif(not find_spec("megatron"), reason="megatron-core is not installed")
def test_megatron_reads_the_shards(tmp_path):
    write(tmp_path / "a", dtype="uint16")
    write(tmp_path / "b")
    prefixes = [path.with_suffix("") for path in sorted(tmp_path.glob("*/*.bin"))]
    printed = subprocess.check_output([sys.executable, "-c", WITH_MEGATRON, *prefixes], text=True)
    assert json.loads(printed.splitlines()[-1]) == DOCUMENTS * 2
