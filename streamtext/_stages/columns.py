"""What is known of a pipe's columns before any row is read, so that mistakes fail early."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from .._base.errors import quoted
from .._base.names import Spellings

Kind = Literal["unknown", "text", "tokens", "ids", "label", "matrix", "vector"]

_DESCRIPTIONS: Mapping[Kind, str] = {
    "text": "text. Tokenize it first",
    "tokens": "tokens. Call to_ids first",
    "ids": "lists of ids",
    "label": "one id for each row. Tokenize it before to_ids",
    "matrix": "rows of equal length already",
    "vector": "one flat tensor for each batch",
}


class Codec(Protocol):
    """The vocabulary or tokenizer that a column's ids belong to."""

    @property
    def pad_id(self) -> int | None: ...

    def find(self, token: str) -> int | None: ...

    def decode(self, ids: Sequence[int]) -> str: ...


@dataclass(frozen=True)
class Column:
    kind: Kind = "unknown"
    codec: Codec | None = None
    # The special tokens that were put before and after each row. None stands for any value.
    opening: tuple[str | int | None, ...] = ()
    closing: tuple[str | int | None, ...] = ()
    family: int | None = None  # shared by ids and the columns that have a value for each of them

    def beside(self, codec: Codec) -> "Column":
        """A column that has a value for each of this one's tokens."""
        opening = (None,) * len(self.opening)
        return Column("ids", codec, opening, (None,) * len(self.closing), self.family)

    def pad_value(self, call: object, name: str, given: float | None) -> float:
        value = self.codec.pad_id if given is None and self.codec else given
        if value is None:
            raise ValueError(
                f'{call}: no pad id is known for {quoted(name)}. Put "<pad>" among the'
                " vocabulary's specials, or pass value=."
            )
        return value

    def spell(self, call: object, token: str | int | None) -> str | int | None:
        """A token in the form that this column holds: its id, once the column has ids."""
        if isinstance(token, str) and self.codec:
            index = self.codec.find(token)
            if index is None:
                raise ValueError(
                    f"{call}: {quoted(token)} is not in the vocabulary. Add it to the specials."
                )
            return index
        if isinstance(token, int) and self.kind == "tokens":
            raise ValueError(f"{call}: the column holds tokens, not ids. Call to_ids first.")
        return token


@dataclass(frozen=True)
class Columns:
    known: Mapping[str, Column]
    complete: bool  # there are no others

    @classmethod
    def named(cls, names: Iterable[str] | None) -> "Columns":
        return cls(dict.fromkeys(names or (), Column()), names is not None)

    def __getitem__(self, name: str) -> Column:
        return self.known.get(name, Column())

    def __str__(self) -> str:
        shown = [
            quoted(name) + ("" if column.kind == "unknown" else f" ({column.kind})")
            for name, column in self.known.items()
        ]
        return ", ".join(shown if self.complete else [*shown, "..."])

    def require(
        self, call: object, names: Iterable[str], *kinds: Kind, hint: str = ""
    ) -> "Columns":
        """Check that the columns may exist and be of these kinds, and adopt the names' spelling."""
        names = list(names)
        try:
            changes = Spellings(self.known).changes(names) if self.complete else {}
        except ValueError as error:
            raise ValueError(f"{call}: {error}") from None
        known = {changes.get(each, each): value for each, value in self.known.items()}
        for name in names:
            kind = known.setdefault(name, Column()).kind
            if kinds and kind not in (*kinds, "unknown"):
                holds = _DESCRIPTIONS[kind].partition(".")[0] if hint else _DESCRIPTIONS[kind]
                raise ValueError(f"{call}: {quoted(name)} holds {holds}. {hint}".strip())
        return Columns(known, self.complete)

    def updated(self, changes: Mapping[str, Column]) -> "Columns":
        return Columns({**self.known, **changes}, self.complete)

    def without(self, names: Iterable[str]) -> "Columns":
        gone = set(names)
        return Columns({k: v for k, v in self.known.items() if k not in gone}, self.complete)

    def blurred(self) -> "Columns":
        """After a user's function, which may change anything but what ids mean."""
        kept = {
            name: replace(each, kind="unknown")
            for name, each in self.known.items()
            if each.codec or each.opening or each.closing
        }
        return Columns(kept, False)
