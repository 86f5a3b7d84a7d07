"""A user's functions, for the pipes of release 0.2.0. Their names are in the states."""

import random

import pyarrow.compute as pc

from tests.support import WORDS


def add_noise(row, rng):
    return {**row, "noise": int(rng.integers(1000))}


def add_size(block):
    return block.append_column("size", pc.utf8_length(block["text"]))


def shout(row):
    return {**row, "text": row["text"].upper()}


def keep_most(row, rng):
    return rng.random() < 0.8


def is_long(block):
    return pc.greater(block["size"], 4)


def is_even(row):
    return row["id"] % 2 == 0


def twice(row):
    return [row, row]


def some_copies(row, rng):
    return [row] * int(rng.integers(3))


def letters(text):
    return list(text[:6])


def by_text(window):
    return window.sort_by("text")


def half(window, rng):
    return window.take(rng.permutation(len(window))[::2])


def thirds(window):
    return [list(range(start, len(window), 3)) for start in range(min(3, len(window)))]


def random_halves(window, rng):
    order = rng.permutation(len(window)).tolist()
    return [part for part in (order[::2], order[1::2]) if part]


def add_draw(batch, rng):
    return {**batch, "draw": int(rng.integers(1000))}


def add_count(batch):
    return {**batch, "count": len(batch["text"])}


def collator(batch):
    return {"id": [row["id"] for row in batch], "draw": random.randrange(1000)}


def just_ids(batch):
    return {"id": [row["id"] for row in batch]}


def add_weights(row):
    return {**row, "weight": [0.5] * len(row["text"]), "target": row["text"][::-1]}


def decode_lines(file, name):
    for line in file.read().decode().splitlines():
        yield {"text": line}


def read_range(bounds):
    return ({"id": number} for number in range(*bounds))


def generate():
    return ((number, WORDS[number % 50]) for number in range(100))
