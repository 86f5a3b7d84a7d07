"""Train a tiny GPT-2 on text that is tokenized and packed as it is read.

python pipelines/language_model.py data/topics.csv --tokenizer data/tokenizer.json
torchrun --nproc-per-node 4 pipelines/language_model.py corpus/ --checkpoint run/last.pt --resume
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist
import training
from torch import nn
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.utils.versions import require_version

import streamtext as st


def make_model(args: argparse.Namespace, vocab_size: int) -> nn.Module:
    config = GPT2Config(
        vocab_size=vocab_size,
        n_positions=args.length,
        n_embd=args.width,
        n_layer=args.layers,
        n_head=2,
        bos_token_id=None,
        eos_token_id=None,
        # With no dropout, a resumed run is the same as an unbroken one.
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
    )
    torch.manual_seed(args.seed)
    return GPT2LMHeadModel(config)


def share_of_loss(model: nn.Module, batch: st.Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """This rank's part of the step's mean loss, and the tokens predicted on all ranks."""
    # A filler predicts nothing, but must still go through backward, where the others wait for it.
    if batch.is_filler:
        batch["labels"].fill_(-100)
    tokens = training.summed((batch["labels"] != -100).sum())
    # The model's own mean over no tokens would be NaN, so give it the divisor.
    return model(**batch, num_items_in_batch=tokens.clamp(min=1)).loss, tokens


def run(args: argparse.Namespace, device: torch.device) -> None:
    tokenizer = (
        PreTrainedTokenizerFast(tokenizer_file=args.tokenizer)
        if args.tokenizer.endswith(".json")
        else AutoTokenizer.from_pretrained(args.tokenizer)
    )
    pipe = st.language_model_pipeline(
        args.data,
        tokenizer,
        text=args.text,
        length=args.length,
        batch_size=args.batch_size,
        mode=args.mode,
        cache=args.cache,
        seed=args.seed,
        device=device,
        window_size=args.window_size,
    )
    loader = st.DataLoader(pipe, args.workers, args.lanes, progress=True)
    model = make_model(args, len(tokenizer)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate)
    parts: dict[str, training.Stateful] = {"model": model, "optimizer": optimizer, "loader": loader}
    if args.resume and training.load_checkpoint(args.checkpoint, **parts):
        training.say(f"resumed from {args.checkpoint}")

    def save(step: int = 0) -> None:
        if args.checkpoint and step % args.checkpoint_every == 0:
            training.save_checkpoint(args.checkpoint, **parts)

    shared = training.replicated(model)
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    for epoch in range(loader.epoch, args.epochs):
        totals = torch.zeros(2, dtype=torch.float64, device=device)  # summed loss, tokens
        for step, batch in enumerate(loader, 1):
            loss, tokens = share_of_loss(shared, batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss * ranks)  # the ranks' gradients are averaged, not summed
            optimizer.step()
            totals += torch.stack([loss.detach() * tokens, tokens / ranks])
            save(step)
        save()
        total, count = training.summed(totals).tolist()
        if count:  # a checkpoint from an epoch's last step leaves nothing
            training.say(f"epoch {epoch + 1}: loss {total / count:.3f} on {count:,.0f} tokens")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument_group("data").add_argument
    add("data", help="a path, URL, glob or folder")
    add("--text", default="text", help="the text column")
    add("--tokenizer", default="openai-community/gpt2", help="a hub name, folder or .json file")
    add("--length", type=int, default=128)
    add("--mode", choices=["concat", "best_fit"], default="concat")
    add = parser.add_argument_group("loading").add_argument
    add("--batch-size", type=int, default=8)
    add("--workers", type=int, default=0)
    add("--lanes", type=int, help="a multiple of each number of ranks that may resume the run")
    add("--window-size", type=int, default=64 << 20, help="bytes that are shuffled together")
    add("--cache", type=Path, help="a folder for the ids, so that the text is tokenized once")
    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, default=3)
    add("--width", type=int, default=64)
    add("--layers", type=int, default=2)
    add("--learning-rate", type=float, default=0.003)
    add("--seed", type=int, default=0)
    return training.parse_with_checkpoints(parser, argv, every=1000)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(argv)
    require_version("transformers>=5", "Upgrade it, or packed documents may attend to each other.")
    with training.job() as device:
        run(args, device)


if __name__ == "__main__":
    main()
