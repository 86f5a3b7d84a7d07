"""The options that mean the same in every builder."""

import inspect

import pytest

import streamtext as st
from tests.support import SAMPLES, ids_of

BPE = str(SAMPLES / "tokenizer.json")
ROWS = [
    {"id": n, "text": " ".join("a" * (1 + n * 7 % 15)), "label": "xy"[n % 2]} for n in range(120)
]
ROWS = [{**row, "src": row["text"], "trg": "a", "tokens": row["text"].split()} for row in ROWS]
SHORT = [row["id"] for row in ROWS if len(row["tokens"]) <= 10]

# Each gives a token for each "a", and adds none.
BUILDERS = {
    "words": lambda rows, **options: st.classification_pipeline(rows, "whitespace", **options),
    "subwords": lambda rows, **options: st.classification_pipeline(rows, BPE, **options),
    "translation": lambda rows, **options: st.translation_pipeline(
        rows, "whitespace", bos=None, eos=None, **options
    ),
    "seq2seq": lambda rows, **options: st.seq2seq_pipeline(rows, BPE, **options),
    "tagging": lambda rows, **options: st.tagging_pipeline(
        rows.map(lambda row: {**row, "tags": row["tokens"]}), BPE, **options
    ),
}


def batches(name, **options):
    """Each batch's ids of rows, and its width."""
    for batch in BUILDERS[name](st.from_iterable(ROWS), keep="id", **options):
        ids = next(batch[each] for each in ("input_ids", "src", "text") if each in batch)
        yield {"id": {**batch, **batch.extras}["id"], "width": ids.shape[1], "cells": ids.numel()}


@pytest.mark.sampled
@pytest.mark.parametrize("name", BUILDERS)
def test_a_long_row_is_cut_or_dropped(name):
    cut = list(batches(name, max_length=10))
    assert sorted(ids_of(cut)) == list(range(120))
    assert max(each["width"] for each in cut) == 10
    assert sorted(ids_of(batches(name, max_length=10, overlong="drop"))) == SHORT


@pytest.mark.sampled
@pytest.mark.parametrize("name", BUILDERS)
def test_without_shuffling_rows_keep_their_order_also_under_a_budget(name):
    assert ids_of(batches(name, shuffle=False)) == list(range(120))
    budgeted = list(batches(name, shuffle=False, max_tokens=60))
    assert ids_of(budgeted) == list(range(120))
    assert max(each["cells"] for each in budgeted) == 60


def test_a_cut_translation_keeps_its_ends():
    pipe = st.translation_pipeline(st.from_iterable(ROWS[2:3]), "whitespace", max_length=4)
    assert pipe.vocab("src").lookup_tokens(next(iter(pipe))["src"][0]) == [
        "<bos>",
        "a",
        "a",
        "<eos>",
    ]


def test_packed_rows_take_max_length_and_max_tokens():
    pipe = st.language_model_pipeline(st.from_iterable(ROWS), BPE, max_length=16, max_tokens=50)
    assert next(iter(pipe))["input_ids"].shape == (3, 16)


@pytest.mark.parametrize("name", [each for each in st.__all__ if each.endswith("_pipeline")])
def test_one_signature(name):
    builder = getattr(st, name)
    parameters = list(inspect.signature(builder).parameters)
    assert parameters[:2] in (["source", "tokenizer"], ["sources", "tokenizer"])
    shared = "max_length batch_size max_tokens parse_special_tokens keep shuffle seed device"
    assert set(shared.split()) <= set(parameters)
    with pytest.raises(TypeError, match=rf"{name} has no option batchsize.* mean batch_size\?"):
        builder("absent.csv", BPE, batchsize=8)
