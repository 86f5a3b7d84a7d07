"""`trace=True`: each row's origins, against what the row itself says of where it is from."""

import copy
import csv
import io
import shutil
import unicodedata

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import streamtext as st
from tests.ranks import on_ranks
from tests.recipes import COUNT, RECIPES, ROWS, as_ids, packed, read, through_json, write_corpus
from tests.support import ROOT, SAMPLES, plain, thorough, write_csv

from .test_caching import VOCAB, Versioned

CASES = ROOT / "tests/fixtures/cases"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def traced(pipe, **options):
    return st.DataLoader(pipe, trace=True, **options)


def ids_behind(origins, known):
    """For each row, the "id" of each of its records. `known` saves reading one twice."""
    for origin in {each for row in origins for each in row} - known.keys():
        known[origin] = origin.read()
        assert known[origin] == ROWS[known[origin]["id"]]
    return [[known[origin]["id"] for origin in row] for row in origins]


def assert_true_origins(batches):
    known = {}
    for batch in batches:
        for own, behind in zip(batch["id"].tolist(), ids_behind(batch.origins, known), strict=True):
            if isinstance(own, list):  # packed: it may start within a document, after its id
                starts = [each for each in own if each >= 0]
                assert behind == starts if own[0] >= 0 else behind[1:] == starts
            else:
                assert behind == [own]
    assert known


QUICK = ("token budget", "pack in order", "mix by tokens")


@pytest.mark.parametrize("name", [name if name in QUICK else thorough(name) for name in RECIPES])
def test_origins_are_true_and_change_neither_batches_nor_states(folder, name):
    def run(loader):
        return [(batch, through_json(loader.state_dict())) for batch in loader]

    pipe = RECIPES[name](folder)
    plain_run, steps = run(st.DataLoader(pipe, lanes=2)), run(traced(pipe, lanes=2))
    assert plain(steps) == plain(plain_run)
    assert not hasattr(plain_run[0][0], "origins")
    resumed = traced(pipe, lanes=2)
    resumed.load_state_dict(plain_run[2][1])
    if name == "own functions":  # which sort each window
        assert not any(each.exact for batch in resumed for [each] in batch.origins)
        return
    assert_true_origins(batch for batch, _ in steps)
    assert [batch.origins for batch in resumed] == [batch.origins for batch, _ in steps[3:]]


def test_a_packed_row_names_the_document_that_it_starts_within(folder):
    rows = packed(read(folder), "concat", shuffle=False)
    owners = [row["id"] for row in ROWS for _ in range(1 + len(row["text"].split()))]
    wanted = [sorted(set(owners[at : at + 24])) for at in range(0, len(owners), 24)]
    assert ids_behind([row for batch in traced(rows) for row in batch.origins], {}) == wanted


def test_a_row_that_completes_a_batch_has_what_it_holds():
    rows = st.from_iterable([{"x": [1, 2]}])
    [batch] = traced(rows.batch(2, fill=True))
    assert [[each.position for each in row] for row in batch.origins] == [[0], [0]]
    [batch] = traced(rows.pack("x", 4, value=0).batch(2, fill=True))
    assert [[each.position for each in row] for row in batch.origins] == [[0], []]


def through_row_stages(rows):
    rows = rows.split([0.9, 0.1], by_place=True)[0].split([0.9, 0.1], by="text")[0]
    rows = rows.filter(lambda row: row["id"] % 5).map(lambda row: {**row, "n": row["id"] % 3})
    rows = rows.flat_map(lambda row: [row] * row["n"]).filter_by_length("text", 12)
    rows = rows.filter(lambda b: [None if n == 7 else n != 8 for n in b["id"].to_pylist()], True)
    rows = rows.map(lambda b: {"text": pc.utf8_upper(b["text"]), "id": b["id"]}, batched=True)
    return rows.tokenize("text", SAMPLES / "tokenizer.json", max_length=32, stride=4)


@pytest.mark.parametrize("workers", [0, thorough(2)])
def test_through_stages_that_drop_and_repeat_rows_and_a_cache(folder, tmp_path, workers):
    rows = through_row_stages(read(folder, window_size=8192)).cache(tmp_path, key="1")
    windows = rows.filter_by_length("text", 9).shuffle().map_window(lambda table: table)
    pipe = windows.bucket_by_length("text", 16, balance=True).rename(text="x").pad("x", value=0)
    for _ in ("writing", "reading"):
        assert_true_origins(traced(pipe, num_workers=workers))
        assert list(tmp_path.glob("*/*.arrow"))


def test_the_file_and_line_are_those_that_the_csv_module_finds(folder):
    wanted = {}
    for number, name in enumerate(["first.csv", "second.csv"]):
        with (folder / name).open(newline="") as file:
            lines = csv.reader(file)
            next(lines)
            while row := (line := lines.line_num + 1) and next(lines, None):
                wanted[int(row[0])] = "ab"[number], name + ".gz" * number, f"line {line}"
    pipes = {"a": read(folder, "first.csv"), "b": read(folder, "second.csv.gz")}
    loader, found = traced(st.mix(pipes).shuffle()), {}
    for row in loader:  # rows are plain dicts, so the loader has their origins
        [[origin]] = loader.origins
        found[row["id"]] = origin.source, origin.file, origin.place
    assert found == wanted


READERS = {
    "json": lambda: st.read_json(CASES / "array_of_instructions.json"),
    "jsonl": lambda: st.read_jsonl(CASES / "nested_keys_differ.jsonl"),
    "paragraphs": lambda: st.read_text(CASES / "paragraphs.txt", by="paragraph"),
    "conll": lambda: st.read_conll(CASES / "treebank.conllu"),
    "fasttext": lambda: st.read_fasttext(CASES / "labelled.txt"),
    "parquet": lambda: st.read_parquet(CASES / "partitioned"),
    "arrow": lambda: st.read_arrow(CASES / "table.arrow"),
    "folder": lambda: st.read_documents(CASES / "reviews"),
    "zip": lambda: st.read_documents(CASES / "articles.zip"),
    "tar": lambda: st.read_documents(CASES / "posts.tar.gz"),
    "parallel": lambda: st.read_parallel(
        {x: SAMPLES / f"parallel/valid.{x}" for x in ("de", "en")}
    ),
    "own": lambda: st.read_files(CASES / "reviews", lambda file, name: [{"n": name}, {"n": "x"}]),
    "shards": lambda: st.from_shards([2, 3], lambda n: [{"n": n * 10 + i} for i in range(n)]),
    "iterable": lambda: st.from_iterable(["a", "b", "c"]),
}


@pytest.mark.parametrize("name", READERS)
def test_each_reader_s_records_are_read_again(name):
    loader, seen = traced(READERS[name]().shuffle()), set()
    for count, row in enumerate(loader, 1):
        [[origin]] = loader.origins
        assert origin.read() == row
        assert name != "folder" or origin.file == row["path"]
        seen.add((origin.file, origin.place))
        assert len(seen) == count
    assert len(seen) > 1


def test_a_small_source_whose_rows_the_lanes_divide(folder):
    sources = [read(folder, "second.csv"), st.from_iterable(ROWS[:7])]
    assert_true_origins(traced(st.mix(sources, exhausted="repeat").shuffle().batch(8), lanes=4))


def test_skipped_records_shift_nothing(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{\n{"text": 3}\n{"text": "b"}\n')
    pipe = st.read_jsonl(tmp_path / "a.jsonl", on_error="skip").tokenize("text").batch(2)
    with pytest.warns(st.DataWarning):
        [batch] = traced(pipe)
    assert [each.place for [each] in batch.origins] == ["line 1", "line 4"]


def test_among_very_many_small_files_and_the_error_that_names_one(tmp_path):
    for number in range(1100):
        (tmp_path / f"{number:04}.csv").write_text(f"id\nx\n{number:04}\n")
    rows = st.read_csv(tmp_path).filter(lambda row: row["id"] != "x")
    [batch] = traced(rows.shuffle().batch(2000))
    assert [each.file for [each] in batch.origins] == [f"{id}.csv" for id in batch["id"]]
    [origin] = batch.origins[9]
    assert (origin.place, origin.read()) == ("line 3", {"id": batch["id"][9]})
    with pytest.raises(st.StageError, match=r"on 0007\.csv, line 3: the label") as caught:
        list(rows.to_ids("id", st.Vocab([f"{number:04}" for number in range(7)])))
    assert (caught.value.file, caught.value.place) == ("0007.csv", "line 3")


def test_an_error_names_its_record_after_functions_and_a_cache(tmp_path):
    path = write_csv(tmp_path / "a.csv", [{"label": each} for each in "aabca"])
    rows = st.read_csv(path).filter(lambda row: row["label"] != "b").flat_map(lambda row: [row] * 2)
    rows = rows.cache(tmp_path / "cache", key="1")
    for _ in ("writing", "reading"):
        with pytest.raises(st.StageError, match=r"on a\.csv, line 5: the label"):
            list(rows.to_ids("label", st.Vocab(["a"])))
    with pytest.raises(st.StageError, match=r"on neg/0_2\.txt, line 1: the label"):
        list(st.read_documents(CASES / "reviews").to_ids("folder", st.Vocab(["pos"])))


class TestWhatIsNotKnown:
    @pytest.mark.parametrize(
        "change",
        [
            lambda rows: rows.take(list(reversed(range(len(rows))))),
            lambda rows: rows[1:],
            lambda rows: pa.concat_tables([pa.table(rows)] * 2),
            lambda rows: pa.table({"id": pc.sort_indices(rows["text"]), "z": pa.nulls(len(rows))}),
        ],
    )
    def test_a_function_of_many_rows_that_moves_them(self, folder, tmp_path, change):
        rows = read(folder, window_size=8192).map(change, batched=True).cache(tmp_path, key="1")
        windows = read(folder).map_window(change)
        for pipe, file in [(rows, "all.csv"), (rows, "all.csv"), (windows, None)]:
            batch = next(iter(traced(pipe.batch(5))))
            assert len(batch.origins) == 5
            for [origin] in batch.origins:
                assert (origin.exact, origin.file, origin.place) == (False, file, None)
                with pytest.raises(LookupError, match=r"because of map.*<lambda>"):
                    origin.read()

    @pytest.mark.parametrize(
        ("change", "exact"),
        [
            (lambda batch: {**batch, "text": batch["text"] + 100}, True),
            (lambda batch: {"kept": batch["id"]}, True),
            (lambda batch: {name: each.flip(0) for name, each in batch.items()}, False),
            (lambda batch: {**batch, "id": batch["id"].flip(0), "text": 0}, False),
            (lambda batch: {**batch, "id": batch["id"][1:]}, False),
            (lambda batch: {k: each.copy_(each.flip(0)) for k, each in batch.items()}, False),
        ],
    )
    def test_a_function_of_batches(self, folder, change, exact):
        loader = traced(as_ids(read(folder)).batch(4).pad("text").map(change))
        assert [each.exact for [each] in next(iter(loader)).origins] == [exact] * 4
        assert ids_behind(loader.origins, {}) == [[0], [1], [2], [3]]

    def test_a_collate_function(self, folder):
        loader = traced(read(folder), batch_size=2, collate_fn=lambda rows: rows[1])
        assert not any(each.exact for [each] in next(iter(loader)).origins)
        assert ids_behind(loader.origins, {}) == [[0], [1]]

    def test_a_source_that_has_changed_is_not_read(self, tmp_path):
        rows, path = [{"id": 1}, {"id": 2}], write_csv(tmp_path / "a.csv", [{"id": 1}])
        pipes = [st.from_iterable(rows), st.read_csv(path), st.from_iterable(iter(rows))]
        batches = [next(iter(traced(pipe.batch(2)))) for pipe in pipes]
        rows.reverse()
        write_csv(path, [{"id": 10}])
        for batch, cause in zip(batches, ["other records", "changed", "used up"], strict=True):
            with pytest.raises(st.DataError, match=cause):
                batch.origins[0][0].read()


@pytest.mark.parametrize(
    ("fixture", "places"), [("cache-v1", [None] * 2), ("cache-v1-placed", ["line 2", "line 3"])]
)
def test_stored_caches(tmp_path, monkeypatch, fixture, places):
    cache = shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / "cache")
    monkeypatch.setattr(unicodedata, "unidata_version", "14.0.0")
    fsspec.register_implementation("versioned", Versioned, clobber=True)
    Versioned().pipe("/corpus/rows.csv", b"id,text\n0,W1 w2\n1,new w0\n")
    rows = st.read_csv("versioned://corpus/rows.csv", types={"id": int})
    before = {entry: entry.stat().st_ino for entry in cache.glob("*/*")}
    [batch] = traced(rows.tokenize("text").to_ids("text", VOCAB).cache(cache).batch(2))
    assert [each.place for [each] in batch.origins] == places
    assert {entry: entry.stat().st_ino for entry in cache.glob("*/*")} == before


def test_copies_keep_their_origins_and_pickles_leave_them_behind(folder):
    batch = next(iter(traced(read(folder).batch(2))))
    for each in (batch.to("cpu"), copy.copy(batch), copy.deepcopy(batch)):
        assert each.origins == batch.origins
    torch.save(batch, stored := io.BytesIO())
    loaded = torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    assert plain(loaded) == plain(batch)
    with pytest.raises(AttributeError, match="left behind"):
        _ = loaded.origins
    with pytest.raises(ValueError, match="trace=True"):
        _ = st.DataLoader(read(folder)).origins


@pytest.mark.thorough
def test_through_the_builders(tmp_path):
    topics, tokenizer = SAMPLES / "topics.csv", SAMPLES / "tokenizer.json"
    pipe = st.classification_pipeline(topics, tokenizer=tokenizer, keep="text")
    for batch in traced(pipe):
        assert [each.read()["text"] for [each] in batch.origins] == batch.extras["text"]
    from tokenizers import Tokenizer

    batch = next(iter(traced(st.language_model_pipeline(topics, tokenizer, length=128))))
    for ids, origins in zip(batch["input_ids"].tolist(), batch.origins, strict=True):
        text = Tokenizer.from_file(str(tokenizer)).decode(ids)
        assert all(each.read()["text"] in text for each in origins[1:-1])
    assert max(map(len, batch.origins)) > 2


@pytest.mark.thorough
def test_through_chats_that_are_bad_or_too_long(tmp_path):
    from tests.chats import chat, small, write_jsonl

    chats = [chat("q", "a"), [{"role": 1}], chat("q " * 99, "a"), chat("r", "b")]
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": each} for each in chats])
    pipe = st.chat_pipeline(path, small(), max_length=64, shuffle=False, on_error="skip")
    with pytest.warns(st.DataWarning, match="line 2"):
        [batch] = traced(pipe)
    assert [each.read()["messages"] for [each] in batch.origins] == [chats[0], chats[3]]


@pytest.mark.thorough
def test_on_ranks_with_fillers(folder):
    def run():
        steps = 0
        for name in ("mix", "best fit", "cache"):
            batches = list(traced(RECIPES[name](folder), lanes=3))
            assert_true_origins(batches)
            steps += sum(batch.is_filler for batch in batches)
        own = [b for b in batches if not b.is_filler]
        return steps, [(each.file, each.position) for b in own for [each] in b.origins]

    fillers, places = zip(*on_ranks(3, run), strict=True)
    assert any(fillers)
    assert len({place for own in places for place in own}) == sum(map(len, places)) == COUNT
