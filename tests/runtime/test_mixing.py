import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests.ranks import on_ranks
from tests.support import assert_resumes, batches_of, ids_of, write_csv

VOCAB = st.Vocab(["<pad>", "a", "b"])
LONG, SHORT = 3000, 9000  # rows; the long documents' ids come first


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mix"), random.Random(0)
    long = [{"id": n, "text": "a " * rng.randint(20, 100)} for n in range(LONG)]
    short = [{"text": "b " * rng.randint(1, 9), "id": LONG + n} for n in range(SHORT)]
    write_csv(folder / "long.csv", long)
    pq.write_table(pa.Table.from_pylist(short), folder / "short.parquet")
    return folder


@pytest.fixture
def pipes(folder):
    long = st.read_csv(folder / "long.csv", types={"id": int}, window_size=200_000)
    short = st.read_parquet(folder / "short.parquet", window_size=50_000)
    return [rows.tokenize("text").to_ids("text", VOCAB) for rows in (long, short)]


@pytest.mark.sampled
@pytest.mark.parametrize("by", ["rows", "tokens"])
@pytest.mark.parametrize(
    "batching",
    [
        lambda pipe: pipe.batch(8),
        lambda pipe: pipe.shuffle().batch(8),
        lambda pipe: pipe.shuffle().bucket_by_length("text", 8),
    ],
    ids=["unshuffled", "shuffled", "bucketed"],
)
def test_any_thousand_batches_have_the_weights(pipes, by, batching):
    mixed = st.mix(pipes, [0.7, 0.3], by=by, exhausted="repeat")
    amounts = []
    for batch in st.DataLoader(batching(mixed).pad("text").repeat().take(3000)):
        weights = batch["text_lengths"].numpy() ** (by == "tokens")
        amounts.append([weights[batch["id"].numpy() < LONG].sum(), weights.sum()])
    totals = np.cumsum(amounts, axis=0)
    long, every = (totals[1000:] - totals[:-1000]).T
    assert np.abs(long / every - 0.7).max() < 0.01


@pytest.mark.parametrize("lanes", [1, 3])
def test_drain_gives_each_row_once(pipes, lanes):
    loader = st.DataLoader(
        st.mix(pipes, [7, 3], exhausted="drain").shuffle().batch(64), lanes=lanes
    )
    assert sorted(ids_of(loader)) == list(range(LONG + SHORT))
    assert loader.stats.mixed == (LONG, SHORT)


def test_stop_ends_with_the_first_source_to_run_out(pipes):
    loader = st.DataLoader(st.mix(pipes, [3, 1], exhausted="stop").shuffle().batch(64))
    seen = Counter(ids_of(loader))
    assert set(seen.values()) == {1}
    assert set(range(LONG)) <= set(seen)
    assert loader.stats.mixed == (LONG, len(seen) - LONG)
    assert len(seen) - LONG == pytest.approx(LONG / 3, abs=2)


def test_repeat_goes_on_until_every_source_has_been_through(pipes):
    seen = Counter(ids_of(st.mix(pipes, [1, 1], exhausted="repeat").shuffle().batch(64)))
    assert sorted(seen) == list(range(LONG + SHORT))
    assert {seen[n] for n in range(LONG, LONG + SHORT)} == {1}
    assert sum(seen[n] for n in range(LONG)) == pytest.approx(SHORT, abs=2)


@pytest.mark.sampled
@pytest.mark.parametrize("exhausted", ["stop", "drain", "repeat"])
def test_a_mix_resumes_and_ignores_the_worker_count(pipes, exhausted):
    mixed = st.mix(pipes, [5, 1], by="tokens", exhausted=exhausted).shuffle()
    pipe = mixed.batch(700).flatten("text")
    batches = assert_resumes(lambda: st.DataLoader(pipe, lanes=2), every=4)
    assert batches_of(st.DataLoader(pipe, 2, lanes=2)) == batches


def test_stages_and_vocabularies_follow_a_mix():
    mixed = st.mix([st.from_iterable(["A b"]), st.from_iterable(["b"] * 2)], exhausted="repeat")
    assert mixed.tokenize("text").build_vocab("text").get_itos() == ["b", "a"]
    assert sorted(row["text"] for row in mixed.tokenize("text"))[0] == ["a", "b"]


def test_the_weighed_column_may_be_renamed(pipes):
    mixed = st.mix(pipes, by="tokens", exhausted="stop")
    assert ids_of(mixed.rename(text="ids").take(99)) == ids_of(mixed.take(99))


def test_a_source_with_no_rows_cannot_meet_its_weight():
    pipes = [st.from_iterable(["a"] * 9), st.from_iterable(["b"]).filter(lambda row: False)]
    assert len(list(st.mix(pipes))) == 9
    for exhausted, lanes in [("repeat", 1), ("repeat", 3), ("stop", 1), ("stop", 3)]:
        with pytest.raises(st.DataError, match="pipe 2 of 2 has no rows"):
            list(st.DataLoader(st.mix(pipes, exhausted=exhausted), lanes=lanes))


def named(pipes, by, weights=(2, 1, 0)):
    sources = {"long": pipes[0], "short": pipes[1], "unread": st.from_iterable(iter([None]))}
    return st.mix(
        sources, dict(reversed(list(zip(sources, weights, strict=True)))), by=by, exhausted="drain"
    )


def test_names_leave_the_batches_and_states_alone_and_a_weight_may_be_0(pipes):
    listed = st.DataLoader(st.mix(pipes, [2, 1], exhausted="drain").shuffle().batch(500))
    loader = st.DataLoader(named(pipes, "rows").shuffle().batch(500))
    assert ids_of(loader) == ids_of(listed)
    assert loader.stats.delivered == {"long": LONG, "short": SHORT, "unread": 0}
    assert (listed.stats.delivered, loader.stats.mixed) == ({0: LONG, 1: SHORT}, (LONG, SHORT, 0))
    assert loader.estimate_batches() == listed.estimate_batches()
    assert '{"long": read_csv(' in repr(loader.dataset)
    by_name = (
        st.mix(dict(zip("ab", pipes, strict=True)), [2, 1], exhausted="drain").shuffle().batch(500)
    )
    st.DataLoader(by_name).load_state_dict(listed.state_dict())


STEPS = {
    "rows": lambda pipe: pipe,
    "filled": lambda pipe: pipe.shuffle().batch(700, fill=True).pad("text"),
    "bucketed": lambda pipe: pipe.shuffle().bucket_by_length("text", max_tokens=999).pad("text"),
    "packed": lambda pipe: pipe.shuffle().pack("text", 64, value=0, position_ids=True).batch(16),
}


def check_delivered(pipes, steps, by):
    """The long documents are all "a", which is 1, and the short ones all "b", which is 2."""
    loader, expected = st.DataLoader(STEPS[steps](named(pipes, by)).take(12)), Counter()
    for batch in loader:
        ids = np.atleast_2d(batch["text"])
        ids = ids[np.asarray(batch["row_mask"])] if steps == "filled" else ids
        if not loader.is_filler:
            expected.update((ids if by == "tokens" else ids[:, 0]).ravel().tolist())
        assert loader.stats.delivered == {"long": expected[1], "short": expected[2], "unread": 0}
    assert min(expected[1], expected[2]) > 0


DELIVERIES = [(each, "tokens") for each in STEPS] + [("filled", "rows"), ("rows", "rows")]


@pytest.mark.parametrize(("steps", "by"), DELIVERIES)
def test_delivered_counts_what_has_been_handed_over_at_each_step(pipes, steps, by):
    check_delivered(pipes, steps, by)


@pytest.mark.thorough
def test_each_rank_counts_what_it_has_handed_over(pipes):
    on_ranks(2, lambda: [check_delivered(pipes, *case) for case in DELIVERIES])


def test_a_row_that_packing_splits_is_delivered_once_and_map_window_hides_the_sources(pipes):
    loader = st.DataLoader(st.mix(pipes).pack("text", 64, value=0).batch(999))
    list(loader)
    assert loader.stats.delivered == {0: LONG, 1: SHORT}
    loader = st.DataLoader(st.mix(pipes).map_window(lambda table: table[::-1]).batch(9).take(1))
    list(loader)
    assert loader.stats.delivered == {}


def test_a_source_that_no_window_has_room_for_is_named():
    sources = {
        "web": st.from_iterable(["a"] * 999, window_size=64),
        "rare": st.from_iterable(["b"]),
    }
    with pytest.warns(st.DataWarning, match='"rare" is falling behind.*dither=False') as caught:
        assert len(list(st.mix(sources, [1000, 1], exhausted="drain", dither=False))) == 1000
    assert len(caught) == 1


def test_dither_gives_a_source_its_weight_though_its_rows_outgrow_its_share():
    web = st.from_iterable([{"text": [1] * 10}] * 4000, window_size=512)
    books = st.from_iterable([{"text": [2] * 50}] * 99, window_size=1)
    mixed = st.mix([web, books], [0.95, 0.05], by="tokens", exhausted="stop")
    loader = st.DataLoader(mixed.batch(99))
    list(loader)
    assert loader.stats.delivered == {0: 40_000, 1: pytest.approx(40_000 / 19, rel=0.3)}


def test_mistakes_in_names_and_weights_fail_early(pipes):
    sources = dict(zip("ab", pipes, strict=True))
    with pytest.raises(ValueError, match='''no source is named 'c'; the sources are "a", "b"'''):
        st.mix(sources, {"a": 1, "c": 1}, exhausted="drain")
    with pytest.raises(ValueError, match='no weight is given for "b"'):
        st.mix(sources, {"a": 1}, exhausted="drain")
    with pytest.raises(TypeError, match="need pipes by name"):
        st.mix(pipes, {"a": 1, "b": 1}, exhausted="drain")
    for weights in ([0, 0], [1, -1], [1, float("nan")]):
        with pytest.raises(ValueError, match="positive weight"):
            st.mix(sources, weights, exhausted="drain")


def test_mistakes_fail_early(pipes, folder):
    with pytest.raises(ValueError, match="a positive weight for each of 2 pipes"):
        st.mix(pipes, [1], exhausted="drain")
    with pytest.raises(TypeError, match="a list of pipes"):
        st.mix(*pipes)
    with pytest.raises(ValueError, match="Make them agree with select or rename"):
        st.mix([pipes[0], pipes[1].select("id")])
    with pytest.raises(ValueError, match=r"cannot follow batch\(2\)"):
        st.mix([pipes[0], pipes[1].batch(2)])
    other = st.read_csv(folder / "long.csv").tokenize("text").to_ids("text", st.Vocab(["a"]))
    with pytest.raises(ValueError, match="different vocabularies"):
        st.mix([pipes[0], other])


def test_weights_need_a_choice_of_what_follows_them(pipes):
    with pytest.raises(ValueError, match='exhausted="stop"'):
        st.mix(pipes, [9, 1])
