"""Time and peak memory of the word, subword, packing and chat jobs, against another revision."""

import re
import subprocess
from functools import cache, partial
from pathlib import Path
from typing import Any

import streamtext as st

from . import chats, corpora, speed
from .common import ROOT, arguments, in_new_process, interleaved, made, plain_csv, report


def checkout(revision: str) -> Path:
    """A folder with that revision's package, and nothing else."""
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()

    def write(folder: Path) -> None:
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", commit, "streamtext"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    return made(f"revisions/{commit}", write)


@cache
def loaded(path: str) -> Any:
    """One for the sample and the corpus, so that the peak holds only one."""
    import gigatoken

    return gigatoken.Tokenizer(path)


def packed(tokenizer: str, path: str) -> st.DataPipe:
    ids = corpora.read(path).tokenize("text", loaded(tokenizer))
    return ids.add_tokens("text", eos=50256).pack("text", 1024).batch(8)


def classified(tokenizer: str, path: str) -> st.DataPipe:
    return st.classification_pipeline(path, tokenizer=tokenizer, max_length=512)


def chatted(model: str, path: str) -> st.DataPipe:
    from transformers import AutoTokenizer

    options = {"max_length": chats.LENGTH, "batch_size": chats.BATCH, "pack": True}
    return st.chat_pipeline(path, AutoTokenizer.from_pretrained(model), **options)


PIPES = {"packed GPT-2": packed, "subword BERT": classified, "chats": chatted}


def measure(job: str, home: str, tokenizer: str, *files: str) -> dict[str, Any]:
    assert Path(st.__file__).is_relative_to(home)
    if job in PIPES:
        # Made before the clock starts, as that loads the tokenizer.
        loaders = {path: st.DataLoader(PIPES[job](tokenizer, path)) for path in files}
        figures = speed.timed(lambda path: sum(1 for _ in loaders[path]), *files)
    else:
        figures = speed.epoch("streamtext", tokenizer, *files)
    # getrusage would give the parent's peak, if that is higher.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return figures | {"peak": int(peak) / 1024}


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download

    parser = arguments(__doc__)
    parser.add_argument("--against", default="HEAD", help="a commit, branch or tag")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="jobs whose name holds one of these"
    )
    parser.add_argument("--chats", type=int, default=10_000, help="how many")
    options = parser.parse_args()
    corpus = options.corpus
    sample = corpora.head(corpus, speed.SAMPLE)
    vocabulary = corpora.vocabulary(plain_csv(corpus))

    def both(suffix: str, copies: int = 1) -> list[Path]:
        return [corpora.in_format(corpus, suffix, copies), corpora.in_format(sample, suffix)]

    jobs = {
        "main job": [vocabulary, *both("csv")],
        "main job, corpus as given": [vocabulary, corpus, sample],
        "main job, ten copies": [vocabulary, *both("csv", 10)],
        "main job, ten copies on two cores": [vocabulary, *both("csv", 10)],
        "main job, JSON Lines": [vocabulary, *both("jsonl")],
        "packed GPT-2": [
            hf_hub_download("openai-community/gpt2", "tokenizer.json"),
            *both("parquet"),
        ],
        "subword BERT": [
            hf_hub_download("google-bert/bert-base-uncased", "tokenizer.json"),
            *both("csv"),
        ],
        "chats": [chats.MODEL, *chats.chat_files(corpus, options.chats)],
    }
    homes = {"now": ROOT, "then": checkout(options.against)}
    for job in (job for job in jobs if any(word in job for word in options.only)):
        run = partial(
            in_new_process, "benchmarks.revisions:measure", job, cores=1 + ("two cores" in job)
        )
        runs = {name: partial(run, home, *jobs[job], paths=[home]) for name, home in homes.items()}
        now, then = interleaved(runs, options.runs).values()
        for figure in ("seconds", "peak"):
            title = f"{job}, {figure}: {now[figure]:.3f} against {then[figure]:.3f}"
            report(title, now[figure] / then[figure])
