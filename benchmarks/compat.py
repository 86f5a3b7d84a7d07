"""One torchtext translation program, run on torchtext 0.6.0 and on streamtext.compat."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import pyarrow as pa

from .common import in_new_process, interleaved, made, peer

TARGET_SPEEDUP, TARGET_PADDING = 2, 0.06

IMPORTS = "from {} import data, datasets"

PROGRAM = """
SRC = data.Field(lower=True, init_token="<eos>", eos_token="<eos>")
TRG = data.Field(lower=True, init_token="<eos>", eos_token="<eos>")
train = datasets.TranslationDataset(path=path, exts=exts, fields=(SRC, TRG))
SRC.build_vocab(train)
TRG.build_vocab(train)
batches = data.BucketIterator(train, batch_size=batch_size, device=-1)
batches.repeat = False
seen = []
for epoch in range(3):
    for batch in batches:
        seen.append([side.data.t().contiguous().view(-1) for side in (batch.src, batch.trg)])
"""


def run(package: str, path: str, exts: list[str], batch_size: int) -> dict[str, float]:
    import torch  # before the clock starts, as both contenders need it

    names = {"path": path, "exts": exts, "batch_size": batch_size}
    start = time.perf_counter()
    exec(IMPORTS.format(package), names)
    imported, cpu = time.perf_counter(), time.process_time()
    exec(PROGRAM, names)
    figures = {"seconds": time.perf_counter() - imported, "cpu": time.process_time() - cpu}
    for side, tensors in zip(("SRC", "TRG"), zip(*names["seen"], strict=True), strict=True):
        padding = torch.cat(tensors) == names[side].vocab.stoi["<pad>"]
        figures[side] = padding.float().mean().item()
        figures[f"{side} tokens"] = int((~padding).sum())
    return figures | {"import": imported - start}


def plain_copies(files: list[Path], lines: int | None) -> tuple[Path, list[str]]:
    """The two files decompressed, as torchtext needs them: their shared stem, and the endings."""

    def write(source: Path, path: Path) -> None:
        text = pa.input_stream(str(source)).read()
        path.write_bytes(b"".join(text.splitlines(keepends=True)[:lines]))

    stem, endings = f"pairs-{files[0].stat().st_size}-{lines or 'all'}", [".src", ".trg"]
    copies = [made(stem + e, partial(write, file)) for file, e in zip(files, endings, strict=True)]
    return copies[0].with_suffix(""), endings


def main() -> None:
    shared = os.environ.get("STREAMTEXT_TEST_DATA")
    multi30k = shared and [Path(shared, f"data/multi30k/train.{side}.gz") for side in ("de", "en")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs=2, type=Path, default=multi30k, required=not multi30k)
    parser.add_argument("--lines", type=int, help="use only the first so many pairs")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 128])
    parser.add_argument("--runs", type=int, default=5, help="runs of each contender")
    args = parser.parse_args()

    corpus = plain_copies(args.files, args.lines)
    paths = [peer("torchtext", "--no-deps", "torchtext==0.6.0")]
    contend = partial(in_new_process, "benchmarks.compat:run", cores=1, paths=paths)
    for size in args.batch_sizes:
        packages = ("torchtext", "streamtext.compat")
        results = interleaved({p: partial(contend, p, *corpus, size) for p in packages}, args.runs)
        theirs, ours = results.values()
        if any(theirs[count] != ours[count] for count in ("SRC tokens", "TRG tokens")):
            raise SystemExit(f"the two delivered different numbers of tokens: {results}")
        print(f"Batch size {size}, from files to the end of the third epoch, on one core")
        for package, each in results.items():
            print(
                f"  {package:18}{each['seconds']:6.2f} s ({each['cpu']:.2f} CPU s), padding"
                f" {each['SRC']:.1%} and {each['TRG']:.1%}; importing took {each['import']:.2f} s"
            )
        print(
            f"  {theirs['seconds'] / ours['seconds']:.1f} times as fast"
            f" ({theirs['cpu'] / ours['cpu']:.1f} by CPU time); target {TARGET_SPEEDUP}."
            f" Padding {max(ours['SRC'], ours['TRG']):.1%}; target under {TARGET_PADDING:.0%}"
        )


if __name__ == "__main__":
    main()
