"""Whether a table's columns cost time in proportion to their number."""

import argparse
import time
from functools import partial

import streamtext as st

from .common import interleaved, made, report

ROWS, FEW, MANY = 5, 1_000, 10_000

JOBS = {
    "rows": lambda path, names: st.read_csv(path),
    "rows, by names in another case": lambda path, names: st.read_csv(
        path, columns=[name.upper() for name in names]
    ),
    "typed, shuffled batches": lambda path, names: (
        st.read_csv(path, types=dict.fromkeys(names, int)).shuffle().batch(32)
    ),
    "batches after select": lambda path, names: st.read_csv(path).select(*names[1:]).batch(32),
}


def seconds(job, width):
    names = [f"c{number}" for number in range(width)]
    lines = [names, *([str(row + n % 7) for n in range(width)] for row in range(ROWS))]
    text = "".join(",".join(line) + "\n" for line in lines)
    path = made(f"wide-{ROWS}x{width}.csv", lambda path: path.write_text(text))
    began = time.perf_counter()
    for _ in job(path, names):
        pass
    return {"seconds": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs of each width")
    runs = parser.parse_args().runs
    for title, job in JOBS.items():
        seconds(job, 10)  # loads the kernels
        times = interleaved({width: partial(seconds, job, width) for width in (FEW, MANY)}, runs)
        few, many = (times[width]["seconds"] for width in (FEW, MANY))
        report(f"{title}: seconds for {MANY:,} columns", many)
        report(f"{title}: times those for {FEW:,}", many / few, most=1.5 * MANY / FEW)


if __name__ == "__main__":
    main()
