"""JSON: flat lines against another revision, nested rows against plain loops, and peak memory."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import streamtext as st

from . import corpora
from .common import ROOT, arguments, in_new_process, interleaved, made, plain_csv, report
from .revisions import checkout


def chats(corpus: Path) -> Iterator[dict[str, Any]]:
    """The corpus as chats of four texts each. Every other one has a tool call."""
    texts = iter(corpora.table_of(plain_csv(corpus))["text"].to_pylist())
    for number, turns in enumerate(iter(lambda: list(islice(texts, 4)), [])):
        messages: list[dict[str, Any]] = [
            {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)
        ]
        if number % 2:
            call = {"name": "look_up", "arguments": {f"key{number % 7}": number, "share": 0.5}}
            messages[-1]["tool_calls"] = [{"function": call}]
        yield {"id": number, "messages": messages}


def chat_file(corpus: Path, suffix: str, size: int) -> Path:
    """Of about `size` bytes, repeating the chats if need be."""

    def write(path: Path) -> None:
        start, between, end = (b"[", b",\n", b"]") if suffix == "json" else (b"", b"\n", b"\n")
        items = [json.dumps(chat).encode() for chat in chats(corpus)]
        with path.open("wb") as file:
            file.write(start + items[0])
            while file.tell() < size:
                for at in range(0, len(items), 1000):
                    if file.tell() < size:
                        file.write(between + between.join(items[at : at + 1000]))
            file.write(end)

    return made(f"chats-{corpus.stat().st_size}-{size}.{suffix}", write)


def _rows(how: str, path: str) -> Iterable[Any]:
    if how == "loop":
        with open(path, encoding="utf-8") as file:
            yield from json.load(file) if path.endswith(".json") else map(json.loads, file)
    else:
        pipe = st.read_json(path) if path.endswith(".json") else st.read_jsonl(path)
        yield from pipe.batch(256) if how == "batches" else pipe


def measure(how: str, path: str, small: str) -> dict[str, float]:
    sum(1 for _ in _rows(how, small))  # loads the kernels
    began = time.process_time()  # on one core this is the time taken, less other programs' share
    steps = sum(1 for _ in _rows(how, path))
    seconds = time.process_time() - began
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return {"seconds": seconds, "steps": steps, "peak": peak}


def compare(title: str, figure: str, runs: int, ours: Any, theirs: Any, **target: float) -> None:
    a, b = interleaved({"ours": ours, "theirs": theirs}, runs).values()
    assert figure == "peak" or a["steps"] == b["steps"]
    report(
        f"{title}, {figure}: {a[figure]:.3f} against {b[figure]:.3f}",
        a[figure] / b[figure],
        **target,
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--against", default="17d9aa5", help="a commit, branch or tag")
    parser.add_argument("--only", nargs="+", default=["flat", "nested", "memory"])
    options = parser.parse_args()
    corpus, runs = options.corpus, options.runs

    def job(how: str, path: Path, small: Path, home: Path = ROOT, cores: int = 1) -> Any:
        function = "benchmarks.json_formats:measure"
        return partial(in_new_process, function, how, path, small, cores=cores, paths=[home])

    if "flat" in options.only:
        sample = corpora.head(corpus, 1 << 18)
        files = [corpora.in_format(each, "jsonl") for each in (corpus, sample)]
        for how in ("rows", "batches"):
            jobs = [job(how, *files, home) for home in (ROOT, checkout(options.against))]
            compare(f"flat JSON Lines, {how}", "seconds", runs, *jobs, most=1.05)
    if "nested" in options.only:
        for title, suffix in [("nested chats", "jsonl"), ("read_json", "json")]:
            files = [chat_file(corpus, suffix, size) for size in (10**8, 10**5)]
            compare(title, "seconds", runs, job("rows", *files), job("loop", *files), most=2)
    if "memory" in options.only:
        small, *files = (chat_file(corpus, "json", size) for size in (10**5, 5 * 10**9, 5 * 10**8))
        jobs = [job("rows", path, small, cores=2) for path in files]
        compare("5 GB array and 500 MB", "peak", 1, *jobs, most=1.15)
