"""Train a small Transformer on files that are aligned line by line, and show its translations.

python pipelines/translate.py data/parallel/train.{de,en} --valid data/parallel/valid.{de,en}
python pipelines/translate.py data/parallel/phrases.{zh,en} --tokenizers characters whitespace
torchrun --nproc-per-node 4 pipelines/translate.py train.{de,en}.gz --max-tokens 4096
"""

import argparse
from collections.abc import Sequence
from functools import partial

import torch
import training
from torch import Tensor, nn

import streamtext as st

PAD, BOS, EOS = 1, 2, 3  # where translation_pipeline puts them


class Translator(nn.Module):
    """Ids are [batch, length] throughout."""

    def __init__(self, src_size: int, trg_size: int, width: int, layers: int, longest: int) -> None:
        super().__init__()
        self.src_embedding = nn.Embedding(src_size, width)
        self.trg_embedding = nn.Embedding(trg_size, width)
        self.positions = nn.Embedding(longest, width)
        self.transformer = nn.Transformer(width, 4, layers, layers, 4 * width, batch_first=True)
        self.transformer.encoder.use_nested_tensor = False  # it warns, and there is little padding
        self.output = nn.Linear(width, trg_size)

    def forward(self, src: Tensor, trg: Tensor) -> Tensor:
        """Scores for the token after each one of `trg`: [batch, length, vocabulary]."""
        # The target's padding comes last, so the causal mask hides it too.
        causal = nn.Transformer.generate_square_subsequent_mask(trg.shape[1], trg.device)
        states = self.transformer(
            self.src_embedding(src) + self.positions.weight[: src.shape[1]],
            self.trg_embedding(trg) + self.positions.weight[: trg.shape[1]],
            tgt_mask=causal,
            tgt_is_causal=True,
            src_key_padding_mask=src == PAD,
            memory_key_padding_mask=src == PAD,
        )
        return self.output(states)

    @torch.no_grad()
    def translate(self, src: Tensor) -> Tensor:
        """Greedily."""
        trg = torch.full_like(src[:, :1], BOS)
        while trg.shape[1] < self.positions.num_embeddings and not (trg == EOS).any(1).all():
            trg = torch.cat([trg, self(src, trg)[:, -1:].argmax(2)], dim=1)
        return trg


def make_pipes(args: argparse.Namespace, device: torch.device) -> tuple[st.DataPipe, st.DataPipe]:
    """Batches for training and for validation, with the training text's vocabularies."""
    train_rows = st.read_parallel({"src": args.src, "trg": args.trg})
    if args.valid:
        valid_rows = st.read_parallel({"src": args.valid[0], "trg": args.valid[1]})
    else:
        train_rows, valid_rows = train_rows.split(
            [1 - args.valid_share, args.valid_share], by="src"
        )
    batches = partial(
        st.translation_pipeline,
        tokenizer=args.tokenizers,
        max_length=args.max_length,
        overlong="drop",
        max_tokens=args.max_tokens,
        device=device,
    )
    train = batches(
        train_rows, shared_vocab=args.shared_vocab, min_freq=args.min_freq, seed=args.seed
    )
    vocabs = train.vocab("src"), train.vocab("trg")
    valid = batches(valid_rows, vocab=vocabs, shuffle=False, keep_order=False)
    return train if args.steps is None else train.take(args.steps), valid


def run_epoch(
    model: nn.Module,
    loader: st.DataLoader,
    device: torch.device,
    optimizer: torch.optim.Optimizer | None = None,
) -> float:
    """The mean loss per target token over all ranks. Given an optimizer, it also trains."""
    model.train(optimizer is not None)
    totals = torch.zeros(2, device=device)  # loss, tokens
    for batch in loader:
        with torch.set_grad_enabled(optimizer is not None):
            scores = model(batch["src"], batch["trg"][:, :-1]).flatten(0, 1)
            targets = batch["trg"][:, 1:].flatten()
            # A filler must still go through backward, where the other ranks wait for this one.
            real = not batch.is_filler
            loss = nn.functional.cross_entropy(scores, targets, ignore_index=PAD) * real
        if optimizer:
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        tokens = (targets != PAD).sum() * real
        totals += torch.stack([loss.detach() * tokens, tokens])
    loss, tokens = training.summed(totals)
    return float(loss / tokens)


def text_of(ids: Tensor, vocab: st.Vocab) -> str:
    after_start = [*ids.tolist()[1:], EOS]
    return " ".join(vocab.lookup_tokens(after_start[: after_start.index(EOS)]))


def run(args: argparse.Namespace, device: torch.device) -> None:
    train_pipe, valid_pipe = make_pipes(args, device)
    train = st.DataLoader(train_pipe, args.workers, progress=True)
    valid = st.DataLoader(valid_pipe, args.workers)
    src_vocab, trg_vocab = train_pipe.vocab("src"), train_pipe.vocab("trg")
    training.say(f"{len(src_vocab):,} source and {len(trg_vocab):,} target tokens, on {device}")

    torch.manual_seed(args.seed)
    sizes = len(src_vocab), len(trg_vocab), args.width, args.layers, args.max_length
    model = Translator(*sizes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), args.learning_rate, fused=True)
    parts: dict[str, training.Stateful] = {"model": model, "optimizer": optimizer, "loader": train}
    if args.resume and training.load_checkpoint(args.checkpoint, **parts):
        training.say(f"resumed from {args.checkpoint}")

    shared = training.replicated(model)
    training.say(f"at the start: validation loss {run_epoch(model, valid, device):.3f}")
    for epoch in range(train.epoch, args.epochs):
        loss = run_epoch(shared, train, device, optimizer)
        if args.checkpoint:
            training.save_checkpoint(args.checkpoint, **parts)
        training.say(
            f"epoch {epoch + 1}: loss {loss:.3f}, padding {train.stats.padding_share:.1%},"
            f" validation loss {run_epoch(model, valid, device):.3f}"
        )
    for batch in st.DataLoader(valid_pipe.take(1)):
        src = batch["src"][-3:]
        for ids, translated in zip(src, model.translate(src), strict=True):
            training.say(f"{text_of(ids, src_vocab)}  ->  {text_of(translated, trg_vocab)}")
    if args.checkpoint and training.is_main():
        src_vocab.save(args.checkpoint.with_suffix(".src.json"))
        trg_vocab.save(args.checkpoint.with_suffix(".trg.json"))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument_group("data").add_argument
    add("src", help="a path, URL, glob or folder, with a sentence on each line")
    add("trg", help="the translations, line by line")
    add("--valid", nargs=2, metavar=("SRC", "TRG"), help="without it, a share is held out")
    add("--valid-share", type=float, default=0.1)
    words = ["basic_english", "whitespace", "characters"]
    add("--tokenizers", nargs=2, choices=words, default="basic_english", help="one for each side")
    add("--shared-vocab", action="store_true")
    add("--min-freq", type=int, default=2)
    add("--max-length", type=int, default=100, help="longer pairs are dropped")
    add = parser.add_argument_group("loading").add_argument
    add("--max-tokens", type=int, default=512, help="padded cells on each side of a batch")
    add("--workers", type=int, default=0)
    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, default=10)
    add("--steps", type=int, help="end each epoch after this many")
    add("--width", type=int, default=64, help="a multiple of 4")
    add("--layers", type=int, default=2)
    add("--learning-rate", type=float, default=0.002)
    add("--seed", type=int, default=0)
    return training.parse_with_checkpoints(parser, argv)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(argv)
    with training.job() as device:
        run(args, device)


if __name__ == "__main__":
    main()
