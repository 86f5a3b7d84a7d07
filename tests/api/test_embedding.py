"""pipelines/embed.py, with a real encoder."""

import csv
import runpy

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import ROOT, SAMPLES, write_csv
from tests.text.test_subword import from_hub

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.thorough
def test_a_corpus_gets_the_vectors_of_sentence_transformers_and_is_searched(
    tmp_path, monkeypatch, capsys
):
    library = pytest.importorskip("sentence_transformers")
    from_hub(MODEL)
    with open(SAMPLES / "topics.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)][:30]
    texts.insert(7, "The kitten fell asleep on the sofa.")
    write_csv(tmp_path / "texts.csv", [{"body": text} for text in texts])
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(str(ROOT / "pipelines/embed.py"))["main"]
    main(["index", "texts.csv", "vectors", "--text", "body", "--max-tokens", "256"])
    table = pq.read_table("vectors")
    assert table["body"].to_pylist() == texts
    theirs = library.SentenceTransformer(MODEL, device="cpu").encode(texts)
    np.testing.assert_allclose(table["vector"].to_pylist(), theirs, atol=1e-5)
    capsys.readouterr()
    main(["search", "a napping cat", "vectors", "--text", "body", "--top", "2"])
    best, _ = capsys.readouterr().out.splitlines()
    assert "kitten" in best
