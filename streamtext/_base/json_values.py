"""Columns of JSON text, for the values that no Arrow type holds exactly.

A struct would give each object its neighbours' keys, and a column of floats would turn 2 into 2.0.
`to_pylist` gives the values of any column, one of these included.
"""

import gc
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

_LISTS = {list, tuple}
_JSON_TYPES = {dict, str, int, float, bool, *_LISTS}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class JsonArray(pa.ExtensionArray):
    """Each text is valid JSON on one line. JSON's null is Arrow's."""

    def to_pylist(self, **options: Any) -> list[Any]:
        text = f"[{','.join([each or 'null' for each in self.storage.to_pylist()])}]"
        # Collections would free none of what this makes, and take a third of the time.
        collects = gc.isenabled()
        gc.disable()
        try:
            return json.loads(text)
        finally:
            if collects:
                gc.enable()


class JsonScalar(pa.ExtensionScalar):
    def as_py(self, **options: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


class JsonType(pa.ExtensionType):
    def __init__(self, serialized: bytes = b"") -> None:
        self._serialized = serialized
        super().__init__(pa.string(), "streamtext.json")

    @classmethod
    def usually(cls, kind: pa.DataType) -> "JsonType":
        return cls(pa.schema({"": kind}).serialize().to_pybytes())

    @cached_property
    def usual(self) -> pa.DataType:
        """The type for a stage that needs one, as the first records showed it; or else null."""
        if not self._serialized:
            return pa.null()
        return pa.ipc.read_schema(pa.py_buffer(self._serialized)).types[0]

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._serialized

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "JsonType":
        return cls(serialized)

    def __arrow_ext_class__(self) -> type:
        return JsonArray

    def __arrow_ext_scalar_class__(self) -> type:
        return JsonScalar


JSON = JsonType()
pa.register_extension_type(JSON)


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, JsonType)


def has_json(rows: pa.RecordBatch | pa.Table) -> bool:
    return any(map(is_json, rows.schema.types))


def encoded(values: Sequence[Any], kind: JsonType = JSON) -> pa.Array:
    texts = [None if value is None else _encode(value) for value in values]
    return kind.wrap_array(pa.array(texts, pa.string()))


def exact_array(values: Sequence[Any]) -> pa.Array:
    """As JSON if Arrow would alter or refuse the values, and JSON can hold them all."""
    if _are_alike(values):
        with suppress(OverflowError):
            return pa.array(values)
    return encoded(values) if _are_json(values) else pa.array(values)


def _are_alike(values: Sequence[Any]) -> bool:
    """Whether they are scalars of one type, or lists of such."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= _LISTS:
        return _are_alike(list(chain.from_iterable(filter(None, values))))
    return len(kinds) < 2 and dict not in kinds


def _are_json(values: Sequence[Any]) -> bool:
    """`json` alone would take a key that is a number, and give it back as text."""
    while values:
        if not set(map(type, values)) - {type(None)} <= _JSON_TYPES:
            return False
        objects = [value for value in values if type(value) is dict]
        if not set(map(type, chain.from_iterable(objects))) <= {str}:
            return False
        lists = [value for value in values if type(value) in _LISTS]
        values = list(chain(*lists, *map(dict.values, objects)))
    return True


def parts_of(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type, and all those inside it."""
    yield kind
    for number in range(kind.num_fields):
        yield from parts_of(kind.field(number).type)


def has_json_text(kind: pa.DataType) -> bool:
    """Whether it has Arrow's own JSON type at any depth, as Parquet's JSON columns do."""
    return any(isinstance(part, pa.JsonType) for part in parts_of(kind))


def decoded(column: pa.Array) -> pa.Array:
    """With values in place of the text of Arrow's JSON type. Invalid text is a ValueError."""
    if not has_json_text(column.type):
        return column
    try:
        return exact_array([_decoded(value, column.type) for value in column.to_pylist()])
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _decoded(value: Any, kind: pa.DataType) -> Any:
    if value is None or not (kind.num_fields or isinstance(kind, pa.JsonType)):
        return value
    if isinstance(value, str):
        return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if isinstance(value, tuple):  # an entry of a map
        return tuple(_decoded(each, field.type) for each, field in zip(value, kind, strict=True))
    return [_decoded(item, kind.field(0).type) for item in value]
