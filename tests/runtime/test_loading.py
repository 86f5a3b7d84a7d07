"""Workers, epochs and clean-up, under st.DataLoader and the plain one."""

import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch.utils.data

import streamtext as st
from streamtext._base import threads as heap
from tests.support import WORDS, batches_of, ids_of, make_rows, thorough, write_csv

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = make_rows(600)
EVERY_ID = list(range(len(ROWS)))
VOCAB = st.Vocab(["<unk>", "<pad>", *WORDS])


def read(kind, folder):
    parts = [ROWS] if "one" in kind else [ROWS[:7], ROWS[7:400], ROWS[400:]]
    for number, part in enumerate(parts):
        if "csv" in kind:
            write_csv(folder / f"{number}.csv", part)
        else:
            pq.write_table(pa.Table.from_pylist(part), folder / f"{number}.parquet")
    if "csv" in kind:
        return st.read_csv(folder, types={"id": int}, window_size=16384)
    return st.read_parquet(folder, window_size=16384)


@pytest.fixture(
    params=["one csv", thorough("many csv"), "one row group", thorough("many row groups")]
)
def any_rows(request, tmp_path):
    return read(request.param, tmp_path)


@pytest.fixture
def rows(tmp_path):
    return read("one csv", tmp_path)


def job(rows):
    ids = rows.tokenize("text").to_ids("text", VOCAB)
    return ids.shuffle(seed=1).bucket_by_length("text", 16).pad("text").transpose("text")


def plain_loader(pipe, num_workers=0, **options):
    return torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=num_workers, **options)


def test_the_sequence_is_the_same_at_every_worker_count(any_rows):
    expected = batches_of(st.DataLoader(job(any_rows)))
    assert sorted(ids_of(expected)) == EVERY_ID
    for workers in range(1, 5):
        assert batches_of(st.DataLoader(job(any_rows), workers)) == expected


def test_a_plain_loader_gives_each_row_once(any_rows):
    for workers in range(5):
        batches = batches_of(plain_loader(job(any_rows), workers))
        assert sorted(ids_of(batches)) == EVERY_ID
    assert batches_of(plain_loader(job(any_rows), 4)) == batches


def test_unshuffled_rows_come_in_file_order(any_rows):
    assert list(st.DataLoader(any_rows, 2)) == ROWS
    assert ids_of(st.DataLoader(any_rows.batch(7), 2)) == EVERY_ID


@pytest.mark.sampled
@pytest.mark.parametrize("make_loader", [st.DataLoader, plain_loader])
def test_every_worker_does_part_of_the_tokenizing(any_rows, make_loader):
    def process_id(text):
        time.sleep(0.001)  # or one worker could finish before the last is scheduled
        return [os.getpid()]

    loader = make_loader(any_rows.shuffle().tokenize("text", process_id), 4)
    assert len({row["text"][0] for row in loader} - {os.getpid()}) == 4


@pytest.mark.sampled
@pytest.mark.parametrize("make_loader", [st.DataLoader, plain_loader])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_lambdas_and_epochs_reach_persistent_workers(rows, make_loader, method):
    multiprocessing.set_forkserver_preload(["streamtext._api.loader"])
    pipe = job(rows.filter(lambda row: row["id"] % 2))
    loader = make_loader(pipe, 1, multiprocessing_context=method, persistent_workers=True)
    for epoch in range(2):
        pipe.set_epoch(epoch)
        assert batches_of(loader) == batches_of(pipe)


@pytest.mark.thorough
@pytest.mark.parametrize("make_loader", [st.DataLoader, plain_loader])
def test_workers_that_do_not_persist_start_again(rows, make_loader):
    pipe = job(rows.filter(lambda row: row["id"] % 2))
    loader = make_loader(pipe, 2, multiprocessing_context="forkserver")
    first = ids_of(loader)
    pipe.set_epoch(1)
    second = ids_of(loader)
    assert first != second
    assert sorted(first) == sorted(second) == EVERY_ID[1::2]


def test_a_file_listed_twice_is_refused(rows, tmp_path):
    twice = [tmp_path / "0.csv", f"{tmp_path}/../{tmp_path.name}/0.csv"]
    with pytest.raises(ValueError, match="listed twice"):
        list(st.read_csv(twice))


def test_each_loop_is_the_next_epoch(rows):
    loader = st.DataLoader(rows.shuffle())
    first, second = ids_of(loader), ids_of(loader)
    assert first != second
    loader.set_epoch(1)
    assert ids_of(loader) == second
    assert ids_of(st.DataLoader(rows.shuffle().repeat(2))) == first + second
    assert ids_of(st.DataLoader(rows.shuffle().take(3).repeat(2))) == first[:3] + second[:3]
    assert ids_of(st.DataLoader(rows.shuffle().repeat().take(700))) == first + second[:100]
    assert ids_of(st.DataLoader(rows.shuffle(seed=1))) not in (first, second)


def test_take_is_shared_among_plain_workers(rows):
    assert len(list(plain_loader(rows.take(5), 3))) == 5


@pytest.mark.parametrize("kind", [st.DataLoader, torch.utils.data.DataLoader])
def test_a_collate_function_gets_lists_of_rows(rows, kind):
    batches = list(kind(rows, batch_size=250, collate_fn=lambda each: [row["id"] for row in each]))
    assert batches == [EVERY_ID[:250], EVERY_ID[250:500], EVERY_ID[500:]]


def test_batches_are_not_batched_again(rows):
    with pytest.raises(ValueError, match="Leave batch_size out"):
        st.DataLoader(rows.batch(2), batch_size=2)


def running():
    return set(threading.enumerate()), set(multiprocessing.active_children())


@pytest.mark.parametrize("stop", [1, None])
def test_memory_is_given_back_once_an_epochs_own_threads_have_ended(rows, stop, monkeypatch):
    gc.collect()  # ends any loop that another test left open
    seen = []
    monkeypatch.setattr(heap, "_WORTH_IT", 0)
    monkeypatch.setattr(heap, "_trim", lambda _: seen.append(running()[0]))
    before = running()[0]
    list(itertools.islice(st.DataLoader(rows.batch(2)), stop))
    [threads] = seen
    assert all(thread.name.startswith("streamtext-worker") for thread in threads - before)


def fail_late(row):
    return row if row["id"] < 300 else 1 / 0


@pytest.mark.parametrize("workers", [0, 2])
def test_nothing_is_left_running(rows, workers):
    gc.collect()
    before = running()
    loader = st.DataLoader(job(rows).repeat(), workers)
    for _ in loader:
        assert running() != before
        break
    assert running() == before
    with pytest.raises(st.StageError):
        list(st.DataLoader(job(rows.map(fail_late)), workers))
    assert running() == before
    with pytest.raises(ZeroDivisionError):
        sum(1 / 0 for _ in loader)
    gc.collect()
    assert running() == before


def test_persistent_workers_end_with_their_loader(rows):
    gc.collect()
    before = running()
    loader = st.DataLoader(rows.map(lambda row: {"id": os.getpid()}), 1, persistent_workers=True)
    assert set(ids_of(loader)) == set(ids_of(loader))
    del loader
    gc.collect()
    assert running() == before


def test_a_worker_that_dies_is_reported(rows):
    with pytest.raises(RuntimeError, match="a worker process died"):
        list(st.DataLoader(rows.map(lambda row: os._exit(1)), 2))


def test_worker_init_fn_runs_once_in_each_worker(rows, tmp_path):
    marks = tmp_path / ".marks"
    marks.mkdir()
    list(st.DataLoader(rows, 3, worker_init_fn=lambda number: (marks / str(number)).mkdir()))
    assert sorted(os.listdir(marks)) == ["0", "1", "2"]


@pytest.mark.thorough
def test_exiting_in_the_middle_of_an_epoch_is_quiet(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    code = (
        f"import streamtext as st; pipe = st.read_csv({str(path)!r}).shuffle().batch(2).repeat();"
        "loops = [iter(st.DataLoader(pipe, n)) for n in (2, 0)]; print(len([*map(next, loops)]))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n", "")


def test_reading_stays_a_few_windows_ahead():
    taken = []

    def endless():
        while True:
            taken.append(None)
            yield {"x": [1] * 2000}

    pipe = st.from_iterable(endless, window_size=640).shuffle().batch(320).pad("x", value=0)
    for _ in st.DataLoader(pipe):
        seen = 0
        while seen < len(taken):
            seen = len(taken)
            time.sleep(0.3)
            assert seen < 8 * 640
        break
