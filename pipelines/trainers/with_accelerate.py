"""Train a classifier with Accelerate. Run it again to resume from its last checkpoint.

accelerate launch pipelines/trainers/with_accelerate.py data/topics.csv
"""

import argparse
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn

import streamtext as st
from streamtext.integrations.accelerate import backward, prepare


def train(
    accelerator: Accelerator, pipe: st.DataPipe, folder: Path, epochs: int, save_every: int = 100
) -> nn.Module:
    torch.manual_seed(0)
    scores = nn.EmbeddingBag(len(pipe.vocab("text")), len(pipe.vocab("label")))
    model, optimizer = accelerator.prepare(scores, torch.optim.Adam(scores.parameters(), lr=0.1))
    loader = prepare(accelerator, pipe)
    if folder.exists():
        accelerator.load_state(str(folder))
    while loader.epoch < epochs:
        for step, batch in enumerate(loader, 1):
            predicted = model(batch["text"], batch["text_offsets"])
            loss = nn.functional.cross_entropy(predicted, batch["label"])
            backward(accelerator, loader, loss)
            optimizer.step()
            optimizer.zero_grad()
            if step % save_every == 0:
                accelerator.save_state(str(folder))
        accelerator.save_state(str(folder))
        accelerator.print(f"finished epoch {loader.epoch} of {epochs}")
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help='a corpus with the columns "label" and "text"')
    parser.add_argument("--folder", type=Path, default=Path("runs/accelerate"))
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    accelerator = Accelerator()
    pipe = st.classification_pipeline(arguments.path, batch_size=16, layout="flat")
    train(accelerator, pipe, arguments.folder, arguments.epochs)
    accelerator.end_training()


if __name__ == "__main__":
    main()
