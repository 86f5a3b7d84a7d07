"""What the benchmarks share. Run each from the project's root, as `python -m benchmarks.NAME`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

ROOT = Path(__file__).parent.parent
WORK = Path(os.environ.get("STREAMTEXT_BENCH_DIR", Path(tempfile.gettempdir(), "streamtext-bench")))


def arguments(description: str | None) -> argparse.ArgumentParser:
    shared = os.environ.get("STREAMTEXT_TEST_DATA")
    default = shared and Path(shared, "data", "mixed.csv.zst")
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--corpus",
        type=Path,
        default=default,
        required=not default,
        help="a CSV file with the header label,text and whole-number labels; may be compressed",
    )
    parser.add_argument("--runs", type=int, default=5, help="runs of each contender")
    return parser


def made(name: str, write: Callable[[Path], Any]) -> Path:
    """A file in the work folder, written on first use."""
    path = WORK / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        write(partial)
        partial.rename(path)
    return path


def plain_csv(corpus: Path, copies: int = 1) -> Path:
    """The corpus decompressed, with its rows repeated `copies` times."""

    def write(path: Path) -> None:
        header, _, body = pa.input_stream(str(corpus)).read().partition(b"\n")
        with path.open("wb") as file:
            file.write(header + b"\n")
            file.writelines([body if body.endswith(b"\n") else body + b"\n"] * copies)

    return made(f"{corpus.name.partition('.')[0]}-{corpus.stat().st_size}-x{copies}.csv", write)


def peer(name: str, *pip_arguments: str) -> Path:
    """Install a peer in a folder of its own, apart from the project's dependencies."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", *pip_arguments, "--target"]
    return made(f"peers/{name}", lambda path: subprocess.run([*command, path], check=True))


def in_new_process(
    function: str, *args: Any, cores: int | None = None, paths: Sequence[Path] = ()
) -> Any:
    """Call "module:function" on JSON values in a new interpreter, with peers' `paths` first."""
    module, name = function.split(":")
    pin = f"os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])"
    code = (
        f"import json, os, sys; del sys.path[0]; {pin}; from {module} import {name} as f;"
        " print(); print(json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT]))}
    command = [sys.executable, "-c", code, json.dumps(args, default=str)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def interleaved(
    contenders: Mapping[str, Callable[[], Mapping[str, Any]]], runs: int
) -> dict[str, dict[str, Any]]:
    """Run the contenders in turn, `runs` times over, and give the median of each figure."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(runs)]
    return {
        name: {
            figure: statistics.median_low(each[name][figure] for each in rounds)
            for figure in rounds[0][name]
        }
        for name in contenders
    }


def report(title: str, value: float, least: float | None = None, most: float | None = None) -> None:
    """Print a figure beside its target, if it has one."""
    line = f"{title:64}{value:9.2f}"
    if least is not None:
        line += f"   target {least:g} or more" + ": MISSED" * (value < least)
    if most is not None:
        line += f"   target {most:g} or less" + ": MISSED" * (value > most)
    print(line, flush=True)
