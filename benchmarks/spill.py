"""What a spill costs: the wait for the first batch, the room on disk, and each epoch's time."""

import tempfile
import time
from functools import partial
from pathlib import Path

import streamtext as st

from .common import arguments, interleaved, plain_csv
from .corpora import in_format


def two_epochs(read, path, spill):
    with tempfile.TemporaryDirectory() as folder:
        loader = st.DataLoader(read(path).shuffle(spill=spill and folder).batch(1024))
        began = time.perf_counter()
        batches = iter(loader)
        next(batches)
        figures = {"s to the first batch": time.perf_counter() - began}
        sum(1 for _ in batches)
        figures["s for epoch 1"] = time.perf_counter() - began
        began = time.perf_counter()
        sum(1 for _ in loader)
        figures["s for epoch 2"] = time.perf_counter() - began
        room = sum(each.stat().st_size for each in Path(folder).glob("*/*/*"))
        return figures | {"MB on disk": room / 1e6}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--megabytes", type=int, default=250, help="of text in the file")
    parser.set_defaults(runs=1)
    args = parser.parse_args()
    size = plain_csv(args.corpus).stat().st_size
    copies = -(-args.megabytes * 10**6 // size)
    for suffix, read in [("jsonl.gz", st.read_jsonl), ("parquet", st.read_parquet)]:
        path = in_format(args.corpus, suffix, copies)
        print(
            f"{suffix}: {path.stat().st_size / 1e6:,.0f} MB, of {size * copies / 1e6:,.0f} as CSV"
        )
        next(iter(read(path).batch(1)))  # loads the kernels
        contenders = {spill: partial(two_epochs, read, path, spill) for spill in (False, True)}
        for spill, figures in interleaved(contenders, args.runs).items():
            print(f"  spill={spill}:", ", ".join(f"{v:.2f} {k}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
