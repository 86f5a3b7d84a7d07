"""One string through a preprocessor, against a transformers tokenizer that returns tensors."""

import time
from functools import partial

import streamtext as st

from .common import arguments, interleaved, plain_csv, report

TOKENIZER, CALLS = "google-bert/bert-base-uncased", 1000


def seconds_a_call(function, texts):
    """Each run takes texts that neither contender has seen."""
    own = [next(texts) for _ in range(CALLS)]
    began = time.process_time()
    for text in own:
        function([text])
    return {"seconds": (time.process_time() - began) / CALLS}


if __name__ == "__main__":
    from transformers import AutoTokenizer

    options = arguments(__doc__).parse_args()
    rows = st.read_csv(plain_csv(options.corpus), columns="text")
    texts = [row["text"] for row in rows.take(CALLS * options.runs)]
    pipe = rows.tokenize("text", TOKENIZER, max_length=256).batch(32).model_inputs("text")
    cut = {"truncation": True, "max_length": 256, "padding": True, "return_tensors": "pt"}
    functions = {
        "ours": pipe.preprocessor(),
        "theirs": partial(AutoTokenizer.from_pretrained(TOKENIZER), **cut),
    }
    ours, theirs = (function(texts[:1])["input_ids"] for function in functions.values())
    assert ours.equal(theirs)
    jobs = {name: partial(seconds_a_call, each, iter(texts)) for name, each in functions.items()}
    ours, theirs = (each["seconds"] * 1e3 for each in interleaved(jobs, options.runs).values())
    report(f"time for one string: {ours:.2f} ms against {theirs:.2f} ms", ours / theirs, most=3)
