"""`streamtext inspect`: gathering the facts, which are also its JSON."""

import json
from argparse import Namespace
from typing import Any

from .._base.errors import DataError
from .._base.redaction import shown
from . import plot
from .columns import label_column, profiles_of, text_columns
from .corpus import Corpus, open_corpus
from .lengths import measure, padding_share, summary
from .report import report
from .sampling import SAMPLE_SIZE, Sample, sample_of
from .snippet import pipeline_for
from .terminal import note, show


def run(arguments: Namespace) -> int:
    if arguments.plot:
        plot.check(arguments.plot)
    corpus = open_corpus(arguments)
    sample = sample_of(corpus.source, SAMPLE_SIZE)
    facts = _about_files(corpus, sample)
    rows, apart = sample.rows, corpus.format == "parallel"
    if not len(rows):
        raise DataError(facts["sample"]["first_bad_record"] or "the corpus has no rows")
    profiles = profiles_of(rows)
    texts = text_columns(profiles, arguments.text or (rows.column_names if apart else None))
    label = None if apart or not texts else label_column(profiles, texts, len(rows))
    roles = dict.fromkeys(texts, "text") | {label or "": "label"}
    facts["columns"] = [
        {"name": name, "type": kind, "empty": empty, "distinct": distinct, "role": roles.get(name)}
        for name, kind, empty, distinct, *_ in profiles
    ]
    facts["first_rows"] = [_jsonable(row) for row in rows.slice(0, arguments.rows).to_pylist()]
    settings = {"tokenizer": arguments.tokenizer, "batch_size": arguments.batch_size}
    lengths, batches = measure(rows, texts, apart, **settings) if texts else ({}, {})
    facts |= settings
    facts["lengths"] = {name: summary(each) for name, each in lengths.items()}
    facts["padding"] = {way: round(padding_share(each), 4) for way, each in batches.items()}
    readable = corpus.with_options(on_error="skip") if sample.bad_records else corpus
    facts["pipeline"] = pipeline_for(readable, profiles, texts, label, **settings)
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        show(report(facts))
    if arguments.plot:
        plot.draw(arguments.plot, facts, lengths, batches)
        note(f"saved {arguments.plot}")
    return 0


def _about_files(corpus: Corpus, sample: Sample) -> dict[str, Any]:
    source, first_bad = corpus.source, None
    if sample.first_problem:
        file, problem = sample.first_problem
        first_bad = f"{source.place(file, problem.position, quick=True)}: {problem.cause}"
    described = corpus.describe()
    identity, exact = source.identity(), sample.share == 1
    paths = corpus.paths.values() if isinstance(corpus.paths, dict) else corpus.paths
    return {
        "paths": [shown(path) for path in paths],
        "format": corpus.format,
        **{name: described.get(name) for name in ("codec", "encoding", "delimiter", "quoting")},
        "header": "names" not in corpus.options if corpus.format == "csv" else None,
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
