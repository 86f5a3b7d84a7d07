import fcntl
import os
import pty
import re
import struct
import termios
import threading
from contextlib import contextmanager, redirect_stderr

import pytest
import torch.distributed as dist

import streamtext as st
from streamtext._cli import main
from streamtext._runtime.reporting import stats as progress
from tests.ranks import on_ranks
from tests.support import make_rows, write_csv

WORK = {
    "vocabulary": lambda path: st.read_csv(path).tokenize("text").build_vocab("text"),
    "counting": lambda path: st.DataLoader(st.read_csv(path).batch(50)).count_batches(),
    "epoch 0": lambda path: list(st.DataLoader(st.read_csv(path).batch(50), progress=True)),
    "checking": lambda path: main(["check", str(path)]),
}


@pytest.fixture
def path(tmp_path):
    return write_csv(tmp_path / "rows.csv", make_rows(1000))


@contextmanager
def eager_bars():
    """Every change is drawn, so that nothing depends on the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(progress, "_PACE", {"delay": 0, "mininterval": 0, "miniters": 1})
        yield


def on_a_terminal(work, columns=80):
    """The lines that `work` draws on standard error, each in the place of the one before."""
    screen, keyboard = pty.openpty()
    fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    drawn = []

    def read():
        try:
            while data := os.read(screen, 1 << 16):
                drawn.append(data)
        except OSError:  # how Linux says that the other end has closed
            pass

    reader = threading.Thread(target=read)
    reader.start()
    try:
        with open(keyboard, "w", encoding="utf-8") as file, redirect_stderr(file), eager_bars():
            work()
    finally:
        reader.join()
        os.close(screen)
    return [line for line in b"".join(drawn).decode().split("\r") if line]


@pytest.mark.parametrize("title", WORK)
def test_a_bar_runs_over_the_bytes_and_is_then_erased(title, path):
    *bars, last = on_a_terminal(lambda: WORK[title](path))
    total = f"{path.stat().st_size / 1000:.1f}k"
    shares = [int(re.match(rf"{title}: +(\d+)%\|.*/{total} \[", bar)[1]) for bar in bars]
    assert shares == sorted(shares)
    assert shares[0] < 10
    assert shares[-1] == 100
    assert len(set(shares)) > 10
    assert max(map(len, bars)) <= 80
    assert not last.strip(" ")


@pytest.mark.parametrize("title", WORK)
def test_there_is_no_bar_off_a_terminal(title, path, capfd):
    with eager_bars():
        WORK[title](path)
    assert capfd.readouterr().err == ""


def test_there_is_no_bar_unless_wanted(path):
    words = st.read_csv(path).tokenize("text")
    assert on_a_terminal(lambda: list(st.DataLoader(words.batch(50)))) == []
    assert on_a_terminal(lambda: words.build_vocab("text", progress=False)) == []


def test_an_iterable_is_measured_in_rows():
    words = st.from_iterable(lambda: ["a b"] * 2000).tokenize("text")
    assert "2.00k rows" in on_a_terminal(lambda: words.build_vocab("text"))[-2]


def test_a_resumed_bar_starts_where_the_epoch_stood(path):
    loader = st.DataLoader(st.read_csv(path).batch(50), progress=True)
    for step, _ in enumerate(loader, 1):
        if step == 10:
            break
    loader.load_state_dict(loader.state_dict())
    first = on_a_terminal(lambda: list(loader))[0]
    assert re.match(
        r"epoch 0: +[56]\d%.*<\?", first
    )  # and the time left is not judged by that leap


def test_a_broken_loop_leaves_no_bar_and_no_thread(path):
    def work():
        for _ in st.DataLoader(st.read_csv(path).batch(50), progress=True):
            break

    before = set(threading.enumerate())
    assert not on_a_terminal(work)[-1].strip(" ")
    assert set(threading.enumerate()) <= before


@pytest.mark.thorough
def test_only_rank_0_draws(path):
    drawn = dict(
        on_ranks(2, lambda: (dist.get_rank(), on_a_terminal(lambda: WORK["epoch 0"](path))))
    )
    assert "100%" in drawn[0][-2]
    assert drawn[1] == []
