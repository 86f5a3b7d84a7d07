"""Programs written against release 0.1.0, and the recording of what that release gave for them.

Only public names are used. `python -m tests.released` writes the fixtures, and is right only with
that release on the path: a later one must pass them as they are.
"""

import contextlib
import csv
import gzip
import importlib
import inspect
import io
import json
import pickle
import pkgutil
import random
import re
import runpy
import shutil
import sys
import unicodedata
from pathlib import Path
from unittest import mock

import fsspec
import torch

import streamtext as st

from .support import SAMPLES, WORDS, make_rows, plain, write_csv

FIXTURES = Path(__file__).parent / "fixtures" / "release-0.1.0"
CORPUS = FIXTURES / "corpus"
UNICODE = "14.0.0"  # is part of a cache's key
ROWS = make_rows(160, seed=7, longest=12)
WINDOW = {"window_size": 2048}


class Frozen(fsspec.AbstractFileSystem):
    """Gives the corpus one address and version on any machine, as cache keys need."""

    protocol = "frozen"

    def info(self, path, **options):
        if path == "corpus":
            return {"name": path, "type": "directory", "size": 0}
        size = (FIXTURES / path).stat().st_size
        return {"name": path, "type": "file", "size": size, "ETag": "1"}

    def ls(self, path, detail=True, **options):
        names = [f"corpus/{each.name}" for each in CORPUS.iterdir()]
        return list(map(self.info, names)) if detail else names

    def _open(self, path, *args, **options):
        return (FIXTURES / path).open("rb")

    def cat_file(self, path, start=None, end=None, **options):
        return (FIXTURES / path).read_bytes()[start:end]


def frozen_corpus():
    fsspec.register_implementation("frozen", Frozen, clobber=True)
    return "frozen://corpus"


def vocab():
    return st.Vocab(["<unk>", "<pad>", "<s>", "</s>", *WORDS])


def rows(root):
    return st.read_csv(f"{root}/rows.csv", columns=["id", "text"], types={"id": int}, **WINDOW)


def ids(pipe):
    return pipe.tokenize("text", "whitespace").to_ids("text", vocab())


def subwords(root, tokenizer, **options):
    pipe = rows(root).tokenize("text", tokenizer, **options)
    return pipe.shuffle(4).bucket_by_length("text", 8).pad("text", value=0)


def add_noise(row, rng):
    return {**row, "noise": int(rng.integers(1000))}


def keep_most(row, rng):
    return rng.random() < 0.8


def add_draw(batch, rng):
    return {**batch, "draw": int(rng.integers(1000))}


def same(value):
    return value


def letters(text):
    return list(text[:6])


class Bytes:
    fingerprint, pad_id, eos_id = "bytes", 0, 1

    def encode_chunk(self, texts):
        each = [text.encode()[:9] for text in texts.to_pylist()]
        return list(b"".join(each)), list(map(len, each))


def tiktoken():
    ranks = {bytes([i]): i for i in range(256)} | {b" w": 256}
    options = {"pat_str": r" ?\w+|\s+|\S", "mergeable_ranks": ranks, "special_tokens": {}}
    return importlib.import_module("tiktoken").Encoding("tiny", **options)


def sentencepiece():
    library = importlib.import_module("sentencepiece")
    return library.SentencePieceProcessor(str(CORPUS / "pieces.model"))


def gigatoken():
    return importlib.import_module("gigatoken").Tokenizer(str(CORPUS / "bpe.json"))


def transformers():
    kind = importlib.import_module("transformers").PreTrainedTokenizerFast
    return kind(tokenizer_file=str(CORPUS / "word-piece.json"), pad_token="[PAD]")


def pairs(root, tokenizer):
    pipe = st.read_csv(f"{root}/rows.csv", columns=["text", "other"], **WINDOW)
    pipe = pipe.tokenize("text", str(CORPUS / tokenizer), pair="other", max_length=20)
    return pipe.shuffle(1).batch(8).pad(["text", "text_type_ids"], mask=True)


def language_model(root, **options):
    paths, tokenizer = f"{root}/rows.csv", str(CORPUS / "bpe.json")
    return st.language_model_pipeline(paths, tokenizer, batch_size=4, **WINDOW, **options)


def every_row_stage(root):
    pipe = st.read_csv(f"{root}/rows.csv", types={"id": int}, **WINDOW)
    pipe = pipe.join_columns(["text", "other"], into="both").rename(both="text")
    pipe = pipe.select("id", "text").tokenize("text", lower=True, ngrams=2)
    pipe = pipe.truncate("text", 12, side="left").filter_by_length("text", min_length=4)
    pipe = pipe.add_tokens("text", "<s>", "</s>").to_ids("text", vocab())
    pipe = pipe.batch(8, fill=True).pad("text", side="left", multiple_of=4).transpose("text")
    return pipe.pin_memory().to("cpu").take(12).repeat(2)


def mixed(root, **options):
    shards = st.read_jsonl(f"{root}/shard-*.jsonl.gz", **WINDOW)
    return st.mix([ids(rows(root)), ids(shards)], [2, 1], **{"exhausted": "drain"} | options)


PIPES = {
    "best-fit": lambda root: (
        ids(rows(root))
        .shuffle(1)
        .pack("text", 16, mode="best_fit", labels=True, position_ids=True, cu_seqlens=True)
        .batch(4)
    ),
    "packed-then-shuffled": lambda root: (
        ids(rows(root)).pack("text", 16, max_documents=2, document_ids=True).shuffle(2)
    ),
    "split": lambda root: (
        rows(root).split([0.7, 0.3], seed=3, by_place=True)[0].select("id").shuffle().batch(8)
    ),
    "nested": lambda root: st.read_jsonl(f"{root}/nested.jsonl", **WINDOW).shuffle(1).batch(8),
    "nested-and-ragged": lambda root: (
        st.read_jsonl(f"{root}/ragged.jsonl", **WINDOW).shuffle(1).batch(8)
    ),
    "nested-and-mapped": lambda root: (
        st.read_jsonl(f"{root}/ragged.jsonl", **WINDOW).map(same).shuffle(1).batch(8)
    ),
    "gzip-shards": lambda root: (
        ids(st.read_jsonl(f"{root}/shard-*.jsonl.gz", **WINDOW)).shuffle(2).batch(8).flatten("text")
    ),
    "text": lambda root: st.read_text(f"{root}/lines.en", **WINDOW).shuffle(),
    "parquet": lambda root: (
        st.read_parquet(f"{root}/rows.parquet", **WINDOW).shuffle().batch(9, drop_last=True)
    ),
    "iterable": lambda root: st.from_iterable(ROWS, window_size=32).shuffle().batch(8),
    "random": lambda root: (
        rows(root)
        .map(add_noise, random=True, seed=2)
        .filter(keep_most, random=True)
        .map(same, batched=True)
        .tokenize("text", letters)
        .shuffle(1)
        .batch(8)
        .map(add_draw, random=True)
    ),
    "every-row-stage": every_row_stage,
    "mixed-and-packed": lambda root: (
        mixed(root, by="tokens").shuffle(1).pack("text", 16, mode="best_fit").batch(4)
    ),
    "mixed-in-order": lambda root: mixed(root, exhausted="repeat").pack("text", 16).batch(4),
    "mixed-and-bucketed": lambda root: (
        mixed(root, exhausted="stop").bucket_by_length("text", 8, longest_first=True).pad("text")
    ),
    "classification": lambda root: st.classification_pipeline(
        f"{root}/rows.csv", text=["text", "other"], max_length=9, batch_size=8, **WINDOW
    ),
    "classification-in-order": lambda root: st.classification_pipeline(
        f"{root}/rows.csv", ngrams=2, batch_size=8, shuffle=False, layout="flat", **WINDOW
    ),
    "translation": lambda root: st.translation_pipeline(
        {"src": f"{root}/lines.de", "trg": f"{root}/lines.en"}, max_tokens=96, **WINDOW
    ),
    "language-model": lambda root: language_model(root, length=32),
    "language-model-masked": lambda root: language_model(root, length=6, attention="mask").take(18),
    "language-model-flash": lambda root: language_model(
        root, length=32, mode="best_fit", attention="flash", fill=True
    ),
    "bpe": lambda root: subwords(root, str(CORPUS / "bpe.json"), max_length=12),
    "word-piece": lambda root: subwords(root, str(CORPUS / "word-piece.json")),
    "unigram": lambda root: subwords(root, str(CORPUS / "unigram.json"), max_length=12),
    "word-piece-pairs": lambda root: pairs(root, "word-piece.json"),
    "bpe-pairs": lambda root: pairs(root, "bpe.json"),
    "transformers": lambda root: subwords(root, transformers(), add_special_tokens=False),
    "tiktoken": lambda root: subwords(root, tiktoken(), max_length=12),
    "sentencepiece": lambda root: subwords(root, sentencepiece(), max_length=12),
    "gigatoken": lambda root: subwords(root, gigatoken(), max_length=12),
    "own-tokenizer": lambda root: subwords(root, Bytes()),
}

CACHED = {
    "jsonl": lambda root: ids(st.read_jsonl(f"{root}/shard-0.jsonl.gz")),
    "parquet": lambda root: st.read_parquet(f"{root}/rows.parquet").split(
        [0.2, 0.8], by_place=True
    )[0],
    "word-piece": lambda root: st.read_text(f"{root}/lines.en").tokenize(
        "text", str(CORPUS / "word-piece.json")
    ),
}


def loader_of(pipe):
    loader = st.DataLoader(pipe, lanes=2)
    loader.set_epoch(1)
    return loader


def small_objects():
    """Of every public class that holds data."""
    from streamtext import compat

    filler = st.Batch(text=torch.tensor([[1, 2]]), name=["a"])
    filler.is_filler = True
    other_default = st.Vocab(["a", "<unk>"])
    other_default.set_default_index(0)
    field = compat.data.Field(lower=True, init_token="<s>")
    field.build_vocab([["a", "b", "a"]])
    return {
        "vocab": st.from_iterable(["b a b"]).tokenize("text").build_vocab("text"),
        "other default": other_default,
        "batch": st.Batch(text=torch.tensor([[1, 2]]), name=["a"]),
        "filler": filler,
        "errors": [st.DataError("a"), st.StageError("b"), st.DataWarning("c")],
        "later vocab": compat.vocab.build_vocab_from_iterator([["b", "a", "b"]]),
        "field": field,
    }


def signatures():
    """Each public function, class and method, with its parameters' kinds and defaults."""
    compat = importlib.import_module("streamtext.compat")
    found = pkgutil.walk_packages(compat.__path__, "streamtext.compat.")
    modules = [st, compat, *(importlib.import_module(m.name) for m in found if "._" not in m.name)]
    result = {}
    for module in modules:
        for name, value in _public(module, getattr(module, "__all__", vars(module))):
            result[f"{module.__name__}.{name}"] = _parameters(value)
            for member, each in _public(value, dir(value) if inspect.isclass(value) else ()):
                result[f"{module.__name__}.{name}.{member}"] = _parameters(each)
    return result


def _public(owner, names):
    for name in [name for name in names if not name.startswith("_")]:
        value = getattr(owner, name)
        home = getattr(getattr(value, "fget", value), "__module__", None) or ""
        if home.startswith(getattr(owner, "__name__", "") if _is_plain(owner) else "streamtext"):
            yield name, value


def _is_plain(owner):
    """A module that does not say what it exports also holds what it imports."""
    return inspect.ismodule(owner) and not hasattr(owner, "__all__")


def _parameters(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException | dict)):
        return []
    return [
        [each.name, each.kind.name, None if each.default is each.empty else _shown(each.default)]
        for each in inspect.signature(value).parameters.values()
    ]


def _shown(default):
    return getattr(default, "__name__", None) or repr(default).partition(" at 0x")[0]


def flags(command):
    with (
        mock.patch.object(sys, "argv", ["streamtext", command, "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("streamtext", run_name="__main__")
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", out.getvalue())))


def _write_corpus():
    import pyarrow as pa
    import pyarrow.parquet as pq
    import sentencepiece

    from tests.text.test_subword import unigram, word_piece

    rng, others = random.Random(0), make_rows(len(ROWS), seed=8, longest=8)
    table = [
        {**row, "other": other["text"], "label": rng.choice(["0", "1", "10"])}
        for row, other in zip(ROWS, others, strict=True)
    ]
    write_csv(CORPUS / "rows.csv", table)
    pq.write_table(pa.Table.from_pylist(ROWS), CORPUS / "rows.parquet", row_group_size=50)

    def lines(records):
        return "".join(json.dumps(each) + "\n" for each in records)

    for number in range(4):
        shard = gzip.compress(lines(ROWS[number::4]).encode(), mtime=0)
        (CORPUS / f"shard-{number}.jsonl.gz").write_bytes(shard)
    turns = [[{"role": "user", "content": WORDS[n % 50]}] * (1 + n % 2) for n in range(96)]
    nested = [{"id": n, "meta": {"year": n}, "turns": each} for n, each in enumerate(turns)]
    (CORPUS / "nested.jsonl").write_text(lines(nested))
    calls = [{"city": "Paris"}, {"n": 2}, {"n": 2.5, "city": None}, {"tags": ["a"], "n": 1}]
    (CORPUS / "ragged.jsonl").write_text(
        lines({"id": n, "call": rng.choice(calls)} for n in range(len(ROWS)))
    )
    for name, each in [("lines.de", others), ("lines.en", ROWS)]:
        (CORPUS / name).write_text("".join(" ".join(row["text"].split()) + "\n" for row in each))

    shutil.copy(SAMPLES / "tokenizer.json", CORPUS / "bpe.json")
    config = word_piece()
    pieces = ["w", *WORDS[:20], *(f"##{digit}" for digit in range(10))]
    config["model"]["vocab"] |= {piece: n for n, piece in enumerate(pieces, 9)}
    (CORPUS / "word-piece.json").write_text(json.dumps(config) + "\n")
    config = unigram()
    config["model"]["vocab"] += [[piece, -rng.uniform(1, 9)] for piece in ["▁w", *"w0123456789"]]
    (CORPUS / "unigram.json").write_text(json.dumps(config) + "\n")
    with (CORPUS / "rows.csv").open(newline="") as file, io.BytesIO() as model:
        texts = iter([row["text"] for row in csv.DictReader(file)])
        options = {"model_type": "bpe", "vocab_size": 40, "normalization_rule_name": "identity"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=texts, model_writer=model, minloglevel=2, **options
        )
        (CORPUS / "pieces.model").write_bytes(model.getvalue())


def _record():
    assert (st.__version__, unicodedata.unidata_version) == ("0.1.0", UNICODE)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for folder in ("corpus", "states"):
        (FIXTURES / folder).mkdir(parents=True)
    (FIXTURES / ".gitattributes").write_text("* -text\n")
    _write_corpus()
    for name, make in PIPES.items():
        loader, batches, states = loader_of(make(CORPUS)), [], []
        for batch in loader:
            batches.append(plain(batch))
            states.append(loader.state_dict())
        steps = [len(batches) // 3, len(batches) * 2 // 3]
        recorded = {"states": {step: states[step - 1] for step in steps}, "batches": batches}
        text = json.dumps(recorded, separators=(",", ":"))
        (FIXTURES / "states" / f"{name}.json").write_text(text + "\n")
    for make in CACHED.values():
        list(make(frozen_corpus()).cache(FIXTURES / "cache"))
    (FIXTURES / "objects.pickle").write_bytes(pickle.dumps(small_objects()))
    torch.save(small_objects(), FIXTURES / "objects.pt")
    interface = {
        "signatures": signatures(),
        "flags": {command: flags(command) for command in ("inspect", "vocab", "check")},
    }
    lines = ",\n".join(
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in each.items())
        + "\n}"
        for part, each in interface.items()
    )
    (FIXTURES / "interface.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _record()
