"""A tokenizer's own settings, and the special tokens in a text and around it."""

import json
from pathlib import Path

import pytest

import streamtext as st
from streamtext._stored.corrections import corrections

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers", "5")

DATA = Path(__file__).parents[2] / "data"
BPE = str(DATA / "tokenizer.json")
END = 511
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "[E1]", "[/E1]", "<extra_id_0>"]


@pytest.fixture(scope="module")
def bert():
    return transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})


@pytest.fixture(scope="module")
def marked():
    tokenizer = tokenizers.Tokenizer.from_file(BPE)
    tokenizer.add_special_tokens(MARKERS)
    return tokenizer


def ids(texts, tokenizer, **options):
    return [row["text"] for row in st.from_iterable(texts).tokenize("text", tokenizer, **options)]


@pytest.mark.parametrize(
    "text",
    [
        "The <extra_id_0> sat",
        "Did [E1] Ada [/E1] win?",
        "<|im_start|>user\nHi<|im_end|>\n",
        "<s>[INST] Hi [/INST]",
        "<s>Hi</s>",
    ],
)
def test_a_text_that_means_its_special_tokens_needs_a_decision(marked, text):
    with pytest.raises(st.StageError, match="parse_special_tokens=True"):
        ids(["a", "", text, "b"], marked)
    assert ids([text], marked, parse_special_tokens=True) == [marked.encode(text).ids]
    [kept] = ids([text], marked, parse_special_tokens=False)
    assert max(kept) < END
    served = st.from_iterable(["a"]).tokenize("text", marked).batch(1).pad("text").preprocessor()
    assert served(text)["text"].tolist() == [kept]


def test_a_stray_special_token_stays_text(marked):
    texts = ["a <|endoftext|> b", "<s>$5</s> $4", "a [E1]", "use <|im_start|> and <|im_end|>", "<"]
    assert max(map(max, ids([*texts, "é<|"], marked))) < END


def test_markers_count_among_words_too(marked):
    with pytest.raises(st.StageError, match="parse_special_tokens"):
        ids([{"text": ["a"]}, {"text": ["[E1]", "a", "[/E1]"]}], marked)


@pytest.mark.parametrize("adds_it", [False, True])
def test_a_text_that_ends_with_the_end_token_gets_no_second(adds_it):
    tokenizer = tokenizers.Tokenizer.from_file(BPE)
    if adds_it:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", END)]
        )
    rows = st.from_iterable(["a<|endoftext|>", "b", ""])
    parsed = rows.tokenize("text", tokenizer, parse_special_tokens=True).add_tokens("text", eos=END)
    assert [row["text"] for row in parsed] == [[64, END], [65, END], [END]]
    options = {"length": 5, "shuffle": False}
    [batch] = st.language_model_pipeline(rows, tokenizer, parse_special_tokens=True, **options)
    assert batch["input_ids"].tolist() == [[64, END, 65, END, END]]
    with pytest.raises(st.StageError, match="parse_special_tokens"):
        list(st.language_model_pipeline(rows, tokenizer, **options))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("between", "name"),
    [
        (lambda pipe: pipe, "text"),
        (lambda pipe: pipe.map(lambda row: row), "text"),
        (lambda pipe: pipe.map(lambda row: {"ids": row["text"]}), "ids"),
        (lambda pipe: pipe.rename(text="ids"), "ids"),
        (lambda pipe: st.mix([pipe]), "text"),
    ],
)
def test_truncate_keeps_the_ends(bert, side, between, name):
    pipe = between(st.from_iterable(["a b c", "a", ""]).tokenize("text", bert))
    long = [2, 5, 6, 3] if side == "right" else [2, 6, 7, 3]
    assert [row[name] for row in pipe.truncate(name, 4, side=side)] == [long, [2, 5, 3], [2, 3]]


def test_truncate_spares_no_token_that_a_function_left_in_its_place(bert):
    pipe = st.from_iterable(["a b c"]).tokenize("text", bert)
    [row] = pipe.map(lambda row: {"text": row["text"][:-1]}).truncate("text", 3)
    assert row["text"] == [2, 5, 6]


@pytest.mark.parametrize("calls", [["text"], ["tags", "text"], [["tags", "text"]]])
def test_companions_are_cut_with_their_ids(bert, calls):
    rows = st.from_iterable([{"text": ["a", "b", "c"], "tags": [7, 8, 9], "other": "a b"}])
    pipe = rows.tokenize("text", bert, align="tags", pair="other")
    for columns in calls:
        pipe = pipe.truncate(columns, 4)
    expected = {"text": [2, 5, 6, 3], "tags": [-100, 7, 8, -100], "text_type_ids": [0, 0, 0, 1]}
    assert list(pipe) == [expected]


def test_only_corrected_pipes_have_their_caches_rebuilt(bert):
    def faults(tokenizer, **options):
        pipe = st.from_iterable(["a"]).tokenize("text", tokenizer, **options).truncate("text", 4)
        calls = pipe.add_tokens("text", eos=3)._recipe.calls
        return [name for call in calls if call.name != "tokenize" for name in corrections(call)]

    assert faults(BPE) == []
    assert faults(bert) == ["special token cut off", "second end token"]


def test_a_preprocessor_of_version_1_cuts_as_it_did(bert, tmp_path):
    pipe = st.from_iterable(["a"]).tokenize("text", bert).truncate("text", 3).batch(1).pad("text")
    pipe.preprocessor().save(tmp_path)
    assert st.Preprocessor.load(tmp_path)("a b c")["text"].tolist() == [[2, 5, 3]]
    index = json.loads((tmp_path / "preprocessor.json").read_text())
    index |= {"version": 1, "stages": [each | {"arguments": []} for each in index["stages"]]}
    (tmp_path / "preprocessor.json").write_text(json.dumps(index))
    st.Preprocessor.load(tmp_path).save(tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        assert st.Preprocessor.load(folder)("a b c")["text"].tolist() == [[2, 5, 6]]


def test_the_mask_token_and_padding_side_are_the_tokenizer_s(tmp_path):
    own = {"mask_token": "<|hole|>", "padding_side": "left"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=BPE, **own)
    tokenizer.save_pretrained(tmp_path)
    for given in (tokenizer, tmp_path):
        rows = st.from_iterable(["a", "a b " * 20])
        [batch] = st.masked_lm_pipeline(rows, given, probability=1.0, shuffle=False)
        assert tokenizer.mask_token_id in batch["input_ids"]
        assert batch["attention_mask"][0, [0, -1]].tolist() == [0, 1]


def pieces_in(folder):
    spm = pytest.importorskip("sentencepiece")
    pieces = ["</s>", "<unk>", "<pad>", "<s>"]
    for language in ("de", "en"):
        spm.SentencePieceTrainer.train(
            input=DATA / f"parallel/train.{language}",
            model_prefix=folder / language,
            vocab_size=100,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        model = spm.SentencePieceProcessor(f"{folder}/{language}.model")
        pieces += map(model.id_to_piece, range(len(model)))
    vocab = {piece: n for n, piece in enumerate(dict.fromkeys(pieces))}
    (folder / "vocab.json").write_text(json.dumps(vocab))
    return [str(folder / name) for name in ("de.model", "en.model", "vocab.json")]


TRANSLATORS = {
    "nllb": lambda _: transformers.NllbTokenizer(src_lang="deu_Latn", tgt_lang="fra_Latn"),
    "mbart": lambda _: transformers.MBartTokenizer(src_lang="de_DE", tgt_lang="fr_XX"),
    "mbart50": lambda _: transformers.MBart50Tokenizer(src_lang="de_DE", tgt_lang="fr_XX"),
    "marian": lambda folder: transformers.MarianTokenizer(*pieces_in(folder)),
    "m2m100": lambda folder: transformers.M2M100Tokenizer(
        *pieces_in(folder)[::-2], src_lang="de", tgt_lang="fr"
    ),
}


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("kind", TRANSLATORS)
def test_targets_get_the_ids_of_text_target(kind, tmp_path):
    tokenizer = TRANSLATORS[kind](tmp_path)
    tokenizer.save_pretrained(tmp_path / "saved")
    rows = st.from_iterable([{"src": "ein Hund", "trg": "the dog is running"}])
    expected = tokenizer(["ein Hund"], text_target=["the dog is running"])
    for given in (tokenizer, tmp_path / "saved"):
        [batch] = st.seq2seq_pipeline(rows, given)
        assert {name: each.tolist() for name, each in batch.items()} == dict(expected)
    if kind == "marian":
        [batch] = st.translation_pipeline(rows, tokenizer, bos=None, eos="</s>")
        assert batch["trg"].tolist() == expected["labels"]


def test_a_folder_with_no_target_language_is_refused(tmp_path):
    transformers.NllbTokenizer().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="tgt_lang="):
        st.seq2seq_pipeline(st.from_iterable([{"src": "a", "trg": "a"}]), tmp_path)


def test_the_fast_path_heeds_every_pre_tokenizer():
    steps = tokenizers.pre_tokenizers
    llama = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
        r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    vocab = {c: n for n, c in enumerate(sorted(steps.ByteLevel.alphabet()))} | {"Ġ|": 256}
    split = steps.Split(tokenizers.Regex(llama), "isolated")
    spelling = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = ["name | value"] * 1000
    for order in (
        [steps.Punctuation("contiguous"), split, spelling],
        [split, steps.CharDelimiterSplit("|"), spelling],
        [split, spelling, steps.Split("|", "isolated")],
        [steps.Split("|", "isolated"), steps.ByteLevel(add_prefix_space=False)],
    ):
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("Ġ", "|")]))
        tokenizer.pre_tokenizer = steps.Sequence(order)
        assert ids(texts, tokenizer) == [tokenizer.encode(texts[0]).ids] * len(texts)
        [_, call] = st.from_iterable(texts).tokenize("text", tokenizer)._recipe.calls
        assert corrections(call) == ["pre-tokenizer"]
