"""What holds for every format and codec: order, lanes, resume, empty files and limits."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import streamtext as st
from streamtext._api.readers.choosing import READERS
from streamtext._sources.files import FEW_FILES
from streamtext._sources.formats.lines import LineSource
from tests import records
from tests.archives import CODECS
from tests.support import assert_resumes, write_csv

TEXT_FORMATS = ["csv", "jsonl", "text"]
PLAIN = [(format, None) for format in [*TEXT_FORMATS, "parquet"]]
# Decompression comes before parsing and knows no format, so each codec goes with one of them.
KINDS = [*PLAIN, ("jsonl", "gzip"), ("jsonl", "zstd"), ("csv", "bz2"), ("text", "xz")]


def save(path, format, texts, codec=None, columns=("text", "size")):
    rows = [{name: {"text": text, "size": len(text)}[name] for name in columns} for text in texts]
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif format == "csv":
        write_csv(path, rows)
    else:
        lines = map(json.dumps, rows) if format == "jsonl" else texts
        path.write_text("".join(f"{line}\n" for line in lines))
    if codec:
        path.write_bytes(CODECS[codec](path.read_bytes()))
    return path


def make_texts(count, seed=0):
    rng = random.Random(seed)
    return [f"s{seed} r{row}, {rng.randbytes(rng.randint(1, 20)).hex()}" for row in range(count)]


def texts_of(batches):
    return [text for batch in batches for text in batch["text"]]


@pytest.mark.sampled
@pytest.mark.parametrize(("format", "codec"), KINDS)
def test_one_file_in_order_over_lanes_and_resumed(tmp_path, format, codec):
    texts = make_texts(500)
    pipe = READERS[format](save(tmp_path / "a", format, texts, codec), window_size=8000)
    assert texts_of(pipe.batch(64)) == texts
    assert sorted(texts_of(st.DataLoader(pipe.batch(64), lanes=3))) == sorted(texts)
    batches = assert_resumes(lambda: st.DataLoader(pipe.shuffle().batch(100), lanes=2), every=4)
    assert sorted(texts_of(batches)) == sorted(texts) != texts_of(batches)


def test_compressed_shards_mix_when_shuffled(tmp_path):
    texts = [make_texts(1000, shard) for shard in range(8)]
    for shard, codec in enumerate([*CODECS] * 2):
        save(tmp_path / f"{shard}.jsonl.gz", "jsonl", texts[shard], codec)
    pipe = st.read_jsonl(tmp_path, window_size=100_000).shuffle().batch(64)
    batches = [batch["text"] for batch in st.DataLoader(pipe)]
    shards = sorted(len({text.split()[0] for text in batch}) for batch in batches)
    assert shards[len(shards) // 2] == 8
    assert [batch["text"] for batch in st.DataLoader(pipe, num_workers=2)] == batches
    assert sorted(text for batch in batches for text in batch) == sorted(sum(texts, []))  # noqa: RUF017


def test_too_many_files_to_open_while_planning(tmp_path):
    """Their names are all that the plan has, and here the names mislead."""
    texts = [make_texts(300 if shard < 4 else 2, shard) for shard in range(FEW_FILES + 1)]
    for shard, codec in zip(range(FEW_FILES + 1), ["gzip", None] * FEW_FILES, strict=False):
        save(tmp_path / f"{shard:02}.csv{'.gz' * (shard % 4 > 1)}", "csv", texts[shard], codec)
    found = texts_of(st.read_csv(tmp_path, window_size=64_000).batch(100))
    assert found == [text for each in texts for text in each]


@pytest.mark.parametrize("codec", CODECS)
def test_archives_joined_end_to_end_and_cut_short(tmp_path, codec):
    first, second = (CODECS[codec]("\n".join([*make_texts(300, n), ""]).encode()) for n in (0, 1))
    path = tmp_path / "a.txt"
    path.write_bytes(first + second)
    assert texts_of(st.read_text(path).batch(100)) == make_texts(300) + make_texts(300, 1)
    cut = [first[: len(first) // 2], first[:-1], first + second[:5], first + second[:-3]]
    for data in [*cut, first[:12], first + b"other text"]:
        path.write_bytes(data)
        with pytest.raises(st.DataError, match=rf"a\.txt, .*{codec} data is cut short or damaged"):
            list(st.read_text(path, on_error="skip"))


def test_a_long_zstd_window_is_not_called_damage(tmp_path):
    options = zstandard.ZstdCompressionParameters(window_log=31, hash_log=10, chain_log=10)
    stream = zstandard.ZstdCompressor(compression_params=options).compressobj()
    start = stream.compress(b"words\n") + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    (tmp_path / "a.zst").write_bytes(start + stream.flush())
    with pytest.raises(st.DataError, match=r"a\.zst .*zstd -d --long=31"):
        list(st.read_text(tmp_path))


def test_xz_streams_may_have_padding_between_them(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(CODECS["xz"](x) + bytes(8) for x in (b"a\n", b"b\n")))
    assert texts_of(st.read_text(tmp_path).batch(9)) == ["a", "b"]


@pytest.mark.parametrize("codec", CODECS)
def test_an_archive_is_never_unpacked_whole(codec):
    """A line of 256 MB. The archive's damaged end would be reported, if it were reached."""
    data = CODECS[codec](b"ok\n") + CODECS[codec](b"x" * (1 << 18)) * 1024 + b"damage"
    source = LineSource(records.Bytes(data), columns=None, keep_blank=False, **records.OPTIONS)
    blocks = source.read(0, 1 << 16)
    with pytest.raises(st.DataError, match=r"line 2: .*1,048,576 bytes"):
        list(blocks)


@pytest.mark.parametrize("codec", [None, "gzip"])
@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_the_record_limit(tmp_path, format, codec):
    texts = [*make_texts(50), "x" * 50_000, "after"]
    path, line = save(tmp_path / "a", format, texts, codec), 51 + (format == "csv")
    for window_size in (1 << 16, 1 << 25):
        assert texts_of(READERS[format](path, window_size=window_size).batch(9)) == texts
        with pytest.raises(st.DataError, match=f"a, line {line}: .*10,000 bytes.*max_record_size"):
            list(READERS[format](path, max_record_size=10_000, window_size=window_size))


@pytest.mark.parametrize("format", [*TEXT_FORMATS, "parquet"])
def test_empty_files_markers_and_empty_globs(tmp_path, format):
    read = READERS[format]
    for name in ("0", "2", "_SUCCESS"):
        (tmp_path / name).touch()
    (tmp_path / ".1.crc").write_bytes(b"\xff")
    if format != "parquet":
        (tmp_path / "0.gz").write_bytes(CODECS["gzip"](b""))
        (tmp_path / "0.blank").write_bytes(b"\xef\xbb\xbf\r\n")
    assert list(read(tmp_path)) == list(read(tmp_path).shuffle().batch(2)) == []
    save(tmp_path / "1", format, ["only row"])
    assert texts_of(read(tmp_path).batch(2)) == ["only row"]
    with pytest.raises(FileNotFoundError, match="matches no files"):
        list(read(tmp_path / "*.none"))


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_files_may_order_their_columns_differently(tmp_path, format):
    save(tmp_path / "a", format, ["one"])
    save(tmp_path / "b", format, ["three"], columns=("size", "text"))
    (batch,) = READERS[format](tmp_path).batch(2)
    assert (batch["text"], list(map(int, batch["size"]))) == (["one", "three"], [3, 5])


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_files_with_other_columns_are_named(tmp_path, format):
    save(tmp_path / "a", format, ["one"])
    save(tmp_path / "b", format, ["two"], columns=["text"])
    with pytest.raises(st.DataError, match=r'b: no such column "size".*columns='):
        list(READERS[format](tmp_path))
    assert texts_of(READERS[format](tmp_path, columns="text").batch(2)) == ["one", "two"]


def test_a_failing_function_names_its_stage_and_file(tmp_path):
    save(tmp_path / "a.jsonl", "jsonl", ["fine"])
    save(tmp_path / "b.jsonl", "jsonl", [""])

    def invert(row):
        return {"size": 1 / row["size"]}

    with pytest.raises(st.StageError, match=r"map\(invert\) failed on b\.jsonl: ZeroDivision"):
        list(st.DataLoader(st.read_jsonl(tmp_path).map(invert), num_workers=1))


def test_the_lines_of_many_records(tmp_path):
    (tmp_path / "a").write_bytes(b"a\r\nb\rc\n" * 10_000)
    source = st.read_text(tmp_path)._recipe.branches[0].source
    assert source.lines_at(source.files[0], [0, 3, 5, 5, 69_993]) == [1, 2, 3, 3, 29_998]
