"""`streamtext inspect`: gathering the facts, which are also its JSON, and laying them out."""

import json
import textwrap
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from .._api.builders.profiles import profiles_of, text_in
from .._api.builders.recognising import Fit
from .._api.readers.choosing import options_of
from .._base.errors import DataError, DataWarning
from .._base.redaction import shown
from .arguments import FORMATS, in_flags
from .corpus import Corpus, fit_of, open_corpus, sampled, with_names
from .lengths import check_plot, draw_plot, measure, padding_share, summary
from .sampling import SAMPLE_SIZE, Sample
from .snippet import pipeline_for
from .terminal import counted, fitted, in_bytes, note, present, safe, screen_width, table, width_of

Facts = Mapping[str, Any]

_FORMATS = FORMATS | {"parallel": "parallel text"}
_KINDS = {
    "texts": "texts",
    "labelled": "texts with a label",
    "multilabel": "texts with several labels",
    "pairs": "pairs of texts",
    "retrieval": "texts with their matches",
    "parallel": "a source and a target",
    "chats": "chats",
    "rated": "answers that are rated good or bad",
    "preferences": "chosen and rejected answers",
    "tagged": "tokens with tags",
    "tokens": "lists of tokens",
    "ids": "texts as token ids",
    "nested": "texts inside lists or objects",
    "other": "",
}
_EIGHTHS = " ▏▎▍▌▋▊▉█"
_NAME_WIDTH = 28
_BAR_WIDTH = 40
_BATCH_SIZE = 64
_LEGACY = "cp1252"


def run(arguments: Namespace) -> int:
    if arguments.plot:
        check_plot(arguments.plot)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", DataWarning)
        corpus, sample = _decoded(
            *sampled(with_names(open_corpus(arguments), arguments.format), SAMPLE_SIZE)
        )
    told = list(dict.fromkeys(in_flags(each.message) for each in warned))
    for warning in told:
        note(f"warning: {warning}")
    facts = _about_files(corpus, sample)
    rows = sample.rows
    if not len(rows):
        raise DataError(facts["sample"]["first_bad_record"] or "the corpus has no rows")
    columns = profiles_of(rows)
    fit = fit_of(corpus, columns, arguments.text)
    roles = dict.fromkeys(fit.texts, "text") | dict.fromkeys(fit.labels, "label")
    facts["kind"] = fit.kind
    facts["columns"] = [
        {"name": name, "type": kind, "empty": empty, "distinct": distinct, "role": roles.get(name)}
        for name, kind, empty, distinct, *_ in columns.values()
    ]
    facts["first_rows"] = [_jsonable(row) for row in rows.slice(0, arguments.rows).to_pylist()]
    texts = _texts(fit, rows)
    size = arguments.batch_size or _BATCH_SIZE
    tokenizer = None if fit.is_tokenized else arguments.tokenizer
    lengths, batches = measure(texts, tokenizer, size) if fit.texts else ({}, {})
    facts["tokenizer"] = tokenizer
    facts["batch_size"] = size
    facts["lengths"] = {n: summary(v) | {"tokenizer": tokenizer} for n, v in lengths.items()}
    facts["padding"] = {way: round(padding_share(each), 4) for way, each in batches.items()}
    facts["unsure"] = [*corpus.doubts, *told, *fit.doubts]
    if sample.bad_records:
        share = sample.bad_records / (sample.bad_records + len(rows))
        facts["unsure"].append(
            f"The pipeline skips bad records, which are {share * 100:.3g}% of those read. See"
            " whether a reading option would save them."
        )
        corpus = corpus.with_options(on_error="skip")
    options = dict(fit.options)
    if tokenizer:
        options.setdefault("tokenizer", tokenizer)
    if arguments.batch_size:
        options["batch_size"] = size
    facts["pipeline"] = pipeline_for(corpus, fit._replace(options=options))
    present(facts, _report, arguments.json)
    if arguments.plot:
        draw_plot(arguments.plot, facts, lengths, batches)
        note(f"saved {arguments.plot}")
    return 0


def _decoded(corpus: Corpus, sample: Sample) -> tuple[Corpus, Sample]:
    """Name the encoding that the reader suggests, if that saves rows and changes no sound one."""
    if (
        not sample.bad_records
        or "encoding" not in {*options_of(corpus.format)} - corpus.options.keys()
    ):
        return corpus, sample
    if not len(sample.rows) or not text_in(sample.rows.to_pylist()).isascii():
        return corpus, sample
    named, again = sampled(corpus.with_options(encoding=_LEGACY), SAMPLE_SIZE)
    if again.bad_records >= sample.bad_records:
        return corpus, sample
    doubt = f"Some rows are not UTF-8, so this assumes --encoding {_LEGACY}. Pass another if not."
    note(doubt)
    return replace(named, doubts=[*named.doubts, doubt]), again


def _texts(fit: Fit, rows: pa.Table) -> pa.Table:
    """The columns to measure. Texts that a builder joins are measured as one."""
    rows = rows.select(fit.texts)
    if fit.is_tokenized or not fit.texts:
        return rows
    if fit.kind in ("pairs", "retrieval", "parallel", "preferences"):
        return pa.table({name: list(map(text_in, rows[name].to_pylist())) for name in fit.texts})
    return pa.table({" + ".join(fit.texts): list(map(text_in, rows.to_pylist()))})


def _about_files(corpus: Corpus, sample: Sample) -> dict[str, Any]:
    source = corpus.source
    first_bad = None
    if sample.first_problem:
        file, problem = sample.first_problem
        first_bad = f"{source.place(file, problem.position, quick=True)}: {problem.fault}"
    described = corpus.describe()
    identity = source.identity()
    exact = sample.share == 1
    paths = corpus.paths.values() if isinstance(corpus.paths, dict) else corpus.paths
    return {
        "paths": [shown(path) for path in paths],
        "format": corpus.format,
        **{name: described.get(name) for name in ("codec", "encoding", "delimiter", "quoting")},
        **({"layout": described["layout"]} if "layout" in described else {}),
        "header": "names" not in corpus.options if corpus.format in ("csv", "excel") else None,
        "files": identity["files"],
        "bytes": identity["bytes"],
        "rows": len(sample.rows) if exact else int(float(f"{len(sample.rows) / sample.share:.2g}")),
        "sample": {
            "rows": len(sample.rows),
            "whole": exact,
            "from_starts": sample.from_starts,
            "bad_records": sample.bad_records,
            "first_bad_record": first_bad,
        },
    }


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _jsonable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    finite = isinstance(value, float) and value - value == 0
    return value if finite or isinstance(value, str | int | None) else str(value)


def _report(facts: Facts) -> Iterator[str]:
    yield from _overview(facts)
    yield from ("", "Columns" if facts["sample"]["whole"] else "Columns, in the sample")
    yield from _columns(facts)
    if facts["first_rows"]:
        yield from ("", "First rows", *_first_rows(facts))
    for name, lengths in facts["lengths"].items():
        unit = f"{lengths['tokenizer'] or ''} tokens".lstrip()
        yield from ("", f"Length of {name}, in {unit}", *_histogram(lengths))
    if not facts["lengths"]:
        yield from ("", "No column holds text. For a nested JSON field, pass --columns outer.inner")
    if facts["padding"]:
        yield from ("", f"Padding, in batches of {facts['batch_size']}")
        shares = facts["padding"].items()
        yield from table([[way, f"{n:.1%}", _bar(n)] for way, n in shares], right=[1])
    if facts["unsure"]:
        yield from ("", "Unsure")
    for doubt in facts["unsure"]:
        indents: Any = {"initial_indent": "  - ", "subsequent_indent": "    "}
        yield from textwrap.wrap(safe(doubt), screen_width(), break_on_hyphens=False, **indents)
    yield from ("", "Pipeline", "", *facts["pipeline"].rstrip().split("\n"))


def _overview(facts: Facts) -> Iterator[str]:
    form = [_FORMATS[facts["format"]]]
    if "layout" in facts:
        form.append(facts["layout"])
    if facts["delimiter"]:
        form.append(f"delimiter {json.dumps(facts['delimiter'])}")
        form.append("with a header" if facts["header"] else "no header")
    if facts["codec"] not in (None, "uncompressed"):
        form.append(f"{facts['codec']} compression")
    sample = facts["sample"]
    rows = f"{facts['rows']:,}"
    if not sample["whole"]:
        starts = "the start" if facts["files"] == 1 else "the start of files"
        starts = "the start of row groups" if facts["format"] == "parquet" else starts
        where = starts if sample["from_starts"] else "all parts"
        rows = f"about {rows}, judging by {sample['rows']:,} from {where}"
    lines = [
        ["Format", ", ".join(form)],
        ["Encoding", (facts["encoding"] or "").upper()],
        ["Size", f"{in_bytes(facts['bytes'])} in {counted(facts['files'], 'file')}"],
        ["Rows", rows],
        ["Holds", _KINDS[facts["kind"]]],
    ]
    if sample["bad_records"]:
        count = counted(sample["bad_records"], "record")
        lines.append(["Bad", f"{count} among those read; streamtext check lists them. The first:"])
        lines.append(["", in_flags(sample["first_bad_record"])])
    yield fitted(" ".join(facts["paths"]), 4 * screen_width())
    yield from table([line for line in lines if line[1]])


def _columns(facts: Facts) -> list[str]:
    rows = [
        [
            fitted(each["name"], _NAME_WIDTH),
            each["type"],
            "" if each["distinct"] is None else f"{each['distinct']:,}",
            f"{each['empty']:,}",
            each["role"] or "",
        ]
        for each in facts["columns"]
    ]
    return table([["name", "type", "distinct", "empty", "used as"], *rows], right=[2, 3])


def _first_rows(facts: Facts) -> list[str]:
    names = {each["name"]: fitted(each["name"], _NAME_WIDTH) for each in facts["columns"]}
    numbers = len(str(len(facts["first_rows"])))
    room = screen_width() - max(map(width_of, names.values())) - numbers - 6
    lines = [
        ["" if index else str(number), names[name], fitted(_cell(value), room)]
        for number, row in enumerate(facts["first_rows"], 1)
        for index, (name, value) in enumerate(row.items())
    ]
    return table(lines, right=[0])


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _histogram(lengths: Facts) -> Iterator[str]:
    names = {"min": "min", "median": "median", "mean": "mean", "p99": "99% within", "max": "max"}
    yield "  " + ", ".join(f"{shown} {lengths[name]:,}" for name, shown in names.items())
    bins = lengths["histogram"]
    total = sum(each["rows"] for each in bins)
    most = max(each["rows"] for each in bins)
    rows = [
        [
            f"{low:,}" if low == high else f"{low:,}-{high:,}",
            "<0.1%" if 0 < count / total < 0.001 else f"{count / total:.1%}",
            _bar(count / most),
        ]
        for low, high, count in (each.values() for each in bins)
    ]
    yield from table(rows, right=[0, 1])


def _bar(share: float) -> str:
    width = min(_BAR_WIDTH, screen_width() - 26)
    whole, part = divmod(max(round(share * width * 8), share > 0), 8)
    if safe(_EIGHTHS) != _EIGHTHS:
        return "#" * (whole + (part > 0))
    return _EIGHTHS[-1] * whole + _EIGHTHS[part]
