"""Compile the kernels once, or every process that the tests start would do so at the same time."""

import importlib
import tempfile
from contextlib import suppress
from pathlib import Path

import streamtext as st

from .support import SAMPLES

if __name__ == "__main__":
    rows = st.read_csv(SAMPLES / "topics.csv").split([0.5, 0.5])[0]
    pipe = st.classification_pipeline(rows, ngrams=2, max_length=9)
    ids = st.read_text(SAMPLES / "parallel/train.en").tokenize("text")
    ids = ids.to_ids("text", pipe.vocab("text"))
    list(pipe)
    list(ids.bucket_by_length("text", max_tokens=999).pad("text"))
    for mode in ("concat", "best_fit"):
        list(ids.pack("text", 8, mode=mode, position_ids=True))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.jsonl").write_text('{"n": 1, "text": "a"}')
        list(st.read_jsonl(folder))
    # The packages are installed without byte code.
    for name in ("torch._dynamo", "transformers.trainer"):
        with suppress(ImportError):
            importlib.import_module(name)
