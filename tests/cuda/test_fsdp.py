"""A sharded model and its loader in one checkpoint: over NCCL, or over gloo on the CPU."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh

import streamtext as st
from tests.ranks import on_ranks

from .support import WORDS, make_rows

pytestmark = pytest.mark.skipif(not hasattr(fsdp, "fully_shard"), reason="torch is older than 2.6")

ROWS = make_rows(101, longest=20)  # 13 batches, so one of two ranks needs a filler
SAVED_AT = 3  # steps


def train(device, folder, resume):
    """The ids of the rows in each step, and the weights at the end."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(20, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
    fsdp.fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    pipe = st.from_iterable(ROWS).shuffle().batch(8).pad("x", value=0, length=20)
    loader = st.DataLoader(pipe.to(device))

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader}

    if resume:
        saved = state()
        dcp.load(saved, checkpoint_id=folder)
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    steps = []
    for batch in loader:
        assert batch["x"].device == next(model.parameters()).device
        loss = torch.nn.functional.cross_entropy(model(batch["x"] / WORDS), batch["y"])
        (loss * (not batch.is_filler)).backward()
        optimizer.step()
        optimizer.zero_grad()
        steps.append([] if batch.is_filler else batch["id"].tolist())
        if len(steps) == SAVED_AT and not resume:
            dcp.save(state(), checkpoint_id=folder)
    return steps, [each.full_tensor().detach().cpu() for each in model.parameters()]


def train_twice(device, folder):
    """In one job, as DTensor remembers a process's place in a mesh, and the next may change it."""
    runs = [train(device, folder, resume) for resume in (False, True)]
    dist.barrier()
    dist.destroy_process_group()  # NCCL wants all ranks to do so together
    return runs


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(device, tmp_path):
    world = min(torch.cuda.device_count(), 2) if device == "cuda" else 2
    backend = "nccl" if device == "cuda" else "gloo"
    trained = []
    for unbroken, resumed in on_ranks(world, train_twice, device, tmp_path, backend=backend):
        steps, weights = unbroken
        rest, resumed_weights = resumed
        assert rest == steps[SAVED_AT:]
        torch.testing.assert_close(resumed_weights, weights)
        trained += [row for step in steps for row in step]
    assert sorted(trained) == list(range(len(ROWS)))
