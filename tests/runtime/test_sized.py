import copy
import pickle

import pytest
import torch.distributed as dist

import streamtext as st
from tests.ranks import on_ranks
from tests.support import make_rows, write_csv


@pytest.fixture
def rows(tmp_path):
    return st.read_csv(write_csv(tmp_path / "a.csv", make_rows(600)), window_size=1 << 13)


def varying(rows):
    return rows.filter(lambda row, rng: rng.random() < 0.5, random=True).shuffle().batch(4)


def steps(loader):
    return sum(1 for _ in loader)


def test_len_is_right_before_and_during_each_epoch(rows):
    loader, lengths = st.DataLoader(varying(rows), sized=True), []
    for _ in range(4):
        lengths.append(len(loader))
        assert [len(loader) for _ in loader] == [lengths[-1]] * lengths[-1]
    assert len(set(lengths)) > 1
    loader.set_epoch(0)
    held = iter(loader)
    next(held)
    state = loader.state_dict()
    assert len(copy.copy(loader)) == len(pickle.loads(pickle.dumps(loader))) == lengths[1]
    held.close()
    assert len(loader) == lengths[1]
    loader.load_state_dict(state)
    assert len(loader) == lengths[0] == steps(loader) + 1


@pytest.mark.thorough
def test_len_follows_take_and_repeat(rows):
    pipe = varying(rows)
    ends = [pipe.take(5), pipe.repeat(3), pipe.repeat(2).take(100), pipe.repeat().take(9)]
    for limited in [*ends, pipe.take(0), pipe.take(5).repeat(2).take(99)]:
        loader = st.DataLoader(limited, sized=True)
        assert len(loader) == steps(loader)
    with pytest.raises(ValueError, match="needs an end"):
        st.DataLoader(pipe.repeat(), sized=True)


def test_a_pipe_that_cannot_vary_is_counted_once(rows):
    seen = []
    loader = st.DataLoader(rows.map(lambda row: seen.append(1) or row), batch_size=7, sized=True)
    for _ in range(2):
        assert len(loader) == steps(loader) == 86
    assert len(seen) == 3 * 600


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::streamtext.DataWarning")
@pytest.mark.parametrize("uneven", ["fill", "drop", "allow"])
def test_len_is_right_on_every_rank_even_if_one_alone_asks(rows, uneven):
    def work():
        loader = st.DataLoader(varying(rows), uneven=uneven, sized=True)
        pairs = [(len(loader), steps(loader)) for _ in range(2)]
        asked = [len(loader) if dist.get_rank() == 0 else None for _ in loader]
        return [*pairs, (asked[0] or len(asked), len(asked))]

    for pairs in on_ranks(2, work):
        assert all(length == taken > 0 for length, taken in pairs)
