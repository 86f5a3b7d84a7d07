"""BLEU, the small functions, and the subword transforms."""

import json
import pickle
import random

import pytest

import streamtext as st
from streamtext.compat import functional, transforms
from streamtext.compat.data import functional as lines
from streamtext.compat.data.metrics import bleu_score
from tests.compat.corpora import SAMPLES, TEST

TEXTS = [text for _, text in TEST] + ["", "Hé  世界\n"]


@pytest.mark.thorough
def test_bleu_agrees_with_torchmetrics():
    theirs = pytest.importorskip("torchmetrics.functional.text").bleu_score
    rng = random.Random(0)

    def sentence():
        return rng.choices("abc", k=rng.randint(1, 9))

    for _ in range(100):
        candidates = [sentence() for _ in range(4)]
        references = [[sentence() for _ in range(rng.randint(1, 3))] for _ in candidates]
        joined = list(map(" ".join, candidates)), [list(map(" ".join, each)) for each in references]
        expected = theirs(*joined, n_gram=3, weights=[0.5, 0.3, 0.2]).item()
        assert bleu_score(candidates, references, 3, [0.5, 0.3, 0.2]) == pytest.approx(expected)


def test_bleu_at_its_edges():
    assert bleu_score([], []) == bleu_score([[]], [[["a"]]]) == bleu_score([["a"]], [[["a"]]]) == 0
    # Of two references that are equally near in length, the first counts.
    short, long = [*"ab"], [*"abcd"]
    assert bleu_score([[*"abc"]], [[short, long]], 1, [1]) == 1
    assert bleu_score([[*"abc"]], [[long, short]], 1, [1]) == pytest.approx(0.7165313)
    assert bleu_score([["a", " "]], [[["a", " "]]], 2, [0.5, 0.5]) == 1
    with pytest.raises(TypeError, match="a list of such lists"):
        bleu_score([long], [long])
    with pytest.raises(AssertionError, match="1 candidates, but 0"):
        bleu_score([long], [])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("#REDIRECT [[A]]", []),
        ("a &amp; b &lt;ref name=x&gt;r&lt;/ref&gt; c &lt;br&gt; d", ["a b c d"]),
        ("[http://x.org/a text here] e", ["text here e"]),
        ("[[Image:a.png|thumb|left|200px|cap tion]] x", ["cap tion x"]),
        ("[[de:Haus]] [[a b|c d]] {{x|y}} [[category:Foo]]", ["c d foo"]),
        ("Éa, it's 19", ["a it s one nine"]),
    ],
)
def test_wikipedia_markup(line, expected):
    assert list(lines.filter_wikipedia_xml([line])) == expected


def test_ids_as_strings():
    assert functional.str_to_int(["1"]) == transforms.StrToIntTransform()([["1"]])[0] == [1]


def test_gpt2_gives_the_ids_of_the_native_tokenizer(tmp_path):
    model = json.loads((SAMPLES / "tokenizer.json").read_bytes())["model"]
    merges = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
    files = tmp_path / "encoder.json", tmp_path / "vocab.bpe"
    files[0].write_text(json.dumps(model["vocab"] | {"<|endoftext|>": 511}))
    files[1].write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")
    tokenizer = pickle.loads(pickle.dumps(transforms.GPT2BPETokenizer(*files)))
    native = st.from_iterable(TEXTS).tokenize("text", SAMPLES / "tokenizer.json")
    assert functional.str_to_int(tokenizer(TEXTS)) == [row["text"] for row in native]
    assert [tokenizer.decode(tokenizer(text)) for text in TEXTS] == TEXTS
    assert transforms.GPT2BPETokenizer(*files, return_tokens=True)("a the") == ["a", "Ġthe"]

    specials = {"eos_token": "<|endoftext|>", "additional_special_tokens": ["[CLS]"]}
    assert tokenizer.add_special_tokens(specials) == 1
    assert tokenizer("[CLS] a <|endoftext|>") == ["512", *tokenizer("a"), "511"]
    assert tokenizer.decode(tokenizer("[CLS] a")) == "[CLS] a"


def test_bert(mirror):
    mirror.files["vocab.txt"] = "[UNK]\n[CLS]\nhe\n##llo\n[\n]\ncls\nHé\n世\n".encode()
    url, text = mirror.url("vocab.txt"), "[CLS] Héllo 世界"
    plain = transforms.BERTTokenizer(url, return_tokens=True)
    assert plain([text]) == [["[", "cls", "]", "he", "##llo", "世", "[UNK]"]]
    cased = transforms.BERTTokenizer(url, do_lower_case=False, never_split=["[CLS]"])
    assert cased(text) == ["1", "7", "3", "8", "0"]
    with pytest.raises(TypeError, match="a string or a list of strings"):
        plain(3)


def test_sentencepiece(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    lines.generate_sp_model(SAMPLES / "parallel/train.en", 100, "bpe", str(tmp_path / "m"))
    plain = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "m.model"))
    with open(tmp_path / "m.model", "rb") as file:
        model = lines.load_sp_model(file)
    native = [row["text"] for row in st.from_iterable(TEXTS).tokenize("text", model)]
    assert list(lines.sentencepiece_numericalizer(model)(TEXTS)) == plain.encode(TEXTS) == native
    pieces = plain.encode(TEXTS, out_type=str)
    assert list(lines.sentencepiece_tokenizer(model)(TEXTS)) == pieces
    assert transforms.SentencePieceTokenizer(tmp_path / "m.model")(TEXTS) == pieces
