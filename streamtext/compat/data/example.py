"""One row of a dataset, with an attribute for each field."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._base.errors import no_such_column

__all__ = ["Example"]


class Example:
    """A row whose values have been through their fields' `preprocess`.

    >>> from streamtext.compat.data import Example, Field
    >>> Example.fromlist(["7", "A cat"], [("id", None), ("text", Field(lower=True))])
    Example(text=['a', 'cat'])
    """

    if TYPE_CHECKING:  # the attributes are the user's

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __repr__(self) -> str:
        return f"Example({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @classmethod
    def fromlist(cls, data: Sequence[Any], fields: Sequence[Any]) -> "Example":
        """Each value has a (name, field), or tuples of both to use it twice. None skips it."""
        example = cls()
        for (names, column), value in zip(fields, data, strict=False):
            if isinstance(value, str):
                value = value.rstrip("\n")
            if isinstance(names, tuple):
                for name, field in zip(names, column, strict=True):
                    setattr(example, name, field.preprocess(value))
            elif column is not None:
                setattr(example, names, column.preprocess(value))
        return example

    @classmethod
    def fromdict(cls, data: Mapping[str, Any], fields: Mapping[str, Any]) -> "Example":
        """`fields` maps a key to a (name, field), or a list of them. "a.b" is a nested key."""
        example = cls()
        for key, uses in fields.items():
            value = _look_up(data, key)
            for name, field in as_list(uses):
                if field is not None:
                    setattr(example, name, field.preprocess(value))
        return example

    @classmethod
    def fromJSON(cls, data: str, fields: Mapping[str, Any]) -> "Example":
        return cls.fromdict(json.loads(data), fields)

    @classmethod
    def fromCSV(
        cls, data: Sequence[str], fields: Any, field_to_index: Mapping[str, int] | None = None
    ) -> "Example":
        if field_to_index is None:
            return cls.fromlist(data, fields)
        return cls.fromdict({key: data[at] for key, at in field_to_index.items()}, fields)


def as_list(uses: Any) -> list[Any]:
    """The (name, field) pairs that a dict of fields gives for one key."""
    return [] if uses is None else uses if isinstance(uses, list) else [uses]


def _look_up(data: Any, key: str) -> Any:
    if not hasattr(data, "keys"):
        raise ValueError(f"expected an object with the key {key!r}, found a {type(data).__name__}")
    if key in data:
        return data[key]
    outer, _, inner = key.partition(".")
    if outer not in data:
        raise ValueError(no_such_column(key, data.keys()))
    if isinstance(data[outer], list):
        return [_look_up(item, inner) for item in data[outer]]
    return _look_up(data[outer], inner)
