"""What CUDA gets, with the CPU in its place: parcels, their buffers and their views."""

import io
import sys
import threading
import time
import weakref
from collections import Counter

import pytest
import torch

import streamtext as st
from streamtext._runtime import deliver, parcels
from streamtext._runtime.devices import Link
from tests.ranks import on_ranks
from tests.support import batches_of

ROWS = [{"name": str(n), "y": n % 3, "x": list(range(n, n + n % 9 + 1))} for n in range(2000)]
BATCHES = st.from_iterable(ROWS).shuffle().batch(8)
PADDED = BATCHES.pad("x", value=0, mask=True)
INPUTS = BATCHES.model_inputs("x", labels="y")


class LateLink(Link):
    """A copy is made only when it is waited for, so a buffer that was filled again would show."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.sizes, self.threads, self.staged, self.sent_from = [], set(), [], []

    def _note_thread(self):
        self.threads.add(threading.current_thread())

    def staging(self, size):
        self._note_thread()
        self.staged.append(buffer := super().staging(size))
        return buffer

    def send(self, buffer):
        self._note_thread()
        self.sizes.append(len(buffer))
        self.sent_from.append(buffer.data_ptr())
        copy = torch.full_like(buffer, 255)
        weakref.finalize(copy.untyped_storage(), self._note_thread)
        return copy, [(copy, buffer)]

    def receive(self, arrival):
        self._note_thread()
        if arrival:
            torch.Tensor.copy_(*arrival.pop())


@pytest.fixture
def link(monkeypatch):
    """`to("cpu")` goes in parcels."""
    link = LateLink()
    monkeypatch.setattr(deliver, "link_to", lambda device: link)
    return link


def slowly(pipe):
    """A loop that starts late enough for the loader to be ahead of it."""
    for number, batch in enumerate(st.DataLoader(pipe)):
        yield batch
        if number < 5:
            time.sleep(0.05)


def odd_tensors(batch):
    x = batch["x"]
    return {
        "types": [x.to(each) for each in (torch.bfloat16, torch.int16, torch.complex64)],
        "strided": x.T[1:],
        "scalar": x.sum(),
        "empty": x[:0].float(),
        "twice": (x, x),
        "with_gradient": x.float().requires_grad_(),
        "negated": torch.complex(x.float(), x.float()).conj(),
        "nothing": None,
    }


@pytest.mark.sampled
@pytest.mark.parametrize(
    "pipe",
    [
        PADDED,
        INPUTS,
        BATCHES.select("name"),
        BATCHES.take(20),
        PADDED.map(odd_tensors).take(20),
        PADDED.map(lambda batch: (batch["x"], batch["name"])),
        PADDED.map(lambda batch: batch["x"]),
        BATCHES.collate(lambda rows: {"y": torch.tensor([row["y"] for row in rows])}).take(20),
    ],
)
def test_batches_arrive_as_they_were_made(link, pipe):
    kept = list(slowly(pipe.to("cpu")))
    assert link.sizes
    assert batches_of(kept) == batches_of(pipe)
    assert link.threads == {threading.current_thread()}


def test_extras_and_origins_arrive_too(link):
    pipe = st.from_iterable(ROWS).batch(8).model_inputs("x")
    moved = list(st.DataLoader(pipe.to("cpu"), trace=True))
    assert batches_of(each.extras for each in moved) == batches_of(each.extras for each in pipe)
    assert all(len(each.origins) == 8 for each in moved)


def test_many_batches_share_a_copy_from_a_buffer_that_the_loop_gave(link):
    batches = list(slowly(PADDED.to("cpu")))
    assert len(link.sizes) < len(batches) / 4
    assert {each.data_ptr() for each in link.staged} & set(link.sent_from)


def test_a_parcel_keeps_to_its_cap_and_a_larger_batch_goes_alone(link):
    def sized(batch):
        size = 3 << 20 if batch["y"][0] == 0 else 300_000
        return {"x": torch.full((size,), int(batch["y"][1]), dtype=torch.uint8)}

    pipe = PADDED.map(sized).take(40)
    for moved, batch in zip(slowly(pipe.to("cpu")), pipe, strict=True):
        assert moved["x"].equal(batch["x"])
    assert {size for size in link.sizes if size > parcels.MOST_BYTES} == {3 << 20}
    assert any(600_000 < size <= parcels.MOST_BYTES for size in link.sizes)


def test_a_batch_does_not_wait_for_the_next_and_an_error_keeps_its_place(link):
    taken = threading.Event()
    made = Counter()

    def late(batch):
        made["batches"] += 1
        if made["batches"] == 2:
            assert taken.wait(30)
        if made["batches"] == 10:
            raise KeyError("tenth")
        return batch

    batches = iter(st.DataLoader(PADDED.map(late).to("cpu")))
    next(batches)
    taken.set()
    assert len([next(batches) for _ in range(8)]) == 8
    with pytest.raises(st.StageError, match="tenth"):
        next(batches)


def test_tensors_are_aligned_within_their_parcel(link):
    *_, batch = slowly(PADDED.take(30).to("cpu"))
    addresses = [each.data_ptr() for each in batch.values() if isinstance(each, torch.Tensor)]
    assert len(set(addresses)) == 4
    assert len({each % 256 for each in addresses}) == 1


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_change_in_place_spoils_no_other_backward_pass(link, device):
    embedding = torch.nn.Embedding(3000, 2)
    *_, before, batch = slowly((INPUTS.to(device) if device else INPUTS).take(30))
    loss = embedding(batch["input_ids"]).sum()
    batch["labels"].add_(1)
    before["input_ids"].zero_()
    loss.backward()
    assert embedding.weight.grad.sum() == 2 * batch["input_ids"].numel()


@pytest.mark.parametrize("device", [None, "cpu"])
def test_saving_a_batch_writes_it_alone(link, device):
    pipe = PADDED.map(lambda batch: {"none": batch["x"][:0].float(), **batch})
    *_, batch = slowly((pipe.to(device) if device else pipe).take(30))
    torch.save(batch, file := io.BytesIO())
    file.seek(0)
    loaded = torch.load(file)
    assert batches_of([loaded]) == batches_of([batch])
    tensors = [each for each in loaded.values() if isinstance(each, torch.Tensor)]
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in tensors)


def test_a_filler_is_moved_and_marked():
    def steps():
        pipe = st.from_iterable(ROWS[:24]).batch(8).pad("x", value=0).to("meta")
        return [(batch["x"].is_meta, batch.is_filler) for batch in st.DataLoader(pipe)]

    assert on_ranks(2, steps) == [[(True, False)] * 2, [(True, False), (True, True)]]


@pytest.mark.parametrize("pipe", [PADDED, INPUTS])
def test_a_batch_with_strings_costs_the_loop_few_calls(pipe):
    batches = slowly(pipe.to("meta"))
    for _ in range(10):
        next(batches)
    events = Counter()
    sys.setprofile(lambda frame, event, _: events.update([event]))
    try:
        for _ in range(200):
            next(batches)
    finally:
        sys.setprofile(None)
    assert events["call"] + events["c_call"] <= 40 * 200
