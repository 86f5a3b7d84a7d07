"""Helpers that many tests share."""

import csv
import json
import random
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch

from streamtext._api.models.configuration import transformers_major
from streamtext._stored import states

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "data"
WORDS = [f"w{number}" for number in range(50)]


def thorough(*values):
    """A case that `make test` leaves to `make test-thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def make_rows(count, seed=0, longest=20):
    """Rows with a unique "id" and a "text" of varied length, some with quotes and line ends."""
    rng = random.Random(seed)
    gaps = [" "] * 20 + ["\n", ' "', ", "]
    return [
        {
            "id": number,
            "text": "".join(
                rng.choice(WORDS) + rng.choice(gaps) for _ in range(rng.randint(1, longest))
            ),
        }
        for number in range(count)
    ]


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def plain(value):
    """Tensors as lists, so that batches compare with ==."""
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def batches_of(loader):
    return [plain(batch) for batch in loader]


def ids_of(items):
    """The "id" of every row, from rows or from batches."""
    found = (plain(item["id"]) for item in items)
    return [each for ids in found for each in (ids if isinstance(ids, list) else [ids])]


def assert_resumes(make_loader, every=1):
    """Save before the first step and after each one. Each state must give exactly the rest."""
    loader = make_loader()
    saved, batches = [json.dumps(loader.state_dict())], []
    for batch in loader:
        batches.append(plain(batch))
        saved.append(json.dumps(loader.state_dict()))
    assert batches
    for step in sorted({*range(0, len(saved), every), len(batches)}):
        restored = make_loader()
        restored.load_state_dict(json.loads(saved[step]))
        assert batches_of(restored) == batches[step:], f"resumed after {step} steps"
    return batches


def inside(state):
    """The fields of a state's opaque text."""
    description, place = json.loads(state["lanes"].partition(" ")[2])
    return description | place


def edited(state, **fields):
    """A whole state, with other fields."""
    return states.packed(json.dumps(inside(state) | fields), {})


def without_new_boundaries(batches, recorded):
    """Packed batches have gained these keys since they were recorded."""
    new = {"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"}
    if transformers_major() == 4:
        new.add("attention_mask")
    new -= {name for batch in recorded[:1] if isinstance(batch, dict) for name in batch}
    return [
        {name: batch[name] for name in batch if name not in new}
        if isinstance(batch, dict) and "use_cache" in batch
        else batch
        for batch in batches
    ]
