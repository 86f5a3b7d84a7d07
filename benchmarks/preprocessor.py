"""One input through a preprocessor, against a transformers tokenizer that returns tensors."""

import time
from functools import partial

import streamtext as st

from .common import arguments, interleaved, report

TOKENIZER, CALLS = "google-bert/bert-base-uncased", 300
SHORT = 50  # characters, as in a query. The fixed cost of a call weighs most there


def seconds_a_call(function, inputs):
    """Each run takes texts that neither contender has seen."""
    own = [next(inputs) for _ in range(CALLS)]
    began = time.process_time()
    for each in own:
        function(each)
    return {"seconds": (time.process_time() - began) / CALLS}


def compare(title, inputs, tokenizer, runs, most):
    """Each input is a dict with a "text", and perhaps a "second"."""
    pair = "second" if "second" in inputs[0] else None
    ids = st.from_iterable(inputs).tokenize("text", TOKENIZER, pair=pair, max_length=256)
    cut = {"truncation": True, "max_length": 256, "padding": True, "return_tensors": "pt"}
    functions = {
        "ours": ids.batch(32).model_inputs("text").preprocessor(),
        "theirs": lambda row: tokenizer(*([text] for text in row.values()), **cut),
    }
    ours, theirs = (function(inputs[0]) for function in functions.values())
    assert all(ours[name].equal(theirs[name]) for name in ours)
    jobs = {name: partial(seconds_a_call, each, iter(inputs)) for name, each in functions.items()}
    ours, theirs = (each["seconds"] * 1e3 for each in interleaved(jobs, runs).values())
    report(f"time for {title}: {ours:.2f} ms against {theirs:.2f} ms", ours / theirs, most=most)


if __name__ == "__main__":
    from transformers import AutoTokenizer

    options = arguments(__doc__).parse_args()
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    rows = st.read_csv(options.corpus, columns="text").take(2 * CALLS * options.runs)
    texts = [row["text"] for row in rows]
    pairs = [{"text": a, "second": b} for a, b in zip(texts[::2], texts[1::2], strict=True)]
    short = [{name: text[:SHORT] for name, text in pair.items()} for pair in pairs]
    compare("one string", [{"text": text} for text in texts], tokenizer, options.runs, 3)
    compare("a pair", pairs, tokenizer, options.runs, 4)
    compare("a short pair", short, tokenizer, options.runs, 4)
