"""Pipes as they were written for release 0.2.0. Only public names are used."""

import streamtext as st
from tests.support import WORDS, make_rows

from . import v020_functions as own
from .v020_builders import BUILDERS, PARALLEL, TOOLS, TOPICS, WINDOW
from .v020_corpus import BERT, BPE, CHAT, CORPUS, EARLIER, TEMPLATE, UNIGRAM
from .v020_corpus import TOPICS as LABELS

SMALL = {"window_size": 1024}
HALVES = {"window_size": 4096}  # of the table. Each further window costs the tests time


def vocab():
    return st.Vocab(["<unk>", "<pad>", "<s>", "</s>", *WORDS])


def table(**options):
    return st.read_csv(TOPICS, types={"id": int}, **HALVES, **options)


def rows():
    return table(columns=["id", "text"])


def shards():
    return st.read_jsonl(EARLIER / "shard-*.jsonl.gz", **WINDOW)


def few():
    return st.read_jsonl(CORPUS / "few.jsonl")


def ids(pipe):
    return pipe.tokenize("text", "whitespace").to_ids("text", vocab())


def shuffled(pipe, size=20):
    return pipe.shuffle().batch(size)


READERS = {
    "csv": lambda: shuffled(rows()),
    "csv-unshuffled": lambda: rows().batch(20),
    "csv-options": lambda: shuffled(
        st.read_csv(
            CORPUS / "dialect.txt",
            names=["id", "text"],
            types={"id": int},
            delimiter=";",
            quoting=True,
            quotechar="'",
            escapechar="\\",
            skip_lines=1,
            encoding="latin-1",
            encoding_errors="replace",
            sequential=True,
            max_record_size=4096,
            on_error="skip",
            **SMALL,
        )
    ),
    "one-compressed-file": lambda: shuffled(
        st.read_csv(CORPUS / "topics.csv.gz", columns=["id", "text"], types={"id": int}, **WINDOW)
    ),
    "compressed-shards": lambda: shuffled(shards()),
    "jsonl-options": lambda: shuffled(
        st.read_jsonl(
            EARLIER / "ragged.jsonl",
            columns=["id", "call"],
            types={"call": object},
            max_depth=8,
            on_error="skip",
            **WINDOW,
        )
    ),
    "json": lambda: shuffled(st.read_json(CORPUS / "rows.json", "data", **SMALL)),
    "text": lambda: shuffled(st.read_text(EARLIER / "lines.en", **SMALL)),
    "text-options": lambda: shuffled(
        st.read_text(CORPUS / "paragraphs.txt", keep_blank=True, keep_ends=True, **SMALL)
    ),
    "paragraphs": lambda: shuffled(
        st.read_text(CORPUS / "paragraphs.txt", by="paragraph", **SMALL), 8
    ),
    "parallel": lambda: shuffled(st.read_parallel(PARALLEL, **WINDOW)),
    "conll": lambda: shuffled(
        st.read_conll(CORPUS / "tagged.conll", names=["tokens", "tags"], **SMALL)
    ),
    "fasttext": lambda: shuffled(st.read_fasttext(CORPUS / "topics.ft", **SMALL)),
    "parquet": lambda: shuffled(st.read_parquet(EARLIER / "rows.parquet", **WINDOW)),
    "one-row-group": lambda: shuffled(st.read_parquet(CORPUS / "one-group.parquet", **WINDOW)),
    "partitions": lambda: shuffled(
        st.read_parquet(CORPUS / "partitioned", partitions=True, columns=["id", "lang"]), 10
    ),
    "arrow": lambda: shuffled(st.read_arrow(CORPUS / "rows.arrow", **SMALL)),
    "tar": lambda: shuffled(st.read_documents(CORPUS / "posts.tar", window_size=128), 2),
    "compressed-tar": lambda: shuffled(st.read_documents(CORPUS / "posts.tar.gz", **SMALL), 8),
    "zip": lambda: shuffled(
        st.read_documents(CORPUS / "posts.zip", columns=["text", "folder"], **SMALL), 6
    ),
    "files": lambda: shuffled(st.read_files(EARLIER / "lines.*", own.decode_lines, **WINDOW), 40),
    "shards": lambda: shuffled(
        st.from_shards([[0, 30], [30, 70], [70, 100]], own.read_range, [30, 40, 30], window_size=32)
    ),
    "iterable": lambda: shuffled(st.from_iterable(make_rows(100), window_size=32)),
    "generator": lambda: shuffled(
        st.from_iterable(own.generate, names=["id", "text"], window_size=32)
    ),
    "sharded-iterable": lambda: shuffled(
        st.from_iterable(own.generate, names=["id", "text"], sharded=True, window_size=32)
    ),
}


def word_stages():
    pipe = table().join_columns(["text", "other"], into="both", separator=" w0 ", keep=True)
    pipe = pipe.select("id", "both").rename(both="text")
    pipe = pipe.tokenize("text", lower=True, ngrams=2)
    pipe = pipe.truncate("text", 12, side="left")
    pipe = pipe.filter_by_length("text", min_length=6, max_length=12)
    pipe = pipe.add_tokens("text", "<s>", "</s>").to_ids("text", vocab())
    pipe = pipe.batch(24, fill=True).pad("text", side="left", multiple_of=4, mask=True)
    pipe = pipe.transpose(["text", "text_mask"]).rename({"id": "row"}).select("row", "text")
    return pipe.pin_memory().to("cpu")


def functions():
    pipe = rows().map(own.add_noise, random=True, seed=2).filter(own.keep_most, random=True, seed=3)
    pipe = pipe.map(own.add_size, batched=True).filter(own.is_long, batched=True)
    pipe = pipe.filter(own.is_even).map(own.shout).flat_map(own.twice)
    pipe = pipe.flat_map(own.some_copies, random=True, seed=4).tokenize("text", own.letters)
    return pipe.shuffle(1).batch(24).map(own.add_draw, random=True, seed=5).map(own.add_count)


def strided():
    pipe = table(columns=["id", "text", "other"]).tokenize(
        "other",
        BERT,
        pair="text",
        max_length=20,
        stride=2,
        truncation="only_second",
        offsets=True,
    )
    return pipe.shuffle().batch(48).pad("other", length=20).select("id", "other", "other_starts")


def aligned():
    pipe = st.read_jsonl(CORPUS / "tagged.jsonl", **WINDOW)
    pipe = pipe.to_ids("tags", st.Vocab(["O", "B-LOC", "I-LOC"]))
    pipe = pipe.tokenize("tokens", BERT, align="tags", word_index=True)
    return shuffled(pipe).pad(["tokens", "tags"], value={"tokens": 0, "tags": -100})


def chats():
    pipe = st.read_jsonl(CORPUS / "chats.jsonl", **WINDOW).tokenize_chat(
        "messages",
        BPE,
        tools=TOOLS,
        train_on="all",
        max_length=256,
        overlong="drop",
        chat_template=TEMPLATE,
        template_options={"mark": "."},
        parse_special_tokens=True,
    )
    return shuffled(pipe, 8).model_inputs("messages", labels="messages_labels")


def packed_with_companions():
    pipe = ids(rows()).map(own.add_weights).shuffle()
    companions = {"weight": 0.0}
    return pipe.pack("text", 32, value=0, companions=companions, labels="target").batch(6)


def bucketed(*size, **options):
    return ids(rows()).shuffle().bucket_by_length("text", *size, **options).pad("text")


STAGES = {
    "rows": lambda: few().shuffle(7),
    "word-stages": word_stages,
    "characters": lambda: shuffled(rows().tokenize("text", "characters")),
    "functions": functions,
    "lambdas": lambda: shuffled(rows().map(lambda row: row).filter(lambda row: row["id"] % 3)),
    "subword-options": lambda: shuffled(
        rows().tokenize(
            "text", BERT, add_special_tokens=False, parse_special_tokens=True, engine="reference"
        )
    ).flatten("text"),
    "unigram": lambda: shuffled(rows().tokenize("text", UNIGRAM, max_length=9)).pad(
        "text", value=0
    ),
    "strided": strided,
    "aligned": aligned,
    "masked": lambda: shuffled(
        rows().tokenize("text", BERT).mask_tokens("text", 0.3, True, seed=1)
    ).model_inputs("text", "text_labels"),
    "multi-hot": lambda: shuffled(
        st.read_jsonl(CORPUS / "several.jsonl").to_ids("label", st.Vocab(LABELS), multi_hot=True)
    ),
    "chats": chats,
    "chats-plain": lambda: shuffled(
        st.read_jsonl(CORPUS / "chats.jsonl").tokenize_chat("messages", CHAT), 8
    ),
    "split": lambda: shuffled(rows().split([0.7, 0.3], by_place=True)[0]),
    "split-twice": lambda: shuffled(
        rows().split([0.2, 0.8], seed=3, by_place=True)[1].split([0.5, 0.5], by_place=True)[0], 8
    ),
    "split-by": lambda: shuffled(rows().split([0.7, 0.3], by="id")[0]),
    "split-by-two": lambda: shuffled(rows().split([0.3, 0.7], seed=2, by=["id", "text"])[1]),
    "buckets": lambda: bucketed(16),
    "buckets-options": lambda: bucketed(16, longest_first=True, drop_last=True),
    "buckets-filled": lambda: bucketed(16, fill=True),
    "buckets-by-tokens": lambda: bucketed(24, max_tokens=128),
    "buckets-unshuffled": lambda: ids(rows()).bucket_by_length("text", 16).pad("text"),
    "balanced": lambda: bucketed(8, balance=True),
    "balanced-by-tokens": lambda: bucketed(max_tokens=96, balance=True),
    "packed": lambda: ids(rows()).shuffle().pack("text", 32).batch(4),
    "packed-in-order": lambda: ids(rows()).pack("text", 32, labels=True).batch(4, drop_last=True),
    "packed-then-shuffled": lambda: shuffled(
        ids(rows()).pack("text", 32, max_documents=3, document_ids=True), 8
    ),
    "packed-with-companions": packed_with_companions,
    "packed-model-inputs": lambda: shuffled(ids(rows()).pack("text", 32), 6).model_inputs("text"),
    "best-fit": lambda: (
        ids(rows())
        .shuffle(1)
        .pack("text", 32, mode="best_fit", labels=True, position_ids=True, cu_seqlens=True)
        .batch(6)
    ),
    "windows-mapped": lambda: rows().shuffle().map_window(own.by_text).batch_by(own.thirds),
    "windows-at-random": lambda: (
        rows()
        .map_window(own.half, random=True, seed=1)
        .batch_by(own.random_halves, random=True, seed=2)
    ),
    "collated": lambda: shuffled(rows()).collate(own.collator, seed=3),
    "collated-by-the-loader": lambda: rows().shuffle(),
    "take": lambda: shuffled(rows()).take(7),
    "take-then-repeat": lambda: shuffled(rows()).take(2).repeat(5),
    "repeat-then-take": lambda: shuffled(rows(), 64).repeat().take(16),
}


def mixed(weights=None, **options):
    return st.mix([ids(rows()), ids(shards())], weights, **{"exhausted": "drain"} | options)


def named(weights, **options):
    pipes = {"table": rows(), "shards": shards(), "few": few()}
    return shuffled(
        st.mix(
            {name: pipes[name] for name in weights}, weights, **{"exhausted": "drain"} | options
        ),
        32,
    )


MIXES = {
    "mix": lambda: shuffled(mixed(), 32),
    "mix-weights": lambda: shuffled(mixed([3, 1]), 32),
    "mix-unshuffled": lambda: mixed([0.7, 0.3]).batch(32),
    "mix-stop": lambda: shuffled(mixed([1, 2], exhausted="stop"), 32),
    "mix-repeat": lambda: shuffled(mixed([2, 1], exhausted="repeat"), 32),
    "mix-tokens": lambda: mixed([2, 1], by="tokens").shuffle(1).pack("text", 32).batch(8),
    "mix-dither": lambda: named({"table": 0.99, "few": 0.01}, exhausted="stop", dither=True),
    "mix-named": lambda: named({"table": 2, "shards": 1, "few": 0}),
    "mix-of-splits": lambda: shuffled(
        st.mix(
            [rows().split([0.5, 0.5], by_place=True)[0], shards().split([0.5, 0.5], by="id")[1]],
            [1, 1],
            exhausted="drain",
        )
    ),
    "mix-balanced": lambda: (
        mixed([1, 1]).shuffle().bucket_by_length("text", 24, balance=True).pad("text")
    ),
    "mix-small-source": lambda: named({"table": 3, "few": 1}, exhausted="repeat"),
}

PIPES = BUILDERS | READERS | STAGES | MIXES

# The options of a pipe's loader, where it has any.
LOADERS = {"collated-by-the-loader": {"batch_size": 20, "collate_fn": own.just_ids}}

_LANES = {
    "csv": 3,
    "csv-unshuffled": 2,
    "one-compressed-file": 2,
    "compressed-shards": 3,
    "balanced": 4,
    "packed": 2,
    "mix-weights": 2,
    "mix-small-source": 8,
    "subword-classification-windows": 2,
    "translation-windows": 2,
}
PIPES |= {f"{name}-lanes": PIPES[name] for name in _LANES}
LOADERS |= {f"{name}-lanes": {"lanes": lanes} for name, lanes in _LANES.items()}


def loader_of(name):
    return st.DataLoader(PIPES[name](), **LOADERS.get(name, {}))
