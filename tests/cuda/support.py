"""Rows, and work that keeps a device behind the loop that feeds it."""

import random

import torch

import streamtext as st
from tests.support import plain

WORDS = 1000


def make_rows(count, longest):
    """No id is 0, which pads."""
    rng = random.Random(0)
    ids = [rng.choices(range(1, WORDS), k=rng.randint(2, longest)) for _ in range(count)]
    return [{"id": n, "name": f"row {n}", "x": x, "y": x[0] % 3} for n, x in enumerate(ids)]


def keep_busy(device):
    """Queue milliseconds of work, so that what follows runs after the loop has moved on."""
    side = 4096 if device == "cuda" else 4
    square = torch.ones(side, side, device=device)
    torch.mm(square, square)


def columns_of(batch):
    return {**batch, **{f"extra {name}": value for name, value in batch.extras.items()}}


def copied(batch, device):
    """The columns as the current stream will see them. This does not wait for the device."""
    columns = columns_of(batch)
    tensors = {name: value for name, value in columns.items() if torch.is_tensor(value)}
    assert {tensor.device.type for tensor in tensors.values()} == {device}
    return columns | {name: tensor.clone() for name, tensor in tensors.items()}


def assert_as_on_the_cpu(found, pipe):
    for columns, batch in zip(found, st.DataLoader(pipe), strict=True):
        expected = columns_of(batch)
        assert plain(columns) == plain(expected)
        assert _dtypes(columns) == _dtypes(expected)


def _dtypes(columns):
    return {name: value.dtype for name, value in columns.items() if torch.is_tensor(value)}
