"""How evenly ranks share the work of a step, and the reading for a vocabulary. Nothing is timed."""

import numpy as np
import psutil

import streamtext as st
from tests.ranks import on_ranks

from .common import arguments, plain_csv, report

BATCH_SIZE = 64
# Ranks, lanes, copies of the corpus, and the window's size. None is the default.
JOBS = [(8, None, 1, 64 << 20), (8, 8, 1, 64 << 20), (8, 8, 10, 16 << 20), (64, 64, 10, 64 << 20)]


def words(path, **options):
    return st.read_csv(path, columns="text", **options).tokenize("text")


def balance(corpus, vocab):
    """One process gives the job's batches in order, and each `ranks` of them are one step."""
    for ranks, lanes, copies, window in JOBS:
        ids = words(plain_csv(corpus, copies), window_size=window).to_ids("text", vocab).shuffle()
        print(f"{ranks} ranks, lanes={lanes}, {copies} x the corpus, windows of {window >> 20} MiB")
        for balanced in (False, True):
            pipe = ids.bucket_by_length("text", BATCH_SIZE, balance=balanced).pad("text")
            loader = st.DataLoader(pipe, lanes=lanes)
            cells = np.array([batch["text"].numel() for batch in loader])
            steps = np.pad(cells, (0, -len(cells) % ranks)).reshape(-1, ranks)
            busiest = float(steps.max(axis=1).sum() / steps.mean(axis=1).sum())
            title, most = f"  balance={balanced}:", 1.3 if balanced and ranks == 8 else None
            report(f"{title} the busiest rank's cells, against the mean", busiest, most=most)
            report(f"{title} padding, %", 100 * loader.stats.padding_share)


def vocabulary(path, vocab):
    def one_rank():
        st.from_iterable(["load the kernels"]).tokenize("text").build_vocab("text")
        process = psutil.Process()
        before = process.io_counters().read_chars  # as the operating system counts them
        tokens = words(path).build_vocab("text", specials=["<pad>"], distributed=True).get_itos()
        return process.io_counters().read_chars - before, tokens

    sizes, tokens = zip(*on_ranks(4, one_rank, timeout=600), strict=True)
    assert list(tokens) == [vocab.get_itos()] * 4
    for rank, size in enumerate(sizes):
        title = f"share of the corpus that rank {rank} of 4 reads for a vocabulary"
        report(title, size / path.stat().st_size, most=0.3)


def main():
    corpus = arguments(__doc__).parse_args().corpus
    vocab = words(plain_csv(corpus)).build_vocab("text", specials=["<pad>"])
    vocabulary(plain_csv(corpus), vocab)
    balance(corpus, vocab)


if __name__ == "__main__":
    main()
