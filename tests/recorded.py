"""Replaying what was recorded from torchtext."""

import builtins
import copy
import hashlib
import json
import pickle

import numpy as np
import pytest

from .support import ROOT, plain

FIXTURES = ROOT / "tests" / "fixtures"
VOCAB_API = json.loads((FIXTURES / "vocab_api.json").read_text(encoding="utf-8"))


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def raises(case):
    return pytest.raises(getattr(builtins, case["error"]))


def assert_outcome(case, call, key="result"):
    if "error" in case:
        with raises(case):
            call()
    else:
        assert plain(call()) == case[key], case


def replay(vocab, steps):
    def described(other):
        assert type(other) is type(vocab)
        return [other.get_itos(), other.get_default_index()]

    special = {
        "pickle_round_trip": lambda: described(pickle.loads(pickle.dumps(vocab))),
        "deepcopy": lambda: described(copy.deepcopy(vocab)),
        "is_jitable": lambda: vocab.is_jitable,
    }
    for step in steps:
        method = special.get(step["method"]) or getattr(vocab, step["method"])
        assert_outcome(step, lambda: method(*step["args"]))  # noqa: B023


def tokens_hash(tokens):
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()


def numbers_hash(arrays):
    flat = np.concatenate([np.asarray(array, "<i8").ravel() for array in arrays])
    return hashlib.sha256(flat.tobytes()).hexdigest()
