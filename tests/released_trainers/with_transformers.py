"""Train a small language model with the transformers Trainer. Run it again to resume.

torchrun --nproc-per-node 2 pipelines/trainers/with_transformers.py data/topics.csv
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

import streamtext as st

IGNORED = -100  # the label that a transformers loss leaves out


class ModelInputs:
    """The loader's batches as a model takes them. It has no `set_epoch` for the Trainer to call."""

    def __init__(self, loader: st.DataLoader) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for batch in self.loader:
            ids, mask = batch["text"], batch["text_mask"]
            labels = ids.masked_fill(~mask | batch.is_filler, IGNORED)
            yield {"input_ids": ids, "attention_mask": mask, "labels": labels}


class KeepPlace(transformers.TrainerCallback, ExportableState):
    """Keeps the loader's state in each checkpoint's trainer_state.json."""

    loader: st.DataLoader | None = None

    def state(self) -> dict[str, Any]:
        return {"place": self.loader and self.loader.state_dict()}

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.loader = others["train_dataloader"].loader
        if place := state.stateful_callbacks["KeepPlace"]["place"]:
            self.loader.load_state_dict(place)


class PipeTrainer(transformers.Trainer):
    """Takes a pipe of padded batches as its `train_dataset`, and repeats it until `max_steps`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.args.ignore_data_skip = True  # the loader finds its own place, without a replay
        self.add_callback(KeepPlace)

    def get_train_dataloader(self) -> Any:
        pipe: Any = self.train_dataset
        return ModelInputs(st.DataLoader(pipe.repeat(), self.args.dataloader_num_workers))


def train(pipe: st.DataPipe, folder: Path, **options: Any) -> torch.nn.Module:
    """The options are those of TrainingArguments."""
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(pipe.vocab("text")),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)
    arguments = transformers.TrainingArguments(str(folder), learning_rate=0.01, **options)
    trainer = PipeTrainer(model, arguments, train_dataset=pipe)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder) if folder.exists() else None)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help='a corpus with the column "text"')
    parser.add_argument("--folder", type=Path, default=Path("runs/transformers"))
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    words = st.read_csv(arguments.path, columns="text").tokenize("text")
    vocab = words.build_vocab("text", specials=["<unk>", "<pad>"])
    pipe = words.to_ids("text", vocab).shuffle().bucket_by_length("text", 16).pad("text", mask=True)
    options = {"max_steps": arguments.steps, "save_steps": 50, "logging_steps": 25}
    train(pipe, arguments.folder, use_cpu=not torch.cuda.is_available(), **options)


if __name__ == "__main__":
    main()
