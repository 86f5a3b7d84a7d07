"""Files to shuffled batches of model inputs on one core, beside `datasets` with a collator.

Each run is a new process with an empty cache. Imports, loading the tokenizer and a pass over a few
digits are set-up for both alike. The rest is timed in CPU seconds: reading, numbering the labels,
tokenizing and one epoch of batches. Both must give the same ids and labels for every row.

The rows are the first of the corpus. For tagging they are split at spaces into JSON Lines, and each
word is tagged by its first character, as no tagged corpus at hand is large enough to time.
"""

import hashlib
import json
import os
import tempfile
import time
from functools import partial

import pyarrow as pa
import pyarrow.csv

from .common import arguments, in_new_process, interleaved, made, plain_csv, report

MODEL, LENGTH, BATCH = "google-bert/bert-base-uncased", 256, 32
ARGUMENTS = ("input_ids", "attention_mask", "labels")
LEAST = {"classification": 5, "tagging": None}
DIGITS = pa.table({"label": [1, 2] * 100, "text": ["1 2 3 4 5 6 7 8"] * 200})


def streamtext(task, path, tokenizer):
    import streamtext as st

    build = st.tagging_pipeline if task == "tagging" else st.classification_pipeline
    return st.DataLoader(build(path, tokenizer=tokenizer, max_length=LENGTH, batch_size=BATCH))


def datasets(task, path, tokenizer):
    import torch
    import transformers
    from datasets import Dataset, disable_progress_bars

    disable_progress_bars()
    tagging = task == "tagging"
    with tempfile.TemporaryDirectory() as cache:
        options = {"cache_dir": cache} | ({} if tagging else {"na_filter": False})
        rows = (Dataset.from_json if tagging else Dataset.from_csv)(path, **options)
        column = rows.data["tags"].combine_chunks().flatten() if tagging else rows.data["label"]
        numbers = {name: n for n, name in enumerate(sorted(column.unique().to_pylist()))}
        encode = partial(tokenizer, truncation=True, max_length=LENGTH, return_token_type_ids=False)

        def classified(some):
            return {**encode(some["text"]), "labels": [numbers[each] for each in some["label"]]}

        def tagged(some):
            encoded, labels = encode(some["tokens"], is_split_into_words=True), []
            for row, tags in enumerate(some["tags"]):
                words = encoded.word_ids(row)
                pairs = zip(words, [None, *words], strict=False)
                labels.append(
                    [-100 if w in (None, last) else numbers[tags[w]] for w, last in pairs]
                )
            return {**encoded, "labels": labels}

        prepare = tagged if tagging else classified
        rows = rows.map(prepare, batched=True, remove_columns=rows.column_names)
        collator = "DataCollatorForTokenClassification" if tagging else "DataCollatorWithPadding"
        collate = getattr(transformers, collator)(tokenizer)
        yield from torch.utils.data.DataLoader(rows, BATCH, shuffle=True, collate_fn=collate)


def measure(contender, task, digits, path):
    from transformers import AutoTokenizer

    run, tokenizer = globals()[contender], AutoTokenizer.from_pretrained(MODEL)
    list(run(task, digits, tokenizer))
    began = time.process_time()
    batches = list(run(task, path, tokenizer))
    seconds = time.process_time() - began
    rows = sorted(
        (ids[mask == 1].tolist(), (labels[mask == 1] if labels.ndim else labels).tolist())
        for batch in batches
        for ids, mask, labels in zip(*map(batch.get, ARGUMENTS), strict=True)
    )
    return {"cpu": seconds, "rows": hashlib.sha256(repr(rows).encode()).hexdigest()}


def file_of(task, name, table):
    def write_tagged(path):
        with path.open("w") as file:
            for words in map(str.split, table["text"].to_pylist()):
                tags = [
                    "NAME" if w[0].isupper() else "NUMBER" if w[0].isdigit() else "O" for w in words
                ]
                print(json.dumps({"tokens": words, "tags": tags}), file=file)

    if task == "tagging":
        return made(f"{name}-tagged.jsonl", write_tagged)
    return made(f"{name}-labelled.csv", partial(pyarrow.csv.write_csv, table))


def main():
    parser = arguments(__doc__)
    parser.set_defaults(runs=1)
    parser.add_argument("--rows", type=int, default=40_000)
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    corpus, options = plain_csv(args.corpus), pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(corpus, parse_options=options)[: args.rows]
    for task, least in LEAST.items():
        digits = file_of(task, "digits", DIGITS)
        path = file_of(task, f"{corpus.stem}-{len(table)}", table)
        run = partial(in_new_process, "benchmarks.model_inputs:measure", cores=1)
        both = {each: partial(run, each, task, digits, path) for each in ("streamtext", "datasets")}
        ours, theirs = interleaved(both, args.runs).values()
        assert ours["rows"] == theirs["rows"], "the ids or labels differ"
        print(
            f"{task}: {len(table):,} rows, {path.stat().st_size / 1e6:.1f} MB,"
            f" {ours['cpu']:.2f} CPU s against {theirs['cpu']:.2f}"
        )
        report("  times datasets with map and a collator", theirs["cpu"] / ours["cpu"], least)


if __name__ == "__main__":
    main()
