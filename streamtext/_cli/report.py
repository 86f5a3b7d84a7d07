"""The facts that `inspect` gathered, laid out for a terminal."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .arguments import in_flags
from .terminal import counted, fitted, in_bytes, safe, screen_width, table, width_of

Facts = Mapping[str, Any]

_FORMATS = {
    "csv": "CSV",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
    "text": "plain text",
    "parallel": "parallel text",
}
_EIGHTHS = " ▏▎▍▌▋▊▉█"
_NAME_WIDTH, _BAR_WIDTH = 28, 40


def report(facts: Facts) -> Iterator[str]:
    yield from _overview(facts)
    yield from ("", "Columns" if facts["sample"]["whole"] else "Columns, in the sample")
    yield from _columns(facts)
    if facts["first_rows"]:
        yield from ("", "First rows", *_first_rows(facts))
    for name, lengths in facts["lengths"].items():
        yield from ("", f"Length of {name}, in {facts['tokenizer']} tokens", *_histogram(lengths))
    if not facts["lengths"]:
        yield from ("", "No column holds text. For a nested JSON field, pass --columns outer.inner")
    if facts["padding"]:
        yield from ("", f"Padding, in batches of {facts['batch_size']}")
        shares = facts["padding"].items()
        yield from table([[way, f"{n:.1%}", _bar(n)] for way, n in shares], right=[1])
    yield from ("", "Pipeline", "", *facts["pipeline"].rstrip().split("\n"))


def _overview(facts: Facts) -> Iterator[str]:
    form = [_FORMATS[facts["format"]]]
    if facts["delimiter"]:
        form.append(f"delimiter {json.dumps(facts['delimiter'])}")
        form.append("with a header" if facts["header"] else "no header")
    if facts["codec"] not in (None, "uncompressed"):
        form.append(f"{facts['codec']} compression")
    sample, rows = facts["sample"], f"{facts['rows']:,}"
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
    total, most = sum(each["rows"] for each in bins), max(each["rows"] for each in bins)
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
