import dataclasses
import types

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import streamtext as st
from tests.support import batches_of

without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="a CUDA device is present")

ROWS = [{"name": str(n), "x": list(range(n, n + n % 9 + 1))} for n in range(500)]
PIPE = st.from_iterable(ROWS).shuffle().batch(8).pad("x", value=0, mask=True)


@without_cuda
def test_without_cuda_pinning_passes_batches_through():
    assert batches_of(st.DataLoader(PIPE.pin_memory().to("auto"))) == batches_of(PIPE)


@without_cuda
def test_without_cuda_asking_for_it_is_an_error():
    with pytest.raises(RuntimeError, match=r'no CUDA device is available\. Use to\("auto"\)'):
        PIPE.to("cuda")


def test_every_tensor_is_moved():
    nested = PIPE.map(
        lambda batch: {"pair": (batch["x"], [batch["x_mask"]]), "name": batch["name"]}
    )
    for moved, batch in zip(st.DataLoader(nested.to("meta")), PIPE, strict=True):
        assert isinstance(moved, st.Batch)
        assert moved["pair"][0].is_meta
        assert moved["pair"][1][0].is_meta
        assert (moved["pair"][0].shape, moved["name"]) == (batch["x"].shape, batch["name"])


@dataclasses.dataclass(frozen=True, slots=True)
class Holder:
    inner: object


def test_tensors_are_reached_in_dataclasses_and_any_mapping():
    from transformers import BatchEncoding

    def wrapped(batch):
        return Holder([BatchEncoding({"x": batch["x"]}), types.MappingProxyType({"x": batch["x"]})])

    [moved] = st.DataLoader(PIPE.map(wrapped).to("meta").take(1))
    assert list(map(type, moved.inner)) == [BatchEncoding, types.MappingProxyType]
    assert all(each["x"].is_meta for each in moved.inner)
    batch = st.Batch(held=wrapped({"x": torch.ones(1)}))
    assert batch.to("meta")["held"].inner[0]["x"].is_meta
    assert batch["held"].inner[0]["x"].is_cpu


@pytest.mark.skipif(not hasattr(torch, "accelerator"), reason="torch is older than 2.6")
def test_auto_finds_any_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("meta"))
    assert next(iter(PIPE.to("auto")))["x"].is_meta


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    packed = PIPE.map(lambda b: pack_padded_sequence(b["x"], b["x_lengths"], True, False))
    [moved] = st.DataLoader(packed.to("meta").take(1))
    assert (moved.data.is_meta, moved.sorted_indices.is_meta) == (True, True)
    assert moved.batch_sizes.is_cpu


def test_a_plain_loaders_workers_refuse_a_device():
    loader = torch.utils.data.DataLoader(PIPE.to("meta"), batch_size=None, num_workers=1)
    with pytest.raises(RuntimeError, match=r"Use st\.DataLoader"):
        list(loader)


@pytest.mark.cuda
def test_batches_are_pinned():
    batches = list(st.DataLoader(PIPE.pin_memory()))
    assert all(batch["x"].is_pinned() for batch in batches)
    assert batches_of(batches) == batches_of(PIPE)


@pytest.mark.cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_stay_whole_while_the_device_is_busy(workers):
    busy, sums = torch.ones(2048, 2048, device="cuda"), []
    for batch in st.DataLoader(PIPE.pin_memory().to("cuda"), workers):
        assert batch["x"].is_cuda
        busy @ busy  # the sum is queued behind this, and runs after the batch is released
        sums.append(batch["x"].sum())
    assert [each.item() for each in sums] == [batch["x"].sum().item() for batch in PIPE]
