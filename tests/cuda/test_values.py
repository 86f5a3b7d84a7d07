"""Batches on a busy device hold what they hold on the CPU.

No loop here waits for the device, so a buffer that is used again too soon spoils a value.
"""

import gc
from itertools import islice

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import streamtext as st
from tests.support import batches_of

from .support import assert_as_on_the_cpu, copied, keep_busy, make_rows

ROWS = st.from_iterable(make_rows(1000, longest=200)).shuffle()
PADDED = ROWS.batch(16).pad("x", value=0, mask=True)
EPOCHS = 4


def collate(rows):
    ids = pad_sequence([torch.tensor(row["x"]) for row in rows], batch_first=True)
    return {"x": ids, "name": [row["name"] for row in rows]}


def reshape(batch):
    ids = batch["x"]
    views = {"turned": ids.T, "later": ids[:, 1:], "empty": ids[:0]}
    return {**batch, **views, "half": ids.bfloat16(), "total": ids.sum(), "flag": False}


PIPES = {
    "strings": PADDED,
    "pinned first": PADDED.pin_memory(),
    "flat": ROWS.batch(16).flatten("x"),
    "packed": ROWS.pack("x", 256, value=0, labels=True, position_ids=True).batch(4),
    "extras": ROWS.bucket_by_length("x", max_tokens=2048).model_inputs("x", labels="y"),
    "collate": ROWS.batch(16).collate(collate),
    "batch map": PADDED.map(reshape),
}


def read_while_busy(batches, device):
    found = []
    for batch in batches:
        keep_busy(device)
        found.append(copied(batch, device))
    return found


@pytest.mark.cuda
def test_batches_are_pinned():
    batches = list(st.DataLoader(PADDED.pin_memory()))
    assert all(batch["x"].is_pinned() for batch in batches)
    assert batches_of(batches) == batches_of(PADDED)


@pytest.mark.parametrize("name", PIPES)
def test_batches_stay_whole_while_the_device_is_busy(device, name):
    pipe = PIPES[name].repeat(EPOCHS)
    assert_as_on_the_cpu(read_while_busy(st.DataLoader(pipe.to(device)), device), pipe)


@pytest.mark.parametrize("every", [1, 50])
def test_kept_batches_outlast_their_neighbours_and_their_loader(device, every):
    pipe = PIPES["extras"].repeat(EPOCHS)
    kept = list(islice(st.DataLoader(pipe.to(device)), 0, None, every))
    gc.collect()
    read_while_busy(st.DataLoader(PADDED.repeat(EPOCHS).to(device)), device)  # takes freed memory
    expected = islice(st.DataLoader(pipe), 0, None, every)
    found = [copied(batch, device) for batch in kept]
    assert batches_of(found) == batches_of(copied(batch, "cpu") for batch in expected)


def test_a_loop_that_is_left_early_keeps_its_values(device):
    pipe = PADDED.repeat()
    loops = [read_while_busy(islice(st.DataLoader(pipe.to(device)), 20), device) for _ in range(5)]
    for found in loops:
        assert_as_on_the_cpu(found, pipe.take(20))


def test_a_clone_of_a_batch_is_handed_to_another_stream_as_any_tensor_is(device):
    streams = getattr(torch, device)
    other = streams.Stream()
    pipe = PADDED.repeat(EPOCHS)
    found = []
    for batch in st.DataLoader(pipe.to(device)):
        clones = st.Batch(copied(batch, device))
        other.wait_stream(streams.current_stream())
        with streams.stream(other):
            keep_busy(device)
            found.append(copied(clones, device))
        for tensor in filter(torch.is_tensor, clones.values()):
            if tensor.is_cuda:
                tensor.record_stream(other)
    streams.synchronize()
    assert_as_on_the_cpu(found, pipe)


@pytest.mark.parametrize("count", [1, 2])
def test_a_batch_is_ready_on_the_stream_that_asks_for_it(device, count):
    streams = getattr(torch, device)
    others = [streams.Stream() for _ in range(count)]
    pipe = PADDED.repeat().take(250)
    batches = iter(st.DataLoader(pipe.to(device)))
    found = []
    for step in range(250):
        with streams.stream(others[step % count]):
            found += read_while_busy([next(batches)], device)
    streams.synchronize()
    assert_as_on_the_cpu(found, pipe)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_start_after_the_device_is_in_use(device, method):
    keep_busy(device)
    rows = ROWS.map(lambda row: {**row, "x": row["x"][::-1]})
    pipe = rows.batch(16).pad("x", value=0, mask=True)
    loader = st.DataLoader(pipe.to(device), 2, multiprocessing_context=method)
    # The second epoch starts with the first one's pinned buffers and copies in being.
    found = read_while_busy(loader, device) + read_while_busy(loader, device)
    assert_as_on_the_cpu(found, pipe.repeat(2))
