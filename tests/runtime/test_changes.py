"""Going on from a state after the pipe has changed."""

import json
import re
import warnings
from collections import Counter
from functools import partial
from itertools import islice

import pyarrow as pa
import pytest
import torch

import streamtext as st
from tests import released
from tests.ranks import on_ranks
from tests.support import ROOT, assert_resumes, batches_of, ids_of, plain, thorough

FIXTURE = ROOT / "tests" / "fixtures" / "state-v2"
SIZES = {"a": 300, "b": 200, "c": 120, "few": 5}
FIRST = {"a": 1000, "b": 2000, "c": 3000, "few": 4000}


def tokens(number):
    """No token is in two places, so that packed rows can be followed too."""
    return [number * 10 + n for n in range(number % 5 + 1)]


def source(name):
    path = next(FIXTURE.glob(f"{name}.jsonl*"))
    return st.read_jsonl(path, window_size=2048)


def mixed(named=False, by="rows", **weights):
    sources = {name: source(name) for name in weights}
    return st.mix(
        sources if named else sources.values(), list(weights.values()), by=by, exhausted="drain"
    ).shuffle(3)


def packed(pipe, length, **options):
    return pipe.pack("text", length, value=0, **options).batch(2)


def kept(row):
    return True


# Each is the pipe before and after, and the sources that both read.
CHANGES = {
    "batch size": lambda: (source("a").shuffle().batch(8), source("a").shuffle().batch(5), "a"),
    "batch size, in order": lambda: (source("b").batch(7), source("b").batch(16), "b"),
    "length": lambda: (packed(source("a").shuffle(), 16), packed(source("a").shuffle(), 24), "a"),
    "length, in order": lambda: (packed(source("a"), 8), packed(source("a"), 11), "a"),
    "packing added": lambda: (source("a").batch(7), packed(source("a"), 8), "a"),
    "best fit": lambda: (packed(source("a"), 8), packed(source("a"), 8, mode="best_fit"), "a"),
    "buckets": lambda: (
        source("b").shuffle().bucket_by_length("text", max_tokens=32),
        source("b").filter(kept).shuffle().bucket_by_length("text", 4),
        "b",
    ),
    "weights": lambda: (mixed(a=3, b=1).batch(8), mixed(a=1, b=2).batch(8), "ab"),
    "weights of tokens": lambda: (
        packed(mixed(a=3, b=1, by="tokens"), 16),
        packed(mixed(a=1, b=2, by="tokens"), 32),
        "ab",
    ),
    "source added": lambda: (mixed(a=1, b=1).batch(8), mixed(c=1, a=1, b=1).batch(8), "abc"),
    "source taken": lambda: (mixed(c=1, a=1, b=1).batch(8), mixed(a=1, b=1).batch(8), "ab"),
    "dither": lambda: (
        st.mix([source("a"), source("b")], [9, 1], dither=True, exhausted="drain").batch(8),
        st.mix([source("a"), source("b")], [9, 2], dither=True, exhausted="drain").batch(8),
        "ab",
    ),
    "names": lambda: (mixed(True, a=1, b=1).batch(8), mixed(True, b=1, a=1).batch(8), "ab"),
    "one becomes a mix": lambda: (source("b").shuffle(3).batch(8), mixed(a=1, b=1).batch(8), "ab"),
    "weight raised from 0": lambda: (mixed(a=1, c=0).batch(8), mixed(a=1, c=1).batch(8), "ac"),
}
QUICK = ("length, in order", "source taken")
CASES = [each if each in QUICK else thorough(each) for each in CHANGES]


def tokens_in(batches):
    rows = (row for batch in batches for row in plain(batch["text"]))
    return Counter(token for row in rows for token in row if token)


def check(seen, names, how):
    wanted = {
        token for name in names for n in range(SIZES[name]) for token in tokens(FIRST[name] + n)
    }
    if how == "repeat":
        assert set(seen) >= wanted
        assert max(seen.values()) <= 2
        assert seen.total() - len(seen) < len(wanted) * 0.6
    else:
        assert set(seen.values()) == {1}
        assert len(wanted - set(seen)) < len(wanted) * 0.6


def stopped(pipe, steps, lanes=2):
    loader = st.DataLoader(pipe, lanes=lanes)
    batches = [each for each in islice(loader, steps) if not each.is_filler]
    return batches, json.loads(json.dumps(loader.state_dict()))


def changed(pipe, state, how):
    """The loader, and its warning."""
    loader = st.DataLoader(pipe)
    with pytest.warns(st.DataWarning, match=f'on_change="{how}"') as caught:
        loader.load_state_dict(state, on_change=how)
    [warning] = caught
    assert warning.filename == __file__
    return loader, str(warning.message)


@pytest.mark.sampled
@pytest.mark.parametrize("how", ["repeat", "skip"])
@pytest.mark.parametrize("change", CASES)
@pytest.mark.parametrize("steps", [thorough(0), thorough(3), 13])
def test_no_row_is_lost_under_repeat_and_none_comes_twice_under_skip(change, how, steps):
    before, after, names = CHANGES[change]()
    batches, state = stopped(before, steps)
    check(tokens_in([*batches, *changed(after, state, how)[0]]), names, how)


@pytest.mark.thorough
@pytest.mark.parametrize("how", [thorough("repeat"), "skip"])
@pytest.mark.parametrize(
    "change", [each if each == QUICK[1] else thorough(each) for each in CHANGES]
)
def test_later_states_resume_exactly(change, how):
    before, after, _ = CHANGES[change]()
    state = changed(after, stopped(before, 13)[1], how)[0].state_dict()

    def make():
        loader = st.DataLoader(after)
        loader.load_state_dict(state)
        return loader

    assert assert_resumes(make, 30) == batches_of(changed(after, stopped(before, 13)[1], how)[0])


@pytest.mark.thorough
def test_the_next_epoch_is_the_new_pipe_s_own():
    before, after, _ = CHANGES["source added"]()
    loader, fresh = changed(after, stopped(before, 9)[1], "skip")[0], st.DataLoader(after, lanes=2)
    list(loader)
    fresh.set_epoch(1)
    assert batches_of(loader) == batches_of(fresh)


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["repeat", "skip"])
def test_the_warning_counts_the_rows_and_finished_windows_stay_finished(how):
    before, after, _ = CHANGES["batch size"]()
    counts = []
    for steps in range(1, 10):
        batches, state = stopped(before, steps, lanes=1)
        loader, message = changed(after, state, how)
        counts.append(abs(len(ids_of([*batches, *loader])) - SIZES["a"]))
        assert re.search(rf"batch\(8\).* batch\(5\).* about {counts[-1]} rows", message)
    assert 0 in counts
    assert max(counts) > 30


def with_a_small_source(shortest, exhausted="drain"):
    """Nine lanes divide the rows of each of its blocks, and a filter drops a block's first half."""
    texts = ["a" * (1 + n % 50 // 25) for n in range(1600)]
    small = st.from_iterable(pa.table({"id": range(1600), "text": texts}))
    large = pa.table({"id": range(2000, 6000), "text": ["aa"] * 4000})
    sources = {"large": st.from_iterable(large, window_size=128)}
    sources["small"] = small.filter_by_length("text", shortest)
    return st.mix(sources, [3, 1], exhausted=exhausted).batch(64)


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["repeat", "skip"])
def test_a_new_filter_moves_a_small_source_s_rows_to_other_lanes(how):
    batches, state = stopped(with_a_small_source(2), 32, lanes=9)
    loader, warning = changed(with_a_small_source(1), state, how)
    seen = Counter(n for batch in [*batches, *loader] for n in batch["id"].tolist())
    assert re.search(r'Small, so .*: "small"', warning)
    if how == "repeat":
        assert set(seen) == {*range(1600), *range(2000, 6000)}
        return
    assert set(seen.values()) == {1}
    with pytest.raises(ValueError, match="would end the epoch"):
        st.DataLoader(with_a_small_source(1, "stop")).load_state_dict(state, on_change=how)


def test_a_source_of_weight_0_keeps_its_place():
    batches, state = stopped(mixed(a=1, b=1).batch(8), 20)
    loader = changed(mixed(a=1, b=0).batch(8), state, "skip")[0]
    paused = list(islice(loader, 9))
    assert max(ids_of(paused)) < FIRST["b"]
    rest = changed(mixed(a=1, b=1).batch(8), loader.state_dict(), "skip")[0]
    check(tokens_in([*batches, *paused, *rest]), "ab", "skip")


@pytest.mark.thorough
def test_a_state_that_fits_resumes_exactly_in_silence():
    pipe = mixed(a=1, b=1).batch(8)
    batches, state = stopped(pipe, 5)
    loader = st.DataLoader(pipe)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader.load_state_dict(state, on_change="skip")
    assert batches_of([*batches, *loader]) == batches_of(st.DataLoader(pipe, lanes=2))


def test_the_default_raises_and_names_on_change():
    before, after, _ = CHANGES["weights"]()
    state = stopped(before, 3)[1]
    with pytest.raises(ValueError, match='on_change="repeat" or "skip"') as caught:
        st.DataLoader(after).load_state_dict(state)
    assert "where it had weights=[3.0, 1.0], the pipe has weights=[1.0, 2.0]." in str(caught.value)
    with pytest.raises(ValueError, match="on_change must be"):
        st.DataLoader(after).load_state_dict(state, on_change="ignore")


def test_what_cannot_be_bridged_still_raises(tmp_path):
    (tmp_path / "a.jsonl").write_text((FIXTURE / "a.jsonl").read_text() + '{"id":1,"text":[1]}\n')
    grown, a, b = st.read_jsonl(tmp_path / "a.jsonl"), source("a"), source("b")
    for before, after, reason in [
        (a.shuffle(0), a.shuffle(1), "the seed"),
        (a, a.shuffle(), "the seed"),
        (a, grown, 'the files or the reader of "a.jsonl"'),
        (a, b, "none of the state's sources"),
        (st.mix([a, b]), st.mix([grown, b]), 'the files or the reader of "a.jsonl"'),
        (st.mix({"x": a, "y": b}), st.mix({"x": grown, "y": b}), 'in source "x", a.jsonl had'),
        (st.mix([a, a, b]), st.mix([a, b]), "several sources look like"),
    ]:
        state, loader = stopped(before.batch(8), 3)[1], st.DataLoader(after.batch(8))
        with pytest.raises(ValueError, match=f"on_change= cannot help, as .*{reason}"):
            loader.load_state_dict(state, on_change="repeat")
        with pytest.raises(ValueError, match="Undo that change, or leave"):
            loader.load_state_dict(state)


def test_states_that_release_0_1_0_saved_can_repeat_but_not_skip():
    recorded = json.loads((released.FIXTURES / "states" / "mixed-and-bucketed.json").read_text())
    after = released.mixed(released.CORPUS, exhausted="stop").batch(3)
    whole = Counter(ids_of(recorded["batches"]))
    for step, state in recorded["states"].items():
        rest = changed(after, state, "repeat")[0]
        assert whole <= Counter(ids_of([*recorded["batches"][: int(step)], *rest]))
        with pytest.raises(ValueError, match=r'does not say where its windows end\. "repeat" can'):
            st.DataLoader(after).load_state_dict(state, on_change="skip")


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["repeat", "skip"])
def test_on_ranks_with_another_world_size(how):
    def first(change):
        batches, state = stopped(CHANGES[change]()[0], 4, lanes=None)
        torch.distributed.barrier()
        return batches_of(batches), state

    def rest(change, state):
        loader, batches, later = changed(CHANGES[change]()[1], state, how)[0], [], None
        for batch in loader:
            batches.append(None if batch.is_filler else plain(batch))
            later = later or loader.state_dict()
        loader.load_state_dict(later)
        assert [None if each.is_filler else plain(each) for each in loader] == batches[1:]
        return list(filter(None, batches))

    def each_change(function, *columns):
        return [function(*each) for each in zip(CHANGES, *columns, strict=True)]

    before = on_ranks(2, each_change, first)
    states = [state for _, state in before[1]]
    assert states == [state for _, state in before[0]]
    after = on_ranks(3, partial(each_change, rest, states))
    for n, change in enumerate(CHANGES):
        batches = [each for rank in before for each in rank[n][0]]
        batches += [each for rank in after for each in rank[n]]
        check(tokens_in(batches), CHANGES[change]()[2], how)


def version_2():
    """A changed mix, with a small source and one whose rows are all in one lane."""
    lopsided = st.from_iterable(lambda: ({"id": n, "text": [n]} for n in (1, 2)))
    sources = {"few": source("few"), "b": source("b"), "lopsided": lopsided}
    return st.mix(sources, [1, 6, 1], exhausted="repeat").shuffle(3).select("id").batch(6)


def test_a_state_of_version_2_gives_the_batches_recorded_with_it():
    recorded = json.loads((FIXTURE / "changed.json").read_text())
    assert recorded["state"]["version"] == 2
    loader = st.DataLoader(version_2())
    loader.load_state_dict(recorded["state"])
    loader.load_state_dict(loader.state_dict())
    assert batches_of(loader) == recorded["batches"]
