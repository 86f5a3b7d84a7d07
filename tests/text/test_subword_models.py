"""The models' kernels give the engine's ids for drawn vocabularies, of any shape."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from benchmarks.subword_styles import part
from streamtext._text.subword import engine_of, pieces, ranks
from streamtext._text.subword.words import NO_ID

from .test_subword import config_of, loaded
from .test_subword_shortcuts import assert_same

pytestmark = pytest.mark.filterwarnings("error:.*gave other ids")

ALPHABETS = ["ab", "abcé中", "".join(map(chr, [0, *range(0x21, 0x7F), *range(0xC0, 0x140)]))]


def drawn(test):
    choices = some.integers(0, 2**32), some.sampled_from(ALPHABETS), some.sampled_from([0, 9, 900])
    return settings(max_examples=15)(given(*choices)(test))


@pytest.fixture(autouse=True, scope="module")
def _table_only():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "_JUDGED", sys.maxsize)
        yield


def words_from(rng, parts, count, most):
    return ["".join(rng.choices(parts, k=rng.randint(1, most))) for _ in range(count)]


def engine_for(model):
    return engine_of(loaded(config_of([], model=model, pre_tokenizer=part("WhitespaceSplit"))))


def check(rng, model, tokens):
    engine = engine_for(model)
    assert engine.fastest().method.endswith(f"{model['type']} kernel")
    assert_same(engine, words_from(rng, [*tokens, "☃"], 300, 5))


def byte_pairs(rng, alphabet, count):
    """Some merges are given twice, and some tokens are made in two ways."""
    tokens = list(alphabet)
    merges = []
    while len(merges) < count:
        left, right = rng.choices(tokens, k=2)
        if len(left + right) <= 12:
            merges.append(f"{left} {right}")
            tokens.append(left + right)
    vocab = {token: index for index, token in enumerate(dict.fromkeys(["<?>", *tokens]))}
    return {"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "<?>"}, tokens


@drawn
def test_byte_pairs(seed, alphabet, count):
    rng = random.Random(seed)
    check(rng, *byte_pairs(rng, alphabet, count))


@drawn
def test_word_pieces(seed, alphabet, count):
    rng = random.Random(seed)
    tokens = [*alphabet, *words_from(rng, alphabet, count, 30)]
    inner = ["##" + token for token in tokens if rng.random() < 0.8]
    vocab = {token: index for index, token in enumerate(dict.fromkeys(["<?>", *tokens, *inner]))}
    model = {"type": "WordPiece", "vocab": vocab, "unk_token": "<?>"}
    check(rng, model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 99}, tokens)


@drawn
def test_unigrams(seed, alphabet, count):
    rng = random.Random(seed)
    tokens = list(dict.fromkeys([*alphabet[1:], *words_from(rng, alphabet, count, 30)]))
    vocab = [[token, rng.uniform(-9, -1)] for token in ["<?>", *tokens]]
    check(rng, {"type": "Unigram", "vocab": vocab, "unk_id": 0}, tokens)


@pytest.mark.parametrize("width", [256, 1000])
def test_many_merges_with_evenly_spaced_ids_are_told_apart(width):
    table = ranks.Ranks.of(*np.divmod(np.arange(200_000), width))
    assert sorted(table.slots[table.slots >= 0] & NO_ID) == list(range(200_000))


def test_merges_that_no_seed_tells_apart_are_left_to_the_engine(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(ranks, "_settle", lambda *_: False)
    model, tokens = byte_pairs(rng, "abc", 50)
    engine = engine_for(model)
    assert "kernel" not in engine.fastest().method
    assert_same(engine, words_from(rng, tokens, 50, 5))
