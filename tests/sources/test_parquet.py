import base64
import os
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as s

import streamtext as st
from streamtext._sources.formats.parquet import ParquetSource
from tests import records
from tests.support import batches_of, ids_of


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


@pytest.mark.parametrize("shape", ["alone", "among others", "list", "struct"])
@pytest.mark.parametrize("store_schema", [False, True])
def test_a_large_value_that_repeats_is_decoded_a_block_at_a_time(shape, store_schema):
    count = 200_000
    indices = np.random.default_rng(0).integers(-999, 999, count).clip(0)
    values = ["x" * 50_000, *map(str, range(999 * (shape == "among others")))]
    column = pa.DictionaryArray.from_arrays(indices % len(values), values)
    if shape == "list":
        column = pa.ListArray.from_arrays(np.arange(count + 1), column)
    elif shape == "struct":
        column = pa.StructArray.from_arrays([column], ["body"])
    source, _ = source_of(pa.table({"text": column}), store_schema=store_schema)
    before = pa.total_allocated_bytes()
    blocks = source.read(0, 1 << 20)
    found = next(blocks).decode().rows["text"][:20]
    assert pa.total_allocated_bytes() - before < 16 << 20
    assert found.to_pylist() == column[:20].to_pylist()


TURNS = pa.list_(pa.struct([("text", pa.string()), pa.field("role", pa.string(), nullable=False)]))


@pytest.mark.sampled
@pytest.mark.parametrize("kind", [*TEXT_TYPES, pa.large_list(pa.large_string()), TURNS], ids=str)
@pytest.mark.parametrize("block_size", [2000, 1 << 20])
def test_reading_a_column_as_indices_moves_no_block(monkeypatch, kind, block_size):
    values = random.Random(0).choices([None, "", "é" * 30, "long " * 20], k=9000)
    if pa.types.is_large_list(kind):
        values = [None if value == "" else [value] * 2 for value in values]
    if kind == TURNS:
        values = [None if value == "" else [{"text": value, "role": "a"}] for value in values]
    table = pa.table({"id": [1] * len(values), "text": pa.array(values, kind)})
    source, _ = source_of(table)

    def blocks(coded):
        monkeypatch.setattr("streamtext._sources.formats.parquet._may_swell", lambda *_: coded)
        return [(each.size, each.decode().rows) for each in source.read(0, block_size)]

    assert blocks(True) == blocks(False)
    assert [row for _, rows in blocks(True) for row in rows.to_pylist()] == table.to_pylist()


@pytest.mark.thorough
@pytest.mark.parametrize("plain_footer", [True, False])
def test_an_encrypted_file_is_refused(tmp_path, plain_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, master):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration(
        footer_key="a", column_keys={"b": ["text"]}, plaintext_footer=plain_footer
    )
    properties = encryption.CryptoFactory(lambda _: Keys()).file_encryption_properties(
        encryption.KmsConnectionConfig(), settings
    )
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": [1], "text": ["a"]}), path, encryption_properties=properties)
    if plain_footer:  # in a process of its own first, as the failure is an abort
        code = "import sys, streamtext as st; list(st.read_parquet(sys.argv[1]))"
        ended = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
        assert "DataError: a.parquet has encrypted columns" in ended.stderr
    for columns in (None, "id", "text"):
        with pytest.raises(st.DataError, match=r"a\.parquet .*encrypted"):
            list(st.read_parquet(path, columns=columns, on_error="skip"))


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
