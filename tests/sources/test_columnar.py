"""Arrow files, and folders of Parquet files as other programs write them."""

import gzip
import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from tests.server import Server

TABLE = pa.table({"id": range(6), "text": list("abcdef")})
WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def ipc(table, writer=pa.ipc.new_stream, rows=2):
    with writer(sink := pa.BufferOutputStream(), table.schema) as out:
        out.write_table(table, rows)
    return sink.getvalue().to_pybytes()


@given(
    some.lists(some.none() | some.text(max_size=5), max_size=30),
    some.sampled_from(WRITERS),
    some.integers(1, 9),
    some.sampled_from([64, 64 * 50, 1 << 26]),
    some.sampled_from([bytes, gzip.compress]),
)
def test_arrow_rows_are_pyarrows(tmp_path_factory, texts, writer, rows, window, pack):
    text = pa.array(texts, pa.large_string())
    table = pa.table({"a": text, "b": text.dictionary_encode(), "c": [[1, 2]] * len(texts)})
    (path := tmp_path_factory.mktemp("arrow") / "a").write_bytes(pack(ipc(table, writer, rows)))
    assert list(st.read_arrow(path, window_size=window)) == table.to_pylist()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_cut_arrow_file_is_refused(tmp_path, writer):
    data = ipc(TABLE, writer)
    for size in range(8, len(data), 8):
        (tmp_path / "a.arrow").write_bytes(data[:size])
        with pytest.raises(st.DataError, match=r"a\.arrow cannot be read as Arrow"):
            list(st.read_arrow(tmp_path / "a.arrow", on_error="skip"))


@pytest.mark.parametrize("writer", WRITERS)
def test_remote_arrow(writer):
    with Server() as server:
        server.files["a"] = ipc(TABLE, writer)
        pipe = pickle.loads(pickle.dumps(st.read_arrow(server.url("a"), columns="TEXT")))
        assert list(pipe) == [{"TEXT": each} for each in "abcdef"]


def test_a_saved_folder_is_what_its_state_lists(tmp_path):
    (folder := tmp_path / "train").mkdir()
    for number, name in enumerate(["cache-1.arrow", "z.arrow", "a.arrow"]):
        (folder / name).write_bytes(ipc(TABLE.slice(number, 1)))
    state = {"_data_files": [{"filename": "z.arrow"}, {"filename": "a.arrow"}]}
    (folder / "state.json").write_text(json.dumps(state))
    assert [row["id"] for row in st.read_arrow(folder)] == [1, 2]
    (folder / "a.arrow").unlink()
    with pytest.raises(st.DataError, match=r"lists a\.arrow, which is missing"):
        list(st.read_arrow(folder))
    (tmp_path / "dataset_dict.json").write_text("{}")
    with pytest.raises(st.DataError, match='several splits: "train"'):
        list(st.read_arrow(tmp_path))


def test_partitions(tmp_path):
    table = pa.table({"text": list("abc"), "lang": ["a/b c", "de", None]})
    pq.write_to_dataset(table, tmp_path, ["lang"])

    def read(path=tmp_path, **options):
        return sorted(st.read_parquet(path, **options), key=str)

    assert read(partitions=True) == read(columns=["text", "lang"]) == table.to_pylist()
    assert read() == table.select(["text"]).to_pylist()
    assert read(tmp_path / "lang=de", columns="lang") == [{"lang": "de"}]


@pytest.mark.parametrize("indexed", ["10", "01", "11", "1" * 64 + "0"])
def test_pandas_index_is_a_column_only_if_the_files_share_it(tmp_path, indexed):
    for number, has in enumerate(indexed):
        index = {"__index_level_0__": [7]} if has == "1" else {}
        pq.write_table(pa.table({"text": ["a"], **index}), tmp_path / f"{number:02}.parquet")
    rows = [{"text": "a", "__index_level_0__": 7 if has == "1" else None} for has in indexed]
    expected = rows if indexed.startswith("11") else [{"text": "a"}] * 2
    assert list(st.read_parquet(tmp_path)) == expected
