"""A state carries the choices that ordered its epoch, so streamtext may change its defaults."""

import pickle
from itertools import islice

import numpy as np
import pytest

import streamtext as st
from streamtext._api.builders import classification, tail
from streamtext._stages.call import Named
from streamtext._stages.rows import labels
from streamtext._stored.spelling import parsed
from tests.recipes import through_json
from tests.support import batches_of

ROWS = [{"text": "a b c " * (1 + n % 7), "label": n / 8} for n in range(400)]


def built(**options):
    rows = st.from_iterable(ROWS, window_size=128)
    return st.classification_pipeline(rows, task="regression", **options)


def stopped(pipe, steps=3):
    """A state, and the batches that follow it."""
    loader = st.DataLoader(pipe, lanes=2)
    batches = iter(loader)
    list(islice(batches, steps))
    return through_json(loader.state_dict()), batches_of(batches)


def resumed(pipe, state, **options):
    loader = st.DataLoader(pipe, **options)
    loader.load_state_dict(state)
    return loader


def epoch_of(pipe, number):
    loader = st.DataLoader(pipe, lanes=2)
    loader.set_epoch(number)
    return batches_of(loader)


def change_default(monkeypatch, function, **defaults):
    for name, value in defaults.items():
        monkeypatch.setitem(getattr(function, "__wrapped__", function).__kwdefaults__, name, value)


CHANGES = {
    "size": lambda patch: patch.setattr(classification, "BATCH_SIZE", 20),
    "seed": lambda patch: change_default(patch, st.classification_pipeline, seed=5),
    "a new stage": lambda patch: change_default(patch, st.classification_pipeline, max_length=4),
    "a stage less": lambda patch: change_default(patch, st.classification_pipeline, shuffle=False),
    "no option": lambda patch: patch.setattr(
        tail.Tail, "batched", lambda self, pipe, columns: pipe.shuffle().batch(64)
    ),
}


@pytest.mark.sampled
@pytest.mark.parametrize("change", CHANGES)
def test_a_state_outlives_a_builders_default_and_a_private_name(monkeypatch, change):
    state, rest = stopped(built())
    before = epoch_of(built(), 1)
    CHANGES[change](monkeypatch)
    monkeypatch.setattr(labels._as_floats, "__name__", "renamed")
    loader = resumed(built(), state)
    assert batches_of(loader) == rest
    assert batches_of(loader) == epoch_of(built(), 1) != before


@pytest.mark.thorough
def test_the_saved_choices_last_through_later_states_copies_and_counts(monkeypatch):
    state, rest = stopped(built())
    CHANGES["a new stage"](monkeypatch)
    CHANGES["size"](monkeypatch)
    loader = resumed(built(), state, sized=True)
    assert len(loader) == 3 + len(rest)
    assert batches_of(pickle.loads(pickle.dumps(loader))) == rest
    next(iter(loader))
    assert batches_of(resumed(built(), through_json(loader.state_dict()))) == rest[1:]
    repeated = resumed(built().repeat(2), state, num_workers=1, persistent_workers=True)
    assert batches_of(repeated) == rest + epoch_of(built(), 1)


def test_a_stages_default_may_change_too(monkeypatch):
    def pipe(**options):
        ids = st.from_iterable(ROWS, window_size=128).tokenize("text").shuffle()
        return ids.bucket_by_length("text", 8, **options)

    state, rest = stopped(pipe())
    change_default(monkeypatch, st.DataPipe.bucket_by_length, balance=True)
    assert stopped(pipe())[1] != rest
    assert batches_of(resumed(pipe(), state)) == rest
    assert batches_of(resumed(pipe(balance=False), state)) == rest


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"batch_size": 20}),
        ({"batch_size": 20}, {}),
        ({}, {"max_length": 4}),
        ({"batch_size": np.int64(8)}, {"batch_size": np.int64(16)}),
        ({"lengths": range(16, 33, 16)}, {"lengths": range(8, 33, 8)}),
        ({"lengths": iter([32])}, {"lengths": iter([16, 32])}),
        ({}, {"tokenizer": "whitespace"}),
        ({"vocab": st.Vocab(["<unk>", "<pad>"])}, {"vocab": st.Vocab(["<unk>", "<pad>", "a"])}),
    ],
)
def test_a_users_own_change_is_still_refused(before, after):
    with pytest.raises(ValueError, match="does not fit this pipe"):
        resumed(built(**after), stopped(built(**before))[0])


class Lookup(dict):
    def __call__(self, row):
        return row


@pytest.mark.parametrize(
    "finish",
    [
        lambda rows: rows.pack("a", 4, value=0, companions={"x": float("nan")}).batch(2),
        lambda rows: rows.map(Lookup()).batch(2),
        lambda rows: rows.batch(2).collate(np.atleast_1d).map(len),
        lambda rows: rows.select({1: "a"}.values()).batch(2),
    ],
)
def test_an_unusual_argument_is_no_change(finish):
    def pipe():
        return finish(st.from_iterable([{"a": [n, n], "x": [0.5, 1.5]} for n in range(40)]))

    state, rest = stopped(pipe())
    assert rest
    found = batches_of(resumed(pickle.loads(pickle.dumps(pipe())), state))
    assert repr(found) == repr(rest)  # as NaN is not equal to itself


@pytest.mark.parametrize("name", ["<lambda>", "my fn", "a.b", "class", "nan", "f(x)", "<é>", "ﬁx"])
def test_an_earlier_state_may_name_a_function_in_any_way(name):
    assert parsed(f"map({name}, batched=True)").options["fn"] == Named(name)
    mix = parsed(f'mix([read_text().tokenize("text", {name}), from_shards({name})])')
    first, second = mix.options["pipes"]
    assert first[1].options["tokenizer"] == second[0].options["read"] == Named(name)
