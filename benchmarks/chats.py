"""A JSON Lines file of chats to masked, packed batches on one core, beside `datasets`.

The peer only maps `apply_chat_template` over the rows, which are read before its clock starts. It
makes no labels and no batches. Each run is a new process, timed in CPU seconds after the tokenizer
is loaded and a few other chats have passed. Both must give the same ids.

The chats are the corpus's texts in turn, with one to three answers each.
"""

import hashlib
import json
import os
import re
import tempfile
import time
from functools import partial
from itertools import cycle, islice

import numpy as np
import pyarrow.csv

from .common import arguments, in_new_process, interleaved, made, plain_csv, report

MODEL, LENGTH, BATCH = "HuggingFaceTB/SmolLM2-135M-Instruct", 2048, 8


def streamtext(path, tokenizer):
    import streamtext as st

    options = {"max_length": LENGTH, "batch_size": BATCH, "pack": True}
    loader = st.DataLoader(st.chat_pipeline(path, tokenizer, **options))
    began = time.process_time()
    batches = list(loader)
    seconds, chats = time.process_time() - began, []
    for batch in batches:
        ids, positions = (batch[name].numpy().ravel() for name in ("input_ids", "position_ids"))
        pieces = np.split(ids, np.flatnonzero(positions == 0)[1:])
        chats += [each.tolist() for each in pieces if each[0] != tokenizer.pad_token_id]
    return seconds, chats


def datasets(path, tokenizer):
    from datasets import Dataset, disable_progress_bars

    def encode(row):
        return tokenizer.apply_chat_template(row["messages"], return_dict=True)

    disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        rows = Dataset.from_json(path, cache_dir=cache)
        began = time.process_time()
        rows = rows.map(encode, remove_columns="messages", new_fingerprint="unhashed")
        return time.process_time() - began, [each[:LENGTH] for each in rows["input_ids"]]


def measure(contender, few, path):
    from transformers import AutoTokenizer

    run, tokenizer = globals()[contender], AutoTokenizer.from_pretrained(MODEL)
    run(few, tokenizer)
    seconds, chats = run(path, tokenizer)
    ids = hashlib.sha256(repr(sorted(chats)).encode()).hexdigest()
    return {"cpu": seconds, "ids": ids, "tokens": sum(map(len, chats))}


def write_chats(texts, count, path):
    texts = cycle(texts)
    with path.open("w") as file:
        for answers in islice(cycle([1, 2, 3]), count):
            turns = zip(["user", "assistant"] * answers, texts, strict=False)
            messages = [{"role": role, "content": text} for role, text in turns]
            print(json.dumps({"messages": messages}), file=file)


def chat_files(corpus, rows):
    """That many chats made of the corpus's texts, and a few others to warm up with."""
    corpus = plain_csv(corpus)
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    texts = pyarrow.csv.read_csv(corpus, parse_options=options)["text"].to_pylist()
    # A text that fills a row would leave its chat no answer to train on.
    texts = [text for text in texts if text and len(text.encode()) < LENGTH - 100]
    # Nor may it spell one of the model's special tokens, which only the peer would parse.
    texts = [text for text in texts if not re.search(r"<[\w|]+>", text)]
    few = made("few-chats.jsonl", partial(write_chats, ["1 2 3 4"], 200))
    path = made(f"{corpus.stem}-{rows}-chats.jsonl", partial(write_chats, texts, rows))
    return path, few


def main():
    parser = arguments(__doc__)
    parser.set_defaults(runs=3)
    parser.add_argument("--rows", type=int, default=10_000)
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    path, few = chat_files(args.corpus, args.rows)
    run = partial(in_new_process, "benchmarks.chats:measure", cores=1)
    both = {each: partial(run, each, few, path) for each in ("streamtext", "datasets")}
    ours, theirs = interleaved(both, args.runs).values()
    assert ours["ids"] == theirs["ids"], "the ids differ"
    print(
        f"{args.rows:,} chats of {ours['tokens'] / args.rows:.0f} tokens:"
        f" {args.rows / ours['cpu']:,.0f} a second against {args.rows / theirs['cpu']:,.0f}"
    )
    report("  times datasets.map(apply_chat_template)", theirs["cpu"] / ours["cpu"], 4)


if __name__ == "__main__":
    main()
