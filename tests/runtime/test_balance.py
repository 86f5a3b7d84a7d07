"""`bucket_by_length(balance=True)`: the ranks' batches of one step cost about the same."""

import random

import numpy as np
import pyarrow as pa
import pytest
import torch.distributed as dist

import streamtext as st
from tests.ranks import on_ranks
from tests.recipes import as_ids, read, through_json, write_corpus
from tests.support import SAMPLES, assert_resumes, batches_of, plain, thorough

COUNT = 40_000


def uneven_rows(**options):
    """Lengths with a heavy tail, as real text has."""
    rng = random.Random(0)
    lengths = np.array([min(int(rng.lognormvariate(2.5, 1)) + 1, 512) for _ in range(COUNT)])
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    ids = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int16))
    return st.from_iterable(pa.table({"id": np.arange(COUNT), "x": ids}), **options)


def bucketed(rows, **options):
    return rows.bucket_by_length("x", 16, **options).pad("x", value=0)


def busiest(cells, ranks):
    """Against the mean, given the job's batches in order."""
    steps = np.pad(cells, (0, -len(cells) % ranks)).reshape(-1, ranks)
    return steps.max(axis=1).sum() / steps.mean(axis=1).sum()


@pytest.mark.parametrize(
    ("lanes", "window_size"),
    [(1, COUNT), thorough(8, 1500), thorough(2, 7000), thorough(16, COUNT)],
)
def test_the_same_batches_come_in_an_order_that_keeps_eight_ranks_busy(lanes, window_size):
    rows = uneven_rows(window_size=window_size).shuffle()
    plain_order, balanced = (
        list(st.DataLoader(bucketed(rows, balance=balance), lanes=lanes))
        for balance in (False, True)
    )
    before, after = ([each["id"].tolist() for each in run] for run in (plain_order, balanced))
    assert sorted(before) == sorted(after)  # so the padding is the same too
    assert busiest([each["x"].numel() for each in plain_order], 8) > 2.5
    cells = np.array([each["x"].numel() for each in balanced])
    assert busiest(cells, 8) <= 1.3
    # No stretch of the epoch is all short or all long, and a rank's batches go up and down.
    assert all(0.5 < part.mean() / cells.mean() < 1.5 for part in np.array_split(cells, 8))
    assert 0.3 < (np.diff(cells[::8]) > 0).mean() < 0.7


def test_each_epoch_and_seed_has_its_own_order_of_lengths():
    def widths(loader):
        return [batch["text"].shape[1] for batch in loader]

    def loader(seed):
        rows = as_ids(st.read_csv(SAMPLES / "topics.csv")).shuffle(seed)
        return st.DataLoader(rows.bucket_by_length("text", 4, balance=True).pad("text"))

    first = loader(0)
    orders = [widths(first), widths(first), widths(loader(1))]
    assert len(set(map(tuple, orders))) == 3
    assert widths(loader(0)) == orders[0]


@pytest.mark.parametrize(
    "options", [{"batch_size": 7, "fill": True}, thorough({"max_tokens": 100})], ids=str
)
def test_a_mix_resumes_at_any_step(tmp_path, options):
    folder = write_corpus(tmp_path)
    rows = st.mix([as_ids(read(folder, name)) for name in ("first.csv", "second.csv")]).shuffle()
    pipe = rows.map_window(lambda table: table).bucket_by_length("text", balance=True, **options)
    assert_resumes(lambda: st.DataLoader(pipe.pad("text"), lanes=2), every=5)


def test_the_builders_use_it():
    topics, tokenizer = SAMPLES / "topics.csv", SAMPLES / "tokenizer.json"
    assert "balance=True" in repr(st.classification_pipeline(topics, tokenizer=tokenizer))
    assert "balance=True" in repr(st.seq2seq_pipeline(topics, tokenizer, src="text", trg="label"))
    assert "balance=True" in repr(st.classification_pipeline(topics))


@pytest.mark.thorough
def test_on_eight_ranks_and_then_on_two():
    def pipe():
        return bucketed(uneven_rows(window_size=1500).shuffle(), balance=True)

    def run(state=None):
        loader, steps = st.DataLoader(pipe(), lanes=8), []
        if state:
            loader.load_state_dict(state)
        for batch in loader:
            steps.append(None if batch.is_filler else plain(batch))
            if len(steps) == 130:
                state = through_json(loader.state_dict())
                dist.barrier()
        return steps, state

    def in_order(runs):
        steps = zip(*(own for own, _ in runs), strict=True)
        return [batch for step in steps for batch in step if batch]

    eight = on_ranks(8, run, timeout=300)
    whole = in_order(eight)
    assert busiest([np.size(batch["x"]) for batch in whole], 8) <= 1.3
    assert sorted(id for batch in whole for id in batch["id"]) == list(range(COUNT))
    assert whole == batches_of(st.DataLoader(pipe(), lanes=8))
    rest = in_order(on_ranks(2, run, eight[5][1], timeout=300))
    assert rest[:1000] == whole[8 * 130 :][:1000]  # the order holds until a lane runs out
    assert sorted(map(str, rest)) == sorted(map(str, whole[8 * 130 :]))
