"""Printing a pipe, `preview` and `stats`."""

import pytest

import streamtext as st
from tests.support import WORDS, make_rows, write_csv

VOCAB = st.Vocab(["<unk>", "<pad>", *WORDS[:40]])


@pytest.fixture
def pipe(tmp_path):
    path = write_csv(tmp_path / "a.csv", [{"label": 1, "text": "W1 \x1b[2J w2"}] * 3)
    words = st.read_csv(path, types={"label": int}).tokenize("text", "whitespace", lower=True)
    return words.to_ids("text", VOCAB).shuffle().batch(2).pad("text").take(1)


def test_printing_shows_stages_and_columns(pipe):
    lines = repr(pipe).splitlines()
    assert lines[:2] == [
        'read_csv(types={"label": int})',
        '  .tokenize("text", "whitespace", lower=True)',
    ]
    assert lines[-2:] == [
        "  .take(1)",
        'columns: "label", "text" (matrix), "text_lengths" (vector)',
    ]


def test_preview_shows_a_row_after_each_stage(pipe):
    lines = [
        line.removeprefix("    text").strip()
        for line in pipe.preview().splitlines()
        if line.startswith("    text ")
    ]
    assert lines[:3] == [r'"W1 \u001b[2J w2"', r'["w1", "\u001b[2j", "w2"]', '3 ids: "w1 <unk> w2"']
    assert lines[3:] == [
        '2 rows, the first 3 ids: "w1 <unk> w2"',
        'int64 [2, 3], starting "w1 <unk> w2"',
    ]


def test_preview_reads_little_and_says_when_no_row_is_left():
    endless = (
        st.from_iterable(lambda: iter(lambda: "a", None)).shuffle().bucket_by_length("text", 2)
    )
    assert '["a", "a"]' in endless.preview()
    assert "(no rows)" not in st.from_iterable(["a"] * 9).batch(99, drop_last=True).preview()
    assert "(no rows)" in st.from_iterable(["a"]).filter(lambda row: False).preview()


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_are_summed_over_workers(tmp_path, workers):
    rows = make_rows(500)
    path = write_csv(tmp_path / "a.csv", rows)
    with path.open("a") as file:
        file.write("ragged\n")
    words = st.read_csv(path, on_error="skip", window_size=8192).tokenize("text", "whitespace")
    ids = words.filter(lambda row: len(row["text"]) > 2).to_ids("text", VOCAB).truncate("text", 9)
    loader = st.DataLoader(ids.shuffle().batch(16).pad("text"), workers)
    with pytest.warns(st.DataWarning):
        batches = [batch["text"] for batch in loader]

    kept = [tokens for row in rows if len(tokens := row["text"].split()) > 2]
    unknown = [token not in VOCAB for tokens in kept for token in tokens]
    stats = loader.stats
    assert (stats.steps, stats.rows, stats.filler_steps) == (len(batches), len(kept), 0)
    assert (stats.rows_skipped, stats.rows_filtered) == (1, len(rows) - len(kept))
    assert stats.rows_truncated == sum(len(tokens) > 9 for tokens in kept)
    assert stats.tokens == sum(min(len(tokens), 9) for tokens in kept)
    assert stats.bytes == path.stat().st_size
    assert stats.unknown_word_rate == sum(unknown) / len(unknown)
    cells = sum(batch.numel() for batch in batches)
    assert stats.padding_share == pytest.approx(1 - stats.tokens / cells)
    assert {"parsing", "filter(<lambda>)", "batch(16)", 'pad("text")'} <= set(
        stats.seconds_by_stage
    )
    assert min(stats.seconds_waiting, *stats.seconds_by_stage.values()) > 0
