import gzip
import json
import multiprocessing
import os
import shutil
import signal
import unicodedata
from functools import partial
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamtext as st
from streamtext._runtime import cache as caching
from streamtext._sources.storage import File
from tests.support import ROOT, WORDS, assert_resumes, batches_of, make_rows, write_csv

ROWS = make_rows(300)
VOCAB = st.Vocab(["<unk>", "<pad>", *WORDS[:45]])


@pytest.fixture(params=["plain", "gzip"])
def path(request, tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    if request.param == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    return path


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def ids(path, vocab=VOCAB, tokenizer="basic_english", **options):
    rows = st.read_csv(path, types={"id": int}, window_size=16384, **options)
    return rows.tokenize("text", tokenizer).to_ids("text", vocab)


def loader(pipe, workers=0):
    return st.DataLoader(pipe.shuffle().bucket_by_length("text", 32).pad("text"), workers)


def entries(folder):
    return sorted(folder.rglob("*.arrow"))


@pytest.mark.sampled
@pytest.mark.parametrize("workers", [0, 2])
def test_later_epochs_are_the_same_and_read_no_file(path, folder, monkeypatch, workers):
    def thinned(pipe):
        return loader(pipe.filter(lambda row, rng: rng.random() < 0.9, random=True), workers)

    plain, cached = thinned(ids(path)), thinned(ids(path).cache(folder))
    expected = [batches_of(plain), batches_of(plain)]
    assert batches_of(cached) == expected[0]
    monkeypatch.delattr(File, "read")
    assert batches_of(cached) == expected[1]
    assert cached.stats.unknown_word_rate == plain.stats.unknown_word_rate > 0


def test_states_pass_between_cached_and_plain_pipes(path, folder):
    batches = assert_resumes(lambda: loader(ids(path).cache(folder)), every=4)
    plain, cached = loader(ids(path)), loader(ids(path).cache(folder))
    next(iter(plain))
    cached.load_state_dict(plain.state_dict())
    assert batches_of(cached) == batches[1:]


def test_no_change_gets_stale_data(path, folder):
    list(ids(path).cache(folder))
    changed = [
        ids(path, vocab=st.Vocab(["<unk>", "<pad>", *WORDS[44::-1]])),
        ids(path, tokenizer="whitespace"),
        ids(path).truncate("text", 3),
        ids(path, columns="text"),
        *ids(path).split([0.5, 0.5], by_place=True),
    ]
    for pipe in changed:
        assert list(pipe.cache(folder)) == list(pipe)


def test_a_file_rewritten_at_the_same_size_is_read_again(tmp_path, folder):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    before = list(ids(path).cache(folder))
    path.write_bytes(path.read_bytes().replace(b"w1", b"w2"))
    assert list(ids(path).cache(folder)) == list(ids(path)) != before


def write(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif not rows:
        path.touch()
    elif path.suffix == ".csv":
        write_csv(path, rows)
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def forget_settings(folder):
    """Leave the entries as version 1 allows them to be, with no setting in their notes."""
    for entry in entries(folder):
        data = entry.read_bytes()[:-4].replace(b'"setting"', b'"ignored"')
        entry.write_bytes(data + caching._checksum(data))


@pytest.mark.filterwarnings("ignore::streamtext.DataWarning")
@pytest.mark.parametrize("recorded", [True, False])
def test_the_first_file_gives_the_others_their_types(tmp_path, folder, recorded):
    def rows():
        pipe = st.read_jsonl(tmp_path / "*.jsonl", columns="v", on_error="skip")
        return pipe.join_columns(["v"], into="v")  # which needs one type

    write(tmp_path / "a.jsonl", [{"v": 1}] * 5)
    write(tmp_path / "b.jsonl", [{"v": "b"}] * 5)
    assert len(list(rows().cache(folder))) == 5
    if not recorded:
        forget_settings(folder)
    write(tmp_path / "a.jsonl", [{"v": "a"}] * 5)
    assert [row["v"] for row in rows().cache(folder)] == list("aaaaabbbbb")


@pytest.mark.filterwarnings("ignore::streamtext.DataWarning")
def test_a_file_read_alone_has_its_own_types(tmp_path, folder):
    paths = [write(tmp_path / f"{value}.jsonl", [{"v": value}]) for value in (1, "b")]
    for chosen, value in [(paths, "1"), (paths[1:], "b")]:
        rows = st.read_jsonl(chosen, columns="v", on_error="skip").join_columns(["v"], into="v")
        assert list(rows.cache(folder)) == [{"v": value}]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("hidden_by", ["an empty file", "the same time"])
def test_the_first_file_with_rows_names_the_columns(tmp_path, folder, format, hidden_by):
    if hidden_by == "an empty file":
        write(tmp_path / f"a.{format}", [])
    write(tmp_path / f"c.{format}", [{"id": "2", "text": "two"}])
    for name in ("text", "TEXT"):
        first = write(tmp_path / f"b.{format}", [{"id": "1", name: name}])
        if hidden_by == "the same time":
            os.utime(first, (len(name), len(name)))
        rows = getattr(st, f"read_{format}")(tmp_path / f"*.{format}")
        assert list(rows.cache(folder))[1] == {"id": "2", name: "two"}


def test_a_lower_limit_on_records_is_enforced(path, folder):
    list(ids(path).cache(folder))
    with pytest.raises(st.DataError, match="longer than 30 bytes"):
        list(ids(path, max_record_size=30).cache(folder))


@pytest.mark.parametrize(
    ("format", "files", "options"),
    [
        ("jsonl", 1, {"columns": "id"}),
        ("jsonl", 2, {}),
        ("jsonl", 2, {"columns": "id", "types": {"id": int}}),
        ("csv", 2, {}),
        ("parquet", 2, {}),
    ],
)
def test_entries_with_no_setting_are_kept_where_their_name_implies_it(
    tmp_path, folder, format, files, options
):
    paths = [write(tmp_path / f"{number}.{format}", ROWS[:9]) for number in range(files)]
    rows = getattr(st, f"read_{format}")(paths, **options)
    list(rows.cache(folder))
    forget_settings(folder)
    before = [entry.read_bytes() for entry in entries(folder)]
    assert list(rows.cache(folder)) == list(rows)
    assert [entry.read_bytes() for entry in entries(folder)] == before


def test_a_function_needs_a_key_and_randomness_is_refused(tmp_path, folder):
    rows = st.read_csv(write_csv(tmp_path / "rows.csv", ROWS[:1]))
    with pytest.raises(ValueError, match="Pass key="):
        rows.map(dict).cache(folder)
    with pytest.raises(ValueError, match="would freeze"):
        rows.map(lambda row, rng: row, random=True).cache(folder, key="v1")
    with pytest.raises(ValueError, match="cache needs files"):
        st.from_iterable(["a"]).cache(folder)
    unseen = {"v": 1}
    mapped = rows.map(lambda row: unseen)
    assert list(mapped.cache(folder, key="v1")) == [{"v": 1}]
    unseen["v"] = 2
    assert list(mapped.cache(folder, key="v1")) == [{"v": 1}]
    assert list(mapped.cache(dir=folder, key="v2")) == [{"v": 2}]


def test_functions_that_share_a_name_and_a_key_do_not_share_entries(tmp_path, folder):
    def leaving(remainder):
        return lambda row: row["id"] % 3 == remainder

    rows = st.read_csv(write_csv(tmp_path / "rows.csv", ROWS[:9]), types={"id": int})
    functions = [lambda row: row["id"] < 2, lambda row: row["id"] < 4, leaving(0), leaving(1)]
    functions += [partial(lambda n, row: row["id"] == n, n) for n in (5, 6)]
    for pipe in map(rows.filter, functions):
        assert list(pipe.cache(folder, key="v1")) == list(pipe)

    # These differ only in something mutable.
    mixed = st.mix([rows.filter(lambda row, ids=ids: row["id"] in ids) for ids in ([1], [2, 3])])
    for _ in range(2):
        assert list(mixed.cache(folder, key="v1")) == list(mixed)


def test_the_folder_is_local(tmp_path, monkeypatch):
    rows = st.read_csv(write_csv(tmp_path / "rows.csv", ROWS[:1]))
    with pytest.raises(ValueError, match="not a URL"):
        rows.cache("memory://cache")
    monkeypatch.setenv("HOME", str(tmp_path))
    st.DataLoader(rows.cache("~/kept")).estimate_batches()
    assert not entries(tmp_path)  # a sample's blocks are of no use to an epoch
    list(rows.cache("~/kept"))
    assert entries(tmp_path / "kept")


@pytest.mark.filterwarnings("ignore::streamtext.DataWarning")
def test_bad_records_are_remembered(tmp_path, folder):
    (tmp_path / "bad.csv").write_text("id,text\n1,w1\n2,w2,extra\n")
    skipping = st.DataLoader(ids(tmp_path / "bad.csv", on_error="skip").cache(folder))
    for _ in range(2):
        assert (len(list(skipping)), skipping.stats.rows_skipped) == (1, 1)
    with pytest.raises(st.DataError, match=r"bad\.csv, line 3"):
        list(ids(tmp_path / "bad.csv").cache(folder))


def test_damaged_entries_are_rebuilt(path, folder):
    expected = list(ids(path).cache(folder))
    whole = {entry: entry.read_bytes() for entry in entries(folder)}
    flipped, cut, emptied, deleted = list(whole)[1:12:3]
    flipped.write_bytes(whole[flipped][:-30] + b"\xff" + whole[flipped][-29:])
    cut.write_bytes(whole[cut][:-9])
    emptied.write_bytes(b"")
    deleted.unlink()
    assert list(ids(path).cache(folder)) == expected
    assert {entry: entry.read_bytes() for entry in entries(folder)} == whole


def test_entries_are_arrow_streams(path, folder):
    list(ids(path).cache(folder))
    found = [
        row for entry in entries(folder) for row in pa.ipc.open_stream(entry).read_all().to_pylist()
    ]
    assert sorted(found, key=lambda row: row["id"]) == list(ids(path))


def test_the_size_is_capped(path, folder):
    for _ in range(2):
        assert list(ids(path).cache(folder, max_size=10_000)) == list(ids(path))
        assert 5_000 < sum(entry.stat().st_size for entry in entries(folder)) <= 10_000


def test_a_folder_that_cannot_be_written_only_warns(path, folder):
    folder.touch()
    with pytest.warns(UserWarning, match="cache cannot write"):
        assert list(ids(path).cache(folder)) == list(ids(path))


def test_a_process_killed_while_writing_leaves_it_usable(path, folder):
    def die_before_the_tenth_rename():
        rename = Path.replace
        Path.replace = lambda *names: (
            rename(*names) if len(entries(folder)) < 9 else os.kill(os.getpid(), signal.SIGKILL)
        )
        list(ids(path).cache(folder))

    process = multiprocessing.get_context("fork").Process(target=die_before_the_tenth_rename)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(folder.rglob("*.partial"))
    assert batches_of(loader(ids(path).cache(folder))) == batches_of(loader(ids(path)))


class Versioned(MemoryFileSystem):
    """Files with a path and an ETag that are the same on every machine."""

    protocol = "versioned"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("versioned://"))

    def info(self, path, **options):
        return super().info(path, **options) | {"ETag": "1"}


def test_entries_of_version_1_still_open(folder, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/cache-v1", folder)
    monkeypatch.setattr(unicodedata, "unidata_version", "14.0.0")
    fsspec.register_implementation("versioned", Versioned, clobber=True)
    Versioned().pipe("/corpus/rows.csv", b"id,text\n0,W1 w2\n1,new w0\n")
    rows = st.read_csv("versioned://corpus/rows.csv", types={"id": int})
    before = {entry: entry.stat().st_ino for entry in entries(folder)}
    cached = rows.tokenize("text").to_ids("text", VOCAB).cache(folder)
    assert list(cached) == [{"id": 0, "text": [3, 4]}, {"id": 1, "text": [0, 2]}]
    assert {entry: entry.stat().st_ino for entry in entries(folder)} == before  # none was written
