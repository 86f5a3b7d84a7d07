import json
import pickle
import struct

import numpy as np
import pytest
import zstandard

import streamtext as st
from streamtext.testing import assert_resumes
from tests.server import Server
from tests.token_files import documents, mds, mds_samples

TEXTS = [f"text {number} é" * (number % 9) for number in range(200)]
codecs = pytest.mark.parametrize("compression", [None, "zstd:7", "gz"])


def texts(folder, compression=None):
    return mds(folder, {"text": ("str", None)}, [[each.encode()] for each in TEXTS], compression)


def texts_in(pipe):
    return [row["text"] for row in pipe]


def array(values, dtype, code=b""):
    values = np.array(values, dtype)
    wide = max(values.shape) > 255
    shape = np.array(values.shape, "<u2" if wide else "u1").tobytes()
    return code + bytes([values.ndim << 2 | wide]) + shape + values.tobytes()


@codecs
def test_every_row_comes_once(tmp_path, compression):
    pipe = st.read_mds(texts(tmp_path, compression), window_size=64 * 150)
    assert texts_in(pipe) == TEXTS
    assert sorted(texts_in(st.DataLoader(pipe.shuffle(), lanes=3))) == sorted(TEXTS)


@pytest.mark.thorough
@codecs
def test_it_resumes(tmp_path, compression):
    pipe = st.read_mds(texts(tmp_path, compression), window_size=6000)
    assert_resumes(pipe.shuffle().batch(20), every=4)


def test_the_encodings(tmp_path):
    long = list(range(300))
    cases = {
        ("bytes", None): [(b"\xff", b"\xff"), (b"", b"")],
        ("float32", 4): [(struct.pack("<f", each), each) for each in (0.5, -2.0)],
        ("int", 8): [(struct.pack("<q", each), each) for each in (-1, 1 << 40)],
        ("json", None): [(json.dumps(each).encode(), each) for each in ({"a": [1]}, {"b": "x"})],
        ("ndarray", None): [(array(each, "<i2", b"\x11"), each) for each in ([[1, 2]], [[3], [4]])],
        ("ndarray:int32", None): [(array(each, "<i4"), each) for each in ([7], long)],
        ("ndarray:uint8:2,1", 2): [(bytes([n, 9]), [[n], [9]]) for n in (1, 2)],
        ("str_int", None): [(b"12", 12), (b"-3", -3)],
    }
    samples = zip(*([stored for stored, _ in each] for each in cases.values()), strict=True)
    mds(tmp_path, {case[0]: case for case in cases}, list(samples))
    expected = [{name: each[row][1] for (name, _), each in cases.items()} for row in (0, 1)]
    assert list(st.read_mds(tmp_path)) == expected


def test_a_pickle_is_refused_unless_it_is_left_out(tmp_path):
    mds(tmp_path, {"extra": ("pkl", None), "text": ("str", None)}, [[pickle.dumps(1), b"a"]])
    with pytest.raises(st.DataError, match=r'shard.00000.mds: column "extra" holds pickles'):
        list(st.read_mds(tmp_path))
    assert list(st.read_mds(tmp_path, columns="text")) == [{"text": "a"}]


def test_over_http_the_index_names_the_shards(tmp_path):
    with Server() as server:
        for each in texts(tmp_path).iterdir():
            server.add(each)
        assert texts_in(st.read_mds(server.url("index.json"))) == TEXTS


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "mds has .* bytes, but index.json says"),
        (lambda data: b"\1" + data[1:], "mds cannot be read .* 1 samples, but index.json says 200"),
        (lambda data: data[:400] + bytes(4) + data[404:], "mds cannot be read .* out of order"),
        (lambda data: data[:-1] + b"\xff", "mds, rows .* to 200: .*UTF8"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    shard = texts(tmp_path) / "shard.00000.mds"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(st.DataError, match=message):
        list(st.read_mds(tmp_path))


def test_a_missing_shard_or_index_is_named(tmp_path):
    shard = texts(tmp_path) / "shard.00000.mds"
    with pytest.raises(st.DataError, match=r"was given with no index\.json"):
        list(st.read_mds(shard))
    shard.rename(tmp_path / "other")
    with pytest.raises(st.DataError, match=r'lists "shard\.00000\.mds", which is missing'):
        list(st.read_mds(tmp_path))


def test_builders_read_it(tmp_path):
    rows = documents(20)
    mds(tmp_path, {"tokens": ("ndarray:int32", None)}, [[array(each, "<i4")] for each in rows])
    ids = [token for each in rows for token in each]
    [batch] = st.language_model_pipeline(tmp_path, length=len(ids), shuffle=False)
    assert batch["input_ids"].tolist() == [ids]


def test_real_folders_equal_an_independent_reading(shared):
    folder = shared / "data" / "mds"
    expected = []
    for part in "26", "25":  # as the merged index has them
        for sample in mds_samples((folder / "strings" / part / "shard.00000.mds").read_bytes()):
            cut = 8 + int.from_bytes(sample[:4], "little")
            expected.append({"dept": sample[8:cut].decode(), "id": sample[cut:].decode()})
    assert len(expected) == 5
    assert list(st.read_mds(folder / "strings")) == expected
    with zstandard.open(folder / "tokens" / "shard.00000.mds.zstd") as file:
        samples = mds_samples(file.read())
    expected = [{"tokens": list(struct.unpack("<2048i", each[7:]))} for each in samples]
    assert len(expected) == 173
    assert list(st.read_mds(folder / "tokens")) == expected
