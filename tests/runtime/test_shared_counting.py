"""`build_vocab` and `count` with distributed=True, on real gloo ranks."""

import os
import random
import signal
import time
from collections import Counter

import pytest
import torch.distributed as dist

import streamtext as st
from tests.ranks import on_ranks
from tests.recipes import ROWS, read, write_corpus
from tests.server import Server
from tests.support import make_rows, thorough, write_csv

OPTIONS = [
    {},
    {"min_freq": 48},
    {"max_tokens": 20, "specials": ["<unk>", "w7"], "special_first": False},
    {"max_tokens": 20, "order": "natural"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def words(pipe):
    return pipe.tokenize("text", "whitespace")


def pipes(folder):
    def drop_some(row, rng):
        return {"text": [word for word in row["text"] if rng.random() < 0.5]}

    return [
        words(read(folder)),
        words(read(folder, "*.csv.gz")).shuffle(),
        words(st.read_parquet(folder / "one-group.parquet")),
        words(st.from_iterable(ROWS[:2])),  # fewer rows than ranks
        words(st.from_iterable([""])),
        words(read(folder).split([0.5, 0.5], by_place=True)[1]).map(drop_some, random=True),
        words(
            st.mix(
                [read(folder, "first.csv"), read(folder, "second.csv.gz")],
                [9, 1],
                exhausted="drain",
            )
        ),
    ]


@pytest.mark.parametrize("world", [3, thorough(2), thorough(4), thorough(6)])
def test_every_rank_gets_what_one_process_would(folder, world):
    def results(**how):
        every = pipes(folder)
        vocabs = [every[0].build_vocab("text", **options, **how) for options in OPTIONS]
        vocabs += [pipe.build_vocab("text", **how) for pipe in every[1:]]
        vocabs += [read(folder).build_vocab("id", order="natural", **how)]
        return [vocab.get_itos() for vocab in vocabs], every[0].count("text", **how).most_common()

    alone = results()
    counts = Counter(word for row in ROWS for word in row["text"].split())
    assert len(set(counts.values())) < len(counts)  # there are ties
    assert alone[0][0] == sorted(counts, key=lambda word: (-counts[word], word))
    assert alone[1] == counts.most_common()
    assert results(distributed=True) == alone
    assert on_ranks(world, results, distributed=True) == [alone] * world


def test_one_rank_s_fault_is_raised_on_all(folder):
    def fails_late(row):
        return row if row["id"] < 239 else 1 / 0

    def message(pipe, **options):
        with pytest.raises((RuntimeError, OSError)) as caught:
            pipe.build_vocab("text", distributed=True, rank_timeout=30, **options)
        return str(caught.value)

    def faults():
        rank = dist.get_rank()
        return [
            message(read(folder).map(fails_late)),
            message(st.read_csv(folder / ("all.csv" if rank else "missing.csv"))),
            message(read(folder, "all.csv" if rank else "first.csv")),
            message(read(folder), min_freq=1 + (rank == 1)),
        ]

    for failed, missing, files, option in on_ranks(3, faults):
        assert "ZeroDivisionError" in failed
        assert "missing.csv" in missing
        assert "disagree about the files" in files
        assert "disagree about the option min_freq" in option


@pytest.mark.thorough
def test_each_of_four_ranks_fetches_about_a_quarter(tmp_path):
    path = write_csv(tmp_path / "rows.csv", make_rows(100_000))
    with Server() as server:
        url = server.add(path)

        def tokens():
            pipe = words(st.read_csv(f"{url}?rank={dist.get_rank()}"))
            return pipe.build_vocab("text", distributed=True).get_itos()

        assert on_ranks(4, tokens) == [words(st.read_csv(path)).build_vocab("text").get_itos()] * 4
    fetched, size = Counter(), path.stat().st_size
    for request in server.requests:
        fetched[request.query] += min(request.stop, size) - request.start
    assert len(fetched) == 4
    assert max(fetched.values()) <= 0.3 * size


@pytest.mark.thorough
def test_counts_that_are_larger_than_the_store_takes_at_once(tmp_path):
    rng, path = random.Random(0), tmp_path / "words.txt"
    path.write_text("".join(f"{rng.randrange(2_000_000):020}\n" for _ in range(1_500_000)))

    def tokens(**how):
        return " ".join(st.read_text(path).build_vocab("text", **how))

    assert on_ranks(3, tokens, distributed=True) == [tokens()] * 3


@pytest.mark.thorough
def test_ranks_wait_for_a_slow_one_but_not_for_a_dead_one():
    def tokens(dies):
        def own():
            for number in range(400 * dist.get_rank()):
                time.sleep(0.01)
                if dies and number == 100:
                    os.kill(os.getpid(), signal.SIGKILL)
                yield "slow"

        pipe = st.from_iterable(own, sharded=True, window_size=64)
        dist.barrier()
        return pipe.build_vocab("text", distributed=True, rank_timeout=2.5).get_itos()

    assert on_ranks(2, tokens, dies=False) == [["slow"]] * 2
    waiting, dead = map(str, on_ranks(2, tokens, dies=True, check=False))
    assert "waited 2.5 s for other ranks" in waiting
    assert "leave out distributed=True" in waiting
    assert "died" in dead
