"""A rank's sources and lanes share one budget for reading ahead."""

import gzip
import threading
import time
import tracemalloc
import warnings

import pyarrow as pa
import pytest

import streamtext as st
from streamtext._runtime.fetch import mark_last
from tests.ranks import on_ranks

WINDOW, BLOCK = 640, 10


class Counted:
    """Sources of shards of one block each, which count the rows that are read from them."""

    def __init__(self):
        self.shards = []

    def source(self, name):
        def read(shard):
            self.shards.append(name)
            return [{"id": shard * BLOCK + n} for n in range(BLOCK)]

        return st.from_shards(range(9000), read, sizes=[BLOCK] * 9000, window_size=WINDOW)

    def after_one_step(self, loader):
        """Once the readers have come to rest. A slow machine can only make this smaller."""
        steps, seen = iter(loader), -1
        next(steps)
        while seen != (seen := len(self.shards)):
            time.sleep(0.1)
        steps.close()
        return len(self.shards) * BLOCK / WINDOW


def windows_read_by_a_mix():
    counted = Counted()
    mixed = st.mix([counted.source(n) for n in range(16)], [15] + [1] * 15, exhausted="drain")
    # Large batches would not do, as the batching thread keeps 256 ready.
    windows = counted.after_one_step(st.DataLoader(mixed.shuffle().batch(1)))
    return windows, counted.shards.count(0) / counted.shards.count(1)


def test_sources_share_the_reading_ahead_by_weight():
    windows, heaviest_to_lightest = windows_read_by_a_mix()
    assert 1 <= windows < 4
    assert heaviest_to_lightest > 5


@pytest.mark.thorough
def test_each_rank_has_one_budget():
    assert all(1 <= windows < 4 for windows, _ in on_ranks(2, windows_read_by_a_mix))


def test_lanes_share_it_too():
    counted = Counted()
    loader = st.DataLoader(counted.source(0).shuffle().batch(1), lanes=16)
    assert 1 <= counted.after_one_step(loader) < 16 + 6


def test_counting_a_mix_reads_one_source_at_a_time():
    order = []

    def source(name):
        return st.from_iterable(lambda: (order.append(name) or name for _ in range(999)))

    assert st.mix([source("a"), source("b")]).count("text") == {"a": 999, "b": 999}
    assert order == sorted(order)


def warnings_before_reading(path, lanes, **options):
    loader = st.DataLoader(st.read_text(path, **options).shuffle().take(0), lanes=lanes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader)
    return [str(each.message) for each in caught]


@pytest.fixture
def huge(tmp_path):
    with open(tmp_path / "sparse.txt", "wb") as file:
        file.write(b"a line\n" * 9999)
        file.truncate(20 << 30)
    return tmp_path / "sparse.txt"


def test_many_lanes_on_one_process_get_an_estimate(huge):
    [message] = warnings_before_reading(huge, 64)
    assert "64 lanes, and will hold about 7.0 GB" in message
    assert "window_size under 67,108,864" in message
    assert warnings_before_reading(huge, 64, window_size=4 << 20) == []
    assert warnings_before_reading(huge, 4) == []


@pytest.mark.thorough
def test_the_estimate_is_for_the_lanes_of_one_rank(huge):
    for [message] in on_ranks(2, warnings_before_reading, huge, 64):
        assert "32 lanes, and will hold about 3.7 GB" in message


def test_an_open_gzip_file_holds_no_block(tmp_path):
    lines = "".join(f"{n:099}\n" for n in range(40_000))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(lines.encode(), 1))
    [branch] = st.read_text(tmp_path / "a.txt.gz")._recipe.branches
    runs = [mark_last(branch.source.read(0, 1 << 20), 0, threading.Event()) for _ in range(9)]
    next(runs.pop())  # for what is made only once
    tracemalloc.start()
    try:
        before = pa.total_allocated_bytes()
        assert [next(run)[1] for run in runs] == [False] * 8
        held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert held < 8 * 250_000
