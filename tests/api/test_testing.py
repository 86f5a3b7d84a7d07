"""`assert_resumes` passes sound pipes, and names the step at which others go wrong."""

import dataclasses
import datetime
import itertools
import os
import random

import numpy as np
import pytest
import torch

import streamtext as st
from streamtext.testing import assert_resumes

NAN = float("nan")


def numbers(count=6):
    return st.from_iterable([{"id": n} for n in range(count)])


@dataclasses.dataclass
class Holder:
    value: object


class Plain:
    def __init__(self, value):
        self.value = value


def awkward(batch):
    tensor = torch.tensor([NAN, 1], dtype=torch.bfloat16)
    others = [NAN, np.array([NAN]), {"a", "b"}, datetime.date(2000, 1, 1), torch.eye(2).to_sparse()]
    return batch["id"], Holder(tensor), Plain({"deep": [tensor]}), others


@pytest.mark.parametrize(
    "pipe",
    [
        numbers(0),
        numbers().shuffle().map(lambda row, rng: {"x": rng.random()}, random=True),
        numbers().batch(4).map(awkward),
        numbers().shuffle().batch(4).repeat().take(5),
        numbers().batch(4).repeat(2),
    ],
)
def test_sound_pipes_pass(pipe):
    assert assert_resumes(pipe) is None


@pytest.mark.parametrize(
    "wrap",
    [float, torch.tensor, Holder, Plain, lambda n: np.r_[np.zeros(2000), n, np.zeros(2000)]],
)
def test_a_difference_is_found_at_any_depth(wrap):
    calls = itertools.count()
    pipe = numbers().batch(3).map(lambda batch: {"x": [wrap(next(calls))]})
    with pytest.raises(AssertionError, match=r"second time, step 1 differs: batch\['x'\]\[0\]"):
        assert_resumes(pipe)


def test_a_random_function_is_caught():
    with pytest.raises(AssertionError, match="step 1"):
        assert_resumes(numbers().map(lambda row: {"x": random.random()}))


def test_a_function_that_depends_on_its_process_is_caught():
    with pytest.raises(AssertionError, match="with 2 workers, step 1 differs"):
        assert_resumes(numbers().map(lambda row: {"x": os.getpid()}))


def test_a_source_that_depends_on_earlier_shards_is_caught():
    seen = []

    def read(shard):
        seen[:] = [*seen, shard] if shard else []
        return [{"id": len(seen)}] * 2

    with pytest.raises(AssertionError, match=r"resumed after step \d, step \d raised"):
        assert_resumes(st.from_shards(range(4), read, window_size=2))


@pytest.mark.parametrize(
    ("lengths", "fault"), [([3, 2], "3 is missing"), ([2, 3], "3 comes after")]
)
def test_another_length_is_caught(lengths, fault):
    sizes = iter(lengths)
    with pytest.raises(AssertionError, match=fault):
        assert_resumes(st.from_shards([0], lambda _: [{"id": 0}] * next(sizes)))


def test_an_endless_pipe_is_refused():
    with pytest.raises(ValueError, match=r"not ended after 10,000 steps.*take\(n\)"):
        assert_resumes(numbers(2000).repeat())


def test_every_samples_the_steps():
    reads = []
    pipe = st.from_shards([0], lambda _: reads.append(0) or [{"id": n} for n in range(100)])
    assert_resumes(pipe, every=50)
    assert 4 <= len(reads) <= 5
