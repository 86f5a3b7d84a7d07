"""Fine-tune a language model on chats. Run it again after a crash, and it goes on.

python pipelines/chat.py data/chats.jsonl model
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import streamtext as st
from streamtext.integrations.transformers import Trainer


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="chats in JSON Lines: a path, a glob or a URL")
    parser.add_argument("folder", type=Path, help="for checkpoints and the model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-length", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args(argv)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    pipe = st.chat_pipeline(
        args.data, tokenizer, max_length=args.max_length, batch_size=args.batch_size, pack=True
    )
    settings = TrainingArguments(
        args.folder,
        num_train_epochs=args.epochs,
        learning_rate=1e-4,
        logging_steps=1,
        save_total_limit=1,
        report_to="none",
    )
    trainer = Trainer(model, settings, train_dataset=pipe, processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=any(args.folder.glob("checkpoint-*")))
    trainer.save_model()


if __name__ == "__main__":
    main()
