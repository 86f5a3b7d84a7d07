"""Runs the Ray program and kills one of its workers. Each worker logs the batches that it gets.

Ray looks for outside addresses, so test_ray.py runs this where there is only loopback.
"""

import json
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import ray

import streamtext as st
from pipelines.trainers import with_ray
from tests.end_to_end.test_ray import EPOCHS, KILLED_AT, SAVE_EVERY, pipe_of, seen_in


def watched(train, folder, config):
    rank = ray.train.get_context().get_world_rank()
    attempt = len(list(folder.glob(f"*-{rank}.jsonl")))

    class Watched(st.DataLoader):
        def __iter__(self):
            for step, batch in enumerate(super().__iter__(), 1):
                if (attempt, rank) == (0, 1) and (self.epoch, step) == KILLED_AT:
                    ray.train.get_all_reported_checkpoints()  # waits until Ray has them all
                    os.kill(os.getpid(), signal.SIGKILL)
                with (folder / f"{attempt}-{rank}.jsonl").open("a") as log:
                    print(json.dumps(seen_in(batch, self.epoch)), file=log)
                yield batch

    with patch.object(st, "DataLoader", Watched):
        train(config)


def run(corpus, folder):
    options = [f"--folder={folder / 'runs'}", f"--save-every={SAVE_EVERY}", f"--epochs={EPOCHS}"]
    train = partial(watched, with_ray.train, folder)
    with patch.object(with_ray, "train", lambda config: train(config)):
        result = with_ray.fit(pipe_of(corpus), with_ray.parse([corpus, *options]))
    result.checkpoint.to_directory(folder / "last")


def main(corpus, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited
        room = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 100 << 20}
        ray.init("local", include_dashboard=False, _temp_dir=short, **room)
        try:
            run(corpus, Path(folder))
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
