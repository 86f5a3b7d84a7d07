"""What those who know torch's DataLoader and checkpoints expect."""

import copy
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import get_worker_info

import streamtext as st
from tests.support import ROOT, ids_of, make_rows, thorough

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = st.from_iterable(make_rows(50))


def first_draws(folder, make_loader):
    def note(number):
        info = get_worker_info()
        draws = [random.random(), np.random.rand(), torch.rand(1).item(), torch.initial_seed()]
        facts = [info.id, info.num_workers, info.seed, info.dataset is ROWS, *draws]
        (folder / str(number)).write_text(repr(facts))

    loader = make_loader(
        ROWS, num_workers=2, batch_size=None, worker_init_fn=note, multiprocessing_context="fork"
    )
    torch.manual_seed(5)
    for _ in range(2):
        list(loader)
        yield [(folder / name).read_text() for name in "01"]


def test_workers_are_seeded_as_torchs_are(tmp_path):
    first, second = first_draws(tmp_path, st.DataLoader)
    after = torch.rand(1)
    assert first == next(first_draws(tmp_path, torch.utils.data.DataLoader))
    assert len({*first, *second}) == 4
    assert after == torch.rand(1, generator=torch.Generator().manual_seed(5))


@pytest.mark.parametrize("context", ["fork", thorough("spawn"), thorough("forkserver")])
def test_a_pipe_read_inside_a_worker_is_whole(context):
    pipe = ROWS.map(lambda rows: {"id": [len(list(ROWS))]}, batched=True)
    assert set(ids_of(st.DataLoader(pipe, 2, multiprocessing_context=context))) == {50}


def test_torchs_options_are_taken():
    options = {"pin_memory": True, "prefetch_factor": 1, "timeout": 60, "shuffle": False}
    loader = st.DataLoader(ROWS, 1, batch_size=8, drop_last=True, **options)
    assert ids_of(loader) == list(range(48))
    assert (loader.stats.rows_dropped, loader.pin_memory) == (2, True)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"shuffle": True}, r"shuffle\(\)"),
        ({"sampler": range(3)}, r"shuffle\(\)"),
        ({"batch_sampler": [[0]]}, r"bucket_by_length\(\)"),
        ({"drop_last": True}, "drop_last=True to its batch"),
    ],
)
def test_options_that_are_stages_name_the_stage(options, remedy):
    with pytest.raises(ValueError, match=remedy):
        st.DataLoader(ROWS.batch(2), **options)


@pytest.mark.thorough
@pytest.mark.parametrize("imports", ["streamtext, torch", "torch, streamtext"])
def test_a_vocabulary_and_a_batch_load_with_torchs_defaults(tmp_path, imports):
    batch, path = st.Batch(x=torch.tensor([1])), tmp_path / "saved.pt"
    batch.is_filler = True
    torch.save([st.Vocab(["a", "<unk>"]), batch], path)
    code = f"import {imports}; v, b = torch.load({str(path)!r}); print(v(['z']), b, b.is_filler)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[1] {'x': tensor([1])} True\n", done.stderr


def test_a_copy_of_a_batch_keeps_its_attributes():
    batch = st.Batch(x=1)
    batch.note, batch.is_filler = "mine", True
    copied = copy.deepcopy(batch)
    assert (type(copied), copied, copied.note, copied.is_filler) == (st.Batch, batch, "mine", True)


def test_workers_draw_anew_in_each_epoch():
    def draws(row):
        return {"draws": [random.random(), np.random.rand(), torch.rand(1).item()]}

    loader = st.DataLoader(st.from_iterable(["a"] * 8).map(draws), num_workers=1)
    assert len({each for _ in range(3) for row in loader for each in row["draws"]}) == 3 * 8 * 3
