"""Fine-tune an encoder on a labelled CSV file, then write a label for each row of another.

python pipelines/fine_tune_classifier.py train data/topics.csv model
python pipelines/fine_tune_classifier.py predict data/topics.csv model --output labels.txt
"""

import argparse
from collections.abc import Sequence

import fine_tuning
import torch
from transformers import AutoModelForSequenceClassification as Model

import streamtext as st


def train(rows: st.DataPipe, args: argparse.Namespace) -> None:
    pipe = st.classification_pipeline(
        rows,
        text=args.text,
        label=args.label,
        tokenizer=args.model,
        max_length=args.max_length,
        batch_size=args.batch_size,
        seed=args.seed,
    )
    fine_tuning.train(Model, pipe, args)


@torch.no_grad()
def predict(rows: st.DataPipe, args: argparse.Namespace) -> None:
    """The folder says which columns to use, and how. Rows that have labels are scored."""
    model, prepare = fine_tuning.load(Model, args.folder)
    correct = scored = 0
    with args.output.open("w", encoding="utf-8") as output:
        for batch in st.DataLoader(rows, batch_size=args.batch_size, collate_fn=prepare):
            guesses = model(**batch.to(fine_tuning.DEVICE)).logits.argmax(-1).cpu()
            output.writelines(f"{model.config.id2label[each]}\n" for each in guesses.tolist())
            if "labels" in batch:
                correct += int((guesses == batch["labels"]).sum())
                scored += len(guesses)
    if scored:
        print(f"accuracy {correct / scored:.1%} ({correct} of {scored} rows)")


def main(argv: Sequence[str] | None = None) -> None:
    parser = fine_tuning.parser_for(__doc__)
    parser.add_argument("--names", nargs="+", help="the columns of a file that has no header")
    parser.add_argument("--text", nargs="+", default=["text"], help="columns, which are joined")
    parser.add_argument("--label", default="label")
    args = parser.parse_args(argv)
    (train if args.command == "train" else predict)(st.read_csv(args.data, names=args.names), args)


if __name__ == "__main__":
    main()
