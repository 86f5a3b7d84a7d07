"""JSON Lines. The start of the first file gives the columns and their types."""

import copy
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array
from ...._base.errors import DataError, DataWarning, Fault, at_least, listed, quoted
from ...._base.names import Spellings
from ...base import Records
from ...files import Paths
from ...storage import File
from ...text.boundaries import as_array
from ...text.bundles import BundledSource
from ...text.parsing import TYPE_NAMES, Parser, checked_types, encoding_faults, sound_records
from ...text.source import Layout
from .tape import NOT_OBJECT, TOO_DEEP, ScannedLines, scan
from .values import Values

MAX_DEPTH = 128

_SAMPLE = 256 << 10
_ARRAY = re.compile(rb"\s*\[\s*\{")


@dataclass(frozen=True)
class JsonLayout(Layout):
    paths: Mapping[str, Sequence[str] | None] = field(default_factory=dict)  # to each of `columns`


class JsonlSource(BundledSource):
    format = "jsonl"
    _drops_late_fields = False
    form = "JSON Lines has one whole object on each line. For one JSON document, use read_json."

    def __init__(
        self, paths: Paths, *, types: Mapping[str, type] | None, max_depth: int, **options: Any
    ) -> None:
        super().__init__(paths, **options)
        at_least(1, max_depth=max_depth)
        self.types = checked_types(types, [*TYPE_NAMES, list, dict, object])
        self.max_depth = max_depth

    def for_some_columns(self) -> "JsonlSource":
        source = copy.copy(self)
        source._drops_late_fields = True
        return source

    def declaring(self, rare: Sequence[str]) -> "JsonlSource":
        """For a pipe that needs no late field but these."""
        source = self.for_some_columns()
        spellings = Spellings(self.types)
        source.types = {name: object for name in rare if not spellings.of(name)} | {**self.types}
        source._memo = type(self._memo)()
        return source

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        # A line that `start` cuts short is not valid JSON, so it counts for nothing.
        records, lines = _records(as_array(start), self.max_depth)
        if not len(lines.starts):
            return Layout(0, None) if whole else None
        self._refuse_array(file, start)
        paths = {name: records.path_to(name) for name in self.columns or ()}
        unseen = [name for name in paths if not paths[name]]
        in_first_line = len(lines.starts) == 1 and not records.keys
        if not whole and (unseen or not records.keys) and (in_first_line or len(start) < _SAMPLE):
            return None
        missing = [name for name in unseen if name not in self.types]
        if missing and records.keys:
            name, fields = quoted(missing[0]), listed(_dotted(records))
            cause = f"no such field {name} in the first records; the fields are {fields}."
            remedy = "If it is rare, name its type in types= as well."
            raise DataError._at(file.name, None, cause, remedy)
        return JsonLayout(0, records.keys, paths=paths)

    def _refuse_array(self, file: File, start: bytes) -> None:
        if _ARRAY.match(start):
            cause = "starts with a JSON array, but JSON Lines has one whole object on each line."
            raise DataError._about(file.name, cause, "Read it with read_json.")

    def sample(self, file: File) -> tuple[Layout, bytes]:
        with closing(self._stream(file)) as stream:
            return self._read_layout(file, stream, _SAMPLE)

    def _names_in(self, file: File) -> Sequence[str] | None:
        return list(self._types_in(file)) or None

    def _types_in(self, file: File) -> dict[str, pa.DataType]:
        """The columns and their types, as the start of this file shows them."""
        records, types = _records(as_array(self.sample(file)[1]), self.max_depth)[0], {}
        if not records.keys:
            return {}
        for name in self.columns or records.keys:
            values = records.at(records.path_to(name) or name.split("."))
            types[name] = values.to_arrow(pa.null()).type
        if not self.columns:
            spellings = Spellings(types)
            late = [name for name in self.types if spellings.of(name) is None]
            types |= dict.fromkeys(late, pa.null())
        return types

    def _first_types(self) -> dict[str, pa.DataType]:
        return next(filter(None, map(self._types_in, self.files)), {})

    def _shared_setting(self, file: File) -> dict[str, Any]:
        typed = self.columns and all(name in self.types for name in self.columns)
        if typed or len(self.files) == 1:
            return {}
        types = self._memo.get("types", self._first_types)
        return {"types": [[name, str(kind)] for name, kind in types.items()]}

    def _parser(self, file: File, layout: Layout) -> "JsonParser":
        assert isinstance(layout, JsonLayout)
        types = self._memo.get("types", self._first_types)
        if not (types or self.columns) and self.skips_bad_records:
            cause = "does not start with JSON objects."
            remedy = f"Check its format, or name its fields in columns=. {self.form}"
            raise DataError._about(file.name, cause, remedy)
        names, given = self.columns or list(types), {}
        spellings = Spellings(names)
        for name, kind in self.types.items():
            spelling = spellings.of(name)
            if spelling is None and self.columns:
                raise DataError(f"types= names {quoted(name)}, which is not among columns=.")
            given[spelling] = None if kind is object else kind
        for name, found in layout.paths.items():
            if not found and layout.names:
                self._memo.get(("unseen", name), partial(_warn_of_unseen, file, name))
        fields = {}
        present = set(layout.names or ())
        others = Spellings(present.difference(names))
        for name in names:
            key = name if name in present else others.of(name)
            unseen = name.split(".") if self.columns or name in self.types else [name]
            path = layout.paths.get(name) or (unseen if key is None else [key])
            fields[name] = JsonField(path, given.get(name), types.get(name, pa.null()))
        return JsonParser(
            file.name,
            fields,
            self.max_depth,
            chosen=self.columns is not None,
            whole=self.columns is None and not self._drops_late_fields,
            skips=self.skips_bad_records,
            form=self.form,
        )

    def _parse_joined(self, parser: Parser, text: Array, starts: Array) -> Records | None:
        """Each file settles how its fields are spelt, and must have those that were chosen."""
        assert isinstance(parser, JsonParser)
        values, lines = _records(text, self.max_depth)
        others = Spellings(key for key in values.keys if key not in parser.fields)
        for name, (path, *_) in parser.fields.items():
            if self.columns:
                having = lines.starts[values.records[values.at(path).nodes != 0]]
                exact = ".".join(path) == name and values.path_to(name) == tuple(path)
                if not (exact and np.isin(starts, having).all()):
                    return None
            else:
                exact = [*path] == [name] and others.of(name) is None
                if not exact or ("." in name and name in self.types):  # a key, or a path
                    return None
        return parser(text)


class JsonField(NamedTuple):
    path: Sequence[str]
    given: type | None  # by `types=`
    seen: pa.DataType


@dataclass(frozen=True)
class JsonParser:
    file: str
    fields: Mapping[str, JsonField]
    max_depth: int
    chosen: bool  # the user named the fields, and so expects others to be left out
    whole: bool  # every field is expected in the rows
    skips: bool  # bad records
    form: str  # what the format expects, as a sentence

    def __call__(self, data: Array) -> Records:
        records, lines = _records(data, self.max_depth, self.form)
        columns = {}
        for name, (path, given, seen) in self.fields.items():
            is_rare = not (self.chosen or given) and pa.types.is_null(seen)
            if is_rare and path[0] not in records.keys:
                columns[name] = pa.nulls(len(records.records))
                continue
            values = replace(records.at(path), column=name)
            columns[name] = values.converted(given) if given else values.exact(seen)
            if self.chosen and not values.nodes.all():
                self._refuse_respelling(path, records, values)
        if not self.fields:
            fault = Fault(
                "the first records have no fields.", "Name the fields in columns= and types=."
            )
            records.faults.update(dict.fromkeys(records.records.tolist(), fault))
        elif self.whole:
            self._refuse_late_fields(records)
        return sound_records(columns, records.records, lines.starts, records.faults)

    def _refuse_late_fields(self, records: Values) -> None:
        known = {each.path[0] for each in self.fields.values()}
        for key in records.keys:
            if key not in known and len(holders := records.holders(key)):
                name = quoted(key, 200)
                cause = f"the field {name} is not in the first records, which name the columns."
                remedy = f"Pass types={{{name}: object}} to read it, or choose columns=."
                self._refuse(records, holders, Fault(cause, remedy))
                return

    def _refuse_respelling(self, path: Sequence[str], records: Values, found: Values) -> None:
        """A file's start settles a field's spelling. Another could as well be another field."""
        name = ".".join(path)
        if not records.may_respell(path):
            return
        lacking = records.without(found)
        if other := lacking.path_to(name):
            cause = f"a record has {quoted('.'.join(other))} in place of {quoted(name)}."
            holders = lacking.records[lacking.at(other).nodes != 0]
            self._refuse(records, holders, Fault(cause, "Spell the field one way in each file."))

    def _refuse(self, records: Values, holders: Array, fault: Fault) -> None:
        """These records are sound, so they are never skipped. As a fault, the first has a line."""
        if self.skips:
            raise DataError._at(self.file, None, fault.cause, fault.remedy)
        records.faults.setdefault(int(holders[0]), fault)


def _warn_of_unseen(file: File, name: str) -> None:
    """`types` lets a rare field through, and so a misspelt or a renamed one too."""
    cause = f"has no field {quoted(name)} in its first records."
    remedy = "Records that lack it give None, so check its spelling."
    warnings.warn(DataWarning._about(file.name, cause, remedy), stacklevel=1)


def _records(data: Array, max_depth: int, form: str = "") -> tuple[Values, ScannedLines]:
    """The lines that hold an object. The others are among the faults."""
    tape, lines = scan(data, max_depth)
    faults, sound = encoding_faults(data, lines.starts), lines.roots > 0
    for number in np.flatnonzero(~sound).tolist():
        start, stop, fault = (int(each[number]) for each in lines)
        before, after = data[start:stop].tobytes(), data[stop : stop + 20].tobytes()
        faults.setdefault(number, _fault(fault, before, after, max_depth, form))
    sound[list(faults)] = False
    return Values(tape, lines.roots[sound], np.flatnonzero(sound), faults), lines


def _fault(fault: int, before: bytes, after: bytes, max_depth: int, form: str) -> Fault:
    if fault == TOO_DEEP:
        return Fault(
            f"the JSON is nested more than {max_depth} deep.", "Pass a larger max_depth to read it."
        )
    rest = b"".join(after.splitlines()[:1]).decode(errors="replace")
    if fault == NOT_OBJECT:
        return Fault(f"expected a JSON object, found {quoted(rest)}.", form, or_skip=True)
    if not rest:
        return Fault("the line ends before its JSON does.", form, or_skip=True)
    character = len(before.decode(errors="replace")) + 1
    return Fault(f"invalid JSON at character {character}: {quoted(rest)}.")


def _dotted(records: Values) -> list[str]:
    """The fields, down to the second level."""
    nested = ([f"{key}.{each}" for each in records.at([key]).keys] or [key] for key in records.keys)
    return [name for names in nested for name in names]
