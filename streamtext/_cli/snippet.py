"""A pipeline for a corpus, written as Python for the user to paste."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._base.redaction import options_to_fill_in, url_to_fill_in
from .corpus import Corpus
from .sampling import Profile

_LINE = 80
_FILL_IN = "# Fill in each <blank> with what you typed. It is left out, as it may be secret."


def pipeline_for(
    corpus: Corpus,
    profiles: Sequence[Profile],
    texts: Sequence[str],
    label: str | None,
    tokenizer: str,
    batch_size: int,
) -> str:
    options = dict(corpus.options)
    used = [each.name for each in profiles if each.name in (*texts, label)]
    if texts and len(used) < len(profiles):
        options["columns"] = used
        if types := options.pop("types", None):
            options["types"] = {name: kind for name, kind in types.items() if name in used}
    labels = next((each for each in profiles if each.name == label), None)
    if labels and labels.digits and corpus.format in ("csv", "jsonl"):
        options["types"] = {**options.get("types", {}), label: int}
        labels = None
    lines = ["import streamtext as st", "", *_reading(corpus, options)]
    if not texts:
        return "\n".join([*lines, "loader = st.DataLoader(rows.shuffle(seed=0))", ""])

    source, names = "rows", list(texts)
    if corpus.format != "parallel" and len(texts) > 1:
        into = texts[0] if label == "text" else "text"
        lines.append(_call("rows = rows.join_columns", names, {"into": into}))
        names = [into]
    for name in names:
        lines.append(f"words = {source}.tokenize({_literal(name)}, {_literal(tokenizer)})")
        source = "words"
    vocabs = {name: _variable(name, n) if names[1:] else "vocab" for n, name in enumerate(names, 1)}
    for name, vocab in vocabs.items():
        choices = {"min_freq": 2, "specials": ["<unk>", "<pad>"]}
        lines.append(_call(f"{vocab} = words.build_vocab", name, choices))
    if labels and labels.type == "string":
        lines.append(f"labels = rows.build_vocab({_literal(label)})")
        vocabs[labels.name] = "labels"
    columns = _literal(names if names[1:] else names[0])
    stages = [f".to_ids({_literal(name)}, {vocab})" for name, vocab in vocabs.items()]
    stages[0] = f"words{stages[0]}"
    stages += [
        ".shuffle(seed=0)",
        f".bucket_by_length({columns}, batch_size={batch_size})",
        f".pad({columns})",
    ]
    lines += ["pipe = (", *(f"    {stage}" for stage in stages), ")"]
    return "\n".join([*lines, "loader = st.DataLoader(pipe)", ""])


def _reading(corpus: Corpus, options: dict[str, Any]) -> list[str]:
    """The reader's call, with blanks for secrets, as reports get pasted into public places."""
    paths: Any
    if isinstance(corpus.paths, dict):
        paths = {name: url_to_fill_in(path) for name, path in corpus.paths.items()}
    else:
        paths = [url_to_fill_in(path) for path in corpus.paths]
    public = {k: options_to_fill_in(v) if k == "storage_options" else v for k, v in options.items()}
    first = paths[0] if isinstance(paths, list) and len(paths) == 1 else paths
    call = _call(f"rows = st.read_{corpus.format}", first, public)
    return [call] if (paths, public) == (corpus.paths, options) else [_FILL_IN, call]


def _variable(column: str, number: int) -> str:
    return f"{column}_vocab" if column.isascii() and column.isidentifier() else f"vocab_{number}"


def _call(start: str, first: Any, options: Mapping[str, Any]) -> str:
    parts = [_literal(first), *(f"{name}={_literal(value)}" for name, value in options.items())]
    line = f"{start}({', '.join(parts)})"
    if len(line) <= _LINE:
        return line
    if isinstance(first, Mapping) and len(parts[0]) > _LINE - 5:
        pairs = "".join(f"        {_literal(k)}: {_literal(v)},\n" for k, v in first.items())
        parts[0] = f"{{\n{pairs}    }}"
    return "\n".join([f"{start}(", *(f"    {part}," for part in parts), ")"])


def _literal(value: Any) -> str:
    """Names come from the data, so they must reach the code as strings and nothing else."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str) and '"' not in value:
        return f'"{repr(value)[1:-1]}"'
    return value.__name__ if isinstance(value, type) else repr(value)
