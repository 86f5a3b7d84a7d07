"""A training step fed by `pin_memory().to("cuda")`, against batches that are already there."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import torch

import streamtext as st

from . import corpora
from .common import arguments, interleaved, plain_csv, report

WARM_UP = 10  # steps


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--width", type=int, default=512, help="of the model")
    parser.add_argument("--device", default="cuda", help='"cpu" only checks that the script runs')
    options = parser.parse_args()
    device, width = torch.device(options.device), options.width
    if device.type == "cuda" and not torch.cuda.is_available():
        print("There is no CUDA device, so the GPU benchmark was not run.")
        return

    words = corpora.read(plain_csv(options.corpus)).tokenize("text").truncate("text", 256)
    vocab = words.build_vocab("text", max_tokens=30_000, specials=["<unk>", "<pad>"])
    ids = words.filter_by_length("text", 1).to_ids("text", vocab).shuffle()
    pipe = ids.bucket_by_length("text", max_tokens=16 * width).pad("text", multiple_of=8)
    pipe = pipe.repeat().take(WARM_UP + options.steps)
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(len(vocab), width), torch.nn.TransformerEncoder(layer, 4)
    )
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=1e-4)

    def train(batches: Iterable[st.Batch]) -> float:
        for batch in batches:
            loss = (model(batch["text"])[..., 0].mean(1) - batch["label"]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        return time.perf_counter()

    def timed(feed: Callable[[], Iterable[Any]]) -> dict[str, float]:
        batches = iter(feed())
        began = train(islice(batches, WARM_UP))
        return {"step": (train(batches) - began) / options.steps}

    resident = [batch.to(device) for batch in st.DataLoader(pipe)]
    feeds = {
        "resident": lambda: resident,
        "streamed": lambda: st.DataLoader(pipe.pin_memory().to(device)),
        "blocking": lambda: (batch.to(device) for batch in st.DataLoader(pipe)),
    }
    took = interleaved({name: partial(timed, feed) for name, feed in feeds.items()}, options.runs)
    resident_step, streamed, blocking = (took[name]["step"] for name in feeds)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    report(f"ms for each step on {name}, with batches already there", 1000 * resident_step)
    report("streamed against that", streamed / resident_step, most=1.02)
    report("a blocking copy against that", blocking / resident_step)


if __name__ == "__main__":
    main()
