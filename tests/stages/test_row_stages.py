import re

import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from tests.support import WORDS, ids_of, make_rows, write_csv

ROWS = make_rows(400)
VOCAB = st.Vocab(["<unk>", "<pad>", "<s>", "</s>", *WORDS[:40]])


@pytest.fixture
def rows(tmp_path):
    return st.read_csv(write_csv(tmp_path / "rows.csv", ROWS), types={"id": int}, window_size=4096)


def test_building_a_chain_reads_nothing(tmp_path):
    pipe = st.read_csv(tmp_path / "later.csv").tokenize("text").shuffle().batch(2)
    write_csv(tmp_path / "later.csv", [{"text": "A b"}])
    assert list(pipe) == [{"text": [["a", "b"]]}]


def test_a_stage_leaves_its_pipe_as_it_was(rows):
    rows.select("id").shuffle().take(1)
    assert list(rows) == ROWS


def test_map_by_row_and_by_chunk(rows):
    expected = [{"id": row["id"], "n": len(row["text"])} for row in ROWS]
    assert list(rows.map(lambda row: {"id": row["id"], "n": len(row["text"])})) == expected
    by_chunk = rows.map(lambda c: {"id": c["id"], "n": pc.utf8_length(c["text"])}, batched=True)
    assert list(by_chunk) == expected


def test_filter_by_row_and_by_chunk(rows):
    assert list(rows.filter(lambda row: row["id"] > 300)) == ROWS[301:]
    assert list(rows.filter(lambda chunk: pc.greater(chunk["id"], 300), True)) == ROWS[301:]
    assert list(rows.filter(lambda row: False).shuffle().batch(3)) == []


def test_random_stages_repeat_within_an_epoch_and_differ_between_them(rows):
    def draw(row, rng):
        return {**row, "draw": rng.random()}

    def draws(epoch, workers=0, seed=0):
        loader = st.DataLoader(rows.map(draw, random=True, seed=seed), workers)
        loader.set_epoch(epoch)
        return [row["draw"] for row in loader]

    assert draws(0) == draws(0, workers=2)
    assert len({*draws(0), *draws(1), *draws(0, seed=1)}) == 3 * len(ROWS)
    halved = rows.filter(lambda row, rng: rng.random() < 0.5, random=True)
    assert 150 < len(list(halved)) < 250


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_a_function_names_the_stage_and_the_file(rows, workers):
    def clean(row):
        return {"ratio": 1 / (row["id"] - 200)}

    message = r"map\(clean\) failed on rows.csv: ZeroDivisionError"
    with pytest.raises(st.StageError, match=message):
        list(st.DataLoader(rows.map(clean), workers))


def test_a_function_that_forgets_to_return_is_told_so(rows):
    with pytest.raises(st.StageError, match="must return the row as a dict, but gave None"):
        list(rows.map(lambda row: None))


def test_split_is_the_same_in_every_epoch_and_at_any_block_size(rows, tmp_path):
    parts = [ids_of(part) for part in rows.split([0.7, 0.2, 0.1], seed=3, by_place=True)]
    assert sorted(each for part in parts for each in part) == list(range(len(ROWS)))
    assert [len(part) / len(ROWS) for part in parts] == pytest.approx([0.7, 0.2, 0.1], abs=0.06)
    whole = st.read_csv(tmp_path / "rows.csv", types={"id": int})
    loader = st.DataLoader(
        whole.split([0.7, 0.2, 0.1], seed=3, by_place=True)[1].shuffle(), lanes=3
    )
    assert sorted(ids_of(loader)) == sorted(ids_of(loader)) == parts[1]
    assert ids_of(rows.split([0.7, 0.2, 0.1], seed=4, by_place=True)[1]) != parts[1]


def test_a_part_splits_again(rows):
    half, _ = rows.split([0.5, 0.5], by_place=True)
    first, second = map(ids_of, half.split([0.5, 0.5], by_place=True))
    assert sorted(first + second) == ids_of(half)
    assert min(len(first), len(second)) > 60


def test_select_rename_and_join():
    rows = st.from_iterable([{"a": "x", "b": None, "c": 3}])
    assert [list(row) for row in rows.select(["c", "a"])] == [["c", "a"]]
    assert list(rows.rename(a="c", c="a")) == [{"c": "x", "b": None, "a": 3}]
    assert list(rows.join_columns(["a", "b", "c"], separator="|")) == [{"text": "x||3"}]
    assert list(rows.join_columns(["a", "c"], "a", keep=True)) == [{"a": "x 3", "b": None, "c": 3}]


def test_labels_get_one_id_each():
    rows = st.from_iterable([{"label": name} for name in ["good day", "bad", "good day"]])
    labels = rows.build_vocab("label")
    assert labels.get_itos() == ["good day", "bad"]
    [batch] = rows.to_ids("label", labels).batch(3)
    assert batch["label"].tolist() == [0, 1, 0]


def cut(words, length, end="</s>"):
    ends = words.count(end)
    return words if len(words) <= length else words[: length - ends] + [end] * ends


EDITS = {
    "right": (lambda pipe: pipe.truncate("text", 6), lambda words: cut(words, 6)),
    "left": (
        lambda pipe: pipe.truncate("text", 4, side="left"),
        lambda words: cut(words[::-1], 4, "<s>")[::-1],
    ),
    "bos": (lambda pipe: pipe.add_tokens("text", bos="<s>"), lambda words: ["<s>", *words]),
    "eos": (lambda pipe: pipe.add_tokens("text", eos="</s>"), lambda words: [*words, "</s>"]),
    "length": (
        lambda pipe: pipe.filter_by_length("text", 3, 9),
        lambda words: words if 3 <= len(words) <= 9 else None,
    ),
}


@given(some.lists(some.sampled_from(list(EDITS)), max_size=4), some.integers(0, 4))
def test_edits_mean_the_same_before_and_after_to_ids(names, place):
    texts = ["", *(row["text"] for row in ROWS[:12])]
    pipe, expected = st.from_iterable(texts).tokenize("text", "whitespace"), map(str.split, texts)
    stages = [EDITS[name][0] for name in names]
    stages.insert(place, lambda pipe: pipe.to_ids("text", VOCAB))
    for stage in stages:
        pipe = pipe.pipe(stage)
    for name in names:
        expected = [words for words in map(EDITS[name][1], expected) if words is not None]
    assert [row["text"] for row in pipe] == list(map(VOCAB, expected))


def test_a_pipe_keeps_the_vocabulary_as_it_was():
    vocab = st.Vocab(["<unk>", "a"])
    pipe = st.from_iterable(["a"]).tokenize("text").to_ids("text", vocab)
    vocab.insert_token("b", 1)
    assert list(pipe) == [{"text": [1]}]
    assert pipe.vocab("text").get_itos() == ["<unk>", "a"]


def words(rows):
    return rows.tokenize("text")


def ids(rows):
    return words(rows).to_ids("text", VOCAB)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.tokenize("txt"), 'no such column "txt"; the columns are "id", "text"'),
        (lambda p: ids(p).batch(2).pad("txt"), 'pad("txt"): no such column'),
        (lambda p: p.select("id").tokenize("text"), 'the columns are "id"'),
        (lambda p: words(p).tokenize("text"), "It is tokenized already"),
        (lambda p: ids(p).pad("text"), "Call batch or bucket_by_length before it"),
        (lambda p: words(p).batch(2).pad("text"), "Call to_ids first"),
        (lambda p: ids(p).batch(2).transpose("text"), "Pad it first"),
        (lambda p: p.batch(2).tokenize("text"), "cannot follow batch(2). Move it before that"),
        (lambda p: p.batch(2).shuffle(), "cannot follow batch(2)"),
        (lambda p: p.batch(2).batch(3), "Keep one of the two"),
        (lambda p: p.take(2).batch(3), "cannot follow take(2)"),
        (lambda p: p.shuffle().shuffle(), "shuffled already"),
        (lambda p: p.to("cpu"), "acts on batches"),
        (lambda p: p.batch(0), "size must be at least 1, got 0"),
        (lambda p: p.bucket_by_length("text"), "give batch_size, max_tokens or both"),
        (lambda p: p.rename(id="text"), 'two columns would be named "text"'),
        (lambda p: p.split([0.5, 0.6], by_place=True), "add up to 1"),
        (lambda p: ids(p).add_tokens("text", "<go>"), '"<go>" is not in the vocabulary'),
        (lambda p: ids(p).build_vocab("text"), "Build it before to_ids"),
        (lambda p: words(p).to_ids("text", st.Vocab(["a"])).batch(2).pad("text"), "no pad id"),
    ],
)
def test_a_mistake_fails_as_the_chain_is_built(rows, build, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build(rows)


def test_a_column_that_a_function_removed_is_named_when_it_is_needed(rows):
    with pytest.raises(st.StageError, match='no such column "text"; the columns are "id"'):
        list(rows.map(lambda row: {"id": row["id"]}).tokenize("text"))


def test_split_refuses_an_iterable_whose_positions_change_with_the_ranks():
    with pytest.raises(ValueError, match="Split the iterable itself"):
        st.from_iterable(["a"], sharded=True).split([0.5, 0.5], by_place=True)


def test_a_batched_map_that_gives_no_columns_is_an_error():
    with pytest.raises(st.StageError, match="gave no columns"):
        list(st.from_iterable(["a"]).map(lambda rows: {}, batched=True))
