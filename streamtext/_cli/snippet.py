"""The call that suits a corpus, written as Python for the user to paste."""

from collections.abc import Mapping
from typing import Any

from .._api.builders.recognising import Fit
from .._base.redaction import options_to_fill_in, url_to_fill_in
from .._sources import sniffing
from .corpus import Corpus

_FILL_IN = "# Fill in each <blank> with what you typed. It is left out, as it may be secret."
_NO_BUILDER = "# No builder takes these rows as they are, so this only reads them."
_LINE = 80


def pipeline_for(corpus: Corpus, fit: Fit) -> str:
    """It has blanks for secrets, as reports get pasted into public places."""
    options = dict(corpus.options)
    paths: Any
    if isinstance(corpus.paths, dict):
        paths = {name: url_to_fill_in(path) for name, path in corpus.paths.items()}
    else:
        paths = [url_to_fill_in(path) for path in corpus.paths]
    if "storage_options" in options:
        options["storage_options"] = options_to_fill_in(options["storage_options"])
    lines = [] if (paths, options) == (corpus.paths, corpus.options) else [_FILL_IN]
    source = paths[0] if isinstance(paths, list) and not paths[1:] else paths
    if fit.builder:
        options = {**fit.options, **_for_a_builder(corpus, fit, options)}
        lines.append(_call(f"pipe = st.{fit.builder}", source, options))
    else:
        lines += [_NO_BUILDER, _call(f"pipe = st.read_{corpus.format}", source, options)]
    return "\n".join(["import streamtext as st", "", *lines, "loader = st.DataLoader(pipe)", ""])


def _for_a_builder(corpus: Corpus, fit: Fit, options: dict[str, Any]) -> dict[str, Any]:
    """The reading options. A builder finds the format, and all but those for chats pick columns."""
    if fit.kind not in ("chats", "preferences"):
        options.pop("columns", None)
        used = (*fit.texts, *fit.labels)
        types = {name: kind for name, kind in options.pop("types", {}).items() if name in used}
        options |= {"types": types} if types else {}
    if corpus.stores:
        by_name = sniffing.format_by_name(sniffing.first_file(corpus.stores).name)
        if {by_name, sniffing.format_of(corpus.stores, corpus.options)} != {corpus.format}:
            return {"format": corpus.format, **options}
    return options


def _call(start: str, first: Any, options: Mapping[str, Any]) -> str:
    parts = [_literal(first), *(f"{name}={_literal(value)}" for name, value in options.items())]
    line = f"{start}({', '.join(parts)})"
    if len(line) <= _LINE:
        return line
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
