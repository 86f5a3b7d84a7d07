"""Files that releases up to 0.2.0 may have misread, and the states and caches of it."""

from contextlib import closing, suppress
from dataclasses import replace

from .._base.errors import DataError
from .._sources.base import Source
from .._sources.files import FEW_FILES
from .._sources.formats.conll import ConllSource
from .._sources.formats.csv.quoting import JUDGED_BYTES
from .._sources.formats.csv.source import CsvSource
from .._sources.formats.csv.table import find_table
from .._sources.storage import File
from .._stages.call import Call, Named

# `escapechar` is not among them: it divides a file in another way, so a saved place means nothing.
_OF_QUOTES = ("quoting", "quotechar")
_OF_HEADER = ("names", "skip_lines")


def may_be_misread(source: Source, file: File, had_bad_records: bool) -> bool:
    """Whether those releases may have given other rows than today's, or rows for an error."""
    if isinstance(source, ConllSource):
        return had_bad_records
    if not isinstance(source, CsvSource):
        return False
    return had_bad_records or source._memo.get(
        ("doubt", file.name), lambda: _in_doubt(source, file)
    )


def _in_doubt(source: CsvSource, file: File) -> bool:
    if source._hints.quoting is not None and source._hints.skip_lines is not None:
        return False
    try:
        with closing(source._stream(file, read_ahead=False)) as stream:
            layout, start = source._read_layout(file, stream, JUDGED_BYTES)
    except DataError:
        return True
    if source._hints.quoting is not None:
        return False
    if layout.dialect.separator == b"\t":
        return b'"' in start or len(start) >= JUDGED_BYTES
    return b'\\"' in start


def has_better_rows(call: Call) -> bool:
    """Whether a reader may give other rows than it gave for the same options."""
    source = call.source
    if not isinstance(source, CsvSource | ConllSource):
        return False
    skips = source.skips_bad_records
    return any(may_be_misread(source, file, skips) for file in source.files[:FEW_FILES])


def with_remedies(saved: Call, call: Call) -> Call:
    """The saved reader, with the options that an error has since asked for. Else `saved` itself."""
    if saved.name == call.name == "mix":
        then = saved.options["pipes"]
        pairs = zip(then, call.options["pipes"], strict=False)
        pipes = tuple((with_remedies(old[0], new[0]), *old[1:]) for old, new in pairs)
        return saved.changed(pipes=pipes) if len(pipes) == len(then) and pipes != then else saved
    if saved.name == call.name and call.name in ("read_jsonl", "read_json"):
        return _with_late_fields(saved, call)
    if saved.name != "read_csv" or not isinstance(call.source, CsvSource):
        return saved
    given: dict[str, object] = {}
    for group in (_OF_QUOTES, _OF_HEADER):
        stated = {name: call.stored[name] for name in group if call.stored[name] is not None}
        is_new = stated and all(saved.options[name] is None for name in group)
        if is_new and (group is _OF_QUOTES or _needs_header_options(call.source)):
            given |= stated
    if not given:
        return saved
    return replace(saved.changed(**given), defaults=saved.defaults - given.keys())


def _with_late_fields(saved: Call, call: Call) -> Call:
    """Those releases left out a field that `types` must now declare."""
    before = saved.options["types"] or {}
    now = call.stored["types"] or {}
    declared = {name: Named("object") for name in now.keys() - before.keys()}
    if not declared or now != before | declared:
        return saved
    return replace(saved.changed(types=now), defaults=saved.defaults - {"types"})


def _needs_header_options(source: CsvSource) -> bool:
    hints = source._hints._replace(names=None, skip_lines=None)
    for file in source.files[:FEW_FILES]:
        with suppress(DataError), closing(source._stream(file, read_ahead=False)) as stream:
            start = source._read_layout(file, stream)[1]
            try:
                find_table(file.name, start, True, hints)
            except DataError:
                return True
    return False
