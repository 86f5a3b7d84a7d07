"""What the loader costs a short training step on the CPU, in time and in calls.

The step is a run of small torch calls on one thread, so it needs the GIL all the time, as a step
that only launches kernels does. Each run is a new process. It times a first epoch through the
loader, and then the same batches from a list.
"""

import gc
import sys
import time
import timeit
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

import streamtext as st

from . import contenders, corpora
from .common import arguments, in_new_process, interleaved, plain_csv, report
from .speed import SAMPLE
from .subword_styles import ON_HUB


def words(vocabulary: str, path: str, strings: bool = False) -> st.DataPipe:
    rows = corpora.read(path)
    if strings:
        rows = rows.join_columns("text", into="original", keep=True)
    ids = rows.tokenize("text").to_ids("text", st.Vocab.load(vocabulary))
    return ids.shuffle().bucket_by_length("text", contenders.BATCH_SIZE).pad("text")


def subwords(tokenizer: str, path: str, strings: bool = False) -> st.DataPipe:
    keep = ["text"] if strings else []
    return st.classification_pipeline(path, tokenizer=tokenizer, max_length=512, keep=keep)


PIPES = {"words": words, "BERT": subwords}


def step(operations: int) -> None:
    values = torch.ones(8, 8)
    for _ in range(operations):
        values = values.relu()


def operations_in(seconds: float) -> int:
    quickest = min(timeit.repeat(partial(step, 1000), number=1, repeat=100))
    return round(1000 * seconds / quickest)


def epoch(batches: Iterable[Any], operations: int) -> dict[str, float]:
    """The seconds until the first batch, and those from there to the end."""
    gc.collect()
    began = time.perf_counter()
    batches = iter(batches)
    next(batches)
    started = time.perf_counter()
    step(operations)
    for _ in batches:
        step(operations)
    return {"first": started - began, "rest": time.perf_counter() - started}


def times(name: str, tokenizer: str, path: str, sample: str, seconds: float) -> dict[str, float]:
    torch.set_num_threads(1)
    operations = operations_in(seconds)
    epoch(st.DataLoader(PIPES[name](tokenizer, sample)), operations)
    pipe = PIPES[name](tokenizer, path)
    streamed = epoch(st.DataLoader(pipe), operations)
    batches = list(st.DataLoader(pipe))
    listed = epoch(batches, operations)["rest"]
    return {
        "step": listed / len(batches),
        "ratio": streamed["rest"] / listed,
        "whole": (streamed["first"] + streamed["rest"]) / listed,
    }


def calls(pipe: st.DataPipe) -> float:
    """The mean of this thread's Python and builtin calls, for each batch after the first."""
    events = Counter()

    def note(frame: Any, event: str, argument: Any) -> None:
        events[event] += 1

    batches = iter(st.DataLoader(pipe))
    next(batches)
    count = 0
    sys.setprofile(note)
    try:
        for _ in batches:
            count += 1
    finally:
        sys.setprofile(None)
    return (events["call"] + events["c_call"]) / count


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = arguments(__doc__)
    parser.add_argument("--step", type=float, default=0.5, help="in milliseconds")
    parser.add_argument(
        "--copies", type=int, default=4, help="of the corpus, so that reading goes on during steps"
    )
    parser.add_argument("--only", nargs="+", choices=list(PIPES), default=list(PIPES))
    options = parser.parse_args()
    corpus = plain_csv(options.corpus)
    files = [plain_csv(options.corpus, options.copies), corpora.head(options.corpus, SAMPLE)]
    for name in options.only:
        if name == "words":
            tokenizer = str(corpora.vocabulary(corpus))
        else:
            tokenizer = hf_hub_download(ON_HUB[name], "tokenizer.json")
        job = ("benchmarks.step:times", name, tokenizer, *files, options.step / 1000)
        took = interleaved({name: partial(in_new_process, *job)}, options.runs)[name]
        report(f"{name}: ms for each step, with the batches in a list", 1000 * took["step"])
        report("  the loader against that, from its first batch", took["ratio"], most=1.15)
        report("  the same with the wait for the first batch", took["whole"])
        pipe = partial(PIPES[name], tokenizer, str(corpus))
        report("  calls on the training thread for each batch", calls(pipe()))
        moved = pipe(strings=True).to("meta")
        report('  the same with to("meta") and a column of strings', calls(moved), most=40)


if __name__ == "__main__":
    main()
