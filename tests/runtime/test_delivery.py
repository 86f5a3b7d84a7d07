import dataclasses
import types

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import streamtext as st
from streamtext._runtime import deliver, devices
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


@pytest.mark.parametrize("device", ["mps", "xpu:1", "xla"])
def test_any_absent_device_is_an_error(device):
    if device.partition(":")[0] == getattr(devices.accelerator(), "type", None):
        pytest.skip("the device is present")
    with pytest.raises(RuntimeError, match=r'device is available\. Use to\("auto"\)'):
        PIPE.to(device)


def test_a_number_beyond_the_last_device_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(RuntimeError, match=r"is number 1\. Use the local rank"):
        PIPE.to("cuda:2")


def test_other_devices_get_each_tensor_by_itself(monkeypatch):
    monkeypatch.setattr(deliver, "link_to", lambda device: None)
    moved = [(batch["x"].is_meta, batch["name"]) for batch in st.DataLoader(PIPE.to("meta"))]
    assert moved == [(True, batch["name"]) for batch in PIPE]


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


def test_a_batch_drawn_in_inference_mode_can_be_trained_on():
    with torch.inference_mode():
        batches = list(st.from_iterable([{"x": n} for n in range(9)]).batch(2))
        assert torch.is_inference_mode_enabled()
    assert [batch["x"].is_inference() for batch in batches] == [False] * 5
