"""What the two fine-tuning programs share: their arguments, the training loop and the folder."""

import argparse
from pathlib import Path
from typing import Any

import torch

import streamtext as st

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["train", "predict"])
    parser.add_argument("data", help="a path, URL, glob or folder")
    parser.add_argument("folder", type=Path, help="for the model and its preprocessor")
    parser.add_argument(
        "--output", type=Path, default="predictions.txt", help="what predict writes"
    )
    parser.add_argument("--batch-size", type=int, default=32)
    add = parser.add_argument_group("training").add_argument
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    add("--max-length", type=int, default=256)
    add("--epochs", type=int, default=3)
    add("--learning-rate", type=float, default=1e-4)
    add("--seed", type=int, default=0)
    return parser


def train(kind: Any, pipe: st.DataPipe, args: argparse.Namespace) -> None:
    """Fine-tune a model of that `Auto` class, and save it with what prepares its input."""
    torch.manual_seed(args.seed)
    names = dict(enumerate(pipe.vocab("labels").get_itos()))
    model = kind.from_pretrained(args.model, id2label=names, ignore_mismatched_sizes=True)
    model.to(DEVICE).train()
    loader = st.DataLoader(pipe, progress=True)
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate)
    steps = args.epochs * loader.count_batches()
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for batch in loader:
            loss = model(**batch.to(DEVICE)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / loader.stats.steps:.3f}", flush=True)
    model.save_pretrained(args.folder)
    pipe.preprocessor().save(args.folder / "input")


def load(kind: Any, folder: Path) -> tuple[Any, st.Preprocessor]:
    return kind.from_pretrained(folder).to(DEVICE), st.Preprocessor.load(folder / "input")
