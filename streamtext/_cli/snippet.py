"""A pipeline for a corpus, written as Python for the user to paste."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._api.readers.choosing import options_of
from .._base.redaction import options_to_fill_in, url_to_fill_in
from .._stages.rows.aligning import IGNORED
from .columns import Profile
from .corpus import Corpus
from .literals import call, literal
from .nesting import AS_JSON
from .tasks import Task

_FILL_IN = "# Fill in each <blank> with what you typed. It is left out, as it may be secret."
_VOCAB = {"min_freq": 2, "specials": ["<unk>", "<pad>"]}


class Plan(NamedTuple):
    task: Task
    tokenizers: Mapping[str, str]  # for each text that is kept apart, or for all of them joined
    batch_size: int
    named_labels: Sequence[str] = ()  # those that need a vocabulary


def pipeline_for(corpus: Corpus, columns: Mapping[str, Profile], plan: Plan) -> str:
    task, options = plan.task, dict(corpus.options)
    reads = task.unnesting.reads if task.unnesting else (*task.texts, *task.labels)
    used = [name for name in columns if name in reads]
    if task.texts and len(used) < len(columns):
        options["columns"] = used
        if types := options.pop("types", None):
            options["types"] = {name: kind for name, kind in types.items() if name in used}
    named = []
    for name in task.labels:
        label = columns[name] if name in used else None  # else it is a nested text
        if label and _is_a_class_from_one(label):
            named.append(name)
        elif label and label.number and "types" in options_of(corpus.format):
            options["types"] = {**options.get("types", {}), name: label.number}
        elif not label or label.type == "string" or str in label.items:
            named.append(name)
    lines = ["import streamtext as st", "", *_reading(corpus, options)]
    if task.unnesting:
        code = task.unnesting.code
        lines[:0] = ["import json", ""] if any(AS_JSON in line for line in code) else []
        lines += ["", *code, "", "rows = rows.flat_map(unnest)"]
    return "\n".join([*lines, *_SNIPPETS[task.kind](plan._replace(named_labels=named)), ""])


def _is_a_class_from_one(label: Profile) -> bool:
    """As in AG News. A model's classes start at 0."""
    classes = {str(each).strip() for each in label.some}
    return label.distinct is not None and classes == set(map(str, range(1, label.distinct + 1)))


def _rows(plan: Plan) -> list[str]:
    return ["loader = st.DataLoader(rows.shuffle(seed=0))"]


def _joined(plan: Plan, separator: str = " ") -> list[str]:
    texts, [tokenizer] = plan.task.texts, plan.tokenizers.values()
    if not texts[1:]:
        return _words(plan, {texts[0]: tokenizer})
    into = texts[0] if "text" in plan.task.labels else "text"
    options = {} if separator == " " else {"separator": separator}
    joining = call("rows = rows.join_columns", texts, into=into, **options)
    return [joining, *_words(plan, {into: tokenizer})]


def _chats(plan: Plan) -> list[str]:
    return _joined(plan, "\n")


def _sides(plan: Plan) -> list[str]:
    """A vocabulary for each, as they may be in different languages."""
    return _words(plan, plan.tokenizers, shared=False)


def _pairs(plan: Plan) -> list[str]:
    return _words(plan, plan.tokenizers)


def _several_labels(plan: Plan) -> list[str]:
    *start, end, loader = _joined(plan)
    [label, *others] = plan.task.labels
    padding = [] if others else [call("    .pad", label, value=IGNORED)]
    return [*start, *padding, end, loader]


def _tagged(plan: Plan) -> list[str]:
    return _tokens(plan, call(".pad", plan.task.labels[0], value=IGNORED))


def _tokens(plan: Plan, *padding: str) -> list[str]:
    [tokens] = plan.task.texts
    batches = _batches(plan, "rows", {tokens: "vocab"}, [call(".pad", tokens), *padding])
    return [call("vocab = rows.build_vocab", tokens, **_VOCAB), *batches]


def _words(plan: Plan, tokenizers: Mapping[str, str], shared: bool = True) -> list[str]:
    names, lines = list(tokenizers), list[str]()
    for name, tokenizer in tokenizers.items():
        source = "words" if lines else "rows"
        lines.append(f"words = {source}.tokenize({literal(name)}, {literal(tokenizer)})")
    if shared or not names[1:]:
        vocabs = dict.fromkeys(names, "vocab")
        lines.append(call("vocab = words.build_vocab", _one_or_all(names), **_VOCAB))
    else:
        vocabs = {name: _variable(name, n) for n, name in enumerate(names, 1)}
        lines += [call(f"{v} = words.build_vocab", name, **_VOCAB) for name, v in vocabs.items()]
    return [*lines, *_batches(plan, "words", vocabs, [call(".pad", _one_or_all(names))])]


def _batches(plan: Plan, rows: str, vocabs: Mapping[str, str], padding: list[str]) -> list[str]:
    labels = dict.fromkeys(plan.named_labels, "labels")
    names = list(labels)
    lines = (
        [call("labels = rows.build_vocab", _one_or_all(names), order="natural")] if names else []
    )
    stages = [f".to_ids({literal(name)}, {v})" for name, v in {**vocabs, **labels}.items()]
    stages[0] = rows + stages[0]
    texts = literal(_one_or_all(list(vocabs)))
    stages += [".shuffle(seed=0)", f".bucket_by_length({texts}, batch_size={plan.batch_size})"]
    chain = [f"    {stage}" for stage in (*stages, *padding)]
    return [*lines, "pipe = (", *chain, ")", "loader = st.DataLoader(pipe)"]


# For each kind of task: the lines that turn `rows` into a `loader`.
_SNIPPETS: dict[str, Callable[[Plan], list[str]]] = {
    "texts": _joined,
    "labelled": _joined,
    "multilabel": _several_labels,
    "pairs": _pairs,
    "parallel": _sides,
    "chats": _chats,
    "preferences": _pairs,
    "tagged": _tagged,
    "tokens": _tokens,
    "other": _rows,
}


def _reading(corpus: Corpus, options: dict[str, Any]) -> list[str]:
    """The reader's call, with blanks for secrets, as reports get pasted into public places."""
    paths: Any
    if isinstance(corpus.paths, dict):
        paths = {name: url_to_fill_in(path) for name, path in corpus.paths.items()}
    else:
        paths = [url_to_fill_in(path) for path in corpus.paths]
    public = {k: options_to_fill_in(v) if k == "storage_options" else v for k, v in options.items()}
    first = paths if isinstance(paths, dict) else _one_or_all(paths)
    line = call(f"rows = st.read_{corpus.format}", first, **public)
    return [line] if (paths, public) == (corpus.paths, options) else [_FILL_IN, line]


def _one_or_all(names: list[str]) -> str | list[str]:
    return names if names[1:] else names[0]


def _variable(column: str, number: int) -> str:
    return f"{column}_vocab" if column.isascii() and column.isidentifier() else f"vocab_{number}"
