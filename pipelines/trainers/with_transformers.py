"""Train a small language model with the transformers Trainer. Run it again to resume.

torchrun --nproc-per-node 2 pipelines/trainers/with_transformers.py data/topics.csv
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

import streamtext as st
from streamtext.integrations.transformers import Trainer


def train(pipe: st.DataPipe, folder: Path, **options: Any) -> torch.nn.Module:
    """The options are those of TrainingArguments."""
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(pipe.vocab("input_ids")),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)
    arguments = transformers.TrainingArguments(
        str(folder), learning_rate=0.01, report_to="none", **options
    )
    trainer = Trainer(model, arguments, train_dataset=pipe)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder) if folder.exists() else None)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help='a corpus with the column "text"')
    parser.add_argument("--folder", type=Path, default=Path("runs/transformers"))
    parser.add_argument("--epochs", type=float, default=5)
    parser.add_argument("--steps", type=int, default=-1, help="in place of --epochs")
    arguments = parser.parse_args()
    words = st.read_csv(arguments.path, columns="text").tokenize("text")
    vocab = words.build_vocab("text", specials=["<unk>", "<pad>"])
    batches = words.to_ids("text", vocab).shuffle().bucket_by_length("text", 16)
    train(
        batches.model_inputs("text", labels="text"),
        arguments.folder,
        num_train_epochs=arguments.epochs,
        max_steps=arguments.steps,
        save_steps=50,
        logging_steps=25,
        use_cpu=not torch.cuda.is_available(),
    )


if __name__ == "__main__":
    main()
