"""The benchmark corpus in other formats, sizes and scripts. Each file is made once."""

import gzip
import json
import re
import string
import zlib
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import streamtext as st

from .common import made, plain_csv

ALPHABETS = {"Cyrillic": "абцдефгхийклмнопярстувшжыз", "Greek": "αβψδεφγηιξκλμνοπάρστθωέχυζ"}


def table_of(path: Path) -> pa.Table:
    return pa.csv.read_csv(
        path,
        pa.csv.ReadOptions(use_threads=False),
        pa.csv.ParseOptions(newlines_in_values=True),
        pa.csv.ConvertOptions(column_types={"label": pa.int64(), "text": pa.string()}),
    )


def read(path: str | Path) -> st.DataPipe:
    suffixes = Path(path).suffixes
    if ".csv" in suffixes:
        return st.read_csv(path, types={"label": int})
    if ".jsonl" in suffixes:
        return st.read_jsonl(path, columns=["label", "text"])
    return st.read_parquet(path) if ".parquet" in suffixes else st.read_text(path)


def vocabulary(path: Path) -> Path:
    def write(target: Path) -> None:
        words = read(path).tokenize("text", "basic_english")
        words.build_vocab("text", specials=["<unk>", "<pad>"]).save(target)

    return made(f"{path.stem}.vocab.json", write)


def in_format(corpus: Path, suffix: str, copies: int = 1) -> Path:
    """`suffix` is csv, jsonl, jsonl.gz, txt or parquet, which has one row group."""
    source = plain_csv(corpus)

    def write(path: Path) -> None:
        table = table_of(source)
        if suffix == "parquet":
            pq.write_table(pa.concat_tables([table] * copies), path, len(table) * copies)
            return
        data = "".join(_lines(table, suffix)).encode()
        with path.open("wb") as file:
            file.writelines([gzip.compress(data, 6) if suffix.endswith("gz") else data] * copies)

    if suffix == "csv":
        return plain_csv(corpus, copies)
    return made(f"{source.stem.removesuffix('-x1')}-x{copies}.{suffix}", write)


def _lines(table: pa.Table, suffix: str) -> Iterator[str]:
    for row in table.to_pylist():
        flat = suffix == "txt"
        yield re.sub("[\r\n]", " ", row["text"]) if flat else json.dumps(row, ensure_ascii=False)
        yield "\n"


def head(corpus: Path, size: int) -> Path:
    """About the first `size` bytes, as CSV."""
    source = plain_csv(corpus)

    def write(path: Path) -> None:
        table = table_of(source)
        pa.csv.write_csv(table[: len(table) * size // source.stat().st_size], path)

    return made(f"head{size}-{source.name}", write)


def in_script(corpus: Path, script: str) -> Path:
    """Each letter replaced by a Cyrillic or Greek one, or each word by one to three Chinese."""
    source = plain_csv(corpus)

    def write(path: Path) -> None:
        table = table_of(source)
        texts = table["text"].to_pylist()
        if script == "Chinese":
            texts = [re.sub("[A-Za-z]+", _chinese, text) for text in texts]
        else:
            letters = ALPHABETS[script] + ALPHABETS[script].upper()
            mapping = str.maketrans(string.ascii_letters, letters)
            texts = [text.translate(mapping) for text in texts]
        pa.csv.write_csv(table.set_column(1, "text", pa.array(texts)), path)

    return made(f"{script}-{source.name}", write)


def _chinese(word: re.Match[str]) -> str:
    code = zlib.crc32(word[0].lower().encode())
    shifts = zip(range(0, len(word[0]), 3), cycle([0, 10, 20]))
    return "".join(chr(0x4E00 + (code >> shift) % 3500) for _, shift in shifts)[:3]
