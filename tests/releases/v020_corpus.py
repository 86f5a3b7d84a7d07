"""The files that release 0.2.0 read, beside those of release 0.1.0, and how they were made."""

import gzip
import io
import json
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import WORDS, write_csv

FIXTURES = Path(__file__).parent.parent / "fixtures" / "release-0.2.0"
CORPUS = FIXTURES / "corpus"
EARLIER = FIXTURES.parent / "release-0.1.0" / "corpus"

BPE = str(EARLIER / "bpe.json")
UNIGRAM = str(EARLIER / "unigram.json")
BERT = str(CORPUS / "word-piece.json")  # has a mask token
CHAT = str(CORPUS / "chat-tokenizer")  # has a template

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}\n{% endif %}"
    "{% for each in messages %}{{ each.role }}:\n{{ each.content }}{{ mark }}<|endoftext|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
TOPICS = ["sport", "art", "law"]


def write_corpus():
    CORPUS.mkdir()
    rng = random.Random(0)
    _write_tables(rng)
    _write_texts(rng)
    _write_chats(rng)
    _write_tokenizers()


def _words(rng, most, least=1):
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))


def _json_lines(records):
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records)


def _write_tables(rng):
    rows = [
        {
            "id": number,
            "text": _words(rng, 10),
            "other": _words(rng, 5),
            "label": rng.choice(TOPICS),
            "score": rng.randint(0, 20) / 4,
        }
        for number in range(200)
    ]
    plain = write_csv(CORPUS / "topics.csv", rows)
    (CORPUS / "topics.csv.gz").write_bytes(gzip.compress(plain.read_bytes(), mtime=0))
    table = pa.Table.from_pylist(rows).select(["id", "text"])
    pq.write_table(table, CORPUS / "one-group.parquet", compression="zstd")
    with pa.ipc.new_file(CORPUS / "rows.arrow", table.schema) as file:
        file.write_table(table.slice(0, 80), max_chunksize=20)
    short = table.slice(0, 80).to_pylist()
    (CORPUS / "rows.json").write_text(json.dumps({"data": short}) + "\n")
    (CORPUS / "few.jsonl").write_text(_json_lines({**row, "id": -1} for row in short[:5]))
    lines = [f"{row['id']};'{row['text']}'\n" for row in short]
    (CORPUS / "dialect.txt").write_text("exported\n" + "".join(lines))
    labelled = [f"__label__{row['label']} {row['text']}\n" for row in rows[:80]]
    (CORPUS / "topics.ft").write_text("".join(labelled))
    several = [{**row, "label": rng.sample(TOPICS, rng.randint(1, 2))} for row in short]
    (CORPUS / "several.jsonl").write_text(_json_lines(several))
    for number, language in enumerate(["de", "en"]):
        folder = CORPUS / "partitioned" / f"lang={language}"
        folder.mkdir(parents=True)
        pq.write_table(table.slice(number * 30, 30), folder / "part-0.parquet", compression="zstd")


def _write_texts(rng):
    # They fill several batches of 8 rows of 1,024 tokens, and some are over any default length.
    documents = [_words(rng, 400, 350) if n % 20 == 7 else _words(rng, 60) for n in range(100)]
    (CORPUS / "documents.txt").write_text("\n".join(documents) + "\n")
    paragraphs = [f"{_words(rng, 4)}\n{_words(rng, 4)}\n" for _ in range(60)]
    (CORPUS / "paragraphs.txt").write_text("\n".join(paragraphs))
    sentences = [_words(rng, 7).split() for _ in range(100)]
    tags = ["O", "O", "B-LOC", "I-LOC"]
    tagged = [{"tokens": each, "tags": rng.choices(tags, k=len(each))} for each in sentences]
    (CORPUS / "tagged.jsonl").write_text(_json_lines(tagged))
    blocks = ["".join(map("{} {}\n".format, each["tokens"], each["tags"])) for each in tagged]
    (CORPUS / "tagged.conll").write_text("\n".join(blocks))

    posts = {f"{TOPICS[n // 20]}/{n}.txt": _words(rng, 20).encode() for n in range(60)}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, text in posts.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    (CORPUS / "posts.tar.gz").write_bytes(gzip.compress(content.getvalue(), mtime=0))
    with zipfile.ZipFile(CORPUS / "posts.zip", "w") as archive:
        for name in list(posts)[::2]:
            archive.writestr(zipfile.ZipInfo(name), posts[name])
    with tarfile.open(CORPUS / "posts.tar", "w") as archive:
        for name in list(posts)[::7]:
            member = tarfile.TarInfo(name)
            member.size = len(posts[name])
            archive.addfile(member, io.BytesIO(posts[name]))


def _write_chats(rng):
    def turn(role, most, least=1):
        return {"role": role, "content": _words(rng, most, least)}

    chats = []
    pairs = []
    for number in range(40):
        messages = [turn(role, 5) for role in ["user", "assistant"] * (1 + (number % 4 == 0))]
        chats.append({"id": number, "messages": messages})
        pairs.append(
            {
                "id": number,
                "prompt": [turn("user", 5)],
                "chosen": [turn("assistant", 5)],
                "rejected": [turn("assistant", 5)],
            }
        )
    # One of each is over its builder's default length.
    chats[30]["messages"][-1] = turn("assistant", 700, 700)
    pairs[30]["chosen"] = [turn("assistant", 400, 400)]
    (CORPUS / "chats.jsonl").write_text(_json_lines(chats))
    (CORPUS / "preferences.jsonl").write_text(_json_lines(pairs))
    tasks = [{"instruction": _words(rng, 5), "output": _words(rng, 5)} for _ in range(30)]
    (CORPUS / "alpaca.json").write_text(json.dumps(tasks) + "\n")


def _write_tokenizers():
    config = json.loads((EARLIER / "word-piece.json").read_text())
    index = len(config["model"]["vocab"])
    config["model"]["vocab"]["[MASK]"] = index
    config["added_tokens"].append({**config["added_tokens"][0], "id": index, "content": "[MASK]"})
    Path(BERT).write_text(json.dumps(config) + "\n")
    Path(CHAT).mkdir()
    shutil.copy(BPE, Path(CHAT) / "tokenizer.json")
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|endoftext|>",
        "chat_template": TEMPLATE,
    }
    (Path(CHAT) / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
