import random

import numpy as np
import pytest
import transformers

import streamtext as st
from tests.support import assert_resumes, batches_of, thorough, write_csv
from tests.text.test_subword import BPE, added, from_hub, loaded, word_piece

MASK, ORDINARY = 9, {4, 5, 6, 7, 8}


def bert():
    config = word_piece()
    config["model"]["vocab"]["[MASK]"] = MASK
    config["added_tokens"].append(added(["[MASK]"])[0] | {"id": MASK})
    return loaded(config)


def texts(count):
    rng = random.Random(0)
    return [" ".join(rng.choices(["a", "c", "bab", "ca", "?"], k=30)) for _ in range(count)]


def flat(pipe, column="text"):
    return np.concatenate([row[column] for row in pipe])


@pytest.mark.sampled
@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("probability", [0.15, 0.4])
def test_rates_and_special_tokens(probability, whole_words):
    plain = st.from_iterable(texts(3000)).tokenize("text", bert())
    masked = plain.mask_tokens("text", probability, whole_words)
    before, after, labels = flat(plain), flat(masked), flat(masked, "text_labels")
    chosen, ordinary = labels != -100, np.isin(before, list(ORDINARY))
    assert set(before[~ordinary]) == {1, 2, 3}
    assert not chosen[~ordinary].any()
    assert (labels[chosen] == before[chosen]).all()
    assert (after[~chosen] == before[~chosen]).all()
    assert chosen[ordinary].mean() == pytest.approx(probability, abs=0.006)
    assert (after[chosen] == MASK).mean() == pytest.approx(0.8, abs=0.01)
    # One in five random tokens is the one that was there.
    assert (after == before)[chosen].mean() == pytest.approx(0.12, abs=0.01)
    assert set(after[(after != before)]) == {*ORDINARY, MASK}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        thorough("FacebookAI/xlm-roberta-base"),
    ],
)
def test_whole_words_are_those_of_transformers(name):
    from_hub(name)
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    text = "Unaffable zookeepers misremember the antidisestablishmentarian view"
    word_ids = theirs(text).word_ids()
    pipe = st.from_iterable([text] * 200).tokenize("text", name).mask_tokens("text", 0.5, True)
    rows = list(pipe)
    chosen = np.array([row["text_labels"] for row in rows])[:, 1:-1] != -100
    together = (chosen[:, 1:] == chosen[:, :-1]).all(axis=0)
    assert together.tolist() == (np.diff(word_ids[1:-1]) == 0).tolist()
    inner = {each for row in rows for each in row["text"][1:-1]}
    assert inner & set(theirs.all_special_ids) == {theirs.mask_token_id}


def test_masks_are_new_in_each_epoch_and_exact_on_resume(tmp_path):
    path = write_csv(tmp_path / "a.csv", [{"text": text} for text in texts(40)])
    tokens = st.read_csv(path).tokenize("text", bert()).cache(tmp_path / "cache")

    def pipe(**options):
        return (
            tokens.mask_tokens("text", **options).batch(10).pad(["text", "text_labels"]).repeat(2)
        )

    batches = assert_resumes(lambda: st.DataLoader(pipe()))
    assert batches[0]["text_lengths"] == batches[4]["text_lengths"]
    assert batches[0]["text_labels"] != batches[4]["text_labels"]
    assert batches == batches_of(st.DataLoader(pipe(), num_workers=2))
    assert batches != batches_of(st.DataLoader(pipe(seed=1)))
    assert {row[-1] for batch in batches for row in batch["text_labels"]} == {-100}


def test_the_draws_are_part_of_the_stored_format():
    """A saved state must go on to the same masks in every release."""
    pipe = st.from_iterable(["a bab c ca " * 3]).tokenize("text", bert())
    [row] = pipe.mask_tokens("text", 0.7)
    assert row["text"] == [2, 4, 9, 9, 9, 6, 6, 9, 9, 9, 9, 8, 6, 9, 7, 8, 9, 7, 9, 9, 9, 9, 3]


def test_mistakes(tmp_path):
    rows = st.from_iterable(["a"])
    with pytest.raises(ValueError, match="must hold the ids of a tokenizer"):
        rows.mask_tokens("text")
    with pytest.raises(ValueError, match="no mask token"):
        rows.tokenize("text", BPE).mask_tokens("text")
    with pytest.raises(ValueError, match="from 0 to 1, got 15"):
        rows.tokenize("text", bert()).mask_tokens("text", 15)
    path = write_csv(tmp_path / "a.csv", [{"text": "a"}])
    with pytest.raises(ValueError, match="cache would freeze mask_tokens"):
        st.read_csv(path).tokenize("text", bert()).mask_tokens("text").cache(tmp_path)


def test_packing_pads_the_labels_with_no_label():
    masked = st.from_iterable(texts(3)).tokenize("text", bert()).mask_tokens("text")
    [row] = masked.pack("text", 500, value=0, companions="text_labels")
    labels = flat(masked, "text_labels").tolist()
    assert row["text_labels"] == labels + [-100] * (500 - len(labels))
