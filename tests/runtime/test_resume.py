"""Saving and restoring on one rank."""

import copy
import json
import pickle
import shutil

import fsspec
import pytest

import streamtext as st
from streamtext._runtime.state import Cursor, LanePosition, lane_to_text
from tests.ranks import on_ranks
from tests.recipes import (
    COUNT,
    RECIPES,
    ROWS,
    as_ids,
    bucketed,
    expected_ids,
    mixed,
    read,
    rows_in,
    through_json,
    write_corpus,
)
from tests.support import assert_resumes, batches_of, edited, plain, write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def state_after(steps, pipe, **options):
    loader = st.DataLoader(pipe, **options)
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    return through_json(loader.state_dict())


def resumed(state, pipe, **options):
    loader = st.DataLoader(pipe, **options)
    loader.load_state_dict(state)
    return loader


@pytest.mark.sampled
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_step_resumes_exactly(folder, recipe):
    pipe = RECIPES[recipe](folder)
    batches = assert_resumes(lambda: st.DataLoader(pipe))
    assert rows_in(batches) == expected_ids(recipe)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "make",
    [
        lambda folder: read(folder).shuffle().batch(16, drop_last=True),
        lambda folder: as_ids(read(folder)).bucket_by_length("text", 16, fill=True).pad("text"),
        lambda folder: read(folder).filter(lambda row: row["id"] % 100 < 20).shuffle().batch(4),
        lambda folder: read(folder).split([0.1, 0.9], by_place=True)[0],
        lambda folder: mixed(folder, exhausted="stop"),
        lambda folder: mixed(folder, exhausted="repeat"),
    ],
    ids=["drop_last", "fill", "empty windows", "rows", "mix stop", "mix repeat"],
)
def test_pipes_that_leave_out_or_repeat_rows_resume_on_several_lanes(folder, make):
    pipe = make(folder)
    assert_resumes(lambda: st.DataLoader(pipe, lanes=3), every=5)


@pytest.mark.sampled
@pytest.mark.parametrize("recipe", ["bucket", "mix", "two gzip files", "one row group"])
def test_a_loader_that_is_restored_at_every_step_gives_the_unbroken_run(folder, recipe):
    pipe = RECIPES[recipe](folder)
    state, batches = state_after(0, pipe, lanes=2), []
    while batch := next(iter(loader := resumed(state, pipe)), None):
        batches.append(plain(batch))
        state = through_json(loader.state_dict())
    assert batches == batches_of(st.DataLoader(pipe, lanes=2))


def test_a_state_resumes_in_another_process_with_other_workers(folder):
    workers = {"augmented": 1, "mix": 2, "two gzip files": 3, "one row group": 2}
    states = {name: state_after(13, RECIPES[name](folder), lanes=2) for name in workers}

    def rest():
        return {
            name: batches_of(resumed(states[name], RECIPES[name](folder), num_workers=count))
            for name, count in workers.items()
        }

    for name, batches in on_ranks(1, rest)[0].items():
        assert batches == batches_of(st.DataLoader(RECIPES[name](folder), lanes=2))[13:]


def test_resuming_reads_only_from_the_open_window_on(folder):
    pipe = RECIPES["bucket"](folder)
    steps = st.DataLoader(pipe).count_batches()
    loader = resumed(state_after(steps - 3, pipe), pipe)
    assert len(list(loader)) == 3
    assert 0 < loader.stats.bytes < 2.5 * 1536


def test_a_long_epoch_keeps_its_place_and_forgets_old_windows():
    pipe = st.from_iterable([{"id": each} for each in range(9000)], window_size=6400)
    loader = st.DataLoader(pipe, lanes=2)
    rows = iter(loader)
    first = [next(rows) for _ in range(8500)]
    assert len(loader._driver._iteration.latest.epoch._log._entries) < 20
    rest = list(resumed(loader.state_dict(), pipe))
    assert rest == list(rows)
    assert rows_in(first + rest) == list(range(9000))


class TestEpochs:
    @pytest.fixture
    def pipe(self, folder):
        return read(folder, window_size=6400).shuffle().batch(48)

    @pytest.fixture
    def epochs(self, pipe):
        loader = st.DataLoader(pipe)
        epochs = [batches_of(loader) for _ in range(3)]
        assert epochs[0] != epochs[1] != epochs[2]
        return epochs

    def test_before_the_first_batch(self, pipe, epochs):
        loader = st.DataLoader(pipe)
        loader.set_epoch(1)
        restored = resumed(loader.state_dict(), pipe)
        assert restored.epoch == 1
        assert [batches_of(restored), batches_of(restored)] == epochs[1:]

    def test_after_the_last_batch_but_inside_the_loop(self, pipe, epochs):
        loader = resumed(state_after(len(epochs[0]), pipe), pipe)
        assert loader.epoch == 0
        assert [batches_of(loader), batches_of(loader)] == [[], epochs[1]]

    def test_after_the_loop(self, pipe, epochs):
        loader = st.DataLoader(pipe)
        list(loader)
        restored = resumed(loader.state_dict(), pipe)
        assert restored.epoch == loader.epoch == 1
        assert batches_of(restored) == epochs[1]

    def test_after_a_break_the_state_keeps_the_place_but_the_loader_moves_on(self, pipe, epochs):
        loader = st.DataLoader(pipe)
        for _ in loader:
            break
        assert batches_of(resumed(loader.state_dict(), pipe)) == epochs[0][1:]
        assert batches_of(loader) == epochs[1]

    def test_a_state_that_is_loaded_and_saved_again_is_unchanged(self, pipe):
        state = state_after(3, pipe)
        assert resumed(state, pipe).state_dict() == state

    def test_setting_the_state_s_own_epoch_keeps_its_place(self, pipe, epochs):
        loader = resumed(state_after(3, pipe), pipe)
        loader.set_epoch(0)
        assert batches_of(loader) == epochs[0][3:]

    def test_setting_another_epoch_warns_that_the_place_is_lost(self, pipe, epochs):
        loader = resumed(state_after(3, pipe), pipe)
        with pytest.warns(UserWarning, match="discards the loaded state.*step 3 of epoch 0"):
            loader.set_epoch(2)
        assert batches_of(loader) == epochs[2]

    def test_under_take_and_repeat(self, pipe, epochs):
        first, second, third = epochs
        for limited, expected in [
            (pipe.take(3), first[:3]),
            (pipe.repeat(2), first + second),
            (pipe.repeat().take(len(first) + 2), first + second[:2]),
            (pipe.take(2).repeat(3), first[:2] + second[:2] + third[:2]),
            (pipe.take(2).repeat().take(5), first[:2] + second[:2] + third[:1]),
        ]:
            assert assert_resumes(lambda limited=limited: st.DataLoader(limited)) == expected

    def test_a_run_can_be_made_longer(self, pipe, epochs):
        steps = len(epochs[0]) + 2
        loader = resumed(state_after(steps, pipe.repeat().take(steps)), pipe.repeat(2))
        loader.set_epoch(0)  # as a trainer does, to which all of this is one epoch
        assert batches_of(loader) == epochs[1][2:]

    def test_a_pickled_loader_starts_where_the_next_loop_would(self, pipe, epochs):
        loader = resumed(state_after(3, pipe), pipe)
        assert batches_of(pickle.loads(pickle.dumps(loader))) == batches_of(loader) == epochs[0][3:]
        assert batches_of(copy.deepcopy(loader)) == epochs[1]


class TestFingerprint:
    @pytest.fixture
    def own(self, tmp_path):
        (tmp_path / "corpus").mkdir()
        for name, rows in [("a.csv", ROWS[:100]), ("b.csv", ROWS[100:])]:
            write_csv(tmp_path / "corpus" / name, rows)
        return tmp_path / "corpus"

    @pytest.fixture
    def state(self, own):
        return state_after(5, bucketed(read(own, "*.csv")))

    def test_the_corpus_may_move_to_another_folder_or_store(self, own, state):
        rest = batches_of(st.DataLoader(bucketed(read(own, "*.csv"))))[5:]
        moved = shutil.move(own, own.with_name("elsewhere"))
        assert batches_of(resumed(state, bucketed(read(moved, "*.csv")))) == rest
        memory = fsspec.filesystem("memory")
        memory.put(str(moved), "/moved-corpus", recursive=True)
        remote = st.read_csv("memory://moved-corpus/*.csv", types={"id": int})
        assert batches_of(resumed(state, bucketed(remote))) == rest
        memory.rm("/moved-corpus", recursive=True)

    def test_a_cache_and_delivery_may_be_added(self, own, state, tmp_path):
        rest = batches_of(resumed(state, bucketed(read(own, "*.csv"))))
        cached = bucketed(read(own, "*.csv").cache(tmp_path / "cache")).pin_memory().to("cpu")
        assert batches_of(resumed(state, cached)) == batches_of(resumed(state, cached)) == rest

    def test_the_state_s_lanes_and_window_size_are_adopted(self, own):
        pipe = bucketed(read(own, "*.csv"))
        with pytest.warns(UserWarning, match="saved with lanes=3"):
            loader = resumed(
                state_after(5, pipe, lanes=3), bucketed(read(own, "*.csv", 1 << 20)), lanes=2
            )
        unbroken = st.DataLoader(pipe, lanes=3)
        assert batches_of(loader) == batches_of(unbroken)[5:]
        assert batches_of(loader) == batches_of(unbroken)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda own: write_csv(own / "b.csv", ROWS[101:]), r"b\.csv had [\d,]+ bytes and now"),
            (lambda own: write_csv(own / "c.csv", ROWS[:1]), "had 2 files and now has 3"),
            (lambda own: (own / "b.csv").rename(own / "z.csv"), r"now begin with .*z\.csv"),
        ],
    )
    def test_other_files_are_refused(self, own, state, change, message):
        change(own)
        with pytest.raises(ValueError, match=message):
            resumed(state, bucketed(read(own, "*.csv")))

    def test_another_recipe_is_refused(self, own, state):
        rows = read(own, "*.csv")
        other_ids = rows.tokenize("text", "whitespace").to_ids("text", st.Vocab(["<unk>", "<pad>"]))
        for pipe, message in [
            (as_ids(rows).shuffle(4), r"had shuffle\(seed=3\), the pipe has shuffle\(seed=4\)"),
            (as_ids(rows).shuffle(3).bucket_by_length("text", 9), "batch_size=12.*batch_size=9"),
            (bucketed(rows).transpose("text"), "had nothing, the pipe has transpose"),
            (other_ids, "had to_ids.*has to_ids"),
        ]:
            with pytest.raises(ValueError, match=message):
                resumed(state, pipe)

    def test_other_contents_of_the_same_size_are_caught(self, own, state):
        for path in own.iterdir():
            path.write_bytes(path.read_bytes().replace(b"w1", b"w2"))
        with pytest.raises(ValueError, match=r"the contents of .* have changed"):
            list(resumed(state, bucketed(read(own, "*.csv"))))

    def test_a_function_that_is_not_deterministic_is_caught(self, own):
        calls = iter(range(10 * COUNT))
        pipe = read(own, "*.csv").map(lambda row: {"id": next(calls)}).shuffle().batch(8)
        with pytest.raises(st.StageError, match="not deterministic"):
            list(resumed(state_after(5, pipe), pipe))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"format": "other"}, "not a streamtext state"),
            ({"version": 4}, "has version 4"),
            ({"lanes": []}, "damaged"),
            ({"lanes": "1 []"}, "damaged"),
        ],
    )
    def test_a_damaged_or_newer_state_is_refused(self, own, state, change, message):
        with pytest.raises(ValueError, match=message):
            resumed(state | change, bucketed(read(own, "*.csv")))

    def test_a_changed_digit_is_noticed(self, own, state):
        text = state["lanes"].replace('"step":5', '"step":6')
        with pytest.raises(ValueError, match=r"damaged.*checksum"):
            resumed(state | {"lanes": text}, bucketed(read(own, "*.csv")))

    @pytest.mark.parametrize(
        "fields",
        [{"lanes": each} for each in ([], ["1 2"], ["1 0 1 -5"], [7])]
        + [{"step": "5"}, {"sources": []}],
    )
    def test_fields_that_make_no_sense_are_refused(self, own, state, fields):
        with pytest.raises(ValueError, match="damaged"):
            resumed(edited(state, **fields), bucketed(read(own, "*.csv")))


def test_a_state_of_64_lanes_is_small_and_holds_no_records(folder):
    text = json.dumps(state_after(70, read(folder, window_size=512).shuffle(), lanes=64))
    assert len(text) < 4000
    assert "w1" not in text


def test_a_state_of_64_lanes_is_still_small_a_terabyte_into_compressed_shards(folder):
    lane = LanePosition(
        999_999, 499, 1999, 2**20 - 1, (Cursor(200, 0, 0, ((198, 500), (199, 500))),)
    )
    state = state_after(1, RECIPES["gzip shards"](folder))
    assert len(json.dumps(edited(state, lanes=[lane_to_text(lane)] * 64))) < 5000
