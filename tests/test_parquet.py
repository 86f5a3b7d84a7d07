import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as s

import streamtext as st
from streamtext._sources.parquet import ParquetSource

from . import records
from .support import batches_of, ids_of


def source_of(table, columns=None, **writing):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **writing)
    store = records.Bytes(sink.getvalue().to_pybytes())
    options = {"storage_options": None, "on_error": "raise", "window_size": 1 << 20}
    return ParquetSource(store, columns=columns, **options), store


def test_parquet_testing(shared):
    paths = sorted((shared / "data" / "parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        for window_size in (1 << 14, 1 << 25):
            rows = list(st.read_parquet(path, window_size=window_size))
            assert rows == pq.read_table(path).to_pylist(), path.name


@given(
    rows=s.lists(s.tuples(s.none() | s.text(), s.none() | s.lists(s.integers(0, 9))), max_size=20),
    group=s.integers(1, 20),
    block_size=s.integers(1, 500),
    compression=s.sampled_from(["none", "snappy", "gzip", "zstd"]),
)
def test_any_block_size(rows, group, block_size, compression):
    rows = [{"text": text, "ids": ids} for text, ids in rows]
    schema = pa.schema({"text": pa.string(), "ids": pa.list_(pa.int32())})
    table = pa.Table.from_pylist(rows, schema)
    source, _ = source_of(table, row_group_size=group, compression=compression)
    assert records.read_blocks(source, block_size) == (dict(enumerate(rows)), {})


TEXT_TYPES = [
    pa.string(),
    pa.binary(),
    pa.large_string(),
    pa.large_binary(),
    pa.dictionary(pa.int8(), pa.string()),
]


def test_every_way_to_store_text_tokenizes_alike(tmp_path):
    for number, kind in enumerate(TEXT_TYPES):
        text = pa.array(["Été chaud", None, ""]).cast(kind)
        pq.write_table(pa.table({"text": text}), tmp_path / f"{number}.parquet")
    rows = st.read_parquet(tmp_path).tokenize("text", "basic_english")
    assert [row["text"] for row in rows] == [["été", "chaud"], [], []] * len(TEXT_TYPES)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.int32()), pa.large_list(pa.uint16()), pa.list_(pa.int64(), 2)], ids=str
)
def test_ready_made_ids(tmp_path, kind):
    pq.write_table(pa.table({"ids": pa.array([[1, 2], [3, 4]], kind)}), tmp_path / "a.parquet")
    pipe = st.read_parquet(tmp_path).batch(2).pad("ids", value=0, length=3)
    assert batches_of(pipe) == [{"ids": [[1, 2, 0], [3, 4, 0]], "ids_lengths": [2, 2]}]


@pytest.fixture(scope="module")
def large():
    """One row group of 32 MB, half of which is a column that no one asks for."""
    rng, count = random.Random(0), 16_000
    text, other = ([rng.randbytes(500).hex() for _ in range(count)] for _ in range(2))
    return pa.table({"id": range(count), "text": text, "other": other})


def test_a_large_row_group_is_streamed_and_only_its_chosen_columns_are_read(large):
    source, store = source_of(large, ["id", "text"], compression="none", use_dictionary=False)
    before, peak, sizes = pa.total_allocated_bytes(), 0, []
    for block in source.read(0, 1 << 17):
        assert sizes or store.fetched < 4 << 20
        peak = max(peak, pa.total_allocated_bytes() - before)
        sizes.append(block.decode().rows.nbytes)
    assert sum(sizes) > 16e6
    assert max(sizes) < 1 << 18
    assert peak < 8 << 20
    assert store.fetched < 0.55 * len(store.data)


def test_a_large_row_group_divides_among_workers(large, tmp_path):
    pq.write_table(large.select(["id"]), tmp_path / "a.parquet")

    def mark(rows):
        return rows.append_column("pid", pa.array([os.getpid()] * len(rows)))

    pipe = st.read_parquet(tmp_path).map(mark, batched=True).batch(1000)
    batches = batches_of(st.DataLoader(pipe, num_workers=2))
    assert ids_of(batches) == list(range(len(large)))
    assert len({pid for batch in batches for pid in batch["pid"]} - {os.getpid()}) == 2


def test_blocks_stay_small_when_a_dictionary_hides_the_true_size():
    source, _ = source_of(pa.table({"text": ["a" * 20_000, "b" * 20_000] * 1000}))
    sizes = [block.decode().rows.nbytes for block in source.read(0, 1 << 19)]
    assert sum(sizes) > 40e6
    assert max(sizes) < 1 << 21


def test_unknown_columns_and_damaged_files_are_named(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": list(map(str, range(999)))}), path, write_page_checksum=True)
    with pytest.raises(st.DataError, match=r'a\.parquet: no such column "txt".*"text"'):
        list(st.read_parquet(path, columns="txt"))
    data = path.read_bytes()
    for damaged in (data[:-9], data[:200] + b"?" + data[201:], b"id,text\n"):
        path.write_bytes(damaged)
        with pytest.raises(st.DataError, match=r"a\.parquet cannot be read as Parquet"):
            list(st.read_parquet(path, on_error="skip"))


def test_a_string_that_is_not_utf8_is_a_bad_record(tmp_path):
    text = pa.array([b"good", b"caf\xe9", None, b"fine"]).view(pa.string())
    pq.write_table(pa.table({"text": text}), tmp_path / "a.parquet")
    with pytest.raises(st.DataError, match=r'a\.parquet, row 2: column "text" .*UTF-8'):
        list(st.read_parquet(tmp_path))
    with pytest.warns(st.DataWarning):
        rows = list(st.read_parquet(tmp_path, on_error="skip"))
    assert [row["text"] for row in rows] == ["good", None, "fine"]
