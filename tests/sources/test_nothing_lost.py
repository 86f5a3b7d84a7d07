"""What is listed, resumed, written and read ahead: whole, or an error."""

import gzip
import json
import shutil
import time
import traceback

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from streamtext._api.builders import head
from streamtext._sources import probes
from streamtext._sources.formats.documents import DocumentSource
from streamtext._sources.formats.jsonl.tape import Tape
from streamtext._sources.storage import File, whole


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    return f"memory://{tmp_path}" if request.param == "memory" else str(tmp_path)


def put(url, data):
    with fsspec.open(url, "wb") as file:
        file.write(data)


def test_a_glob_for_a_suffix_takes_names_with_an_underscore(root):
    wanted = ["__init__.py", "_core/impl.py", "main.py"]
    for name in [*wanted, ".hidden.py", "_temporary/0.py", "__MACOSX/._main.py", "_SUCCESS"]:
        put(f"{root}/{name}", b"x")
    assert [row["path"] for row in st.read_documents(f"{root}/**/*.py")] == wanted
    assert [row["path"] for row in st.read_documents(f"{root}/*.py")] == wanted[::2]
    assert [row["path"] for row in st.read_documents(f"{root}/*")] == ["main.py"]


@pytest.mark.parametrize("lost", range(3))
def test_a_missing_shard_is_an_error_if_it_was_asked_for(root, lost):
    kept = [number for number in range(3) if number != lost]
    for number in kept:
        put(f"{root}/out/part-0000{number}-of-00003.jsonl", b'{"n": %d}' % number)
    for asked in ["", "/out", "/out/", "/out/*.jsonl", "/*/part-*", "/**"]:
        with pytest.raises(st.DataError, match=f"part-0000{lost}-of-00003.jsonl is missing"):
            list(st.read_jsonl(root + asked))
    for asked in [f"part-0000{kept[0]}-of-00003.jsonl", f"part-0000[{kept[0]}]-*"]:
        assert list(st.read_jsonl(f"{root}/out/{asked}")) == [{"n": kept[0]}]


def loader_of(where):
    return st.DataLoader(st.read_text(where, window_size=5000).batch(10))


@pytest.mark.thorough
def test_a_copy_resumes_and_a_change_at_the_same_size_does_not(tmp_path, root):
    (tmp_path / "old").mkdir()
    for number in range(3):
        lines = "".join(f"row {number} {n:05}\n" for n in range(2000))
        (tmp_path / f"old/{number}.txt").write_text(lines)
        put(f"{root}/new/{number}.txt", lines.encode())
    loader = loader_of(tmp_path / "old")
    steps = iter(loader)
    next(steps)
    state = loader.state_dict()
    rest = list(steps)
    shutil.rmtree(tmp_path / "old")
    copy = loader_of(f"{root}/new")
    copy.load_state_dict(state)
    assert list(copy) == rest
    put(f"{root}/new/2.txt", lines.replace("01234", "43210").encode())
    with pytest.raises(ValueError, match="have changed since the state was saved"):
        loader_of(f"{root}/new").load_state_dict(state)


@pytest.mark.thorough
@pytest.mark.parametrize("sizes", [[10**12], [10**9] * 100_000, [0, 5, 10**10, 9000]])
def test_probes_are_few_and_reach_both_ends(sizes):
    files = [File(str(n), size, "", str(n), None) for n, size in enumerate(sizes)]
    parts = probes.parts_to_probe(files, probes.LOCAL_PROBES)
    assert sum(part.stop - part.start for part in parts) <= 16 << 20
    assert (parts[0].file, parts[0].start) == (files[0], 0)
    assert (parts[-1].file, parts[-1].stop) == (files[-1], sizes[-1])


def test_a_failed_save_keeps_a_compressed_copy(tmp_path, monkeypatch):
    path = tmp_path / "vocab.json.gz"
    st.Vocab(["a"]).save(path)
    before = path.read_bytes()

    def full(*args):
        raise OSError("no room")

    monkeypatch.setattr(type(path), "replace", full)
    with pytest.raises(OSError, match="no room"):
        st.Vocab(["b"]).save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_a_compressed_save_opens(tmp_path, suffix):
    whole.write_bytes(f"{tmp_path}/a{suffix}", b"text", {"compression": "infer"})
    assert whole.read_bytes(f"{tmp_path}/a{suffix}", {"compression": "infer"}) == b"text"


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("early", "late"),
    [(None, "a"), ([], ["t"]), (1, 1.5), (1, "a"), ({"a": 1}, None), ([[None]], [[2]])],
)
def test_shards_share_one_schema(tmp_path, early, late):
    rows = [{"text": "x" * 100, "value": early if n < 150 else late} for n in range(300)]
    st.from_iterable(rows, window_size=50).write_parquet(tmp_path, shard_size=6000)
    schemas = list(map(pq.read_schema, tmp_path.glob("part-*")))
    assert len(schemas) > 2
    assert all(schema == schemas[0] for schema in schemas)
    assert json.dumps(list(st.read_parquet(tmp_path))) == json.dumps(rows)


@pytest.mark.parametrize("value", [float("nan"), [float("inf")], {"a": [1, float("-inf")]}])
def test_json_has_no_nan(tmp_path, value):
    with pytest.raises(st.StageError, match='column "x" holds NaN or an infinity'):
        st.from_iterable([{"a": 1, "x": value}]).write_jsonl(tmp_path)


SECRET = "hunter2"


@pytest.mark.parametrize(
    "shard",
    [
        f"https://bob:{SECRET}@127.0.0.1/a",
        {"urls": [f"https://127.0.0.1/a?sig={SECRET}"]},
        {"table": "a", "password": SECRET},
        f"dbname=a password={SECRET}",
    ],
)
def test_a_shard_keeps_its_secret(shard):
    def refuse(shard):
        raise OSError(f"cannot open {shard}")

    with pytest.raises(st.StageError, match="cannot open") as failure:
        list(st.from_shards([shard], refuse))
    with pytest.raises(ValueError, match="listed twice") as twice:
        st.from_shards([shard, shard], refuse)
    pipe = st.from_shards([shard], lambda shard: [{"text": "a"}]).batch(1)
    loader = st.DataLoader(pipe, trace=True)
    [batch] = loader
    shown = [traceback.format_exception(failure.value), twice.value, batch.origins, pipe]
    assert SECRET not in repr([*shown, loader.state_dict()])


def test_many_fields_are_not_each_sought_through_the_record(tmp_path, monkeypatch):
    members = Tape.members
    searches = []
    monkeypatch.setattr(Tape, "members", lambda *args: searches.append(1) or members(*args))
    rows = [{f"c{n}": n + row for n in range(400) if n % 3 or not row} for row in range(2)]
    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps(row)[:-1] + ', "c399": -1}\n' for row in rows))
    expected = [dict.fromkeys(rows[0]) | row | {"c399": -1} for row in rows]
    assert list(st.read_jsonl(path)) == expected
    assert len(searches) < 400


@pytest.mark.thorough
@pytest.mark.parametrize("batched", [False, True])
def test_read_ahead_of_large_records_goes_by_bytes(tmp_path, monkeypatch, batched):
    for number in range(120):
        (tmp_path / f"{number}.txt.gz").write_bytes(gzip.compress(b"a " * (1 << 20), 1))
    unpacked = DocumentSource._unpacked
    read = []
    monkeypatch.setattr(DocumentSource, "_unpacked", lambda *a: read.append(1) or unpacked(*a))
    pipe = st.read_documents(tmp_path, window_size=4 << 20).shuffle()
    steps = iter(st.DataLoader(pipe.batch(1) if batched else pipe))
    next(steps)
    seen = 0
    while seen < len(read):  # until it rests
        seen = len(read)
        time.sleep(0.3)
    steps.close()
    assert seen < 40


def test_views_of_strings_at_any_depth(tmp_path):
    view = pa.string_view()
    chat = pa.large_list(pa.struct([("role", view), ("parts", pa.list_(view, 1))]))
    columns = {
        "chat": pa.array([[{"role": "user", "parts": [text]}] for text in "ab"], chat),
        "label": pa.DictionaryArray.from_arrays([0, 1], pa.array(["x", "y"], view)),
        "notes": pa.array([[("k", "v")], []], pa.map_(view, view)),
    }
    table = pa.table(columns)
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    rows = sorted(st.read_arrow(tmp_path).shuffle(), key=lambda row: row["label"])
    assert rows == table.to_pylist()


def test_a_builder_passes_over_a_late_field_that_it_does_not_use(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "x", "label": 0}\n')
    (tmp_path / "b.jsonl").write_text('{"text": "y", "label": 1, "late": 2, "tools": "t"}\n')
    assert [row["label"] for row in head.rows_of(st.read_jsonl(tmp_path), ["label"], {})] == [0, 1]
    assert [row["tools"] for row in head.whole_rows_of(tmp_path, ["tools"], {})] == [None, "t"]
