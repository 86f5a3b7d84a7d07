"""A job on two `torchrun` nodes, which is killed ten times and changes its size twice."""

import gzip
import json
import random
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.ranks import torchrun
from tests.server import Server

from . import soak_job

SOURCES, KILLS = 20, 10
FAULTS = [503, 429, "drop", "cut"]
IMPORTS = [soak_job.__name__, "streamtext._api.readers.python", "pandas", "torch._dynamo"]


def write_sources(folder, rng):
    """Their paths, and the length of each record. The first source is smaller than the lanes."""
    paths, lengths = [], []
    for number in range(SOURCES):
        sizes = [rng.randint(1, 60) for _ in range(3 + 30 * number)]
        rows = [{"ids": [id] * size} for id, size in enumerate(sizes, len(lengths) + 1)]
        path = folder / f"source-{number}.{['jsonl', 'jsonl.gz', 'parquet'][number % 3]}"
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)
        paths.append(path)
        lengths += sizes
    return paths, lengths


@pytest.mark.skipif(
    not hasattr(torch.distributed.TCPStore, "list_keys"),
    reason="the job must list gloo's keys to join again after a restart",
)
@pytest.mark.timeout(900)
@pytest.mark.thorough
def test_a_job_that_is_killed_and_resized_trains_on_what_an_unbroken_one_does(tmp_path):
    rng = random.Random(0)
    paths, lengths = write_sources(tmp_path, rng)
    tokens, records = sum(lengths), len(lengths)
    kills = sorted((rng.randrange(tokens * 9 // 10), rng.randrange(4)) for _ in range(KILLS))
    faults = []

    def fault(request):
        faults.append(kind := rng.choice(FAULTS) if rng.random() < 0.03 else None)
        return kind

    with Server() as server:
        urls = [server.add(path) for path in paths]
        unbroken = sum(soak_job.learnt(batch, records) for batch in soak_job.loader_of(urls))
        assert unbroken[0].tolist() == lengths
        plan = {"urls": urls, "records": records, "tokens": tokens, "kills": kills}
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        server.fault = fault
        for ranks_on_a_node, thirds in [(1, 1), (2, 2), (1, 3)]:
            # The ranks are forked from their agents, which saves importing torch at each restart.
            options = ["--max-restarts=20", "--start-method=fork", "--run-path"]
            job = [soak_job.__file__, tmp_path, tokens * thirds // 3]
            codes, log = torchrun(
                2, tmp_path, f"--nproc-per-node={ranks_on_a_node}", *options, *job, imports=IMPORTS
            )
            assert codes == [0, 0], log
    assert len(list(tmp_path.glob("killed-*"))) == KILLS
    worlds = (tmp_path / "starts-0").read_text().split()
    assert [world for world, _ in groupby(worlds)] == ["2", "4", "2"]
    assert len(worlds) == 3 + KILLS  # nothing else made it fail
    assert set(faults) == {None, *FAULTS}
    trained = torch.load(tmp_path / "model.pt")
    assert trained[0].tolist() == lengths  # every token of every record, once
    assert torch.equal(trained[1], unbroken[1])  # and in the same batches
