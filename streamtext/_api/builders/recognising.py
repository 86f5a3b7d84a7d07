"""Which builder fits a sample of rows, and with what options. `_RULES` lists the tasks."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import listed, quoted
from ..._base.names import spelling_of
from ..._text.chat import forms
from ..._text.chat.messages import BadChat, messages_of
from . import pairing
from .ids import NAMES as ID_NAMES
from .profiles import Columns, is_named_label, is_named_text, label_columns, text_columns

# Small and public, for the user to replace with their model's.
_ENCODER = "google-bert/bert-base-cased"
_DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_ENCODER_DECODER = "google/flan-t5-small"

_PAIRS = [
    *("premise hypothesis", "question sentence", "question passage", "context question"),
    *("query passage", "query document", "anchor positive"),
]
_SOURCES_AND_TARGETS = [
    *("src trg", "src tgt", "source target", "source_text target_text", "input output"),
    *("input target", "inputs targets", "question answer", "article highlights"),
    *("article summary", "article abstract", "document summary", "dialogue summary"),
    *("prompt response", "question response", "instruction response"),
]
_TOKENS = ("tokens", "words", "form")
_TAGS = ("ner_tags", "tags", "ner", "labels", "upos", "pos_tags")
_LABEL_LISTS = ("labels", "label", "tags", "categories", "classes", "topics", "genres")
_SCORES = ("label", "score", "similarity", "similarity_score", "relatedness_score")
_YES_NO = {"0", "1", "True", "False"}
_SIDE = re.compile(r"(?<![a-z])[ab]$|[12]")  # as in sentence1, text_a and "#1 String"
_LANGUAGE = re.compile(r"(\w+\.)?[a-z]{2}([_-][A-Za-z]{2,4})?")


class Fit(NamedTuple):
    kind: str
    texts: Sequence[str] = ()
    labels: Sequence[str] = ()
    builder: str | None = None  # None if no builder takes the rows as they are
    options: Mapping[str, Any] = {}  # with no "tokenizer" if a word tokenizer will do
    doubts: Sequence[str] = ()

    @property
    def is_tokenized(self) -> bool:
        return self.kind in ("tagged", "tokens", "ids")


def recognise(columns: Columns, texts: Sequence[str] | None = None) -> Fit:
    """`texts` are the columns to use, if the user has chosen them."""
    if texts:
        return _labelled(columns, texts)
    fit = next(filter(None, (rule(columns) for rule in _RULES)), Fit("other"))
    used = (*fit.texts, *fit.labels)
    unused = [name for name, each in columns.items() if each.is_prose and name not in used]
    if unused:
        return _doubting(fit, f"The text in {listed(unused, 8)} is not used. --text chooses.")
    return fit


def parallel(texts: Sequence[str]) -> Fit:
    if len(texts) != 2:
        return Fit("parallel", texts)
    return Fit("parallel", texts, (), "translation_pipeline", {"src": texts[0], "trg": texts[1]})


def _doubting(fit: Fit, doubt: str) -> Fit:
    return fit._replace(doubts=[doubt, *fit.doubts])


class _WatchedRow(dict[str, Any]):
    """Notes which of its columns a form of chat asks for."""

    asked: set[str]

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)


def _tried(read: Callable[[forms.Row], Any], columns: Columns, kind: str, builder: str) -> Fit:
    """Give the rows to the function that the builder reads them with. Most must pass."""
    rows = list(zip(*(each.some for each in columns.values()), strict=True))
    asked: set[str] = set()
    refusals = []
    for values in rows:
        row = _WatchedRow(zip(columns, values, strict=True))
        row.asked = asked
        try:
            read(row)
            forms.tools_in(row)
        except BadChat as error:
            refusals.append(f"{builder} refuses a row: {error}")
    texts = [name for name in columns if name in asked]
    if 2 * len(refusals) > len(rows):
        return Fit(kind, texts, doubts=refusals[:1])
    options: dict[str, Any] = {"tokenizer": _DECODER, "max_length": None}
    if refusals:
        options["on_error"] = "skip"
    return Fit(kind, texts, (), builder, options, refusals[:1])


def _preferences(columns: Columns) -> Fit | None:
    fit = _tried(forms.preferences_in, columns, "preferences", "preference_pipeline")
    pairs = [pair for pair in forms.PAIRS if set(pair) <= columns.keys()]
    if fit.builder and len(pairs) == 1:  # the printed call shows which answer is preferred
        chosen, rejected = pairs[0]
        return fit._replace(options={**fit.options, "chosen": chosen, "rejected": rejected})
    return fit if fit.builder or pairs else None


def _retrieval(columns: Columns) -> Fit | None:
    """Pairs that are said to match: by a column of positives, or by having negatives."""
    sample = {name: [v for v in each.some if v is not None] for name, each in columns.items()}
    try:
        texts = pairing.recognised(sample)
    except ValueError:
        return None
    if len(texts) == 2 and not re.fullmatch(pairing.POSITIVE, texts[1].casefold()):
        return None
    options: dict[str, Any] = {"tokenizer": _EMBEDDER, "columns": list(texts)}
    lengths = {len(row) for name in texts[2:] for row in sample[name] if isinstance(row, list)}
    if len(lengths) > 1:
        options["negatives"] = min(lengths)
    return Fit("retrieval", texts, (), "contrastive_pipeline", options)


def _chats(columns: Columns) -> Fit | None:
    fit = _tried(forms.chat_in, columns, "chats", "chat_pipeline")
    if set(fit.texts) == {"input", "output"}:  # as likely a source and a target
        return None
    lists = [name for name, each in columns.items() if each.items == {dict}]
    if not fit.builder and not set(fit.texts) & set(lists):
        tried = {n: _tried(_chat_under(n), columns, "chats", "chat_pipeline") for n in lists}
        chats = [name for name in lists if tried[name].builder]
        if len(chats) != 1:
            return Fit("chats", chats) if chats else None
        fit = tried[chats[0]]
        fit = fit._replace(options={**fit.options, "messages": chats[0]})
    ratings = [name for name, each in columns.items() if _is_rating(name, each.type, each.some)]
    if ratings:
        doubt = f"{listed(ratings)} rates the answers. Filter by it before chat_pipeline."
        return Fit("rated", fit.texts, ratings, doubts=[doubt])
    return fit


def _is_rating(name: str, kind: str, values: Sequence[Any]) -> bool:
    if name.lower() in forms.RATINGS and any(each in forms.BAD for each in values):
        return True
    return kind == "bool" and (is_named_label(name) or name in forms.RATINGS)


def _chat_under(name: str) -> Callable[[forms.Row], Any]:
    return lambda row: forms.with_system(row, messages_of(row.get(name)))


def _tagged(columns: Columns) -> Fit | None:
    """Lists of tokens, and lists of as many tags."""
    lists = {name: each for name, each in columns.items() if each.items in ({str}, {int})}
    lengths = {name: [len(row or ()) for row in each.some] for name, each in lists.items()}
    words = [name for name, each in lists.items() if each.items == {str}]
    tokens = next(iter(_among(_TOKENS, words) or ([] if text_columns(columns) else words)), None)
    if tokens is None:
        return None
    alike = [name for name in lists if name != tokens and lengths[name] == lengths[tokens]]
    if not alike:
        labels = [name for name in label_columns(columns, ()) if is_named_label(name)]
        fits = _among(_TOKENS, words) and not text_columns(columns)
        return Fit("tokens", [tokens], labels[:1]) if fits else None
    tags = (_among(_TAGS, alike) or alike)[0]
    options = {"tokenizer": _ENCODER, "text": tokens, "label": tags}
    return _among_rivals(Fit("tagged", [tokens], [tags], "tagging_pipeline", options), alike)


def _nested(columns: Columns) -> Fit | None:
    """Most of the text lies inside lists or objects, as in SQuAD."""
    flat = [each for each in columns.values() if each.is_text]
    if any(is_named_text(each.name) for each in flat):
        return None
    least = 3 * sum(each.characters for each in flat)
    nested = [each for each in columns.values() if each.type in ("list", "struct")]
    texts = [each.name for each in nested if each.words >= 3 and each.characters > least]
    doubt = (
        f"The text lies inside {listed(texts, 8)}. Name its fields, as in --columns outer.inner,"
        " or bring it out of lists with flat_map and give that pipe to a builder."
    )
    return Fit("nested", texts, doubts=[doubt]) if texts else None


def _two_texts(columns: Columns) -> Fit | None:
    """A pair with a label, or a source and a target."""
    usable = [name for name, each in columns.items() if each.is_text]
    pair = _group(_PAIRS, usable) or _twins(usable)
    sides = _group(_SOURCES_AND_TARGETS, usable)
    languages = usable if len(usable) == 2 and all(map(_LANGUAGE.fullmatch, usable)) else []
    texts = pair or sides or languages
    if not texts:
        return None
    if any(columns[name].repeats and not columns[name].is_prose for name in texts):
        return None  # an answer or a target that is a class, or a source that is a site
    fit = _labelled(columns, texts)
    options: dict[str, Any] = {"tokenizer": _ENCODER, "text": texts[0], "pair": texts[1]}
    if pair or any(is_named_label(name) or name in _SCORES for name in fit.labels):
        options = {"label": None, **fit.options, **options}
        return Fit("pairs", texts, fit.labels, "classification_pipeline", options)
    if sides:
        options = {"tokenizer": _ENCODER_DECODER, "src": texts[0], "trg": texts[1]}
        return Fit("parallel", texts, (), "seq2seq_pipeline", options)
    return parallel(texts)


def _twins(names: Sequence[str]) -> list[str]:
    stems = defaultdict(list)
    for name in sorted(names, key=len):  # sentence1 before sentence1_parse
        stems[_SIDE.sub("", name.lower())].append(name)
    return next((twins for twins in stems.values() if len(twins) == 2), [])


def _texts(columns: Columns) -> Fit | None:
    if not (texts := text_columns(columns)):
        return None
    fit = _labelled(columns, texts)
    return _doubting(fit, f"The text is {listed(texts, 8)}. --text chooses.") if texts[1:] else fit


def _ids(columns: Columns) -> Fit | None:
    """Texts that have been tokenized, and have no class."""
    lists = [name for name, each in columns.items() if each.items == {int}]
    ids = _among((*ID_NAMES, "text"), lists)
    if not ids or any(map(is_named_label, label_columns(columns, ids))):
        return None
    return Fit("ids", ids[:1], (), "language_model_pipeline")


def _labelled(columns: Columns, texts: Sequence[str]) -> Fit:
    """The texts, with one label, several, a score or none."""

    def classified(kind: str, label: str, **options: str) -> Fit:
        given = {"text": list(texts) if texts[1:] else texts[0], "label": label, **options}
        return Fit(kind, texts, [label], "classification_pipeline", given)

    labels = label_columns(columns, texts)
    for name in _among(_SCORES, columns):
        if columns[name].is_fraction and not columns[name].empty:
            return classified("labelled", name, task="regression")
    if named := list(filter(is_named_label, labels)):
        return _among_rivals(classified("labelled", named[0]), named)
    for name in _among(_LABEL_LISTS, columns):
        if columns[name].items in ({str}, {int}):
            return classified("multilabel", name, task="multi_label")
    # A rare label may be 0 throughout the sample.
    flags = [name for name, each in columns.items() if {*map(str, each.some)} <= _YES_NO]
    if len(set(flags) & set(labels)) > 2:
        given = {"text": list(texts) if texts[1:] else texts[0], "label": flags}
        given["task"] = "multi_label"
        return Fit("multilabel", texts, flags, "classification_pipeline", given)
    doubts = [
        f"{quoted(name)} is not used as the label, as {each.empty:,} of its values are empty."
        for name, each in columns.items()
        if is_named_label(name) and each.empty
    ]
    if labels and not doubts:
        doubt = f"{quoted(labels[0])} is taken for the label, only as it has few values."
        return _doubting(_among_rivals(classified("labelled", labels[0]), labels), doubt)
    if doubts or texts[1:]:
        return Fit("texts", texts, doubts=doubts)
    options = {"tokenizer": _DECODER, "text": texts[0]}
    return Fit("texts", texts, (), "language_model_pipeline", options)


def _among_rivals(fit: Fit, rivals: Sequence[str]) -> Fit:
    others = [name for name in rivals if name not in fit.labels]
    doubt = f"The labels are taken from {listed(fit.labels)}, but could be {listed(others, 8)}."
    return _doubting(fit, doubt) if others else fit


def _among(names: Sequence[str], present: Sequence[str] | Columns) -> list[str]:
    return [found for name in names if (found := spelling_of(name, present))]


def _group(groups: Sequence[str], present: Sequence[str]) -> list[str]:
    """The columns of the first pair of names that are both present."""
    found = (_among(names.split(), present) for names in groups)
    return next((names for names in found if len(names) == 2), [])


# The first that recognises the columns is right.
_RULES = [_preferences, _retrieval, _chats, _tagged, _nested, _two_texts, _texts, _ids]
