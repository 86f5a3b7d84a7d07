"""`predict`: embedding beside sentence-transformers, its own cost, and its memory.

Both embed with MiniLM in float32, from a CSV file to vectors in the file's order, and must agree.
They share one model, on a GPU if there is one, and then on the whole corpus; on the CPU they take
an even sample. Each gets the best of a few batch sizes, tried beforehand on fewer rows.

The cost of `predict` itself is measured with a model that does nothing, beside a loop over the same
pipe. Its memory is the peak of a new process that writes a vector for each row, and so needs disk:
768 bytes for each row of ten times the corpus.
"""

import resource
import tempfile
import time
from functools import partial

import numpy as np
import pyarrow.csv

from .common import WORK, arguments, in_new_process, interleaved, made, plain_csv, report

MODEL, LENGTH, WIDTH = "sentence-transformers/all-MiniLM-L6-v2", 256, 384
CELLS = {"cpu": [512, 2048], "cuda": [16_384, 65_536]}  # in one of our batches
ROWS = {"cpu": [8, 32], "cuda": [128, 512]}  # in one of theirs
LEAST = {"cpu": 1, "cuda": 1.5}
PARTS = ("model", "cost", "memory")


def pipe_of(path, max_tokens):
    import streamtext as st

    ids = st.read_csv(path).tokenize("text", MODEL, max_length=LENGTH, parse_special_tokens=True)
    return ids.bucket_by_length("text", max_tokens=max_tokens).model_inputs("text")


def table_of(path):
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return pyarrow.csv.read_csv(path, parse_options=options)


def sample_of(path, rows):
    def write(sample):
        table = table_of(path)
        pyarrow.csv.write_csv(table.take(np.linspace(0, len(table) - 1, rows, dtype=int)), sample)

    return made(f"{path.stem}-sample-{rows}.csv", write)


def ours(model, path, max_tokens):
    def embed(batch):
        return {"vector": model(dict(batch))["sentence_embedding"]}

    table = pipe_of(path, max_tokens).to(model.device).predict(embed, progress=False)
    return table["vector"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)


def theirs(model, path, batch_size):
    return model.encode(table_of(path)["text"].to_pylist(), batch_size=batch_size)


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return {"seconds": time.perf_counter() - began}


def beside_encode(corpus, args):
    import torch
    from sentence_transformers import SentenceTransformer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = SentenceTransformer(MODEL, device=device).eval()
    path = corpus if device == "cuda" else sample_of(corpus, args.rows)
    trial = sample_of(corpus, 20_000 if device == "cuda" else args.rows // 4)
    vectors = {}

    def contender(embed, sizes):
        embed(model, trial, sizes[0])  # to warm up
        size = min(sizes, key=lambda each: timed(embed, model, trial, each)["seconds"])
        print(f"{embed.__name__}: {size:,} {'tokens' if embed is ours else 'rows'} in a batch")
        return partial(timed, lambda: vectors.update({embed: embed(model, path, size)}))

    both = {"ours": contender(ours, CELLS[device]), "theirs": contender(theirs, ROWS[device])}
    our, their = (each["seconds"] for each in interleaved(both, args.runs).values())
    difference = np.abs(vectors[ours] - vectors[theirs]).max()
    assert difference < 1e-4, f"the vectors differ by {difference}"
    print(
        f"{len(vectors[ours]):,} rows on {device}: {our:.2f} s against {their:.2f}. The vectors"
        f" differ by at most {difference:.1e}."
    )
    report("predict, times SentenceTransformer.encode", their / our, LEAST[device])


def first_id(batch):
    return {"id": batch["input_ids"][:, 0]}


def noise():
    """A model that does nothing but give a vector in half precision for each row."""
    import torch

    vectors = torch.randn(1 << 15, WIDTH, generator=torch.Generator().manual_seed(0)).half()
    return lambda batch: {"vector": vectors[: len(batch["input_ids"])]}


def written(pipe, fn):
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        return timed(partial(pipe.predict, fn, folder, progress=False))


def beside_the_loader(corpus, args):
    import streamtext as st

    for max_tokens in (1024, 65_536):
        pipe = pipe_of(corpus, max_tokens)
        contenders = {
            "loader": partial(timed, lambda pipe: sum(1 for _ in st.DataLoader(pipe)), pipe),
            "number": partial(written, pipe, first_id),
            "vector": partial(written, pipe, noise()),
        }
        contenders["loader"]()  # the tokenizer learns its pieces
        loader, number, vector = (e["seconds"] for e in interleaved(contenders, args.runs).values())
        print(f"{max_tokens:,} tokens in a batch: the loader alone takes {loader:.2f} s")
        report("  predict to a folder, a number for each row, times that", loader / number, 0.5)
        report(f"  the same with {WIDTH} floats for each row", loader / vector)


def peak(path):
    written(pipe_of(path, 65_536), noise())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory(args):
    small, large = (
        in_new_process("benchmarks.embedding:peak", plain_csv(args.corpus, copies))
        for copies in (1, 10)
    )
    print(f"peak memory: {small:,.0f} MiB, and {large:,.0f} at ten times the corpus")
    report("memory at ten times the corpus, times that at one", large / small, most=1.15)


def main():
    parser = arguments(__doc__)
    parser.set_defaults(runs=3)
    parser.add_argument("--rows", type=int, default=300, help="of the sample, on the CPU")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    corpus = plain_csv(args.corpus)
    if "memory" in args.only:  # first, as a new process inherits this one's peak
        memory(args)
    if "cost" in args.only:
        beside_the_loader(corpus, args)
    if "model" in args.only:
        beside_encode(corpus, args)


if __name__ == "__main__":
    main()
