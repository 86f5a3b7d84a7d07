"""StatefulDataLoader, `torchdata.nodes` and torch's datapipes."""

import logging

import pytest
import torch.distributed as dist
import torch.utils.data
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

import streamtext as st
from tests.ranks import on_ranks
from tests.recipes import COUNT, RECIPES, bucketed, expected_ids, read, rows_in, write_corpus
from tests.support import batches_of, plain

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def stateful(pipe, workers=0, **options):
    return StatefulDataLoader(pipe, batch_size=None, num_workers=workers, **options)


def states_and_batches(loader):
    """The state after each batch, and the batches."""
    return zip(*[(loader.state_dict(), plain(batch)) for batch in loader], strict=True)


def rest(loader, state):
    loader.load_state_dict(state)
    return tuple(batches_of(loader))


class TestStatefulDataLoader:
    @pytest.mark.parametrize(
        ("recipe", "workers"), [("bucket", 0), ("mix", 0), ("pack", 0), ("two gzip files", 2)]
    )
    def test_resumes_exactly(self, folder, recipe, workers, caplog):
        pipe = RECIPES[recipe](folder)
        states, batches = states_and_batches(stateful(pipe, workers))
        assert rows_in(batches) == expected_ids(recipe)
        with caplog.at_level(logging.WARNING):
            for step in (4, len(batches) - 2, len(batches) - 1):
                assert rest(stateful(pipe, workers), states[step]) == batches[step + 1 :]
        assert not caplog.records  # torchdata says so when it falls back on replay

    def test_a_worker_that_has_finished_stays_finished(self, folder):
        pipe = read(folder).filter(lambda row: row["id"] > 100).batch(10)
        states, batches = states_and_batches(stateful(pipe, 2))
        assert rest(stateful(pipe, 2), states[8]) == batches[9:]

    def test_does_not_replay(self, folder):
        seen = []
        pipe = read(folder).map(lambda row: seen.append(row["id"]) or row).batch(10)
        states, batches = states_and_batches(stateful(pipe))
        seen.clear()
        assert rest(stateful(pipe), states[20]) == batches[21:]
        assert min(seen) > 180

    @pytest.mark.parametrize("workers", [0, 1])
    def test_the_epoch_is_the_state_s_and_then_the_pipe_s(self, folder, workers):
        pipe = bucketed(read(folder))
        pipe.set_epoch(3)
        states, third = states_and_batches(stateful(pipe, workers))
        pipe.set_epoch(4)
        loader = stateful(pipe, workers, persistent_workers=workers > 0)
        assert rest(loader, states[5]) == third[6:]
        assert batches_of(loader) == batches_of(pipe) != list(third)

    @pytest.mark.thorough
    def test_each_rank_resumes_from_its_own_state(self, folder):
        def run():
            pipe = bucketed(read(folder))
            states, batches = states_and_batches(stateful(pipe))
            assert rest(stateful(pipe), states[2]) == batches[3:]
            shared = [states[2]]
            dist.broadcast_object_list(shared)
            if dist.get_rank():
                with pytest.raises(
                    ValueError, match="saved by reader 1 of 2, and this is reader 2"
                ):
                    rest(stateful(pipe), shared[0])
            return batches

        first, second = on_ranks(2, run)
        assert rows_in(first + second) == list(range(COUNT))


class TestNode:
    @pytest.mark.parametrize(
        "graph",
        [lambda node: node, lambda node: nodes.Prefetcher(nodes.Mapper(node, dict), 4)],
        ids=["alone", "prefetched"],
    )
    def test_a_graph_runs_epochs_and_resumes(self, folder, graph):
        pipe = read(folder, window_size=6400).shuffle().batch(48)
        plain_loader = st.DataLoader(pipe, lanes=2)
        epochs = [tuple(batches_of(plain_loader)) for _ in range(3)]

        def make():
            return nodes.Loader(graph(pipe.as_node(lanes=2)))

        loader = make()
        assert rest(make(), make().state_dict()) == epochs[0]
        assert tuple(batches_of(loader)) == epochs[0]
        states, batches = states_and_batches(loader)
        assert batches == epochs[1]
        for step, state in enumerate(states[:-1], 1):
            restored = make()
            assert rest(restored, state) == batches[step:]
        assert tuple(batches_of(restored)) == epochs[2]
        assert rest(make(), states[-1]) == rest(make(), loader.state_dict()) == epochs[2]

    @pytest.mark.thorough
    def test_nodes_on_ranks_take_equal_steps(self, folder):
        def run():
            node = read(folder).filter(lambda row: row["id"] < 190).batch(10).as_node(lanes=2)
            return [None if each.is_filler else plain(each) for each in nodes.Loader(node)]

        first, second = on_ranks(2, run)
        assert len(first) == len(second)
        assert rows_in(filter(None, first + second)) == list(range(190))


class TestIterDataPipe:
    @pytest.mark.parametrize("workers", [0, 2])
    def test_it_chains_and_needs_no_sharding_stage(self, folder, workers):
        chained = read(folder).as_iter_datapipe().map(dict)
        assert isinstance(chained, torch.utils.data.IterDataPipe)
        loader = torch.utils.data.DataLoader(chained, batch_size=16, num_workers=workers)
        assert rows_in(loader) == rows_in(loader) == list(range(COUNT))

    def test_a_sharding_stage_after_it_is_refused(self, folder):
        twice = read(folder).as_iter_datapipe().sharding_filter()
        with pytest.raises(RuntimeError, match=r"[Ss]harding"):
            list(torch.utils.data.DataLoader(twice, num_workers=2))

    @pytest.mark.thorough
    def test_on_ranks(self, folder):
        def run():
            return batches_of(torch.utils.data.DataLoader(read(folder).as_iter_datapipe(), 16))

        first, second = on_ranks(2, run)
        assert rows_in(first + second) == list(range(COUNT))
