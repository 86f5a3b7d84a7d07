"""The memory and time of `deduplicate`, on the corpus and on ten copies that differ."""

import threading
import time
from functools import partial

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import streamtext as st

from .common import arguments, in_new_process, made, report

LIMIT = 256 << 20  # the least that is allowed
COPIES = 10
QUERY = """
    SELECT count(DISTINCT md5_number(text)) FROM read_csv(
        ?, columns = {'label': 'VARCHAR', 'text': 'VARCHAR'}, auto_detect = false, header = true,
        quote = '"', escape = '"', parallel = false
    )
"""


def write_copies(corpus, copies, path):
    """Each copy's texts end with its number, so no two copies share one."""
    table = pyarrow.csv.read_csv(
        corpus,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"text": pa.string()}),
    )
    with pyarrow.csv.CSVWriter(path, table.schema) as writer:
        for copy in range(copies):
            texts = pc.binary_join_element_wise(table["text"], str(copy), " ")
            writer.write(table.set_column(table.column_names.index("text"), "text", texts))


def measure(path):
    """Memory is the peak beyond what the process held once its libraries were loaded."""
    list(st.read_csv("data/topics.csv").deduplicate("text", progress=False))
    process = psutil.Process()
    sizes = [process.memory_info().rss]
    done = threading.Event()

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    pipe = st.read_csv(path).deduplicate("text", memory_limit=LIMIT, progress=False)
    seconds = time.perf_counter() - began
    done.set()
    rows = sum(pipe.count("label", progress=False).values())
    return {"rows": rows, "seconds": seconds, "memory": max(sizes) - sizes[0]}


def measure_duckdb(path):
    """DuckDB by itself, on the texts, with no limit: under ours it runs out of memory."""
    import duckdb

    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=settings | {"threads": 1}) as connection:
        began = time.perf_counter()
        [(rows,)] = connection.execute(QUERY, [path]).fetchall()
    return {"rows": rows, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    corpus = arguments(__doc__).parse_args().corpus
    for copies in (1, COPIES):
        name = f"distinct-{corpus.stat().st_size}-x{copies}.csv"
        path = made(name, partial(write_copies, corpus, copies))
        ours = in_new_process("benchmarks.deduplicate:measure", path, cores=1)
        theirs = in_new_process("benchmarks.deduplicate:measure_duckdb", path, cores=1)
        assert ours["rows"] == theirs["rows"]
        print(f"{path.stat().st_size / 1e6:,.0f} MB, of which {ours['rows']:,} rows are left")
        memory = f"  memory: {ours['memory'] >> 20} MiB, of a limit of {LIMIT >> 20}"
        report(memory, ours["memory"] / LIMIT, most=1)
        speed = f"  speed on one core: {ours['seconds']:.1f} s, against DuckDB counting alone"
        report(speed, theirs["seconds"] / ours["seconds"])
