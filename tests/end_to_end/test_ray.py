"""The Ray Train program, on a local instance in a network namespace that has only loopback."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import streamtext as st
from tests.ranks import on_ranks
from tests.support import ROOT, SAMPLES, plain

EPOCHS = 2
SAVE_EVERY = 4
KILLED_AT = (1, 7)  # the epoch, and the step in it

ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONPATH": str(ROOT),
    # For a busy machine:
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_worker_niceness": "0",
}


def can_leave_the_network():
    trial = [*ONLY_LOOPBACK, "true"]
    return shutil.which("unshare") and subprocess.run(trial, capture_output=True).returncode == 0


def pipe_of(corpus):
    return st.classification_pipeline(corpus, batch_size=16, layout="flat", window_size=4096)


def seen_in(batch, epoch):
    return plain(batch) | {"epoch": epoch, "is_filler": batch.is_filler}


def unbroken():
    """One rank's batches and last weights, with no Ray and no checkpoint."""
    pipe = pipe_of(SAMPLES / "topics.csv")
    loader = st.DataLoader(pipe)
    torch.manual_seed(0)
    scores = torch.nn.EmbeddingBag(len(pipe.vocab("text")), len(pipe.vocab("label")))
    model = torch.nn.parallel.DistributedDataParallel(scores)
    optimizer = torch.optim.Adam(scores.parameters(), lr=0.1)
    seen = []
    for epoch in range(EPOCHS):
        for batch in loader:
            seen.append(seen_in(batch, epoch))
            predicted = model(batch["text"], batch["text_offsets"])
            loss = torch.nn.functional.cross_entropy(predicted, batch["label"])
            (loss * (not batch.is_filler)).backward()
            optimizer.step()
            optimizer.zero_grad()
    return seen, plain(scores.state_dict())


def logged(folder, attempt, rank):
    lines = (folder / f"{attempt}-{rank}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_a_killed_job_restarts_and_sees_the_batches_of_an_unbroken_one(tmp_path):
    if not importlib.util.find_spec("ray"):
        pytest.skip("ray is not installed")
    if not can_leave_the_network():
        pytest.skip("no network namespace can be made, and Ray would look for outside addresses")
    job = [sys.executable, "-m", "tests.end_to_end.ray_job", SAMPLES / "topics.csv", tmp_path]
    result = subprocess.run(
        [*ONLY_LOOPBACK, *job], cwd=ROOT, env=os.environ | ENVIRONMENT, capture_output=True
    )
    assert result.returncode == 0, result.stderr[-6000:].decode(errors="replace")

    whole, weights = zip(*on_ranks(2, unbroken), strict=True)
    real = [batch for batches in whole for batch in batches if not batch["is_filler"]]
    assert sum(len(batch["label"]) for batch in real) == EPOCHS * 300
    first_epoch = sum(batch["epoch"] == 0 for batch in whole[0])
    taken = first_epoch + KILLED_AT[1] - 1
    saved = first_epoch + SAVE_EVERY
    assert len(logged(tmp_path, 0, 1)) == taken
    for rank in range(2):
        assert logged(tmp_path, 0, rank)[:taken] == whole[rank][:taken]
        assert logged(tmp_path, 1, rank) == whole[rank][saved:]
    assert plain(torch.load(tmp_path / "last/states.pt")["model"]) == weights[0]
