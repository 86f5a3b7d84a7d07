"""The tokenizers that the benchmark times and the tests check.

Those of `ON_HUB` are downloaded. The others are gated or large, so a tokenizer with the same
normalizer, pre-tokenizer, model options and kinds of added token is trained in their place.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from .common import made

ON_HUB = {
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "GPT-2": "openai-community/gpt2",
    "ModernBERT": "answerdotai/ModernBERT-base",
    "flan-t5": "google/flan-t5-small",
    "ALBERT": "albert/albert-base-v2",
}


def part(kind, **options):
    return {"type": kind, **options}


def normalizers(*steps):
    return part("Sequence", normalizers=[part(s) if isinstance(s, str) else s for s in steps])


def splitters(*steps):
    return part("Sequence", pretokenizers=[part(s) if isinstance(s, str) else s for s in steps])


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return part("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def replace(pattern, content, kind="Regex"):
    return part("Replace", pattern={kind: pattern}, content=content)


META = part("Metaspace", replacement="▁", prepend_scheme="always", split=True)
BYTES = part("ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=True)
ONLY_BYTES = BYTES | {"use_regex": False}
MARK_SPACES = replace(" ", "▁", "String")
SQUEEZE = replace(" {2,}", " ")
STRIP = part("Strip", strip_left=False, strip_right=True)
NMT_NFKC = part("Precompiled")  # sentencepiece's usual map, which is copied from T5

_ENDINGS = "'s|'t|'re|'ve|'m|'ll|'d"
_LINES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
LLAMA_3 = rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_LINES}"
QWEN = LLAMA_3.replace("{1,3}", "")
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+(?i:{_ENDINGS})?|{_LEAD}{_UPPER}+{_LOWER}*(?i:{_ENDINGS})?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_LINES}"
)
CLIP = rf"<\|startoftext\|>|<\|endoftext\|>|{_ENDINGS}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"

_FALLBACK = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
# As sentencepiece trains: no token crosses the start of a word, but runs of spaces are tokens.
_AS_SENTENCEPIECE = split(r"[▁ ]?[^▁\s\d]+|[▁ ]+(?![^▁ ])|\d|\s")


class Style(NamedTuple):
    normalizer: dict | None
    pre_tokenizer: dict | None
    specials: tuple[str, ...]
    options: dict | None  # of BPE, or None for Unigram
    added: tuple[str, ...] = ()
    trained_with: dict | None = None  # in place of the pre-tokenizer


STYLES = {
    "Llama 2": Style(
        normalizers(part("Prepend", prepend="▁"), MARK_SPACES),
        None,
        ("<unk>", "<s>", "</s>"),
        _FALLBACK,
        trained_with=_AS_SENTENCEPIECE,
    ),
    "Mistral": Style(
        None,
        META | {"prepend_scheme": "first", "split": False},
        ("<unk>", "<s>", "</s>", "[INST]", "[/INST]"),
        _FALLBACK,
        trained_with=splitters(META | {"split": False}, _AS_SENTENCEPIECE),
    ),
    "Gemma": Style(
        MARK_SPACES,
        split(" ", "MergedWithPrevious", kind="String"),
        ("<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"),
        _FALLBACK,
        added=("<table>", "</b>", "▁▁", *(each * n for each in "\n\t" for n in range(1, 32))),
        trained_with=_AS_SENTENCEPIECE,
    ),
    "DeBERTa-v3": Style(
        normalizers(NMT_NFKC, STRIP, SQUEEZE), splitters(META), ("[PAD]", "[SEP]", "<unk>"), None
    ),
    "CLIP": Style(
        normalizers("NFC", replace(r"\s+", " "), "Lowercase"),
        splitters(split(CLIP, "Removed", invert=True), BYTES),
        ("<|startoftext|>", "<|endoftext|>"),
        {"unk_token": "<|endoftext|>", "end_of_word_suffix": "</w>"},
    ),
    "Falcon": Style(
        None,
        splitters(
            part("Punctuation", behavior="Contiguous"),
            BYTES,
            part("Digits", individual_digits=False),
            split("[0-9][0-9][0-9]"),
        ),
        (">>TITLE<<", ">>ANSWER<<", "<|endoftext|>"),
        {},
    ),
    "BLOOM": Style(None, splitters(split(BLOOM), ONLY_BYTES), ("<unk>", "</s>", "<pad>"), {}),
    "NLLB": Style(
        normalizers(NMT_NFKC, SQUEEZE),
        META,
        ("<s>", "<pad>", "</s>", "<unk>", "eng_Latn"),
        {"unk_token": "<unk>", "fuse_unk": True},
    ),
    "Llama 3": Style(
        None, splitters(split(LLAMA_3), ONLY_BYTES), ("<|end_of_text|>",), {"ignore_merges": True}
    ),
    "Qwen": Style(
        part("NFC"),
        splitters(split(QWEN), ONLY_BYTES),
        ("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
        {},
        added=("<tool_call>", "</tool_call>", "<think>"),
    ),
    "gpt-oss": Style(
        None, splitters(split(O200K), ONLY_BYTES), ("<|endoftext|>",), {"ignore_merges": True}
    ),
}


def trained(style, texts, size):
    """The tokenizer.json of that style, as a dict. It needs tokenizers 0.2x."""
    from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers

    common = {"vocab_size": size, "special_tokens": list(style.specials), "show_progress": False}
    if style.options is None:
        model = models.Unigram()
        trainer = trainers.UnigramTrainer(**common, unk_token="<unk>")
    else:
        model = models.BPE(**style.options)
        if "ByteLevel" in str(style.pre_tokenizer):
            common["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
        else:
            common["limit_alphabet"] = size // 10  # so that some characters are unknown
        if suffix := model.end_of_word_suffix:
            common["end_of_word_suffix"] = suffix
        trainer = trainers.BpeTrainer(**common)

    config = json.loads(Tokenizer(model).to_str())
    config["normalizer"] = _with_map(style.normalizer)
    config["pre_tokenizer"] = style.trained_with or style.pre_tokenizer
    tokenizer = Tokenizer.from_str(json.dumps(config))
    tokenizer.train_from_iterator(texts, trainer)

    config = json.loads(tokenizer.to_str()) | {"pre_tokenizer": style.pre_tokenizer}
    vocab = config["model"]["vocab"]
    if config["model"].get("byte_fallback"):
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    tokenizer = Tokenizer.from_str(json.dumps(config))
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in style.added])
    return json.loads(tokenizer.to_str())


def _with_map(normalizer):
    steps = (normalizer or {}).get("normalizers", [])
    if NMT_NFKC not in steps:
        return normalizer
    real = json.loads(_downloaded("T5").read_bytes())["normalizer"]
    return normalizers(*(real if step == NMT_NFKC else step for step in steps))


def _downloaded(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(ON_HUB[name], "tokenizer.json"))


def file_of(name, texts, size=32_000):
    """The path of its tokenizer.json. A style is trained on the `texts` once, and then kept."""
    if name in ON_HUB:
        return _downloaded(name)
    style = STYLES[name]
    key = hashlib.sha256(repr([style, size, texts]).encode()).hexdigest()[:12]
    return made(
        f"tokenizers/{name.replace(' ', '-')}-{key}.json",
        lambda path: path.write_text(json.dumps(trained(style, texts, size))),
    )
