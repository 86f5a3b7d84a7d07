"""The quick way is chosen by a tokenizer's parts, and gives the engine's ids for any of them."""

import json
import random
import subprocess
import sys
from functools import cache
from itertools import product

import pyarrow as pa
import pyarrow.csv
import pytest
import tokenizers

from benchmarks import subword_styles as styles
from benchmarks.subword_styles import BYTES, META, normalizers, part, replace, split, splitters
from streamtext._text.subword import engine_of, pieces
from streamtext._text.subword.expressions import Expression
from streamtext._text.subword.merging import MOST_SYMBOLS
from streamtext._text.subword.words import Unsupported
from tests.support import ROOT

from .test_subword import NEWER, config_of, from_hub, loaded, under_version_1
from .test_subword_shortcuts import assert_same, assert_same_arrays, awkward_texts

pytestmark = pytest.mark.filterwarnings("error:.*gave other ids")
trains = pytest.mark.skipif(NEWER, reason="version 1 cannot train")


@pytest.fixture(autouse=True)
def _table_only(monkeypatch):
    monkeypatch.setattr(pieces, "_JUDGED", sys.maxsize)


@cache
def small(name):
    style = styles.STYLES[name]
    if "Precompiled" in str(style.normalizer):
        from_hub(styles.ON_HUB["T5"])
    return styles.trained(style, awkward_texts(count=600, seed=1), 600)


def texts_for(config, count):
    return awkward_texts([token["content"] for token in config["added_tokens"][:9]], count)


@trains
@pytest.mark.sampled
@pytest.mark.parametrize("name", styles.STYLES)
def test_each_style_has_a_kernel(name, monkeypatch):
    texts = texts_for(small(name), 1000)
    for parse in (False, True):
        engine = engine_of(loaded(small(name)), parse)
        assert engine.fastest().method.endswith("kernel")
        assert_same(engine, texts)
    monkeypatch.setattr(pieces, "_SLICE", 50)
    assert_same(engine, ["".join(texts[:200])])


def check_files(paths):
    pieces._JUDGED = sys.maxsize
    for path, parse in product(paths, (False, True)):
        engine = engine_of(path, parse)
        assert engine.fastest().method.endswith("kernel"), path
        assert_same(engine, awkward_texts([*engine.specials, *engine.matched[:4]], 2000))


@trains
@pytest.mark.thorough
def test_each_style_under_tokenizers_1(tmp_path):
    paths = [str(tmp_path / f"{name}.json") for name in styles.STYLES]
    for name, path in zip(styles.STYLES, paths, strict=True):
        with open(path, "w") as file:
            json.dump(small(name), file)
    under_version_1(f"from {__name__} import check_files; check_files({paths!r})")


@trains
@pytest.mark.thorough
@pytest.mark.parametrize("name", styles.STYLES)
def test_each_style_on_the_corpus(shared, name):
    options = pa.csv.ParseOptions(newlines_in_values=True)
    texts = pa.csv.read_csv(shared / "data" / "mixed.csv.zst", parse_options=options)["text"]
    texts = texts.combine_chunks()[:3000]
    engine = engine_of(loaded(styles.trained(styles.STYLES[name], texts[:300].to_pylist(), 2000)))
    assert_same_arrays(engine, texts)


NORMALIZERS = [
    *map(part, ["NFC", "NFD", "NFKC", "Lowercase", "StripAccents", "Nmt"]),
    part("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True),
    *[styles.SQUEEZE, styles.STRIP, styles.MARK_SPACES, replace(r"\s+", " ")],
    *[replace("''", '"', "String"), replace(r"\s{2,}|[\n\r\t]", " "), replace("a b?", "")],
]
SPLITTERS = [
    *map(part, ["WhitespaceSplit", "Whitespace", "BertPreTokenizer"]),
    *(part("Digits", individual_digits=each) for each in (False, True)),
    *(part("Punctuation", behavior=each) for each in ("Isolated", "Contiguous", "Removed")),
    *(META | {"prepend_scheme": each} for each in ("always", "first", "never")),
    *(META | {"prepend_scheme": each, "split": False} for each in ("always", "first")),
    *[META | {"replacement": "_"}, BYTES, BYTES | {"add_prefix_space": True}, styles.ONLY_BYTES],
    *map(split, [styles.LLAMA_3, styles.O200K, styles.BLOOM, r"e(?!s)|(?:a|ab)(?:s.)?|\d{2,3} "]),
    *[split(styles.CLIP, "Removed", invert=True), split(" ", "Removed", kind="String")],
    split(" ", "MergedWithPrevious", kind="String"),
]
ADDED = ["<m>", "Ab", "é", "s>", "中", "a.b", "new word", "  ", "   ", "b\n", "\n", "▁", " e", ",a"]
FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]


def drawn(rng):
    """Parts at random, and a model trained with or without the splits, so merges may cross them."""
    steps = rng.sample(NORMALIZERS, rng.randrange(4))
    splits = rng.sample(SPLITTERS, rng.randrange(1, 4))
    normalizer = normalizers(*steps) if steps else None
    if rng.random() < 0.2:
        normalizer, splits = styles.STYLES["Llama 2"].normalizer, splits[1:]
    options = {flag: rng.random() < 0.4 for flag in ("fuse_unk", "byte_fallback", "ignore_merges")}
    options |= {"unk_token": "<unk>"} if rng.random() < 0.7 else {}
    options |= {"end_of_word_suffix": "</w>"} if rng.random() < 0.15 else {}
    style = styles.Style(
        normalizer,
        splitters(*splits) if splits else None,
        ("<unk>", "<s>"),
        options if rng.random() < 0.8 else None,
        trained_with=split("~") if rng.random() < 0.3 else None,
    )
    config = styles.trained(style, awkward_texts(count=150, seed=1), 900)
    tokenizer = loaded(config)
    contents = rng.sample(ADDED, rng.randrange(4))
    for content in contents:
        flags = {flag: rng.random() < 0.25 for flag in FLAGS}
        blank = not (tokenizer.normalizer or tokenizers.normalizers.NFC()).normalize_str(content)
        flags["normalized"] &= not blank
        if content.isspace() or content == "▁":  # or the engine may panic
            flags["lstrip"] = flags["rstrip"] = False
        tokenizer.add_tokens([tokenizers.AddedToken(content, **flags)])
    return tokenizer, [*contents, "<s>", "ab", "e\u0301", " ", " ", ",", "("] * 3


@trains
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 8))]
)
def test_combinations_of_parts(seed):
    quick = 0
    for case in range(30 * seed, 30 * seed + 30):
        rng = random.Random(case)
        tokenizer, extra = drawn(rng)
        engine = engine_of(tokenizer, rng.random() < 0.5)
        if engine.fastest() is not engine:
            assert_same(engine, awkward_texts(extra, 300, case))
            quick += 1
    assert quick >= 10


@pytest.mark.parametrize(
    "source", ["a*", "a+?", "(ab)+", "^a", r"a\b", "(?<=a)b", "(?i:ss)", "a|", "a)", "(?!a)", "a++"]
)
def test_a_pattern_that_is_not_understood_is_refused(source):
    with pytest.raises(Unsupported):
        Expression(source)


def by_characters(**parts):
    vocab = {each: n for n, each in enumerate(["?", *"ab \n", *map(chr, range(0xE01, 0xE4F))])}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "unk_token": "?"}
    return engine_of(loaded(config_of([], model=model, **parts)))


def test_a_word_that_makes_a_pattern_go_back_and_forth_is_left_to_the_engine():
    engine = by_characters(pre_tokenizer=split(r"a+a+b|\s"))
    assert engine.fastest().method.endswith("kernel")
    assert_same(engine, ["aab " + "a" * 150 + " aaab"])


@trains
@pytest.mark.parametrize("name", ["Llama 2", "Llama 3"])
def test_words_around_the_longest_that_the_kernel_merges(name):
    rng = random.Random(0)
    sizes = [*range(12, 34), *range(MOST_SYMBOLS - 5, MOST_SYMBOLS + 3)]
    words = ["".join(rng.choices("the", k=size)) for size in sizes]
    longest = ["".join(rng.choices("the", k=MOST_SYMBOLS - 3)) for _ in range(70)]
    assert_same(engine_of(loaded(small(name))), [*words, " ".join(words), *longest])


def test_marks_in_their_usual_order_need_no_engine():
    engine = by_characters(normalizer=part("NFKC"), pre_tokenizer=part("WhitespaceSplit"))
    assert_same(engine, ["ก\u0e48\u0e38 a\u0e38"])
    engine.fastest()._reference = None
    assert_same(engine, ["ที่นี่ น้ำ กุ้ง 🙂"])


PEAK = """
import numpy as np, streamtext as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
def peak():
    return next(int(n.split()[1]) >> 10 for n in open("/proc/self/status") if "VmHWM" in n)
"""
NEW_WORDS = """
alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
tokenizer = Tokenizer(models.BPE({each: n for n, each in enumerate(alphabet)}, []))
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
letters = np.random.default_rng(0).integers(97, 123, (20_000, 500, 8), dtype="u1")
letters[:, :, 7] = 32
letters[:, -1, 7] = 10
letters.tofile(path)
pipe = st.read_text(path, window_size=4 << 20).tokenize("text", tokenizer)
count = 0
for step, batch in enumerate(st.DataLoader(pipe.batch(250).flatten("text"))):
    before = peak() if step <= 8 else before
    count += len(batch["text"])
assert count == 20_000 * 3999, count
"""
LONG_RECORD = """
tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "the": 1, "word": 2}, unk_token="[UNK]"))
tokenizer.normalizer = normalizers.BertNormalizer()
tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
list(st.from_iterable(["the word"]).tokenize("text", tokenizer, max_length=128))
with open(path, "w") as file:
    file.write("the word " * 1_900_000)
before = peak()
[row] = st.read_text(path).tokenize("text", tokenizer, max_length=128)
assert row["text"] == [1, 2] * 64
"""


@trains
@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(
    ("job", "most"), [(NEW_WORDS, 250), (LONG_RECORD, 400)], ids=["new words", "long record"]
)
def test_memory_is_bounded(tmp_path, job, most):
    code = f"path = {str(tmp_path / 'a.txt')!r}{PEAK}{job}print(peak() - before)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < most


@pytest.mark.parametrize("pattern", [r"\p{L}+", "[丁-七각]+", r"[\x{4e01}-\x{4e03}\x{ac01}]+"])
def test_letters_are_learnt_as_one_unless_a_pattern_tells_them_apart(pattern):
    letters = "一丁丂七丄龥가각갂힣a "
    vocab = {token: n for n, token in enumerate(["?", *letters, *(f"##{c}" for c in letters)])}
    options = {"unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 99}
    config = config_of(
        [],
        normalizer=part("Lowercase"),
        pre_tokenizer=splitters("WhitespaceSplit", split(pattern)),
        model=part("WordPiece", vocab=vocab, **options),
    )
    engine = engine_of(loaded(config))
    assert "kernel" in engine.fastest().method
    assert_same(engine, list(map("".join, product(letters, repeat=3))))
