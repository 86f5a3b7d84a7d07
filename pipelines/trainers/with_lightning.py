"""Train a classifier with Lightning. Run it again to resume from its last checkpoint.

python pipelines/trainers/with_lightning.py data/topics.csv --devices 2
"""

import argparse
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import streamtext as st
from streamtext.integrations.lightning import IgnoreFillers


class Classifier(lightning.LightningModule):
    def __init__(self, words: int, labels: int) -> None:
        super().__init__()
        self.scores = nn.EmbeddingBag(words, labels)

    def loss(self, batch: st.Batch) -> torch.Tensor:
        scores = self.scores(batch["text"], batch["text_offsets"])
        return nn.functional.cross_entropy(scores, batch["label"])

    def training_step(self, batch: st.Batch) -> torch.Tensor:
        return self.loss(batch)

    def validation_step(self, batch: st.Batch) -> None:
        rows = len(batch["label"])
        self.log("valid_loss", self.loss(batch), batch_size=rows, sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.1)


def train(
    pipe: st.DataPipe,
    valid: st.DataPipe,
    folder: Path,
    save_every: int | None = None,
    **options: Any,
) -> Classifier:
    """Saves after each epoch, or every so many steps. The options are those of the Trainer."""
    lightning.seed_everything(0, verbose=False)
    model = Classifier(len(pipe.vocab("text")), len(pipe.vocab("label")))
    callbacks = [IgnoreFillers(), ModelCheckpoint(folder, every_n_train_steps=save_every)]
    trainer = lightning.Trainer(default_root_dir=folder, callbacks=callbacks, **options)
    latest = max(folder.glob("*.ckpt"), key=lambda path: path.stat().st_mtime, default=None)
    trainer.fit(model, st.DataLoader(pipe), st.DataLoader(valid), ckpt_path=latest)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help='a corpus with the columns "label" and "text"')
    parser.add_argument("--folder", type=Path, default=Path("runs/lightning"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()
    rows, held_out = st.read_csv(arguments.path).split([0.9, 0.1], by="text")
    pipe = st.classification_pipeline(rows, batch_size=16, layout="flat")
    vocabs: dict[str, Any] = {"vocab": pipe.vocab("text"), "labels": pipe.vocab("label")}
    valid = st.classification_pipeline(held_out, layout="flat", shuffle=False, **vocabs)
    train(pipe, valid, arguments.folder, max_epochs=arguments.epochs, devices=arguments.devices)


if __name__ == "__main__":
    main()
