"""Train and evaluate a bag-of-embeddings text classifier on CSV or Parquet files.

python pipelines/classify.py data/topics.csv
python pipelines/classify.py train.csv --valid test.csv --names label title body --text title body
torchrun --nproc-per-node 4 pipelines/classify.py train.parquet --checkpoint run/last.pt --resume
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import torch
import training
from torch import nn

import streamtext as st


class Classifier(nn.Module):
    def __init__(self, vocab: st.Vocab, classes: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(len(vocab), width, padding_idx=vocab["<pad>"])
        self.output = nn.Linear(width, classes)
        nn.init.normal_(self.embedding.weight, std=0.01)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """[batch, length] to [batch, classes]. Offsets also serve a batch of empty texts."""
        offsets = torch.arange(len(ids), device=ids.device) * ids.shape[1]
        return self.output(self.embedding(ids.flatten(), offsets))


def make_pipes(args: argparse.Namespace, device: torch.device) -> tuple[st.DataPipe, st.DataPipe]:
    """Batches for training and for evaluation, with the training text's vocabulary."""

    def read(path: str) -> st.DataPipe:
        parquet = args.format == "parquet" or (not args.format and path.endswith(".parquet"))
        reader = st.read_parquet if parquet else partial(st.read_csv, names=args.names)
        return reader(path, columns=[args.label, *args.text], window_size=args.window_size)

    rows = read(args.data)
    if args.valid:
        train_rows, valid_rows = rows, read(args.valid)
    else:
        train_rows, valid_rows = rows.split([1 - args.valid_share, args.valid_share], by=args.text)
    batches = partial(
        st.classification_pipeline,
        text=args.text,
        label=args.label,
        ngrams=args.ngrams,
        batch_size=args.batch_size,
        device=device,
    )
    # From all the rows, as a rare label may fall wholly in the evaluation's share.
    labels = batches(rows, vocab=st.Vocab(["<pad>"])).vocab("label")
    batches = partial(batches, labels=labels)
    train = batches(train_rows, min_freq=args.min_freq, seed=args.seed)
    return train, batches(valid_rows, vocab=train.vocab("text"), shuffle=False, keep_order=False)


def train_epoch(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loader: st.DataLoader,
    after_step: Callable[[int], None],
    device: torch.device,
) -> float:
    """Run the loader's next epoch, or what is left of it, and return the mean loss."""
    totals = torch.zeros(2, device=device)  # loss, batches
    for step, batch in enumerate(loader, 1):
        # A filler must still go through backward, where the other ranks wait for this one.
        real = not batch.is_filler
        loss = nn.functional.cross_entropy(model(batch["text"]), batch["label"]) * real
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
        totals[0] += loss.detach()
        totals[1] += real
        after_step(step)
    loss, batches = training.summed(totals)
    return float(loss / batches)


@torch.no_grad()
def evaluate(model: nn.Module, loader: st.DataLoader, device: torch.device) -> tuple[int, int]:
    """How many rows are classified correctly, and how many there are, over all ranks."""
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        if not batch.is_filler:
            totals[0] += (model(batch["text"]).argmax(1) == batch["label"]).sum()
            totals[1] += len(batch["label"])
    correct, rows = training.summed(totals).tolist()
    return correct, rows


def run(args: argparse.Namespace, device: torch.device) -> None:
    train_pipe, valid_pipe = make_pipes(args, device)
    train = st.DataLoader(train_pipe, args.workers, args.lanes, progress=True)
    valid = st.DataLoader(valid_pipe, args.workers, progress=True)
    vocab, labels = train_pipe.vocab("text"), train_pipe.vocab("label")
    training.say(f"{len(vocab):,} tokens and {len(labels)} labels, on {device}")

    torch.manual_seed(args.seed)
    model = Classifier(vocab, len(labels), args.width).to(device)
    optimizer = torch.optim.Adam(model.parameters(), args.learning_rate, fused=True)
    parts: dict[str, training.Stateful] = {"model": model, "optimizer": optimizer, "loader": train}
    if args.resume and training.load_checkpoint(args.checkpoint, **parts):
        training.say(f"resumed from {args.checkpoint}")

    def save(step: int = 0) -> None:
        if args.checkpoint and step % args.checkpoint_every == 0:
            training.save_checkpoint(args.checkpoint, **parts)

    shared = training.replicated(model)
    for epoch in range(train.epoch, args.epochs):
        loss = train_epoch(shared, optimizer, train, save, device)
        save()
        if train.stats.steps:  # a checkpoint from an epoch's last step leaves none
            padding = train.stats.padding_share
            training.say(f"epoch {epoch + 1}: loss {loss:.3f}, padding {padding:.1%}")
    correct, rows = evaluate(model, valid, device)
    training.say(f"accuracy {correct / max(rows, 1):.1%} ({correct} of {rows} rows)")
    if args.checkpoint and training.is_main():
        vocab.save(args.checkpoint.with_suffix(".tokens.json"))
        labels.save(args.checkpoint.with_suffix(".labels.json"))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument_group("data").add_argument
    add("data", help="a path, URL, glob or folder")
    add("--valid", help="files to evaluate on; without it, a share of the data is held out")
    add("--valid-share", type=float, default=0.2)
    add("--format", choices=["csv", "parquet"], help="by default, told from the suffix")
    add("--names", nargs="+", help="the columns of a CSV file that has no header")
    add("--text", nargs="+", default=["text"], help="the text columns, which are joined")
    add("--label", default="label")
    add("--ngrams", type=int, default=1)
    add("--min-freq", type=int, default=1)
    add = parser.add_argument_group("loading").add_argument
    add("--batch-size", type=int, default=64)
    add("--workers", type=int, default=0)
    add("--lanes", type=int, help="a multiple of each number of ranks that may resume the run")
    add("--window-size", type=int, default=64 << 20, help="bytes that are shuffled together")
    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, default=5)
    add("--width", type=int, default=32)
    add("--learning-rate", type=float, default=0.01)
    add("--seed", type=int, default=0)
    return training.parse_with_checkpoints(parser, argv, every=1000)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(argv)
    with training.job() as device:
        run(args, device)


if __name__ == "__main__":
    main()
