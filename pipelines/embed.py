"""Embed a corpus with a sentence encoder, and search it. A job that is stopped goes on when rerun.

python pipelines/embed.py index data/topics.csv vectors
python pipelines/embed.py search "who won the match?" vectors
torchrun --nproc-per-node 4 pipelines/embed.py index 'docs/*.parquet' vectors
"""

import argparse
from collections.abc import Callable, Sequence

import torch
import training
from transformers import AutoModel

import streamtext as st

Embed = Callable[[st.Batch], dict[str, torch.Tensor]]


def embedder(name: str, device: torch.device) -> Embed:
    """A text's vector is the mean of its tokens', scaled to length 1."""
    model = AutoModel.from_pretrained(name).to(device)

    def embed(batch: st.Batch) -> dict[str, torch.Tensor]:
        states = model(**batch).last_hidden_state
        sums = (states * batch["attention_mask"][..., None]).sum(1)
        return {"vector": torch.nn.functional.normalize(sums)}

    return embed


def batches(
    source: str | st.DataPipe, args: argparse.Namespace, device: torch.device
) -> st.DataPipe:
    return st.classification_pipeline(
        source,
        args.model,
        text=args.text,
        label=None,
        keep=args.text,
        max_length=args.max_length,
        max_tokens=args.max_tokens,
        device=device,
    )


def index(args: argparse.Namespace, embed: Embed, device: torch.device) -> None:
    rows = batches(args.source, args, device).predict(embed, args.folder)
    training.say(f"{rows:,} vectors are in {args.folder}")


def search(args: argparse.Namespace, embed: Embed, device: torch.device) -> None:
    """One pass over the folder, which holds only the best rows so far."""
    question = batches(st.from_iterable([{args.text: args.source}]), args, device).predict(embed)
    wanted = torch.tensor(question["vector"][0].as_py())
    best: list[tuple[float, str]] = []
    for batch in st.read_parquet(args.folder).batch(4096):
        scores, rows = (batch["vector"] @ wanted).topk(min(args.top, len(batch["vector"])))
        best += zip(scores.tolist(), (batch[args.text][row] for row in rows), strict=True)
        best = sorted(best, reverse=True)[: args.top]
    for score, text in best:
        print(f"{score:.3f}  {text[:200]!r}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=["index", "search"])
    add("source", help="a path, URL, glob or folder to index; or the text to search for")
    add("folder", help="of the vectors: a path or a URL")
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    add("--text", default="text", help="the text column")
    add("--max-length", type=int, default=256)
    add("--max-tokens", type=int, default=8192, help="in a batch")
    add("--top", type=int, default=5, help="how many rows a search shows")
    args = parser.parse_args(argv)
    with training.job() as device:
        command = index if args.command == "index" else search
        command(args, embedder(args.model, device), device)


if __name__ == "__main__":
    main()
