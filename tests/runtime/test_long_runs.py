"""A file that can be read only from its start, and is much larger than a window."""

import gzip
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests.ranks import on_ranks
from tests.support import ids_of, thorough

COUNT, WINDOW = 4000, 20_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    rows = [{"id": n, "text": f"{n:090}"} for n in range(COUNT)]
    text = "id,text\n" + "".join(f"{row['id']},{row['text']}\n" for row in rows)
    (folder / "plain.csv").write_text(text)
    (folder / "one.csv.gz").write_bytes(gzip.compress(text.encode()))
    pq.write_table(pa.Table.from_pylist(rows), folder / "one.parquet")
    pq.write_table(pa.Table.from_pylist(rows), folder / "groups.parquet", 50)
    return folder


def read(path, window_size=WINDOW):
    if ".csv" in path.suffixes:
        return st.read_csv(path, types={"id": int}, window_size=window_size)
    return st.read_parquet(path, window_size=window_size)


def two_epochs(pipe, **options):
    """How alike their orders are, and the warnings."""
    loader = st.DataLoader(pipe.select("id").batch(100), uneven="allow", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, second = ids_of(loader), ids_of(loader)
    return np.corrcoef(first, second)[0, 1], [str(each.message) for each in caught]


@pytest.mark.parametrize("name", ["one.csv.gz", thorough("one.parquet")])
def test_one_warning_names_the_file_and_write_parquet(folder, name):
    likeness, [message] = two_epochs(read(folder / name).shuffle(), lanes=2)
    assert likeness > 0.9
    assert message.startswith(name)
    assert "write_parquet" in message


@pytest.mark.thorough
def test_there_is_none_where_the_order_is_as_asked(folder):
    assert two_epochs(read(folder / "one.csv.gz"))[1] == []
    for pipe in (read(folder / "groups.parquet"), read(folder / "one.csv.gz", WINDOW * 20)):
        likeness, messages = two_epochs(pipe.shuffle())
        assert (likeness < 0.5, messages) == (True, [])


@pytest.mark.thorough
def test_the_advice_works(folder, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read(folder / "one.csv.gz").shuffle().write_parquet(tmp_path / "s", shard_size=WINDOW // 4)
    for pipe in (read(tmp_path / "s"), read(folder / "plain.csv")):
        likeness, messages = two_epochs(pipe.shuffle())
        assert (likeness < 0.5, messages) == (True, [])


@pytest.mark.thorough
def test_each_rank_warns_once(folder):
    pipe = read(folder / "one.parquet").shuffle()
    results = on_ranks(2, lambda: two_epochs(pipe, lanes=2)[1])
    assert [len(messages) for messages in results] == [1, 1]
