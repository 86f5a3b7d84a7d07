"""What passes between the training process and its workers, and what a death leaves."""

import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streamtext as st
from streamtext._runtime.messages import Channel, packed, unpacked
from tests.support import ids_of, make_rows, write_csv

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at /dev/shm")


def test_large_buffers_travel_beside_the_pickle():
    numbers = np.arange(100_000)
    texts = pa.array(map(str, numbers), pa.string())
    arrays = [numbers, numbers[::2], numbers.reshape(500, -1).T, np.empty((0, 3))]
    message = packed([texts, *arrays])
    assert len(message) == 5  # the pickle, the texts' offsets and bytes, and two that have no gaps
    theirs, *others = unpacked([bytes(part) for part in message])
    assert theirs == texts
    assert all(map(np.array_equal, others, arrays))


def test_a_dead_process_whose_end_stays_open_stops_no_message_halfway():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.01)
        channel = Channel(ours, is_alive=lambda: False)
        theirs.sendall(np.array([1, 100]).tobytes() + b"less than was promised")
        with pytest.raises(EOFError):
            channel.receive()
        with pytest.raises(EOFError):
            channel.send(packed(np.zeros(1 << 22)))


def shared_memory_of(pid):
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in maps if "/dev/shm/" in line}


@on_linux
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.thorough)])
def test_a_killed_worker_gives_an_error_and_leaves_nothing(tmp_path, method):
    path = write_csv(tmp_path / "rows.csv", make_rows(200))
    pipe = st.read_csv(path, types={"id": int}, window_size=4096).batch(8).repeat()
    loader = st.DataLoader(pipe, 2, persistent_workers=True, multiprocessing_context=method)
    others = set(multiprocessing.active_children())
    loop = iter(loader)
    next(loop)
    killed, spared = set(multiprocessing.active_children()) - others
    made = shared_memory_of(killed.pid) | shared_memory_of(os.getpid())
    assert all(name.endswith("(deleted)") for name in made)  # so it goes with its last user
    os.kill(killed.pid, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="a worker process died"):
        list(loop)
    assert len(ids_of([next(iter(loader))])) == 8  # from new workers
    assert not spared.is_alive()


IN_A_CONTAINER = """
import streamtext as st
pipe = st.from_iterable([{"x": [1] * 1000}] * 4000).batch(100).pad("x", value=0)
print(sum(batch["x"].sum().item() for batch in st.DataLoader(pipe, 2)))
"""


@on_linux
@pytest.mark.thorough
def test_workers_need_no_room_in_dev_shm():
    """In a namespace of its own, where /dev/shm is one page, and that is full."""
    script = 'mount -t tmpfs -o size=4k tmpfs /dev/shm && echo full > /dev/shm/full && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"]).returncode:
        pytest.skip("no mount namespace can be made")
    done = subprocess.run([*inside, sys.executable, "-c", IN_A_CONTAINER], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"4000000\n"), done.stderr
