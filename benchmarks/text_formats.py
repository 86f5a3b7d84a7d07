"""Tagged text, archives and many small files, each against a plain Python loop or against itself.

The archives and the small files are made for the run, and deleted after it.
"""

import argparse
import gzip
import io
import json
import random
import resource
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import streamtext as st

from .common import WORK, in_new_process, interleaved, report

_WORDS = [f"word{number}" for number in range(5000)]
_TAGS = ["O"] * 8 + ["B-LOC", "I-LOC"]


def _timed(rows: Callable[[], Iterable[Any]], expected: int) -> dict[str, float]:
    began = process_time()
    count = sum(1 for _ in rows())
    assert count == expected, (count, expected)
    return {"seconds": process_time() - began}


def _ratio(ours: Callable[[], Any], plain: Callable[[], Any], rows: int, runs: int) -> float:
    """Our CPU time, on all threads, as a multiple of the plain loop's."""
    next(iter(ours()))  # loads the kernels
    contenders = {"ours": partial(_timed, ours, rows), "plain": partial(_timed, plain, rows)}
    found = {name: each["seconds"] for name, each in interleaved(contenders, runs).items()}
    print(f"  {found['ours']:.2f} s, and the loop {found['plain']:.2f} s")
    return found["ours"] / found["plain"]


def conll(folder: Path, runs: int) -> None:
    rng, path = random.Random(0), folder / "tagged.conll"
    sentences = [
        "".join(f"{rng.choice(_WORDS)}\t{rng.choice(_TAGS)}\n" for _ in range(rng.randint(5, 30)))
        for _ in range(2000)
    ]
    path.write_text(("\n".join(sentences) + "\n") * 100)

    def plain() -> Iterator[dict[str, list[str]]]:
        tokens, tags = list[str](), list[str]()
        with path.open(encoding="utf-8") as file:
            for line in file:
                if line := line.rstrip():
                    token, tag = line.split("\t")
                    tokens.append(token)
                    tags.append(tag)
                elif tokens:
                    yield {"tokens": tokens, "tags": tags}
                    tokens, tags = [], []

    ours = partial(st.read_conll, path, names=["tokens", "tags"])
    report("read_conll: speed, to a loop's", 1 / _ratio(ours, plain, 200_000, runs), least=0.5)


def small_files(names: list[str], folder: Path, runs: int, count: int = 100_000) -> None:
    """Each file holds one line, which every reader takes for a record, and perhaps a header."""
    rng, paths = random.Random(0), []
    for number in range(count):
        paths.append(path := folder / "small" / f"class{number % 20}" / f"{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = " ".join(rng.choices(_WORDS, k=100))
        headed = f'label,text\n{number % 20},"{text}"'
        path.write_text(
            (headed if "csv with a header" in names else json.dumps({"text": text})) + "\n"
        )

    def plain() -> Iterator[str]:
        for path in paths:
            with open(path, encoding="utf-8") as file:
                yield file.read()

    as_csv = partial(st.read_csv, names=["text"], delimiter="\t")
    readers = {"documents": st.read_documents, "text": st.read_text, "jsonl": st.read_jsonl}
    for name in names:
        read: Any = (readers | {"csv": as_csv, "csv with a header": st.read_csv})[name]
        ratio = _ratio(partial(read, folder / "small"), plain, count, runs)
        report(f"read_{name}: time on {count:,} files, to a loop's", ratio, most=5)


def _write_archive(path: Path, size: int) -> None:
    """One gzip member of whole tar entries, over and over, and then the end marker."""
    rng, entries = random.Random(0), io.BytesIO()
    for number in range(100):
        text = rng.randbytes(32 << 10).hex().encode()  # gzip halves it
        entry = tarfile.TarInfo(f"class{number % 10}/{number}.txt")
        entry.size = len(text)
        entries.write(entry.tobuf() + text)
    member = gzip.compress(entries.getvalue(), 1)
    with path.open("wb") as file:
        file.writelines([member] * (size // len(member)))
        file.write(gzip.compress(bytes(1024)))


def peak(path: str) -> float:
    """In MiB, of a process that reads the archive in shuffled batches."""
    assert sum(1 for _ in st.read_documents(path).shuffle().batch(32))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def archives(folder: Path, runs: int) -> None:
    peaks = []
    for size in (500 * 10**6, 5000 * 10**6):
        _write_archive(path := folder / "documents.tar.gz", size)
        began = perf_counter()
        peaks.append(in_new_process("benchmarks.text_formats:peak", path))
        print(f"  {size / 10**6:,.0f} MB: {peaks[-1]:.0f} MiB, {perf_counter() - began:.0f} s")
    report(
        "read_documents: peak on a 5 GB .tar.gz, to that on 500 MB", peaks[1] / peaks[0], most=1.15
    )


def main() -> None:
    parts: dict[str, Callable[[Path, int], None]] = {
        "conll": conll,
        "documents": partial(small_files, ["documents"]),
        "small-files": partial(small_files, ["text", "jsonl", "csv"]),
        "small-tables": partial(small_files, ["csv with a header"]),
        "archives": archives,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            parts[name](Path(folder), arguments.runs)


if __name__ == "__main__":
    main()
