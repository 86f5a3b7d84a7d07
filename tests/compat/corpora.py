"""Small files in the shape of the public downloads, made from the samples. It needs no package."""

import csv
import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "data"
with open(SAMPLES / "topics.csv", encoding="utf-8", newline="") as file:
    TOPICS = [(row["label"], " ".join(row["text"].split())) for row in csv.DictReader(file)]
CLASSES = sorted({label for label, _ in TOPICS})
TRAIN, VALID, TEST = TOPICS[:90], TOPICS[90:110], TOPICS[110:130]
TABLES = {
    "AG_NEWS": "ag_news_csv",
    "AmazonReviewFull": "amazon_review_full_csv",
    "AmazonReviewPolarity": "amazon_review_polarity_csv",
    "DBpedia": "dbpedia_csv",
    "SogouNews": "sogou_news_csv",
    "YahooAnswers": "yahoo_answers_csv",
    "YelpReviewFull": "yelp_review_full_csv",
    "YelpReviewPolarity": "yelp_review_polarity_csv",
}


def tar(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return gzip.compress(data.getvalue(), mtime=0)


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return data.getvalue()


def table(rows, name):
    width = {"Ya": 3, "Ye": 1}.get(name[:2], 2)
    cells = [[CLASSES.index(label) + 1, *f"{text} .".split(" ", width - 1)] for label, text in rows]
    cells += [[1, *[text] * width] for text in ("", ' A "quote", a \\n and é ')]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(cells)
    return text.getvalue()


def reviews():
    members = {"aclImdb/README": "Reviews.", "aclImdb/train/urls_pos.txt": "none\n"}
    for split, rows in [("test", TEST), ("train", TRAIN)]:
        for folder, start in [("neg", 0), ("pos", 1), ("unsup", 2)][: 2 + (split == "train")]:
            for number, (_, text) in reversed(list(enumerate(rows[start::3]))):
                members[f"aclImdb/{split}/{folder}/{number}_5.txt"] = f"{text}<br />Sé\x85en. "
    return tar(members)


def trees(rows):
    def tree(words, depth):
        if len(words) == 1:
            return f"({len(words[0]) % 5} {words[0]})"
        halves = words[: len(words) // 2], words[len(words) // 2 :]
        return f"({(len(words) + depth) % 5} {' '.join(tree(half, depth + 1) for half in halves)})"

    texts = [text.replace("(", "-LRB- ").replace(")", " -RRB-").split()[:9] for _, text in rows]
    return "".join(tree(words, n) + "\n" for n, words in enumerate([*texts, ["8\xa01\\/2", "é"]]))


def sentiments(rows, labelled=True):
    texts = [text.lower().lstrip('"') + " " for _, text in rows]
    if labelled:
        return "sentence\tlabel\n" + "".join(f"{t}\t{len(t) % 2}\n" for t in texts)
    return "index\tsentence\n" + "".join(f"{n}\t{t}\n" for n, t in enumerate(texts))


def questions(rows):
    lines = [f"{label.upper()}:n{len(text) % 2} {text} ?\n".encode() for label, text in rows]
    return b"".join([*lines, b"SPACE:n0 Which sister\xf0city is it ?\n"])


def pairs(stem, source, lines):
    texts = {e: (SAMPLES / f"parallel/{source}.{e}").read_text("utf-8") for e in ("de", "en")}
    kept = {e: [*text.splitlines()[lines], " Ja . ", ""] for e, text in texts.items()}
    return tar({f"{stem}.{e}": "".join(line + "\n" for line in each) for e, each in kept.items()})


def articles(rows):
    return "".join(f" \n = {label} = \n \n {text} <unk> \n" for label, text in rows)


def tagged(rows, separator):
    def line(word):
        return separator.join([word, "PROPN" if word.istitle() else "X", f"L{len(word) % 3}"])

    sentences = [*(text.split() for _, text in rows), ["#", "5", "#tag", "="], ["-DOCSTART"]]
    return "".join("\n".join(map(line, words)) + "\n\n" for words in sentences)


def answers(rows, unanswerable):
    def paragraph(label, text):
        spans = [{"text": word, "answer_start": text.index(word)} for word in text.split()[1:3]]
        asked = [{"question": f"Is it {label}? ", "id": "1", "answers": spans}]
        asked += [{"question": "Why?", "id": "2", "answers": [], "is_impossible": True}]
        return {"context": text, "qas": asked[: 1 + unanswerable]}

    data = [{"title": "A", "paragraphs": [paragraph(*row) for row in rows[n::2]]} for n in (0, 1)]
    return json.dumps({"version": "1", "data": data})


def vectors(width):
    words = sorted({word for _, text in TRAIN for word in text.lower().split()})[::9]
    rows = ([word, *(str((n + k) % 7 / 4) for k in range(width))] for n, word in enumerate(words))
    return "".join(" ".join(row) + "\n" for row in rows)


def downloads():
    """Each file's bytes, by the name under which torchtext saved it."""
    two, three = {"train": TRAIN, "test": TEST}, {"train": TRAIN, "valid": VALID, "test": TEST}
    with_dev = {"train": TRAIN, "dev": VALID, "test": TEST}
    files = {
        "aclImdb_v1.tar.gz": reviews(),
        "trainDevTestTrees_PTB.zip": zipped(
            {f"trees/{split}.txt": trees(rows) for split, rows in with_dev.items()}
        ),
        "SST-2.zip": zipped(
            {f"SST-2/{s}.tsv": sentiments(rows, s != "test") for s, rows in with_dev.items()}
        ),
        "train_5500.label": questions(TRAIN),
        "TREC_10.label": questions(TEST),
        "training.tar.gz": pairs("train", "train", slice(100)),
        "validation.tar.gz": pairs("val", "valid", slice(15)),
        "mmt_task1_test2016.tar.gz": pairs("test2016", "valid", slice(15, 30)),
        "mmt16_task1_test.tar.gz": pairs("test", "valid", slice(15, 30)),
        "en-ud-v2.zip": zipped(
            {f"en-ud-v2/en-ud-tag.v2.{s}.txt": tagged(rows, "\t") for s, rows in with_dev.items()}
        ),
        "glove.6B.zip": zipped({f"glove.6B.{n}d.txt": vectors(n) for n in (50, 100)}),
        "wiki.simple.vec": f"{vectors(300).count(chr(10))} 300\n{vectors(300)}",
    }
    for name, stem in TABLES.items():
        files[f"{stem}.tar.gz"] = tar({f"{stem}/{s}.csv": table(r, name) for s, r in two.items()})
    for split, rows in two.items():
        files[f"{split}.csv"] = table(rows, "AG_NEWS")
        files[f"{split}.txt.gz"] = gzip.compress(tagged(rows, " ").encode(), mtime=0)
    for size in (2, 103):
        members = {f"wikitext-{size}/wiki.{s}.tokens": articles(r) for s, r in three.items()}
        files[f"wikitext-{size}-v1.zip"] = zipped(members)
    for split, rows in three.items():
        files[f"ptb.{split}.txt"] = "".join(f" {text.lower()} \n" for _, text in rows)
    for split, rows in [("train", TRAIN), ("dev", VALID)]:
        files[f"{split}-v1.1.json"] = answers(rows, False)
        files[f"{split}-v2.0.json"] = answers(rows, True)
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
