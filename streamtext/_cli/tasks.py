"""Which kind of data a sample is, and the part that each of its columns plays."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from .._base.errors import listed, quoted
from .._base.names import spelling_of
from .columns import (
    Profile,
    checked_texts,
    is_named_label,
    is_named_text,
    label_columns,
    profiles_of,
    text_columns,
)
from .nesting import Unnesting, chats_as_text, nested_texts, turn_keys

Columns = dict[str, Profile]

# Names that go together. Those with a question mark may be absent.
_PREFERENCES = ["system? prompt? question? chosen rejected"]
_PROMPTS = [
    "system? instruction input? context? output",
    "system? instruction input? context? response",
    "system? prompt completion",
    "system? prompt response",
    "system_prompt? question response",
]
_PAIRS = [
    *("premise hypothesis", "question sentence", "question passage", "context question"),
    *("query passage", "query document", "anchor positive"),
]
_SOURCES_AND_TARGETS = [
    *("src trg", "src tgt", "source target", "source_text target_text", "input output"),
    *("input target", "inputs targets", "question answer", "article highlights"),
    *("article summary", "article abstract", "document summary", "dialogue summary"),
]
_TOKENS = ("tokens", "words", "form")
_TAGS = ("ner_tags", "tags", "ner", "labels", "upos", "pos_tags")
_NO_TAGS = ("id", "lemma", "head")  # of CoNLL-U
_LABEL_LISTS = ("labels", "label", "tags", "categories", "classes", "topics", "genres")
_SCORES = ("label", "score", "similarity", "similarity_score", "relatedness_score")
_YES_NO = {"0", "1", "True", "False"}
_SIDE = re.compile(r"(?<![a-z])[ab]$|[12]")  # as in sentence1, text_a and "#1 String"
_UNNAMED = re.compile(r"(column|text)_\d+")
_LANGUAGE = re.compile(r"[a-z]{2}([_-][A-Za-z]{2,4})?")


@dataclass(frozen=True)
class Task:
    kind: str
    texts: list[str]  # strings, or if `tokenized` the one column of tokens
    labels: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unnesting: Unnesting | None = None  # which makes the texts, and comes first

    @property
    def apart(self) -> bool:
        """Whether the texts stay columns of their own, or are joined."""
        return self.kind in ("pairs", "parallel", "preferences") or self.tokenized

    @property
    def tokenized(self) -> bool:
        return self.kind in ("tagged", "tokens")


def task_of(
    rows: pa.Table, columns: Columns, asked: Sequence[str] | None, parallel: bool
) -> tuple[Task, pa.Table]:
    """The task, and the rows after any unnesting."""
    if parallel:
        return Task("parallel", checked_texts(columns, asked or list(columns))), rows
    if asked:
        return _labelled(columns, checked_texts(columns, asked), len(rows)), rows
    for recognise in _KINDS:
        if not (task := recognise(columns, len(rows))):
            continue
        if not (unnesting := task.unnesting):
            return task, rows
        unnest = unnesting.function()
        try:
            made = [new for row in rows.select(unnesting.reads).to_pylist() for new in unnest(row)]
            flat = pa.Table.from_pylist(made)
        except (LookupError, TypeError, AttributeError, pa.ArrowException):
            continue  # some rows have another shape, so the pipeline would not run
        if not task.texts:
            inner = task_of(flat, profiles_of(flat), None, False)[0]
            task = replace(inner, doubts=task.doubts + inner.doubts, unnesting=unnesting)
        return task, flat
    strings = [name for name, each in columns.items() if each.type == "string" and not each.number]
    doubt = (
        f"No text is taken from {listed(strings, 8)}, as the values look like ids. --text chooses."
    )
    return Task("other", [], [], [doubt] if strings else []), rows


def _chats(columns: Columns, rows: int) -> Task | None:
    """Lists of turns, or a prompt and what follows it."""
    turns = [name for name, each in columns.items() if turn_keys(each)]
    usable = [name for name, each in columns.items() if each.type == "string" or name in turns]
    preferences = _group(_PREFERENCES, usable)
    whole = [name for name in turns if name.lower() in ("messages", "conversations")]
    if not (texts := preferences or whole[:1] or _group(_PROMPTS, usable) or turns[:1]):
        return None
    doubt = (
        "The pipeline splits the whole text into words, prompts too. To tune a model with its"
        f" chat template, use st.{'preference' if preferences else 'chat'}_pipeline."
    )
    others = [f"Chats in {listed(whole[1:])} are left out, but chat_pipeline reads them."]
    unnesting = chats_as_text(columns, texts) if set(texts) & set(turns) else None
    return Task(
        "preferences" if preferences else "chats",
        texts,
        [],
        [doubt, *others * (len(whole) > 1)],
        unnesting,
    )


def _tagged(columns: Columns, rows: int) -> Task | None:
    """Lists of tokens, and lists of as many tags."""
    lists = {name: each for name, each in columns.items() if each.items in ({str}, {int})}

    def variety(name: str) -> int:
        return len({item for each in lists[name].some for item in each or ()})

    def lengths(name: str) -> list[int]:
        return [len(each or ()) for each in lists[name].some]

    words = sorted((name for name, each in lists.items() if _holds_words(each)), key=variety)
    if not (tokens := [*_among(_TOKENS, words), *words[::-1]][:1]) or max(lengths(*tokens)) < 2:
        return None
    alike = [name for name in lists if [name] != tokens and lengths(name) == lengths(*tokens)]
    if not alike and _among(_TOKENS, tokens) and not text_columns(columns):
        labels = list(filter(is_named_label, label_columns(columns, (), rows)))
        return Task("tokens", tokens, labels[:1])
    tags = [*_among(_TAGS, alike), *sorted(alike, key=variety)][:1]
    if not tags or not (
        _among(_TOKENS, tokens) or _among(_TAGS, tags) or not text_columns(columns)
    ):
        return None
    others = [name for name in alike if name not in (*tags, *_NO_TAGS) and variety(name) > 1]
    doubt = f"The tags are taken from {listed(tags)}, but could be {listed(others, 8)}."
    return Task("tagged", tokens, tags, [doubt] if others else [])


def _holds_words(column: Profile) -> bool:
    items = [item for each in column.some for item in each or ()] if column.items == {str} else []
    return sum(" " in item for item in items) < len(items) / 4


def _nested(columns: Columns, rows: int) -> Task | None:
    if all(each.type not in ("list", "struct") for each in columns.values()):
        return None
    if any(is_named_text(name) and each.is_text for name, each in columns.items()):
        return None
    labels = [name for name in label_columns(columns, (), rows) if is_named_label(name)]
    if not (unnesting := nested_texts(columns, labels[:1])):
        return None
    doubt = (
        "The texts are nested, and unnest brings out the longest. See that it takes what you need."
    )
    return Task("nested", [], [], [doubt], unnesting)


def _pairs(columns: Columns, rows: int) -> Task | None:
    """Two texts with a label, or a source and a target."""
    usable = [name for name, each in columns.items() if each.is_text]
    languages = usable if len(usable) == 2 and all(map(_LANGUAGE.fullmatch, usable)) else []
    pair = _group(_PAIRS, usable) or next(_twins(usable), [])
    texts, doubts = pair or _group(_SOURCES_AND_TARGETS, usable) or languages, []
    if not texts or all(_UNNAMED.fullmatch(name) for name in texts):
        # With no names to go by, a short text and a long one are taken for a title and a body.
        if len(texts := text_columns(columns)) != 2:
            return None
        short, long = sorted(columns[name].words for name in texts)
        pair = texts if label_columns(columns, texts, rows) else []
        if long > 1.4 * short and (pair or not all(map(_UNNAMED.fullmatch, texts))):
            return None
        doubts = [f"{listed(texts)} are taken for a pair. To join them, name them in --text."]
    elif any(
        (columns[name].distinct or 0) <= rows / 2 and not columns[name].is_prose for name in texts
    ):
        return None  # an answer or a target that is a class, or a source that is a site
    task = _labelled(columns, texts, rows)
    if task.kind == "labelled" and is_named_label(task.labels[0]):
        return Task("pairs", texts, task.labels, doubts + task.doubts)
    for score in (columns[name] for name in _among(_SCORES, columns)):
        if (score.number or score.type in ("float", "double")) and not score.empty:
            return Task("pairs", texts, [score.name], doubts)
    if pair:
        return Task("pairs", texts, task.labels, doubts + task.doubts)
    return Task("parallel", texts, [], doubts)


def _twins(names: Sequence[str]) -> Iterator[list[str]]:
    stems = defaultdict(list)
    for name in sorted(names, key=len):  # sentence1 before sentence1_parse
        stems[_SIDE.sub("", name.lower())].append(name)
    yield from (twins for twins in stems.values() if len(twins) == 2)


def _texts(columns: Columns, rows: int) -> Task | None:
    if not (texts := text_columns(columns)):
        return None
    task = _labelled(columns, texts, rows)
    sure = columns[texts[0]].is_prose or is_named_text(texts[0])
    rivals = [name for name, each in columns.items() if (each.is_prose if sure else each.is_text)]
    rivals = [name for name in rivals if name not in (*texts, *task.labels)]
    if not (rivals or texts[1:]):
        return task
    doubt = f"The text is taken from {listed(texts, 8)}{', joined' if texts[1:] else ''}"
    doubt += f", and not from {listed(rivals, 8)}" if rivals else ""
    return replace(task, doubts=[f"{doubt}. --text chooses.", *task.doubts])


def _labelled(columns: Columns, texts: list[str], rows: int) -> Task:
    """The texts, with one label, several or none."""
    labels = label_columns(columns, texts, rows)
    if labels and is_named_label(labels[0]):
        others = [name for name in labels[1:] if is_named_label(name)]
        doubt = f"The label is taken from {quoted(labels[0])}, but could be {listed(others, 8)}."
        return Task("labelled", texts, labels[:1], [doubt] if others else [])
    lists = [n for n in _among(_LABEL_LISTS, columns) if columns[n].items in ({str}, {int})]
    if lists:
        single = all(len(each or ()) == 1 for each in columns[lists[0]].some)
        doubt = f"{quoted(lists[0])} is padded as a list, but seems to have one label to a row."
        return Task("multilabel", texts, lists[:1], [doubt] if single else [])
    # A rare label may be 0 throughout the sample.
    flags = [
        n for n, each in columns.items() if not each.empty and {*map(str, each.some)} <= _YES_NO
    ]
    if len(set(flags) & set(labels)) > 2:
        doubt = f"{listed(flags, 8)} are taken for labels, as each says yes or no."
        return Task("multilabel", texts, flags, [doubt])
    doubts = [
        f"{quoted(name)} is not used as the label, as {each.empty:,} of its values are empty."
        for name, each in columns.items()
        if is_named_label(name) and each.empty
    ]
    if doubts or not labels:
        return Task("texts", texts, [], doubts)
    rivals = f". So have {listed(labels[1:], 8)}" if labels[1:] else ""
    doubt = f"{quoted(labels[0])} is taken for the label, only as it has few values"
    return Task("labelled", texts, labels[:1], [f"{doubt}{rivals}."])


def _among(names: Sequence[str], present: Sequence[str] | Columns) -> list[str]:
    return [found for name in names if (found := spelling_of(name, present))]


def _group(groups: Sequence[str], present: Sequence[str]) -> list[str]:
    """The columns of the first group that is whole."""
    for names in map(str.split, groups):
        if all(name.endswith("?") or spelling_of(name, present) for name in names):
            return _among([name.removesuffix("?") for name in names], present)
    return []


# The first that recognises the columns is right.
_KINDS: list[Callable[[Columns, int], Task | None]] = [_chats, _tagged, _nested, _pairs, _texts]
