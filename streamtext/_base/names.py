"""Matching column names as people type them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from .errors import no_such_column


class Spellings:
    """The names that are present, for looking up many in time proportional to their number."""

    def __init__(self, present: Iterable[str]) -> None:
        self._present = list(present)
        self._exact = set(self._present)

    def of(self, name: str) -> str | None:
        """`name` itself if present, else the only name that differs in case or outer spaces."""
        return name if name in self._exact else self._alike.get(name.strip().casefold())

    def matched(self, names: Iterable[str], prefix: str = "") -> dict[str, str]:
        """The spelling of each. If one has none, the error starts with `prefix`."""
        found = {}
        for name in names:
            if (spelling := self.of(name)) is None:
                raise ValueError(prefix + no_such_column(name, self._present))
            found[name] = spelling
        return found

    def changes(self, names: Iterable[str]) -> dict[str, str]:
        """What to rename so that these names, which must all be found, are spelt as given."""
        changes = {old: new for new, old in self.matched(names).items()}
        return {old: new for old, new in changes.items() if old != new}

    @cached_property
    def _alike(self) -> dict[str, str | None]:
        alike: dict[str, str | None] = {}
        for name in self._present:
            plain = name.strip().casefold()
            alike[plain] = None if plain in alike else name
        return alike


def spelling_of(name: str, present: Iterable[str]) -> str | None:
    """For one name. See `Spellings`."""
    present = list(present)
    return name if name in present else Spellings(present).of(name)


def as_names(columns: str | Iterable[str]) -> tuple[str, ...]:
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected a column name or a list of names, got {columns!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"a column is named twice in {list(names)}")
    return names


def name_of(function: Any) -> str:
    """Not its repr, which may hold an address."""
    return getattr(function, "__name__", type(function).__name__)
