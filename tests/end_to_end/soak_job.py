"""The job of `test_soak.py`. Its model counts the tokens that it has had from each record."""

import faulthandler
import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import streamtext as st

LANES, SAVE_EVERY = 4, 5


def loader_of(urls, **options):
    """Each token of a record is the record's id, so packed rows show all that they hold."""
    pipes = []
    for url in urls:
        read = st.read_parquet if url.endswith(".parquet") else st.read_jsonl
        pipes.append(read(url, window_size=1 << 16).select("ids"))
    mixed = st.mix(pipes, range(1, len(pipes) + 1), by="tokens", column="ids", exhausted="drain")
    return st.DataLoader(
        mixed.shuffle(1).pack("ids", 128, value=0).batch(4), lanes=LANES, rank_timeout=60, **options
    )


def learnt(batch, records):
    """For each record, its tokens in this batch, and those times a checksum of the batch."""
    ids = batch["ids"].flatten()
    tokens = torch.bincount(ids, minlength=records + 1) * (not batch.is_filler)
    return torch.stack([tokens, tokens * (ids @ torch.arange(len(ids)))])[:, 1:].contiguous()


def kill_soon(marker):
    """It falls anywhere in the next steps: in a read, an all-reduce or a checkpoint."""

    def kill():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)

    timer = threading.Timer(random.Random(marker.name).uniform(0, 0.05), kill)
    timer.start()
    return timer


def join():
    """torchrun keeps its store over a restart, and gloo would dial the ranks that were killed.

    So gloo's keys are deleted. Those of the earlier loaders stay, and must do no harm.
    """
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    cleared = f"cleared {os.environ['TORCHELASTIC_RESTART_COUNT']}"
    if os.environ["RANK"] == "0":
        for key in store.list_keys():
            if "default_pg" in key and "streamtext" not in key:
                store.delete_key(key)
        store.set(cleared, "")
    store.wait([cleared])
    dist.init_process_group("gloo")


def main(folder, until):
    faulthandler.dump_traceback_later(120)  # the log then shows where a job hangs
    plan = json.loads((folder / "plan.json").read_text())
    join()
    rank, world = dist.get_rank(), dist.get_world_size()
    with (folder / f"starts-{rank}").open("a") as file:
        print(world, file=file)
    loader, model = loader_of(plan["urls"]), torch.zeros(2, plan["records"], dtype=torch.int64)
    state = {"model": model, "loader": loader}
    if whole := sorted(folder.glob("step-*/.metadata")):  # which is written last
        dcp.load(state, checkpoint_id=whole[-1].parent)
    kills = [(n, *kill) for n, kill in enumerate(plan["kills"])]
    kills = [each for each in kills if not (folder / f"killed-{each[0]}").exists()][:1]
    dist.barrier()
    timer = None
    for step, batch in enumerate(loader, 1):
        change = learnt(batch, plan["records"])
        dist.all_reduce(change)
        model += change
        tokens = int(model[0].sum())
        for number, when, victim in kills:
            if tokens >= when and rank == victim % world and not timer:
                timer = kill_soon(folder / f"killed-{number}")
        if timer and tokens >= until:
            timer.join()
        if step % SAVE_EVERY == 0 or tokens >= until:
            dcp.save(state, checkpoint_id=folder / f"step-{tokens:09}")
        if until <= tokens < plan["tokens"]:
            break
    if rank == 0:
        torch.save(model, folder / "model.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
