"""Whatever a user's function or data does, no row is lost in silence and nothing hangs."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pyarrow as pa
import pytest

import streamtext as st
from streamtext.compat.data import Dataset
from tests.support import ROOT

ROWS = [{"id": n, "text": str(n)} for n in range(1000)]


def stop_late(value):
    if value in (ROWS[970], "970") or not isinstance(value, dict | str) or type(value) is st.Batch:
        raise StopIteration
    return [value] if isinstance(value, str) else value


class StopsEarly:
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return stop_late(ROWS[index])


class Stops:
    __iter__ = encode_chunk = stop_late


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: rows.map(stop_late),
        lambda rows: st.DataLoader(rows.map(stop_late), 1),
        lambda rows: rows.map(lambda row, rng: stop_late(row), random=True),
        lambda rows: rows.map(stop_late, batched=True),
        lambda rows: rows.filter(stop_late),
        lambda rows: rows.filter(stop_late, batched=True),
        lambda rows: rows.tokenize("text", stop_late),
        lambda rows: rows.tokenize("text", type("Own", (), {"encode_chunk": Stops.__iter__})()),
        lambda rows: rows.batch(8).map(stop_late),
        lambda rows: st.DataLoader(rows, batch_size=8, collate_fn=stop_late),
        lambda rows: st.DataLoader(rows, 1, worker_init_fn=stop_late),
        lambda rows: st.from_iterable(StopsEarly()),
        lambda rows: st.from_iterable(Stops()),
        lambda rows: st.from_iterable(lambda: next(iter(()))),
    ],
)
def test_stop_iteration_is_an_error(make):
    with pytest.raises(st.StageError):
        list(make(st.from_iterable(ROWS)))


def test_stop_iteration_cannot_shorten_a_torchtext_dataset():
    with pytest.raises(RuntimeError, match="StopIteration"):
        Dataset(ROWS, {}, filter_pred=stop_late)


def not_utf8(count):
    return pa.array([b"\xf1"] * count).view(pa.string())


@pytest.mark.parametrize(
    "make",
    [
        lambda: st.from_iterable(pa.table({"text": not_utf8(20_000)})),
        lambda: st.from_iterable(pa.table({"text": not_utf8(9).dictionary_encode()})),
        lambda: st.from_iterable([{"text": each} for each in not_utf8(9)], window_size=640),
        lambda: st.from_iterable(ROWS).map(lambda rows: {"text": not_utf8(len(rows))}, True),
        lambda: st.from_iterable(ROWS).map(lambda row: {"text": not_utf8(1)[0]}),
    ],
)
def test_invalid_arrow_text_never_reaches_a_kernel(make):
    with pytest.raises((st.DataError, st.StageError), match="'text' is not valid Arrow data"):
        list(make().tokenize("text"))


def test_a_worker_killed_while_it_sends_is_reported():
    def die_while_sending(rows):
        def watch():
            frame = sys._current_frames()[threading.main_thread().ident]
            while frame.f_code.co_name != "_move":
                frame = sys._current_frames()[threading.main_thread().ident]
            time.sleep(0.002)
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=watch).start()
        return {"text": pa.repeat("x" * 1000, 100_000)}

    pipe = st.from_iterable(ROWS).map(die_while_sending, batched=True).batch(10_000)
    with pytest.raises(RuntimeError, match="a worker process died"):
        list(st.DataLoader(pipe, 2))


def test_a_worker_that_dies_before_its_own_child_is_reported():
    reading, writing = os.pipe()

    def die(row):
        if not os.fork():
            os.read(reading, 1)
        os._exit(1)

    try:
        with pytest.raises(RuntimeError, match="a worker process died"):
            list(st.DataLoader(st.from_iterable(ROWS).map(die), 1, multiprocessing_context="fork"))
    finally:
        os.write(writing, b".")


def test_a_loop_that_is_collected_on_its_own_thread_closes():
    dropped, before = threading.Event(), set(threading.enumerate())

    def collect(row):
        if row["id"] == 500:
            dropped.wait()
            gc.collect()
        return row

    gc.disable()
    try:
        cycle = [iter(st.DataLoader(st.from_iterable(ROWS).map(collect)))]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        dropped.set()
        deadline = time.monotonic() + 60
        while set(threading.enumerate()) - before and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        gc.enable()
    assert not set(threading.enumerate()) - before


SLOW = """
import os, signal, time, streamtext as st

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def slow(value):
    os.write(1, b"begun\\n")
    time.sleep(0.2)
    return value

rows = st.from_iterable(["a"] * 10**6, window_size=10**6)
pipes = [rows.map(slow), rows.tokenize("text", lambda text: [slow(text)])]
loaders = [st.DataLoader(pipes[0]), st.DataLoader(pipes[0], 2), st.DataLoader(pipes[1])]
loaders += [st.DataLoader(st.from_iterable(lambda: map(slow, "a" * 10**6), window_size=10**6))]
for loader in loaders:
    try:
        list(loader)
    except KeyboardInterrupt:
        os.write(1, b"stopped\\n")
list(st.DataLoader(pipes[0], 2, persistent_workers=True))
"""


@pytest.mark.thorough
def test_ctrl_c_does_not_wait_for_a_block():
    """A block here would take most of an hour."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    child = subprocess.Popen([sys.executable, "-c", SLOW], cwd=ROOT, **options)
    try:
        for last in [False] * 4 + [True]:
            assert [child.stdout.readline() for _ in range(3)] == [b"begun\n"] * 3
            # Under forkserver, the workers are its children, and it ends after the program.
            family = psutil.Process(child.pid).children(recursive=True)
            os.killpg(child.pid, signal.SIGINT)
            assert last or b"stopped\n" in iter(child.stdout.readline, b"")
        assert child.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")
        left = psutil.wait_procs(family, timeout=5)[1]
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    finally:
        child.kill()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stuck_function_times_out(workers):
    released = threading.Event()
    pipe = st.from_iterable(ROWS).filter(lambda row: released.wait())
    try:
        with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds"):
            list(
                st.DataLoader(
                    pipe, workers, timeout=0.2, multiprocessing_context="fork" if workers else None
                )
            )
    finally:
        released.set()
