"""`contrastive_pipeline`: its columns, and what may share a batch or a step."""

import gzip
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from streamtext._text.repeats import distinct_batches
from streamtext._text.subword import engine_of
from tests.ranks import on_ranks
from tests.support import SAMPLES, assert_resumes, ids_of, write_csv

pytest.importorskip("tokenizers")

BPE = engine_of(str(SAMPLES / "tokenizer.json"))


def built(sources, **options):
    if isinstance(sources, dict):
        pipes = {name: st.from_iterable(rows) for name, rows in sources.items()}
        return st.contrastive_pipeline(pipes, BPE, **options)
    return st.contrastive_pipeline(st.from_iterable(sources), BPE, **options)


def texts(batch):
    """Each column's texts, decoded."""
    names = [name.removesuffix("_input_ids") for name in batch if name.endswith("_input_ids")]
    padded = {
        n: zip(batch[f"{n}_input_ids"], batch[f"{n}_attention_mask"], strict=True) for n in names
    }
    return {n: [BPE.decode(ids[mask == 1].tolist()) for ids, mask in padded[n]] for n in names}


def pairs(count, answers, start=0, **more):
    rng = random.Random(start)
    return [
        {"id": n, "query": f"q{n}", "answer": f"a{rng.randrange(answers)}"}
        | {name: f"{each}{n}" for name, each in more.items()}
        for n in range(start, start + count)
    ]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def steps_of(loader):
    return [
        (batch.get("dataset_name"), [] if batch.is_filler else batch.extras["id"].tolist())
        for batch in loader
    ]


@given(
    some.lists(some.tuples(some.integers(0, 9), some.integers(0, 30)), min_size=1, max_size=60),
    some.integers(1, 6),
)
def test_a_row_goes_to_the_first_batch_that_can_take_it(rows, size):
    batches, expected = [], []
    for row in rows:
        fits = (len(each) < size and not any({*row} & {*r} for r in each) for each in batches)
        expected.append(next((n for n, fit in enumerate(fits) if fit), len(batches)))
        batches += [[]] if expected[-1] == len(batches) else []
        batches[expected[-1]].append(row)
    assert distinct_batches(np.array(rows), size).tolist() == expected


def test_a_text_that_is_in_many_rows_leaves_the_others_in_full_batches():
    rng = np.random.default_rng(0)
    keys = np.column_stack([rng.integers(1, 3000, 20_000), rng.integers(1, 3000, 20_000)])
    common = rng.random(len(keys)) < 0.2
    keys[common, 1] = 0
    batches = distinct_batches(keys, 16)
    placed = [
        (batch, key) for batch, row in zip(batches, keys.tolist(), strict=True) for key in {*row}
    ]
    assert len(set(placed)) == len(placed)
    sizes = np.bincount(batches)
    assert (sizes.min(), sizes.max()) == (1, 16)
    assert (sizes[batches[~common]] < 16).sum() < 32


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"positive": "b", "anchor": "a"}, "anchor positive"),
        ({"id": "7", "title": "t", "context": "b", "Question": "a"}, "Question context"),
        ({"sentence1": "a", "sentence2": "b"}, "sentence1 sentence2"),
        ({"sent0": "a", "sent1": "b", "hard_neg": "c"}, "sent0 sent1 hard_neg"),
        (
            {"query": "a", "answer": "b", "negative_1": "c", "negative_2": "d"},
            "query answer negative_1 negative_2",
        ),
        ({"query": "a", "pos_doc": "b", "negative_text": "c"}, "query pos_doc negative_text"),
        ({"id": 0, "query": "a", "pos": "b", "neg": "c", "neg_id": "d7"}, "query pos neg"),
        ({"query_id": 0, "query": "a", "passage": "b", "lang": "en"}, "query passage"),
        ({"query": "a", "pos": ["b"], "neg": ["c", "d"]}, "query pos neg_1 neg_2"),
        (
            {
                "question": "a",
                "positive_ctxs": [{"title": "", "text": "b"}],
                "negative_ctxs": [{"text": "d"}],
                "hard_negative_ctxs": [{"text": "c"}],
            },
            "question positive_ctxs negative_1 negative_2",
        ),
    ],
)
def test_usual_columns_are_recognised(tmp_path, row, columns):
    [batch] = st.contrastive_pipeline(write_lines(tmp_path / "a.jsonl", [row]), BPE)
    assert list(texts(batch).items()) == list(zip(columns.split(), map(list, "abcd"), strict=False))
    assert len(batch) == 2 * len(columns.split())
    assert {each.dtype for each in batch.values()} == {torch.int64}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"x": "a", "y": "b"}], {}, 'no column for the anchor .* among "x", "y". Pass columns='),
        ([{"query": "a", "context": "b", "answer": "c"}], {}, '"context", "answer" for the pos'),
        ([{"query": "a", "passage": "b", "label": 0}], {}, '"label", so some pairs may be no'),
        ([{"sent0": "a", "sent1": "b", "gold_label": "-"}], {}, '"gold_label", so some pairs'),
        ([{"query": "a", "passage": "b", "isSelected": 1}], {}, '"isSelected", so some pairs'),
        ([{"query": "a", "passage": "b", "y": n} for n in (1, 0)], {}, '"y", so some pairs'),
        ([{"query": "a", "answer": "b", "wrong_answer": "c"}], {}, '"wrong_answer" may hold neg'),
        ([{"query": "a", "pos": "b", "neg": ["c"] * n} for n in (1, 3)], {}, "from 1 to 3 neg"),
        ([{"query": "a", "pos": "b", "neg": "['c', 'd']"}], {}, "spells a list"),
        (pairs(1, 1), {"columns": ["query", "x"]}, 'no such column "x"'),
        (pairs(1, 1), {"columns": "query"}, "an anchor and a positive"),
        (pairs(1, 1), {"negatives": 2}, "no column of negatives"),
        (pairs(1, 1), {"prompts": {"querry": "q"}}, '"querry" is neither a source nor'),
        (pairs(1, 1), {"weights": [1]}, "need several sources"),
        (pairs(1, 1), {"max_tokens": 64}, "needs max_length"),
        ({"a": pairs(1, 1)}, {"negatives": {"b": 1}}, 'no source is named "b"'),
        ({"a": [{"x": "a"}]}, {}, 'source "a": found no column'),
        ([], {}, "no rows to look at"),
    ],
)
def test_what_is_unclear_is_refused(rows, options, message):
    with pytest.raises(ValueError, match=message):
        built(rows, **options)


def test_each_positive_gets_a_row_with_the_first_negatives_that_are_new_to_it():
    negatives = [{"title": "", "text": each} for each in ["p2", "", "q", "n1", "n1"]]
    negatives += [{"title": "T", "text": "n2"}, {"title": None, "text": "n3"}]
    pipe = built(
        [{"query": "q", "pos": ["p1", "p2"], "neg": negatives}], negatives=2, shuffle=False
    )
    assert list(map(texts, pipe)) == [
        {"query": ["q"], "pos": [each], "neg_1": ["n1"], "neg_2": ["T n2"]} for each in ("p1", "p2")
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"neg": ["p", "n"]}, "line 2: expected 2 negatives .* found 1.* negatives=1"),
        ({"neg": None}, "line 2: expected 2 negatives"),
        ({"pos": ""}, 'line 2: "pos" has no text'),
        ({"query": None}, 'line 2: "query" has no text'),
    ],
)
def test_a_row_that_lacks_a_text_is_a_bad_record(tmp_path, change, message):
    row = {"query": "q", "pos": "p", "neg": ["n", "m"]}
    path = write_lines(tmp_path / "a.jsonl", [row, row | change])
    with pytest.raises(st.DataError, match=message):
        list(st.contrastive_pipeline(path, BPE))
    with pytest.warns(st.DataWarning):
        [batch] = st.contrastive_pipeline(path, BPE, on_error="skip")
    assert texts(batch) == {"query": ["q"], "pos": ["p"], "neg_1": ["n"], "neg_2": ["m"]}


def test_no_text_is_twice_in_a_batch_in_any_column_and_under_any_prompt(tmp_path):
    rng = random.Random(0)
    rows = [[f"text {n}" for n in rng.sample(range(300), 3)] for _ in range(500)]
    named = [dict(zip(["anchor", "positive", "negative"], row, strict=True)) for row in rows]
    write_csv(tmp_path / "a.csv", named)
    prompts = {"anchor": "Q:", "positive": "D:"}
    seen, sizes = [], []
    for batch in st.contrastive_pipeline(tmp_path / "a.csv", BPE, prompts=prompts, batch_size=16):
        columns = list(texts(batch).values())
        assert [{text[:2] for text in each} for each in columns] == [{"Q:"}, {"D:"}, {"D:"}]
        assert batch["negative_prompt_length"] == len(BPE.encode_text("D:"))
        own = [[text[2:] for text in row] for row in zip(*columns, strict=True)]
        assert len({text for row in own for text in row}) == 3 * len(own)
        seen += own
        sizes.append(len(own))
    assert sorted(seen) == sorted(rows)
    assert set(sizes[:-3]) == {16}


def test_texts_that_are_the_same_once_cut_are_kept_apart():
    rows = [{"query": each, "answer": f"a a a {each}"} for each in "xy"]
    assert len(list(built(rows))) == 1
    assert len(list(built(rows, max_length=3))) == 2


def test_the_shared_options():
    rows = [{"id": n, "query": f"{n}", "answer": f"{n}" + " a" * n} for n in range(1, 10)]
    order = steps_of(built(rows, keep="id", shuffle=False, max_length=8, max_tokens=35))
    assert order == [(None, [1, 2, 3, 4]), (None, [5, 6, 7, 8]), (None, [9])]
    [(_, kept)] = steps_of(built(rows, keep="id", max_length=4, overlong="drop"))
    assert sorted(kept) == [1, 2, 3]
    loader = st.DataLoader(built(rows, batch_size=4, drop_last=True))
    assert (len(list(loader)), loader.stats.rows_dropped) == (2, 1)
    assert "query_input_ids" in built(rows).preview()
    with pytest.raises(ValueError, match="preprocessor: an embedder"):
        built(rows).preprocessor()


SOURCES = {
    "two": pairs(203, 90),
    "three": pairs(61, 40, 1000, negative="n"),
    "tiny": pairs(2, 9, 2000),
}


def test_each_source_keeps_its_columns_and_prompts_and_is_spread_over_the_epoch():
    prompts = {"query": "Q:", "three": {"document": "D:"}}
    batches = list(built(SOURCES, prompts=prompts, batch_size=4, keep="id"))
    forms = {(b["dataset_name"], *((k, v[0][0]) for k, v in texts(b).items())) for b in batches}
    assert forms == {
        ("two", ("query", "Q"), ("answer", "a")),
        ("tiny", ("query", "Q"), ("answer", "a")),
        ("three", ("query", "q"), ("answer", "D"), ("negative", "D")),
    }
    assert sorted(ids_of(b.extras for b in batches)) == [
        r["id"] for s in SOURCES.values() for r in s
    ]
    halves = [Counter(b["dataset_name"] for b in half) for half in (batches[:34], batches[34:])]
    assert abs(halves[0]["three"] - halves[1]["three"]) <= 2


def test_weights_hold_by_repeating_a_source():
    steps = steps_of(built(SOURCES, weights=[1, 1, 0], batch_size=4, keep="id"))
    rows = Counter(name for name, ids in steps for _ in ids)
    assert rows["two"] == pytest.approx(rows["three"], abs=2)
    assert {n for _, ids in steps for n in ids} == {*range(203), *range(1000, 1061)}
    assert all(len(set(ids)) == len(ids) for _, ids in steps)


def in_files(folder, **options):
    paths = {name: write_lines(folder / f"{name}.jsonl", rows) for name, rows in SOURCES.items()}
    return st.contrastive_pipeline(paths, BPE, batch_size=4, keep="id", window_size=4096, **options)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:drop_last dropped")
@pytest.mark.parametrize("lanes", [2, 5])
def test_all_lanes_are_at_the_same_source_in_every_window(tmp_path, lanes):
    loader = st.DataLoader(in_files(tmp_path), lanes=lanes)
    steps = steps_of(loader)
    assert len(steps) % lanes == 0
    assert all(
        len({name for name, _ in steps[n : n + lanes]}) == 1 for n in range(0, len(steps), lanes)
    )
    assert sorted(n for _, ids in steps for n in ids) == [
        r["id"] for s in SOURCES.values() for r in s
    ]
    assert loader.stats.filler_steps == sum(not ids for _, ids in steps)
    full = steps_of(st.DataLoader(in_files(tmp_path, drop_last=True), lanes=lanes))
    assert {len(ids) for _, ids in full} == {4}


def test_it_resumes_exactly():
    pipe = built({"a": pairs(9, 5), "b": pairs(1, 1, 9, negative="n")}, prompts="P:", batch_size=2)
    assert_resumes(lambda: st.DataLoader(pipe, lanes=2), every=3)


@pytest.mark.thorough
def test_it_resumes_in_a_later_window(tmp_path):
    pipe = in_files(tmp_path)
    assert_resumes(lambda: st.DataLoader(pipe, lanes=2), every=55)


def test_a_source_can_be_added_to_several_but_not_to_one():
    sources = {"a": pairs(8, 99), "b": pairs(8, 99, 8), "c": pairs(8, 99, 16)}

    def loader(names):
        pipe = built({name: sources[name] for name in names}, batch_size=2, keep="id")
        return st.DataLoader(pipe, lanes=2)

    three = loader("abc")
    with pytest.raises(ValueError, match="each reads all of several"):
        three.load_state_dict(loader("a").state_dict(), on_change="repeat")
    with pytest.warns(st.DataWarning, match="Read from the start"):
        three.load_state_dict(loader("ab").state_dict(), on_change="repeat")
    assert sorted(n for _, ids in steps_of(three) for n in ids) == list(range(24))


@pytest.fixture(scope="module")
def xquad(shared):
    with gzip.open(shared / "data/xquad/xquad.en.json.gz") as file:
        paragraphs = [each for article in json.load(file)["data"] for each in article["paragraphs"]]
    rows = [(qa["question"], each["context"]) for each in paragraphs for qa in each["qas"]]
    return [{"id": n, "question": row[0], "context": row[1]} for n, row in enumerate(rows)]


def assert_sound(rows, batches):
    assert sorted(n for ids in batches for n in ids) == list(range(len(rows)))
    for ids in batches:
        assert len({rows[n][name] for n in ids for name in ("question", "context")}) == 2 * len(ids)


@pytest.mark.thorough
def test_xquad(xquad, tmp_path):
    path = write_lines(tmp_path / "xquad.jsonl", xquad)
    pipe = st.contrastive_pipeline(path, BPE, keep="id")
    loader = st.DataLoader(pipe)
    for epoch in [st.contrastive_pipeline(path, BPE, keep="id", shuffle=False), *[loader] * 4]:
        batches = [ids for _, ids in steps_of(epoch)]
        assert_sound(xquad, batches)
        assert sum(len(ids) < 32 for ids in batches) <= 4
    assert_resumes(lambda: st.DataLoader(pipe), every=17)


@pytest.mark.thorough
def test_xquad_as_two_sources_on_two_ranks(xquad, tmp_path):
    parts = {"first": xquad[:800], "second": xquad[800:]}
    paths = {name: write_lines(tmp_path / f"{name}.jsonl", rows) for name, rows in parts.items()}

    def run():
        loader = st.DataLoader(st.contrastive_pipeline(paths, BPE, keep="id"))
        return [(steps_of([batch])[0], loader.state_dict()) for batch in loader]

    ranks = on_ranks(2, run)
    first, second = ([step for step, _ in each] for each in ranks)
    assert [name for name, _ in first] == [name for name, _ in second]
    assert_sound(xquad, [ids for _, ids in first + second])
    alone = st.DataLoader(st.contrastive_pipeline(paths, BPE, keep="id"))
    alone.load_state_dict(ranks[0][6][1])
    assert steps_of(alone) == [
        each for step in zip(first[7:], second[7:], strict=True) for each in step
    ]
