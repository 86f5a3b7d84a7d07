"""`mix(schedule=)`."""

import json
from collections import Counter
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests.ranks import on_ranks
from tests.support import SAMPLES, assert_resumes, batches_of, ids_of, thorough

ROWS = 120  # in each source. A row's id says which it is from
SWITCH = [(0, [1, 0]), (100, [0, 1])]


def mixed(schedule, exhausted="stop", rows=ROWS, **options):
    sources = [
        st.from_iterable(
            [{"id": 1000 * source + n, "x": [source] * (1 + n % 5)} for n in range(rows)],
            window_size=64,
        )
        for source in range(2)
    ]
    return st.mix(sources, schedule=schedule, exhausted=exhausted, column="x", **options)


def sources_of(items):
    return [each // 1000 for each in ids_of(items)]


def resumed(pipe, state, **options):
    loader = st.DataLoader(pipe)
    loader.load_state_dict(json.loads(json.dumps(state)), **options)
    return loader


def stopped(pipe, steps, **options):
    loader = st.DataLoader(pipe, **options)
    return ids_of(islice(loader, steps)), loader.state_dict()


@pytest.mark.parametrize(("lanes", "shuffle"), [(1, False), thorough(4, False), thorough(4, True)])
def test_each_phase_has_its_weights_and_each_row_comes_once(lanes, shuffle):
    pipe = mixed([(0, [3, 1]), (80, [0, 1]), (160, [1, 1])], "drain", rows=240)
    ids = ids_of(st.DataLoader(pipe.shuffle() if shuffle else pipe, lanes=lanes))
    assert sorted(ids) == [*range(240), *range(1000, 1240)]
    found = np.array(ids) // 1000
    assert found[:80].sum() == pytest.approx(20, abs=lanes)
    assert found[80:160].all()
    assert found[160:260].sum() == pytest.approx(50, abs=2 * lanes)


def test_tokens_are_counted_through_packing():
    pipe = mixed([(0, [1, 0]), (301, [0, 1])], by="tokens").shuffle().pack("x", 8, value=9)
    tokens = [each for row in pipe for each in row["x"] if each != 9]
    assert 301 <= tokens.index(1) < 306
    assert tokens == sorted(tokens)


def test_a_change_may_come_just_as_a_source_runs_out():
    assert sources_of(mixed([(0, [1, 0]), (ROWS, [0, 1])], "drain")) == [0] * ROWS + [1] * ROWS


@pytest.mark.parametrize("lanes", [1, thorough(4)])
def test_the_count_goes_on_across_epochs(lanes):
    pipe = mixed([(0, [1, 0]), (2 * ROWS + 40, [0, 1])]).shuffle()
    expected = [0] * (2 * ROWS + 40) + [1] * ROWS
    assert sources_of(st.DataLoader(pipe.repeat(3), lanes=lanes)) == expected
    loader = st.DataLoader(pipe, lanes=lanes)
    found = []
    for epoch in range(3):
        loader = resumed(pipe, loader.state_dict())
        loader.set_epoch(epoch)
        found += sources_of(loader)
    assert found == expected


def test_an_epoch_that_is_cut_short_counts_what_it_gave():
    pipe = mixed(SWITCH).batch(4)
    assert sources_of(pipe.take(3).repeat(10)) == [0] * 100 + [1] * 20
    loader = st.DataLoader(pipe)
    found = []
    for epoch in range(10):
        loader.set_epoch(epoch)
        found += sources_of(islice(loader, 3))
    assert found == [0] * 100 + [1] * 20


def test_repeat_waits_for_a_source_that_is_still_to_come():
    assert sources_of(mixed([(0, [1, 0]), (500, [0, 1])], "repeat")) == [0] * 500 + [1] * ROWS


def test_drain_cannot_wait_for_one():
    with pytest.raises(st.DataError, match=r"ran out at about 120 rows.*pipe 2 of 2"):
        list(mixed([(0, [1, 0]), (500, [0, 1])], "drain"))


def test_an_epoch_can_start_again_but_none_can_be_jumped_to():
    loader = st.DataLoader(mixed([(0, [1, 0]), (ROWS + 5, [0, 1])]))
    first, second = ids_of(loader), ids_of(loader)
    for epoch, expected in [(1, second), (0, first)]:
        loader.set_epoch(epoch)
        assert ids_of(loader) == expected
    pipe = mixed(SWITCH)
    for fresh in (st.DataLoader(pipe), pipe):
        fresh.set_epoch(2)
        with pytest.raises(ValueError, match="how much came before epoch 2"):
            list(fresh)


@pytest.mark.parametrize("exhausted", ["stop", thorough("drain"), thorough("repeat")])
def test_it_resumes_anywhere(exhausted):
    pipe = mixed([(0, [3, 1]), (30, [0, 1]), (45, [1, 2]), (130, [2, 1])], exhausted, rows=50)
    assert_resumes(lambda: st.DataLoader(pipe.shuffle().batch(7).repeat(2), lanes=2), every=3)


@pytest.mark.thorough
def test_len_follows_the_schedule():
    pipe = mixed([(0, [1, 0]), (ROWS + 60, [1, 1])]).batch(4)
    loader = st.DataLoader(pipe, sized=True)
    lengths = []
    for _ in range(3):
        lengths.append(len(loader))
        assert lengths[-1] == loader.count_batches() == len(batches_of(loader))
    assert len(set(lengths)) == 3
    assert loader.estimate_batches() == pytest.approx(lengths[-1], rel=0.1)
    loader = st.DataLoader(pipe.repeat(3), sized=True)
    assert len(loader) == sum(lengths)
    _, state = stopped(pipe.repeat(3), lengths[0] + 5)
    loader.load_state_dict(state)
    assert len(loader) == sum(lengths)
    with pytest.raises(TypeError, match="yet to change"):
        st.DataLoader(pipe).estimate_batches()


@pytest.mark.parametrize("was", [[(0, [1, 0])], [(0, [2, 0]), (150, [1, 1])]])
def test_what_is_still_to_come_may_change_on_resume(was):
    before, state = stopped(mixed(was).shuffle(), 20)
    pipe = mixed(SWITCH).shuffle()
    assert before + ids_of(resumed(pipe, state)) == ids_of(st.DataLoader(pipe))


def test_what_has_been_read_may_change_only_with_on_change():
    before, state = stopped(mixed(SWITCH), 20)
    pipe = mixed([(0, [1, 0]), (30, [0, 1])])
    with pytest.raises(ValueError, match=r"schedule differs .* up to 64.*on_change"):
        resumed(pipe, state)
    for how, first in [("repeat", 0), ("skip", 64)]:
        with pytest.warns(st.DataWarning, match="another pipe"):
            after = ids_of(resumed(pipe, state, on_change=how))
        assert after == [*range(first, first + 30 - len(before)), *range(1000, 1000 + ROWS)]


@pytest.mark.parametrize("was", [{"schedule": None, "weights": [1, 0]}, {"by": "tokens"}])
def test_a_schedule_needs_a_state_that_has_counted(was):
    _, state = stopped(mixed(**{"schedule": SWITCH} | was), 20)
    with pytest.raises(ValueError, match="has not counted"):
        resumed(mixed(SWITCH), state, on_change="skip")


def test_a_stored_state_goes_on():
    state = json.loads((SAMPLES.parent / "tests/fixtures/state-v3-schedule.json").read_text())
    loader = resumed(mixed([(0, [1, 0]), (ROWS + 100, [0, 1])]).repeat(2), state)
    assert ids_of(loader) == [*range(70, 100), *range(1000, 1000 + ROWS)]


@pytest.mark.filterwarnings("ignore:.*ranks do not divide")
@pytest.mark.parametrize("lanes", [1, 2])
def test_ranks_that_do_not_talk_agree(lanes):
    pipe = mixed([(0, [1, 0]), (2 * 41 + 20, [0, 1])], rows=41).shuffle().repeat(3)
    ranks = [st.DataLoader(pipe, rank=rank, world_size=2, lanes=lanes) for rank in range(2)]
    counts = Counter(chain.from_iterable(map(ids_of, ranks)))
    assert [counts[1000 + n] for n in range(41)] == [1] * 41
    assert {counts[n] for n in range(41)} == {2, 3}
    assert counts.total() - 41 == pytest.approx(102, abs=lanes - 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"schedule": []}, ValueError, "start at 0 and rise"),
        ({"schedule": [(5, [1, 1])]}, ValueError, "start at 0 and rise"),
        ({"schedule": [(0, [1, 1]), (0.5, [1, 2])]}, ValueError, "numbers of rows or tokens"),
        ({"schedule": [(0, [1, 1]), (float("nan"), [1, 2])]}, ValueError, "start at 0 and rise"),
        ({"schedule": [(0, [1, 1]), (9, [0, 0])]}, ValueError, "a positive weight"),
        ({"schedule": [1, 2]}, TypeError, "a list of amounts and weights"),
        ({"weights": [1, 1]}, ValueError, "not both"),
        ({"exhausted": None}, ValueError, "runs out"),
    ],
)
def test_mistakes(options, error, message):
    with pytest.raises(error, match=message):
        mixed(**{"schedule": SWITCH} | options)


@pytest.mark.thorough
def test_ranks_add_up_their_epochs():
    pipe = mixed([(0, [1, 0]), (2 * 99 + 60, [0, 1])], rows=99).shuffle().batch(5)

    def run():
        with pytest.raises(ValueError, match="do not end together"):
            list(st.DataLoader(pipe, uneven="allow"))
        loader = st.DataLoader(pipe, lanes=4, sized=True)
        found = []
        for _ in range(3):
            steps = len(loader)
            batches = list(loader)
            assert len(batches) == steps
            found += ids_of(batch for batch in batches if not batch.is_filler)
        return found

    found = sorted(chain(*on_ranks(2, run)))
    assert found == sorted(ids_of(st.DataLoader(pipe.repeat(3), lanes=4)))
    assert sum(each < 1000 for each in found) == 258


LANES = 4
SHARES = np.array([[0.6, 0.3, 0.1], [0, 0.3, 0.7], [0.3, 0.5, 0.2]])
STARTS = {"rows": [0, 20_000, 40_000, 60_000], "tokens": [0, 8e5, 1.6e6, 2.4e6]}  # and an end
BATCH = (4, 1024)


@pytest.fixture(scope="module")
def corpus(shared, tmp_path_factory):
    """Three sources, and for each row its source and its tokens. Each token is its row's number."""
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(shared / "data/mixed.csv.zst", parse_options=options)
    lengths = np.array([len(text.split()) or 1 for text in table["text"].to_pylist()])
    sources = np.array([0, 0, 1, 0, 0, 1, 2])[table["label"].to_numpy()]
    numbers = np.arange(len(table), dtype=np.int32)
    rows = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), numbers.repeat(lengths))
    folder = tmp_path_factory.mktemp("corpus")
    for source in range(3):
        own = pa.table({"text": rows.filter(sources == source)})
        pq.write_table(own, folder / f"{source}.parquet", row_group_size=250)
    return folder, sources, lengths


def on_corpus(folder, by):
    pipes = [st.read_parquet(folder / f"{n}.parquet", window_size=1 << 20) for n in range(3)]
    schedule = zip(STARTS[by], [*SHARES, [1, 1, 1]], strict=True)
    pipe = st.mix(pipes, schedule=schedule, by=by, exhausted="drain").shuffle()
    return pipe.pack("text", BATCH[1], value=-1, position_ids=True).batch(BATCH[0])


@pytest.mark.thorough
@pytest.mark.parametrize("by", ["rows", "tokens"])
def test_the_corpus_meets_each_phase(corpus, by):
    folder, sources, lengths = corpus
    loader = st.DataLoader(on_corpus(folder, by), lanes=LANES)
    batches = [batch["text"][batch["text"] >= 0].numpy() for batch in loader]
    tokens = np.concatenate(batches)
    assert np.array_equal(np.bincount(tokens), lengths)
    # A row counts where it first appears.
    places = np.arange(len(tokens))
    places = places if by == "tokens" else np.sort(np.unique(tokens, return_index=True)[1])
    stream = sources[tokens[places]]
    starts = np.array(STARTS[by], int)
    for shares, phase in zip(SHARES, np.split(stream, starts[1:]), strict=False):
        found = np.bincount(phase, minlength=3) / len(phase)
        print(f"by {by}, a weight is off by {abs(found - shares).max():.2%}")
        assert found == pytest.approx(shares, abs=0.01)

    def silence(sources, parts):
        """The first source has no weight from the first change to the second."""
        heard = np.flatnonzero(sources == 0)
        middle = heard.searchsorted(starts[1:3].mean() / parts)
        return heard[middle - 1 : middle + 1]

    step = LANES * len(stream) / len(batches)
    lanes = np.repeat(np.arange(len(batches)) % LANES, list(map(len, batches)))[places]
    amounts = sum(silence(stream[lanes == lane], LANES) for lane in range(LANES))
    off = (np.array([amounts, silence(stream, 1)]) - starts[1:3]) / step
    print(f"by {by}, the changes are off by {off[0]} steps in amount, and {off[1]} in time")
    assert abs(off[0]).max() < 1
    # Packed batches hold unequal numbers of rows, so by rows the lanes do not change at one step.
    assert by == "rows" or abs(off[1]).max() < 1


@pytest.mark.thorough
@pytest.mark.parametrize("by", ["rows", "tokens"])
def test_the_corpus_resumes_around_a_change_on_other_ranks(corpus, by):
    pipe = on_corpus(corpus[0], by)

    def run(state, steps):
        loader = st.DataLoader(pipe, lanes=LANES)
        if state:
            loader.load_state_dict(state)
        return [(batch["text"].numpy(), loader.state_dict()) for batch in islice(loader, steps)]

    whole = [ids for ids, _ in run(None, 400)]
    first = [(corpus[1][ids[ids >= 0]] == 0).any() for ids in whole]
    change = next(n for n in range(len(whole)) if not any(first[n : n + 20])) // LANES
    states = [state for _, state in on_ranks(LANES, run, None, change + 4)[0]]
    for step in (change - 10, change - 1, change, change + 1, change + 4):
        ranks = on_ranks(2, run, states[step - 1], 30)
        found = [ids for each in zip(*ranks, strict=True) for ids, _ in each]
        assert all(map(np.array_equal, found, whole[step * LANES :][:60]))
        assert len(found) == 60
