"""Real training steps fed by the loader, against the same batches already on the device.

The third contender is torch's `DataLoader(pin_memory=True)`. It is given the same rows in memory,
tokenized and ordered already, so it only collates, pins and copies them. Nothing is downloaded:
tokenizers are trained on the corpus unless they are named.
"""

import argparse
import gc
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

import torch

import streamtext as st

from . import gpu_jobs
from .common import arguments, interleaved, plain_csv, report
from .gpu_jobs import Columns, Job

JOBS = {"EmbeddingBag": gpu_jobs.embedding_bag, "MiniLM": gpu_jobs.minilm, "135M": gpu_jobs.causal}


def moved(batches: Iterable[Columns], device: torch.device) -> Iterator[Columns]:
    for batch in batches:
        yield {
            name: value.to(device, non_blocking=True) if torch.is_tensor(value) else value
            for name, value in batch.items()
        }


def torch_loader(
    job: Job, batches: list[Columns], device: torch.device, workers: int
) -> Iterable[Columns]:
    """torch's loader over the rows of those batches, once it is seen to make them again."""
    rows = []
    sampler = []
    for batch in batches:
        more = job.rows(batch)
        torch.testing.assert_close(job.collate(more), dict(batch), rtol=0, atol=0)
        sampler.append(range(len(rows), len(rows) + len(more)))
        rows += more
    return torch.utils.data.DataLoader(
        rows,
        batch_sampler=sampler,
        collate_fn=job.collate,
        num_workers=workers,
        pin_memory=device.type == "cuda",
    )


def race(job: Job, device: torch.device, options: argparse.Namespace) -> dict[str, float]:
    """The seconds of a step with each feed."""
    steps = options.steps or job.steps
    pipe = job.pipe.repeat().take(options.warm_up + steps)
    optimizer = job.optimizer(job.model.to(device).train().parameters())

    def train(batches: Iterable[Columns]) -> float:
        for batch in batches:
            with torch.autocast("cuda", torch.bfloat16, job.bf16 and device.type == "cuda"):
                loss = job.loss(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        return time.perf_counter()

    def timed(feed: Callable[[], Iterable[Columns]]) -> dict[str, float]:
        batches = iter(feed())
        began = train(islice(batches, options.warm_up))
        ended = train(islice(batches, steps))
        list(batches)  # stopping threads and workers is no part of a step
        return {"step": (ended - began) / steps}

    batches = list(st.DataLoader(pipe))
    resident = list(moved(batches, device))
    theirs = torch_loader(job, batches, device, options.workers)
    feeds = {
        "resident": lambda: resident,
        "streamtext": lambda: st.DataLoader(pipe.to(device)),
        "torch": lambda: moved(theirs, device),
    }
    train(resident)  # or the first contender pays for each new shape
    gc.collect()
    gc.freeze()  # or the rows in memory are scanned in somebody's time
    took = interleaved({name: partial(timed, feed) for name, feed in feeds.items()}, options.runs)
    gc.unfreeze()
    return {name: figures["step"] for name, figures in took.items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--device", default="cuda", help='"cpu" only checks that the script runs')
    parser.add_argument("--steps", type=int, help="timed in each run; each model has a default")
    parser.add_argument("--warm-up", type=int, default=10, help="steps before those, at least 1")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--length", type=int, help="the most tokens in a row")
    parser.add_argument("--workers", type=int, default=2, help="of torch's loader")
    parser.add_argument("--wordpiece", help="MiniLM's tokenizer, such as BERT's tokenizer.json")
    parser.add_argument("--bpe", help="the 135M model's tokenizer, such as SmolLM2's")
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        print("There is no CUDA device, so the GPU benchmark was not run.")
        return

    print("On", torch.cuda.get_device_name(device) if device.type == "cuda" else device)
    tokenizers = {"MiniLM": options.wordpiece, "135M": options.bpe}
    sizes = {name: size for name in ("batch_size", "length") if (size := getattr(options, name))}
    for name in options.only:
        torch.manual_seed(0)
        job = JOBS[name](plain_csv(options.corpus), tokenizers.get(name), **sizes)
        took = race(job, device, options)
        added = {feed: 100 * (step / took["resident"] - 1) for feed, step in took.items()}
        lead = took["torch"] / took["streamtext"]
        report(f"{name}: ms for each step, with batches already there", 1000 * took["resident"])
        if name == "EmbeddingBag":
            report("  % that the loader adds", added["streamtext"])
        else:
            report("  % that the loader adds (the aim is 1)", added["streamtext"], most=2)
        report("  % that torch's loader adds", added["torch"])
        report("  speed against torch's loader", lead, least=1 if name == "EmbeddingBag" else None)


if __name__ == "__main__":
    main()
