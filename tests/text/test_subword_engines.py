"""Subword tokenizers from libraries other than `tokenizers`, and the user's own."""

import base64
import csv
import io
import json
import pickle

import pytest

import streamtext as st
from tests.support import SAMPLES, batches_of, plain

BPE, TOPICS = str(SAMPLES / "tokenizer.json"), SAMPLES / "topics.csv"
SPECIAL, END = "<|endoftext|>", 511
TEXTS = ["The striker scored.", "", " two  spaces ", "naïve 東京 🙂", "line\nbreak"]
RANKS = {bytes([i]): i for i in range(256)} | {b"th": 256, b"er": 257, b" s": 258}


def ids(texts, tokenizer, **options):
    pipe = st.from_iterable(texts).tokenize("text", tokenizer, **options)
    return [row["text"] for row in pipe]


def make_tiktoken(ranks=RANKS):
    import tiktoken

    pattern = r" ?\p{L}+| ?[^\s\p{L}]+|\s+"
    return tiktoken.Encoding(
        "tiny", pat_str=pattern, mergeable_ranks=ranks, special_tokens={SPECIAL: END}
    )


def make_gigatoken():
    import gigatoken

    return gigatoken.Tokenizer(BPE)


def make_transformers():
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=BPE, eos_token=SPECIAL)


def make_sentencepiece(**options):
    import sentencepiece

    model = io.BytesIO()
    with TOPICS.open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=200,
        minloglevel=2,
        num_threads=1,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue(), **options)


def make_python_transformers():
    from transformers import ByT5Tokenizer

    return ByT5Tokenizer()


WITH_SPECIAL = [make_tiktoken, make_gigatoken, make_transformers]
ALL = [*WITH_SPECIAL, make_sentencepiece, make_python_transformers]


@pytest.mark.parametrize("make", ALL)
def test_ids_are_the_engines_own(make):
    tokenizer = make()
    expected = [list(tokenizer.encode(text)) for text in TEXTS]
    assert ids([{"text": text} for text in [*TEXTS, None]], tokenizer) == [*expected, expected[1]]
    assert ids([""], tokenizer) == [expected[1]]
    pipe = st.from_iterable(TEXTS).tokenize("text", tokenizer)
    assert "The striker scored." in pipe.preview().splitlines()[-1]
    assert [row["text"] for row in pickle.loads(pickle.dumps(pipe))] == expected


@pytest.mark.sampled
@pytest.mark.parametrize("make", [*WITH_SPECIAL, make_sentencepiece])
def test_threads_workers_and_the_cache_agree(make, tmp_path, capfd):
    def pipe():
        return st.read_csv(TOPICS, window_size=100_000).tokenize("text", make())

    assert repr(pipe()) == repr(pipe())
    rows = pipe()
    expected = batches_of(st.DataLoader(rows.pack("text", 32).batch(4)))
    running = iter(st.DataLoader(rows.repeat()))
    next(running)
    cached = rows.cache(tmp_path).pack("text", 32).batch(4)
    assert batches_of(st.DataLoader(cached, num_workers=2)) == expected
    assert batches_of(st.DataLoader(cached)) == expected
    running.close()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("make", [make_transformers, make_python_transformers])
def test_the_side_to_cut_is_the_tokenizers(make):
    tokenizer = make()
    tokenizer.truncation_side = "left"
    expected = tokenizer(TEXTS, truncation=True, max_length=4)["input_ids"]
    assert ids(TEXTS, tokenizer, max_length=4) == expected


@pytest.mark.parametrize("make", WITH_SPECIAL)
def test_special_tokens_are_parsed_only_on_request(make):
    tokenizer, texts = make(), [f"a{SPECIAL}b"]
    assert END not in ids(texts, tokenizer)[0]
    assert ids(texts, tokenizer, parse_special_tokens=True)[0][1] == END
    pipe = st.from_iterable(["a", ""]).tokenize("text", tokenizer).add_tokens("text", eos=SPECIAL)
    assert plain(next(iter(pipe.batch(2).pad("text")))["text"])[1] == [END, END]
    with pytest.raises(ValueError, match="not in the vocabulary"):
        pipe.add_tokens("text", bos="<nothing>")


def test_other_ranks_give_another_label():
    pipes = [
        st.from_iterable([]).tokenize("text", make_tiktoken(RANKS | {t: 259}))
        for t in (b"ab", b"ba")
    ]
    assert repr(pipes[0]) != repr(pipes[1])


def test_calling_a_transformers_tokenizer_does_not_change_its_label():
    tokenizer, rows = make_transformers(), st.from_iterable(TEXTS)
    before = repr(rows.tokenize("text", tokenizer))
    tokenizer(TEXTS, truncation=True, max_length=2)
    assert repr(rows.tokenize("text", tokenizer)) == before


def test_a_python_transformers_tokenizer_pairs_and_keeps_text_ordinary():
    tokenizer = make_python_transformers()
    [row] = st.from_iterable([{"a": "hi", "b": "you"}]).tokenize("a", tokenizer, pair="b")
    assert row["a"] == tokenizer("hi", "you")["input_ids"]
    assert len(ids(["</s>"], tokenizer, add_special_tokens=False)[0]) == 4


def test_a_python_transformers_tokenizer_is_known_by_its_vocabulary():
    tokenizer, rows = make_python_transformers(), st.from_iterable(TEXTS)
    before = repr(rows.tokenize("text", tokenizer))
    assert repr(rows.tokenize("text", make_python_transformers())) == before
    tokenizer.add_tokens(["new"])
    assert repr(rows.tokenize("text", tokenizer)) != before


def test_sentencepiece_keeps_its_ends_and_never_samples():
    options = {"add_bos": True, "add_eos": True}
    expected = make_sentencepiece(**options).encode(TEXTS)
    sampling = make_sentencepiece(**options, enable_sampling=True, alpha=0.5)
    assert ids(TEXTS, sampling) == expected
    assert ids(TEXTS, sampling, add_special_tokens=False) == [each[1:-1] for each in expected]


def test_gigatoken_takes_a_tokenizer_of_llamas_kind():
    import gigatoken
    from tokenizers import Tokenizer, models, normalizers, trainers

    own = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>"))
    own.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    specials = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    own.train([str(TOPICS)], trainers.BpeTrainer(vocab_size=600, special_tokens=specials))
    config = json.loads(own.to_str()) | {"added_tokens": []}
    expected = [own.encode(text).ids for text in TEXTS]
    assert ids(TEXTS, gigatoken.Tokenizer.from_json(json.dumps(config))) == expected


def test_gigatokens_other_forms(tmp_path):
    import gigatoken

    tokenizer = make_gigatoken()
    for form in (tokenizer.as_hf(), tokenizer.as_tiktoken()):
        assert ids(TEXTS, form) == ids(TEXTS, BPE)
    path = tmp_path / "tiny.tiktoken"
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), i) for t, i in RANKS.items()))
    ranked = gigatoken.Tokenizer.from_tiktoken(path, "gpt2", {SPECIAL: 259})
    assert ids(TEXTS, ranked) == [ranked.encode(text).tolist() for text in TEXTS]
    with pytest.raises(st.StageError, match="cannot take as ordinary text"):
        ids([SPECIAL], ranked)
    path.write_bytes(path.read_bytes().replace(b"IA== 32\nIQ== 33", b"IQ== 32\nIA== 33"))
    other = gigatoken.Tokenizer.from_tiktoken(path, "gpt2", {SPECIAL: 259})
    with pytest.raises(ValueError, match="different vocabularies"):
        st.mix([st.from_iterable(TEXTS).tokenize("text", each) for each in (ranked, other)])


class Bytes:
    def encode_chunk(self, texts):
        rows = [text.encode() for text in texts.to_pylist()]
        return list(b"".join(rows)), [len(row) for row in rows]


def test_your_own_tokenizer_needs_one_method():
    rows = st.from_iterable([("ab", "c"), ("", "")], names=["a", "b"])
    pipe = rows.tokenize("a", Bytes(), pair="b")
    assert [list(row.values()) for row in pipe] == [[[97, 98, 99], [0, 0, 1]], [[], []]]
    assert "97 98 99" in pipe.preview()
    with pytest.raises(ValueError, match="no pad id"):
        pipe.pack("a", 4)


def test_your_own_tokenizer_is_cached_only_by_its_fingerprint(tmp_path):
    tokenizer, rows = Bytes(), st.read_csv(TOPICS)
    with pytest.raises(ValueError, match="Pass key="):
        rows.tokenize("text", tokenizer).cache(tmp_path)
    for tokenizer.fingerprint in ("one", "two"):
        assert list(rows.tokenize("text", tokenizer).cache(tmp_path))
    assert len([each for each in tmp_path.iterdir() if each.is_dir()]) == 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (([1, 2], [1]), "2 ids for 1 texts, but 1 lengths that add up to 1"),
        (([1], [1, 0]), "but 2 lengths"),
        (([0.5], [1]), "whole numbers"),
        (([2**31], [1]), "from 0 to"),
    ],
)
def test_what_your_own_tokenizer_returns_is_checked(result, message):
    tokenizer = Bytes()
    tokenizer.encode_chunk = lambda texts: result
    with pytest.raises(st.StageError, match=message):
        ids(["a"], tokenizer)
