"""CSV to shuffled, bucketed, padded batches of subword ids on one core, beside the bare engines.

Each tokenizer is loaded afresh, so the first epoch meets every word for the first time. Loading it
and a pass over a few digits are set-up, and are timed apart for every contender alike. A bare
engine is only asked for the ids of texts that are in memory already. The ids of streamtext are
checked against those of tokenizers 0.23, on the rows that it is timed on.
"""

import os
import random
import statistics
import string

import pyarrow as pa
import pyarrow.csv

from .common import arguments, in_new_process, made, peer, plain_csv, report
from .subword_styles import ON_HUB, STYLES, file_of

# The least that a first epoch must be, in times the speed of bare 0.23. These run by default.
TARGETS = dict.fromkeys(["BERT", "T5", "XLM-R", "GPT-2", "ModernBERT", "flan-t5"], 8)
TARGETS |= {"Llama 2": 6, "Mistral": 4, "Gemma": 4, "DeBERTa-v3": 4, "ALBERT": 4, "CLIP": 4}
TARGETS |= {"Falcon": 4, "BLOOM": 4, "NLLB": 4}
OURS, AGAIN, OLD, NEW = "streamtext", "second epoch", "bare 0.23", "bare 1.x"
GIGATOKEN, DATASETS = "gigatoken", "datasets"
UNREPEATED = 400_000  # bytes in each corpus whose pieces seldom repeat
TRAINED_ON = 10  # a style is trained on every nth row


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


def run(jobs, paths=()):
    """Each job is a contender, a tokenizer and a file. They share a process, and go in turn."""
    digits = csv_of("digits", lambda: ["1 2 3 4 5 6 7 8"] * 2000)
    job = "benchmarks.subword_contenders:measure_all", list(jobs.values()), digits
    return dict(zip(jobs, in_new_process(*job, cores=1, paths=paths), strict=True))


def speed_in(rounds, key, seconds="cpu"):
    """The median MB/s, or None if the contender refuses the tokenizer."""
    found = [each[key] for each in rounds]
    return statistics.median(e["megabytes"] / e[seconds] for e in found) if all(found) else None


def main():
    parser = arguments(__doc__)
    parser.set_defaults(runs=1)
    parser.add_argument("--only", nargs="+", choices=[*ON_HUB, *STYLES], default=list(TARGETS))
    parser.add_argument("--jobs", nargs="+", choices=["corpus", "unrepeated"], default=["corpus"])
    parser.add_argument(
        "--peers", nargs="*", choices=[NEW, GIGATOKEN, DATASETS], default=[NEW, GIGATOKEN]
    )
    parser.add_argument(
        "--every", type=int, default=40, help="time tokenizers 0.23 on every nth row; 1 for all"
    )
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    corpus = plain_csv(args.corpus)
    sample = read_texts(corpus)[::TRAINED_ON]
    files = {name: file_of(name, sample) for name in args.only}
    os.environ["HF_HUB_OFFLINE"] = "1"
    for job in args.jobs:
        {"corpus": on_the_corpus, "unrepeated": on_unrepeated_text}[job](files, corpus, args)


def on_the_corpus(files, corpus, args):
    share = csv_of(f"{corpus.stem}-every-{args.every}", lambda: read_texts(corpus)[:: args.every])
    contenders = {
        OLD: ("bare", share),
        OURS: ("streamtext", corpus),
        "checked": ("once", share),
        GIGATOKEN: ("gigatoken", corpus),
        DATASETS: ("datasets", share),
    }
    jobs = {
        (name, title): (contender, file, path)
        for name, file in files.items()
        for title, (contender, path) in contenders.items()
        if title in (OLD, OURS, "checked", *args.peers)
    }
    rounds = [run(jobs) for _ in range(args.runs)]
    if NEW in args.peers:
        newer = [peer("tokenizers-1", "--no-deps", "tokenizers==1.0.0")]
        for results in rounds:
            results |= run({(name, NEW): ("bare", f, corpus) for name, f in files.items()}, newer)

    print(f"MB/s of CPU time. {OLD} and {DATASETS} are timed on 1 row in {args.every}.")
    titles = [OURS, AGAIN, OLD, *args.peers]
    print(f"{'':12}{''.join(f'{title:>14}' for title in titles)}{'set-up, s':>14}")
    for name, file in files.items():
        ours = rounds[0][name, "checked"]["ids"]
        if ours != rounds[0][name, OLD]["ids"]:
            # A bare Unigram engine takes "<s>" in a text for that token, and a pipe never does.
            assert ours == run({name: ("reference", file, share)})[name]["ids"], name
        speeds = [speed_in(rounds, (name, OURS), each) for each in ("cpu", "again")]
        speeds += [speed_in(rounds, (name, title)) for title in titles[2:]]
        cells = "".join(f"{each:14.1f}" if each else f"{'refuses':>14}" for each in speeds)
        print(f"{name:12}{cells}{rounds[0][name, OURS]['setup']:14.1f}")
    print(f"\nFirst epoch, times {OLD}")
    for name in files:
        ratio = speed_in(rounds, (name, OURS)) / speed_in(rounds, (name, OLD))
        report(f"  {name}", ratio, TARGETS.get(name))


def on_unrepeated_text(files, corpus, args):
    def letters(first, last):
        return [chr(code) for code in range(first, last + 1)]

    alphabets = {
        "strings": string.ascii_letters + string.digits,
        "Thai": letters(0x0E01, 0x0E3A) + letters(0x0E47, 0x0E4E),  # marks in any order
        "Devanagari": letters(0x0905, 0x0939) + letters(0x093C, 0x094D),
        "Arabic": letters(0x0621, 0x063A) + letters(0x0641, 0x0652),
    }
    corpora = {
        f"random {title}": csv_of(f"random-{title}-{UNREPEATED}", lambda a=each: drawn(a, 12))
        for title, each in alphabets.items()
    }
    corpora["the corpus's Chinese rows"] = csv_of(
        f"{corpus.stem}-chinese-third", lambda: list(filter(is_chinese, read_texts(corpus)))[::3]
    )
    corpora = {title: path for title, path in corpora.items() if read_texts(path)}
    jobs = {
        (name, title, contender): (contender, file, path)
        for name, file in files.items()
        for title, path in corpora.items()
        for contender in ("once", "reference")
    }
    rounds = [run(jobs) for _ in range(args.runs)]
    print('\nWhere pieces seldom repeat, times the same pipe with engine="reference"')
    for name in files:
        for title in corpora:
            ours, theirs = (name, title, "once"), (name, title, "reference")
            assert rounds[0][ours]["ids"] == rounds[0][theirs]["ids"], ours
            report(f"  {name}, {title}", speed_in(rounds, ours) / speed_in(rounds, theirs), 0.85)


if __name__ == "__main__":
    main()
