"""`collate`: what its function gets, and that its random draws repeat."""

import random
import threading

import numpy as np
import pytest
import torch

import streamtext as st
from streamtext.testing import assert_resumes
from tests.ranks import on_ranks
from tests.support import batches_of, make_rows, plain, write_csv

ROWS = [{"id": n, "x": list(range(1, 2 + n % 3))} for n in range(7)]


def draws():
    return [random.random(), np.random.random(), torch.rand(()).item()]


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def drawing(rows):
    return {"id": torch.tensor([row["id"] for row in rows]), "draws": draws()}


@pytest.mark.parametrize(
    "batching",
    [
        lambda rows: rows.batch(3),
        lambda rows: rows.shuffle().bucket_by_length("x", max_tokens=6),
        lambda rows: rows.batch_by(lambda table: [[6, 0], [1, 2, 3, 4, 5]]),
    ],
)
def test_the_function_gets_each_batchs_rows(batching):
    pipe = batching(st.from_iterable(ROWS))
    expected = [[ROWS[n] for n in batch["id"]] for batch in pipe]
    assert list(st.DataLoader(pipe.collate(list))) == expected


def test_packed_rows_and_repeats():
    packed = st.from_iterable(ROWS[:3]).pack("x", 4, value=0).batch(2).collate(list)
    assert [row["x"] for row in next(iter(packed))] == [[1, 1, 2, 1], [2, 3, 0, 0]]
    loader = st.DataLoader(st.from_iterable(ROWS).batch(4, fill=True).collate(list))
    assert [row["row_mask"] for rows in loader for row in rows] == [True] * 7 + [False]
    assert loader.stats.rows == 7


def test_draws_belong_to_the_batch_and_leave_the_loops_own_alone():
    pipe = st.from_iterable(ROWS).batch(2)

    def run(start, **options):
        seed_all(start)
        loader = st.DataLoader(pipe.collate(drawing, **options))
        steps = [(batch["draws"], draws()) for _ in range(2) for batch in loader]
        return tuple(zip(*steps, strict=True))

    theirs, own = run(0)
    seed_all(0)
    assert list(own) == [draws() for _ in range(8)]
    assert len({value for each in theirs for value in each}) == 8 * 3
    assert run(1)[0] == theirs != run(0, seed=1)[0]


def test_a_failure_names_the_stage_and_restores_the_generators():
    def broken(rows):
        raise KeyError(draws())

    seed_all(0)
    expected = draws()
    seed_all(0)
    with pytest.raises(st.StageError, match=r"collate\(broken\).*KeyError"):
        list(st.from_iterable(ROWS).batch(2).collate(broken))
    assert draws() == expected


def test_it_and_later_stages_run_on_the_looping_thread_when_asked():
    threads = []

    def note(value):
        threads.append(threading.current_thread())
        return value

    pipe = st.from_iterable(ROWS).batch(1).collate(note).map(note)
    for step, _ in enumerate(st.DataLoader(pipe), 1):
        assert threads == [threading.current_thread()] * 2 * step
    assert len(threads) == 14


def test_resuming_and_workers():
    assert_resumes(st.from_iterable(ROWS).shuffle().batch(3).collate(drawing))


def test_later_stages_and_delivery():
    pipe = st.from_iterable(ROWS).batch(4).collate(drawing).rename({"id": "n"})
    batches = list(st.DataLoader(pipe.pin_memory().to("meta")))
    assert [(type(b), b["n"].device.type, len(b["n"])) for b in batches] == [
        (st.Batch, "meta", 4),
        (st.Batch, "meta", 3),
    ]
    assert list(st.DataLoader(pipe, collate_fn=lambda batch: len(batch["n"]))) == [4, 3]
    assert "int64 [4]" in pipe.preview()


def test_fillers_are_collated_and_marked(tmp_path):
    path = write_csv(tmp_path / "rows.csv", make_rows(5))

    def run():
        pipe = st.read_csv(path, types={"id": int}).batch(2).collate(drawing)
        loader = st.DataLoader(pipe, lanes=1)
        return [(batch.is_filler, plain(batch)) for batch in loader]

    first, second = on_ranks(2, run)
    assert [filler for filler, _ in first + second] == [False, False, False, True]
    assert second[1][1] == second[0][1]
    alone = batches_of(st.read_csv(path, types={"id": int}).batch(2).collate(drawing))
    assert [first[0][1], second[0][1], first[1][1]] == alone


def test_a_preprocessor_stops_before_it():
    pipe = st.from_iterable(["a b"]).tokenize("text").batch(2).collate(len).map(str)
    assert pipe.preprocessor()("C d") == {"text": [["c", "d"]]}


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda rows: rows.collate(list), "Call batch"),
        (lambda rows: rows.batch(2).pad("x", value=0).collate(list), r"takes rows, and pad\("),
        (lambda rows: rows.batch(2).collate(list).collate(list), "takes rows, and collate"),
        (lambda rows: rows.batch(2).collate(list).pad("x", value=0), "cannot follow collate"),
    ],
)
def test_a_wrong_order_is_refused(chain, message):
    with pytest.raises(ValueError, match=message):
        chain(st.from_iterable(ROWS))
