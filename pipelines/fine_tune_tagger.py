"""Fine-tune an encoder on a CoNLL file, then write each word of another with its tag.

python pipelines/fine_tune_tagger.py train train.conll model
python pipelines/fine_tune_tagger.py predict words.conll model --names tokens --output tagged.conll
"""

import argparse
from collections.abc import Sequence

import fine_tuning
import torch
from transformers import AutoModelForTokenClassification as Model

import streamtext as st

UNTAGGED = "_"  # for a word that has no token: it is past max_length, or the tokenizer drops it


def train(rows: st.DataPipe, args: argparse.Namespace) -> None:
    sizes = {"max_length": args.max_length, "batch_size": args.batch_size}
    fine_tuning.train(Model, st.tagging_pipeline(rows, args.model, seed=args.seed, **sizes), args)


@torch.no_grad()
def predict(rows: st.DataPipe, args: argparse.Namespace) -> None:
    """Rows that have tags are scored, by whole entities."""
    model, prepare = fine_tuning.load(Model, args.folder)
    right = guessed = present = 0
    with args.output.open("w", encoding="utf-8") as output:
        for some in st.DataLoader(rows, batch_size=args.batch_size, collate_fn=list):
            batch = prepare([{"tokens": row["tokens"]} for row in some])
            guesses = model(**batch.to(fine_tuning.DEVICE)).logits.argmax(-1).tolist()
            places = batch.extras["tokens_word_index"].tolist()
            for row, ids, words in zip(some, guesses, places, strict=True):
                found = dict(zip(words, map(model.config.id2label.get, ids), strict=True))
                tags = [found.get(word, UNTAGGED) for word in range(len(row["tokens"]))]
                print(*map("{}\t{}\n".format, row["tokens"], tags), sep="", file=output)
                ours, true = entities(tags), entities(row.get("tags", []))
                right += len(ours & true)
                guessed += len(ours)
                present += len(true)
    if present:
        score = 2 * right / (guessed + present)
        print(f"entity F1 {score:.1%} ({right} right of {guessed} guessed, and {present} present)")


def entities(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """The start, end and kind of each, from tags such as B-person, I-person and O."""
    found: list[tuple[int, int, str]] = []
    for at, tag in enumerate(tags):
        mark, _, kind = tag.partition("-")
        if mark == "I" and found and found[-1][1:] == (at, kind):
            found[-1] = (found[-1][0], at + 1, kind)
        elif kind:
            found.append((at, at + 1, kind))
    return set(found)


def main(argv: Sequence[str] | None = None) -> None:
    parser = fine_tuning.parser_for(__doc__)
    parser.add_argument("--names", nargs="+", default=["tokens", "tags"], help="a line's fields")
    args = parser.parse_args(argv)
    rows = st.read_conll(args.data, names=args.names)
    (train if args.command == "train" else predict)(rows, args)


if __name__ == "__main__":
    main()
