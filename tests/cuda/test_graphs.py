"""CUDA graphs are captured while the loader runs.

In torch's default "global" mode, a capture fails if any other thread allocates or waits on the
device. On the CPU, a capture and its replay are plain calls.
"""

import threading
import time

import pytest
import torch

import streamtext as st

from .support import WORDS, make_rows

ROWS = make_rows(480, longest=32)
SHAPE = (8, 32)
WINDOW = 32  # rows


def pipe_of(late=None, arrived=None):
    """Batches of one shape. What is `late` is slower than the loop, and sets `arrived`."""

    def delay(seconds):
        time.sleep(seconds)
        if arrived:
            arrived.set()

    def late_rows():
        for start in range(0, len(ROWS), WINDOW):
            delay(0.1)
            yield from ROWS[start : start + WINDOW]

    def late_batch(batch):
        delay(0.02)
        return batch

    rows = st.from_iterable(late_rows if late == "rows" else ROWS, window_size=WINDOW)
    pipe = rows.shuffle().batch(SHAPE[0]).pad("x", value=0, length=SHAPE[1])
    return pipe.map(late_batch) if late == "batches" else pipe


def checksum(ids):
    return (ids.flatten() * torch.arange(1, ids.numel() + 1, device=ids.device)).sum()


def capture(ids, meanwhile):
    """A function that gives the checksum of what `ids` then holds."""
    if not ids.is_cuda:
        meanwhile()
        return lambda: checksum(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = checksum(ids)
        meanwhile()

    def replay():
        graph.replay()
        return result.clone()

    return replay


@pytest.mark.parametrize("late", [None, "rows", "batches"])
def test_a_graph_is_captured_while_the_loader_runs(device, late):
    arrived = threading.Event()
    overlaps = []

    def let_the_loader_run():
        arrived.clear()
        overlaps.append(arrived.wait(0.3))
        time.sleep(0.05)  # for what arrived to get as far as it can

    ids = torch.zeros(SHAPE, dtype=torch.int64, device=device)
    checksum(ids)  # loads the kernels
    found = []
    for step, batch in enumerate(st.DataLoader(pipe_of(late, arrived).to(device))):
        if step % 13 == 0:
            replay = capture(ids, let_the_loader_run)
        ids.copy_(batch["x"])
        found.append(replay())
    expected = [checksum(batch["x"]).item() for batch in st.DataLoader(pipe_of())]
    assert torch.stack(found).tolist() == expected
    assert any(overlaps) == bool(late)


def losses(batches, device, **compiling):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(WORDS, 16), torch.nn.Linear(16, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def loss_of(ids, labels):
        return torch.nn.functional.cross_entropy(model(ids).mean(1), labels)

    if compiling:
        loss_of = torch.compile(loss_of, fullgraph=True, dynamic=False, **compiling)
    found = []
    for batch in batches:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = loss_of(batch["x"], batch["y"])
        loss.backward()
        optimizer.step()
        found.append(loss.detach().clone())
    return torch.stack(found).cpu()


def assert_trains_as_eager_does(pipe, device, graphs):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    compiling = {"mode": "reduce-overhead"} if device == "cuda" else {"backend": "aot_eager"}
    found = losses(st.DataLoader(pipe.to(device)), device, **compiling)
    torch.testing.assert_close(found, losses(st.DataLoader(pipe), "cpu"), rtol=1e-4, atol=1e-4)
    assert counters["stats"]["unique_graphs"] == graphs
    assert counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.parametrize("late", [None, "rows", "batches"])
def test_reduce_overhead_compiles_once_while_the_loader_runs(device, late):
    assert_trains_as_eager_does(pipe_of(late), device, graphs=1)


def test_reduce_overhead_compiles_once_for_each_length(device):
    rows = st.from_iterable(ROWS).shuffle()
    pipe = rows.bucket_by_length("x", max_tokens=128, lengths=[8, 16, 32]).pad("x", value=0)
    assert_trains_as_eager_does(pipe, device, graphs=3)
