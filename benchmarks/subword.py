"""CSV to shuffled, bucketed, padded batches of subword ids on one core, beside the bare engines.

Each run is a new process, so the first epoch meets every word for the first time. Imports, loading
the tokenizer and a pass over a few digits are set-up, and are timed apart for every contender
alike. A bare engine is only asked for the ids of texts that are in memory already.
"""

import os
import random
import string
from functools import partial

import pyarrow as pa
import pyarrow.csv

from .common import arguments, in_new_process, interleaved, made, peer, plain_csv, report

# The least that a first epoch must be, in times the speed of bare 0.23 and of bare 1.x.
TOKENIZERS = {
    "BERT": ("google-bert/bert-base-uncased", 8, 1),
    "T5": ("google-t5/t5-small", 8, 1),
    "XLM-R": ("FacebookAI/xlm-roberta-base", 8, 1),
    "GPT-2": ("openai-community/gpt2", 8, None),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 2, None),
}
OURS, OLD, NEW, DATASETS = "streamtext", "bare 0.23", "bare 1.x", "datasets with 0.23"
UNREPEATED = 1_500_000  # bytes in each corpus whose pieces seldom repeat


def read_texts(path):
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return pyarrow.csv.read_csv(path, parse_options=options)["text"].to_pylist()


def csv_of(name, texts):
    def write(path):
        rows = texts()
        pyarrow.csv.write_csv(pa.table({"label": [0] * len(rows), "text": rows}), path)

    return made(f"{name}.csv", write)


def drawn(alphabet, word):
    """Rows of eight random words."""
    rng, size = random.Random(0), 8 * (word * len(alphabet[0].encode()) + 1)
    return [
        " ".join("".join(rng.choices(alphabet, k=word)) for _ in range(8))
        for _ in range(UNREPEATED // size)
    ]


def is_chinese(text):
    return sum("\u4e00" <= each <= "\u9fff" for each in text) > len(text) / 3


def run(contender, tokenizer, corpus, paths=()):
    digits = csv_of("digits", lambda: ["1 2 3 4 5 6 7 8"] * 2000)
    job = "benchmarks.subword_contenders:measure", contender, tokenizer, digits, corpus
    return in_new_process(*job, cores=1, paths=paths)


def main():
    parser = arguments(__doc__)
    parser.set_defaults(runs=3)
    parser.add_argument("--only", nargs="+", choices=TOKENIZERS, default=list(TOKENIZERS))
    parser.add_argument("--jobs", nargs="+", choices=["corpus", "unrepeated"])
    parser.add_argument(
        "--every", type=int, default=10, help="time tokenizers 0.23 on every nth row; 1 for all"
    )
    args = parser.parse_args()
    from huggingface_hub import hf_hub_download

    files = {name: hf_hub_download(TOKENIZERS[name][0], "tokenizer.json") for name in args.only}
    os.environ |= {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    corpus = plain_csv(args.corpus)
    for job in args.jobs or ["corpus", "unrepeated"]:
        {"corpus": on_the_corpus, "unrepeated": on_unrepeated_text}[job](files, corpus, args)


def on_the_corpus(files, corpus, args):
    newer = [peer("tokenizers-1", "--no-deps", "tokenizers==1.0.0")]
    share = csv_of(f"{corpus.stem}-every-{args.every}", lambda: read_texts(corpus)[:: args.every])
    if args.every > 1:
        print(
            f"{OLD} and {DATASETS} are timed on 1 row in {args.every}, and compared by MB/s."
            " They gain nothing worth counting as a run goes on."
        )
    for name, file in files.items():
        contenders = {
            OURS: partial(run, "streamtext", file, corpus),
            NEW: partial(run, "bare", file, corpus, newer),
            OLD: partial(run, "bare", file, share),
            DATASETS: partial(run, "datasets", file, share),
        }
        results = interleaved(contenders, args.runs)
        if results[OURS]["ids"] != results[NEW]["ids"]:
            # A bare Unigram engine takes "<s>" in a text for that token, and a pipe never does.
            assert results[OURS]["ids"] == run("reference", file, corpus, newer)["ids"], results
        assert results[OLD]["ids"] == results[DATASETS]["ids"], results
        speeds = {each: found["megabytes"] / found["cpu"] for each, found in results.items()}
        print(f"\n{name:24}{'MB':>8}{'CPU s':>8}{'MB/s':>8}{'set-up, s':>11}")
        for each, found in results.items():
            figures = f"{found['megabytes']:8.1f}{found['cpu']:8.2f}{speeds[each]:8.1f}"
            print(f"  {each:22}{figures}{found['setup']:11.1f}")
        for each, least in zip((OLD, NEW, DATASETS), (*TOKENIZERS[name][1:], None), strict=True):
            report(f"  first epoch, times {each}", speeds[OURS] / speeds[each], least)
        again = results[OURS]["megabytes"] / results[OURS]["again"]
        report(f"  second epoch ({again:.0f} MB/s), times {OLD}", again / speeds[OLD], 20)


def on_unrepeated_text(files, corpus, args):
    marked = [chr(code) for code in range(0x0E01, 0x0E3A)]  # no kernel takes the marks among these
    corpora = {
        "the corpus's Chinese rows": csv_of(
            f"{corpus.stem}-chinese", lambda: list(filter(is_chinese, read_texts(corpus)))
        ),
        "random strings": csv_of("random", lambda: drawn(string.ascii_letters + string.digits, 12)),
        "random Thai": csv_of("random-thai", lambda: drawn(marked, 12)),
    }
    print('\nWhere pieces seldom repeat, times the same pipe with engine="reference"')
    for name, file in files.items():
        for title, path in corpora.items():
            if read_texts(path):
                both = {each: partial(run, each, file, path) for each in ("once", "reference")}
                ours, theirs = interleaved(both, args.runs).values()
                assert ours["ids"] == theirs["ids"], (ours, theirs)
                report(f"  {name}, {title}", theirs["cpu"] / ours["cpu"], 0.85)


if __name__ == "__main__":
    main()
