"""Turning scanned JSON into Arrow arrays, a column at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Spans, to_arrow, to_numpy
from ...._base.errors import Fault, quoted
from ...._base.json_values import JsonType
from ...._base.names import Spellings
from ...text.parsing import TYPE_NAMES, convert, plain_integers
from .tape import ARRAY, ESCAPED, FLOAT, INT, NULL, OBJECT, STRING, Tape

MAX_KEYS = 4096  # each distinct key of a column of objects costs a value in every row
_FEW_KEYS = 32  # so many are sought one by one, and any more in an index

# By the kinds of `tape`.
_TYPES = (
    *(pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.string()),
    *(pa.list_(pa.null()), pa.struct([])),
)
_SORTS = ("null", "true or false", "a number", "text", "a list", "an object")
_SORT_OF = np.array([0, 1, 2, 2, 3, 3, 4, 5])
_KIND_OF = {kind.id: number for number, kind in enumerate(_TYPES)}


@dataclass(frozen=True)
class Values:
    """The values that one place in the records holds, such as "meta.year" or a list's items."""

    tape: Tape
    nodes: Array
    records: Array  # the number of the record that each is in
    faults: dict[int, Fault]  # why records are bad, by number. All places add to the same one
    column: str = ""
    of_tape: dict[str, Array] = field(default_factory=dict)  # what all places have found of it

    @cached_property
    def _kinds(self) -> Array:
        return self.tape.kinds.take(self.nodes)

    @cached_property
    def _members(self) -> tuple[pa.DictionaryArray, Array]:
        """The key of every member of the objects, and where each object's members start."""
        nodes, offsets = self.tape.children(self.nodes, OBJECT)
        return self.tape.text(nodes - 1)[0].dictionary_encode(), offsets

    @cached_property
    def keys(self) -> list[str]:
        return self._members[0].dictionary.to_pylist()

    def at(self, path: Sequence[str]) -> "Values":
        """The values under these keys."""
        return reduce(Values._under, path, self)

    def _under(self, key: str) -> "Values":
        if key not in self._sought:
            if len(self._sought) < _FEW_KEYS:
                nodes = self.tape.members(self.nodes, key)
            else:
                nodes = np.zeros(len(self.nodes), np.int32)
                if key in self._index:
                    rows, found = self._index[key]
                    np.maximum.at(nodes, rows, found)  # of a repeated key, the last counts
            self._sought[key] = replace(self, nodes=nodes)
        return self._sought[key]

    @cached_property
    def _sought(self) -> dict[str, "Values"]:
        return {}

    @cached_property
    def _index(self) -> dict[str, tuple[Array, Array]]:
        """For each key, which of the objects have it, and its values there."""
        nodes, offsets = self.tape.children(self.nodes, OBJECT)
        numbers = to_numpy(self._members[0].indices)
        order = numbers.argsort(kind="stable")
        rows = np.repeat(np.arange(len(self.nodes)), np.diff(offsets))
        parts = np.split(order, np.bincount(numbers).cumsum()[:-1])
        return {key: (rows[at], nodes[at]) for key, at in zip(self.keys, parts, strict=False)}

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.keys)

    @cached_property
    def _alike(self) -> Counter[str]:
        return Counter(key.partition(".")[0].strip().casefold() for key in self.keys)

    def may_respell(self, path: Sequence[str]) -> bool:
        """False if no other keys could stand for this path. It is far quicker than a search."""
        key, *rest = path
        own = self._spellings.of(key) == key
        if self._alike[key.partition(".")[0].strip().casefold()] > own:
            return True
        return bool(rest) and self._under(key).may_respell(rest)

    def holders(self, key: str) -> Array:
        """The records that have a value other than null under this key."""
        return self.records[self._under(key)._kinds != NULL]

    def without(self, found: "Values") -> "Values":
        """Those that lack the place where `found` was sought."""
        lacking = found.nodes == 0
        return replace(self, nodes=self.nodes[lacking], records=self.records[lacking])

    def path_to(self, name: str) -> tuple[str, ...] | None:
        """The keys that a dotted name stands for. A key may itself hold dots."""
        parts = name.split(".")
        for count in range(len(parts), 0, -1):
            key = self._spellings.of(".".join(parts[:count]))
            if key is not None:
                rest = self.at([key]).path_to(".".join(parts[count:])) if parts[count:] else ()
                if rest is not None:
                    return key, *rest
        return None

    def converted(self, kind: type) -> pa.Array:
        """As `types=` asks. Like a cell of CSV, a value is converted from its text."""
        if kind in (list, dict):
            wanted = ARRAY if kind is list else OBJECT
            return self._without_others(_SORT_OF[wanted]).exact(_TYPES[wanted])
        if kind is int and (values := self._plain_integers()) is not None:
            return values
        values, wrong = convert(text := self._text(), kind)
        for row in wrong.tolist():
            name = quoted(self.column)
            self._fault(row, f"{quoted(text[row])} in field {name} is not {TYPE_NAMES[kind]}.")
        return values

    def exact(self, usual: pa.DataType) -> pa.Array:
        """Of the `usual` type if that alters no value, and otherwise as JSON."""
        native = self._native(usual)
        return JsonType.usually(usual).wrap_array(self._written()) if native is None else native

    def _native(self, usual: pa.DataType) -> pa.Array | None:
        found = np.flatnonzero(np.bincount(self._kinds)).tolist()
        kinds = {ESCAPED if kind == STRING else kind for kind in found} - {NULL}
        kind = _KIND_OF[usual.id] or max(kinds, default=NULL)
        if kind == OBJECT or kinds - {kind}:
            return None
        if kind == NULL:
            return pa.nulls(len(self.nodes))
        if kind == ARRAY:
            items, offsets = self._items()
            values = items._native(usual.value_type if usual.num_fields else usual)
            return None if values is None else self._lists(values, offsets)
        if kind == INT:
            if (values := self._plain_integers()) is not None:
                return values
            values, wrong = convert(self._text(), int)
            return None if len(wrong) else values
        return self._text() if kind == ESCAPED else self._text().cast(_TYPES[kind])

    def _written(self) -> pa.Array:
        """Each value's JSON, as the file has it."""
        tape, quotes = self.tape, (self._kinds == STRING) | (self._kinds == ESCAPED)
        if "broken" not in self.of_tape:
            escaped = np.flatnonzero(tape.kinds == ESCAPED).astype(np.int32)
            self.of_tape["broken"] = escaped[tape.text(escaped)[1]]
        if len(broken := self.of_tape["broken"]):
            ends = tape.after.take(self.nodes)
            self._refuse_halves(broken.searchsorted(self.nodes) < broken.searchsorted(ends))
        starts, ends = tape.starts.take(self.nodes) - quotes, tape.ends.take(self.nodes) + quotes
        return self._with_nulls(Spans.over(tape.data, starts, ends).to_arrow())

    def commonest(self, usual: pa.DataType) -> pa.DataType:
        """The `usual` type, or if that is null, the one that most of the values have."""
        if not pa.types.is_null(usual) or not self._kinds.any():
            return usual
        counts = np.bincount(self._kinds, minlength=len(_TYPES))
        commonest = 1 + np.bincount(_SORT_OF, counts)[1:].argmax()
        return _TYPES[np.flatnonzero((commonest == _SORT_OF) & (counts > 0))[-1]]

    def to_arrow(self, expected: pa.DataType) -> pa.Array:
        """As `expected`, widened where these values need it: from null, to floats, by new keys."""
        counts = np.bincount(self._kinds, minlength=len(_TYPES))
        if pa.types.is_null(expected := self.commonest(expected)):
            return pa.nulls(len(self.nodes))
        kind = _KIND_OF[expected.id]
        if counts[NULL] + counts[_SORT_OF[kind] == _SORT_OF].sum() < len(self.nodes):
            return self._without_others(_SORT_OF[kind]).to_arrow(expected)
        if kind == ARRAY:
            items, offsets = self._items()
            return self._lists(items.to_arrow(expected.value_type), offsets)
        if kind == OBJECT:
            return self._structs({each.name: each.type for each in expected})
        if kind == INT:
            return self._whole_numbers()
        if kind == FLOAT and counts[INT]:
            return self._floats()
        return self._text() if kind == ESCAPED else self._text().cast(expected)

    def _without_others(self, sort: int) -> "Values":
        sorts = _SORT_OF[self._kinds]
        odd = (sorts != sort) & (sorts != NULL)
        for row in np.flatnonzero(odd).tolist():
            mismatch = f"has {_SORTS[sorts[row]]} where others have {_SORTS[sort]}"
            self._fault(row, f"field {quoted(self.column)} {mismatch}.", self._remedy)
        return replace(self, nodes=self.nodes * ~odd)

    def _whole_numbers(self) -> pa.Array:
        """Integers, unless one of them has a fraction. 3.0 has none."""
        if (values := self._plain_integers()) is not None:
            return values
        values, wrong = convert(text := self._text(), int)
        if (self._kinds[wrong] != INT).any():
            return self._floats()
        self._refuse_as_too_large(text, wrong)
        return values

    def _floats(self) -> pa.Array:
        """Beyond 2**53, a whole number could be rounded to its neighbour."""
        values = (text := self._text()).cast(pa.float64())
        large = np.abs(to_numpy(values.fill_null(0))) >= 2**53
        self._refuse_as_too_large(text, np.flatnonzero(large & (self._kinds == INT)))
        return values

    def _refuse_as_too_large(self, text: pa.Array, rows: Array) -> None:
        for row in rows.tolist():
            name = quoted(self.column)
            self._fault(row, f"{text[row]} in field {name} is too large.", self._remedy)

    def _plain_integers(self) -> pa.Array | None:
        tape = self.tape
        starts, ends = tape.starts.take(self.nodes), tape.ends.take(self.nodes)
        return plain_integers(Spans.over(tape.data, starts, ends))

    def _items(self) -> tuple["Values", Array]:
        nodes, offsets = self.tape.children(self.nodes, ARRAY)
        records = np.repeat(self.records, offsets[1:] - offsets[:-1])
        return replace(self, nodes=nodes, records=records), offsets

    def _lists(self, items: pa.Array, offsets: Array) -> pa.Array:
        buffers = [self._validity(), pa.py_buffer(offsets)]
        return pa.Array.from_buffers(
            pa.list_(items.type), len(self.nodes), buffers, children=[items]
        )

    def _structs(self, expected: dict[str, pa.DataType]) -> pa.Array:
        keys, offsets = self._members
        excess = np.flatnonzero(to_numpy(keys.indices) >= MAX_KEYS)
        for row in np.unique(offsets.searchsorted(excess, "right") - 1).tolist():
            name = quoted(self.column)
            self._fault(row, f"field {name} has over {MAX_KEYS:,} different keys.", self._remedy)
        kinds = dict.fromkeys([*expected, *self.keys[:MAX_KEYS]], pa.null()) | expected
        fields = {key: self.at([key]).to_arrow(kind) for key, kind in kinds.items()}
        kind = pa.struct({key: each.type for key, each in fields.items()})
        return pa.Array.from_buffers(
            kind, len(self.nodes), [self._validity()], children=list(fields.values())
        )

    def _text(self) -> pa.Array:
        text, broken = self.tape.text(self.nodes)
        self._refuse_halves(broken)
        return self._with_nulls(text)

    def _refuse_halves(self, broken: Array) -> None:
        for row in np.flatnonzero(broken).tolist():
            name = quoted(self.column)
            self._fault(row, f"field {name} holds half of a surrogate pair, which is not text.")

    def _with_nulls(self, text: pa.Array) -> pa.Array:
        if validity := self._validity():
            return pa.Array.from_buffers(text.type, len(text), [validity, *text.buffers()[1:]])
        return text

    def _validity(self) -> pa.Buffer | None:
        present = self._kinds != NULL
        return None if present.all() else to_arrow(present).buffers()[1]

    def _fault(self, row: int, cause: str, remedy: str = "") -> None:
        self.faults.setdefault(int(self.records[row]), Fault(cause, remedy))

    @property
    def _remedy(self) -> str:
        name = quoted(self.column)
        return f"Read it as text with types={{{name}: str}}, or choose other fields with columns=."
