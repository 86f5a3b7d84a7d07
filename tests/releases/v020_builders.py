"""Calls of the builders, as they were written for release 0.2.0."""

import torch

import streamtext as st

from .v020_corpus import BERT, BPE, CHAT, CORPUS, EARLIER, TEMPLATE, UNIGRAM

TOPICS = CORPUS / "topics.csv"
DOCUMENTS = CORPUS / "documents.txt"
PARALLEL = {"src": EARLIER / "lines.de", "trg": EARLIER / "lines.en"}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
WINDOW = {"window_size": 2048}


def classification(source=TOPICS, **options):
    return st.classification_pipeline(source, **options)


def subword_classification(source=TOPICS, **options):
    return st.classification_pipeline(source, tokenizer=BERT, **options)


def translation(source=PARALLEL, **options):
    return st.translation_pipeline(source, **options)


def seq2seq(source=PARALLEL, tokenizer=BPE, **options):
    return st.seq2seq_pipeline(source, tokenizer, **options)


def tagging(source=CORPUS / "tagged.jsonl", **options):
    return st.tagging_pipeline(source, BERT, **options)


def masked_lm(source=DOCUMENTS, **options):
    return st.masked_lm_pipeline(source, BERT, **options)


def language_model(source=DOCUMENTS, **options):
    return st.language_model_pipeline(source, BPE, **options)


def chat(source=CORPUS / "chats.jsonl", **options):
    return st.chat_pipeline(source, CHAT, **options)


def preference(source=CORPUS / "preferences.jsonl", **options):
    return st.preference_pipeline(source, CHAT, **options)


def _plain_calls(name, builder):
    """The default window holds any small corpus, so one call makes it smaller."""
    return {
        name: builder,
        f"{name}-windows": lambda: builder(**WINDOW),
        f"{name}-unshuffled": lambda: builder(shuffle=False),
    }


def _short_rows(**options):
    return language_model(TOPICS, length=48, **WINDOW, **options)


BUILDERS = {
    **_plain_calls("classification", classification),
    **_plain_calls("subword-classification", subword_classification),
    **_plain_calls("translation", translation),
    **_plain_calls("seq2seq", seq2seq),
    **_plain_calls("tagging", tagging),
    **_plain_calls("masked-lm", masked_lm),
    **_plain_calls("language-model", language_model),
    **_plain_calls("chat", chat),
    **_plain_calls("preference", preference),
    "classification-options": lambda: classification(
        text=["text", "other"], max_length=6, min_freq=30, batch_size=24, keep="id", seed=3
    ),
    "classification-flat": lambda: classification(layout="flat", ngrams=2, **WINDOW),
    "classification-in-order": lambda: classification(keep_order=True, keep="id"),
    "classification-unlabelled": lambda: classification(label=None),
    "classification-numbers": lambda: classification(EARLIER / "rows.csv"),
    "classification-fasttext": lambda: classification(CORPUS / "topics.ft", batch_size=16),
    "classification-compressed": lambda: classification(CORPUS / "topics.csv.gz", **WINDOW),
    "classification-of-a-split": lambda: classification(
        st.read_csv(TOPICS).split([0.8, 0.2], by_place=True)[0], batch_size=32
    ),
    "subword-classification-pairs": lambda: subword_classification(
        pair="other", max_length=12, batch_size=32, keep="id"
    ),
    "subword-classification-by-length": lambda: subword_classification(
        shuffle=False, keep_order=False
    ),
    "regression": lambda: subword_classification(label="score", task="regression"),
    "multi-label": lambda: subword_classification(
        CORPUS / "several.jsonl", task="multi_label", batch_size=16
    ),
    "translation-options": lambda: translation(
        max_length=10, max_tokens=160, shared_vocab=True, batch_first=False, **WINDOW
    ),
    "translation-in-order": lambda: translation(
        TOPICS, src="text", trg="other", keep="id", keep_order=True, bos=None
    ),
    "translation-subwords": lambda: translation(tokenizer=BERT, bos="[CLS]", eos="[SEP]", pad_id=0),
    "translation-unlabelled": lambda: translation(trg=None),
    "seq2seq-options": lambda: seq2seq(max_length=10, max_target_length=8, max_tokens=240),
    "seq2seq-in-order": lambda: seq2seq(
        TOPICS, (BERT, UNIGRAM), src="text", trg="other", keep="id", keep_order=True
    ),
    "seq2seq-unlabelled": lambda: seq2seq(trg=None),
    "tagging-options": lambda: tagging(
        CORPUS / "tagged.conll", names=["tokens", "tags"], max_length=8, batch_size=16
    ),
    "tagging-unlabelled": lambda: tagging(label=None),
    "masked-lm-options": lambda: masked_lm(
        TOPICS, max_length=10, probability=0.3, whole_words=True, keep="id", seed=2
    ),
    "masked-lm-in-order": lambda: masked_lm(keep_order=True, max_length=None),
    "language-model-options": lambda: _short_rows(batch_size=12, eos=0, fill=True, seed=1),
    "language-model-in-order": lambda: _short_rows(keep_order=True, parse_special_tokens=True),
    "language-model-mask": lambda: _short_rows(
        attention="mask", sliding_window=16, mask_dtype=torch.bfloat16
    ),
    "language-model-flash": lambda: _short_rows(attention="flash", mode="best_fit"),
    "chat-options": lambda: chat(
        max_length=64, max_tokens=256, overlong="drop", train_on="last", keep="id"
    ),
    "chat-packed": lambda: chat(pack=True, max_length=128, batch_size=4),
    "chat-in-order": lambda: chat(messages="messages", tools=TOOLS, keep_order=True, keep="id"),
    "chat-alpaca": lambda: st.chat_pipeline(
        CORPUS / "alpaca.json", BPE, chat_template=TEMPLATE, template_options={"mark": "."}
    ),
    "preference-options": lambda: preference(
        max_length=48, overlong="drop", batch_size=4, keep="id"
    ),
    "preference-in-order": lambda: preference(keep_order=True, keep="id"),
}
