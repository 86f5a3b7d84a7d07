"""What all builders do alike: their shared options, and the stages from ids to delivery."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Literal, ParamSpec

import torch

from ..._base.errors import at_least, one_of
from ..._base.names import name_of
from ..._stages.call import Call, named, snapshot
from ..._stages.windows.shuffle import Spill
from ..pipe import DataPipe
from ..readers.choosing import READERS, options_of

P = ParamSpec("P")

Device = torch.device | str | None
Overlong = Literal["cut", "drop"]

# These do not decide the batches, or else a state knows them in another way.
_UNRECORDED = {"source", "sources", "device", "cache", "spill", "storage_options", "window_size"}
_UNRECORDED |= {"model", "attention", "sliding_window", "mask_dtype"}  # the form of packed batches


def builder(build: Callable[P, DataPipe]) -> Callable[P, DataPipe]:
    """Check the names of the options, and mark the calls as the builder's.

    By that mark a state finishes its epoch as the builder made it then, if its defaults change.
    """

    @functools.wraps(build)
    def marking(*arguments: P.args, **options: P.kwargs) -> DataPipe:
        signature = inspect.signature(build)
        _check_names(build.__name__, options, signature.parameters)
        for name, value in options.items():
            if isinstance(value, Iterator):  # the mark reads it too
                options[name] = snapshot(value)
        recipe = build(*arguments, **options)._recipe
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        given = bound.arguments | bound.arguments.pop("read_options")
        values = {
            name: named(snapshot(given[name]), name_of) for name in given.keys() - _UNRECORDED
        }
        for_reader = {name: values[name] for name in values.keys() - signature.parameters.keys()}
        mark = Call.of(build, values, **for_reader)
        source = given.get("source", given.get("sources"))
        users = len(source._recipe.calls) if isinstance(source, DataPipe) else 0
        own = (replace(call, builder=mark) for call in recipe.calls[users:])
        return DataPipe(replace(recipe, calls=(*recipe.calls[:users], *own)))

    return marking


def _check_names(builder: str, given: Iterable[str], own: Iterable[str]) -> None:
    of_readers = {name for format in READERS for name in options_of(format)}
    of_readers -= {"eos", "length"}  # the one builder that reads token files has its own
    known = {*own, *of_readers, "format", "sharded"} - {"paths", "read_options"}
    for name in sorted(set(given) - known):
        close = get_close_matches(name, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise TypeError(f"{builder} has no option {name}, nor has any reader.{hint}")


@dataclass(frozen=True)
class Tail:
    """The options that mean the same in every builder. One that a builder lacks is None."""

    usual_rows: int  # of a batch, unless `batch_size` or `max_tokens` is given
    max_length: int | None
    overlong: Overlong | None
    batch_size: int | None
    max_tokens: int | None
    lengths: Iterable[int] | None
    keep_order: bool | None
    shuffle: bool
    spill: Spill
    seed: int
    device: Device

    @classmethod
    def of(cls, given: Mapping[str, Any], usual_rows: int, labelled: bool = True) -> "Tail":
        """`given` is a builder's `locals()`. Unlabelled rows are for predicting, so in order."""
        options: dict[str, Any] = {each.name: given.get(each.name) for each in fields(cls)}
        at_least(1, batch_size=options["batch_size"], max_tokens=options["max_tokens"])
        one_of(("cut", "drop"), overlong=given.get("overlong", "cut"))
        if options["keep_order"] is None:
            options["keep_order"] = not (options["shuffle"] and labelled)
        options["usual_rows"] = usual_rows
        return cls(**options)

    @property
    def rows(self) -> int | None:
        """The most in a batch."""
        return self.batch_size or (None if self.max_tokens else self.usual_rows)

    @property
    def whole_documents(self) -> Literal["next_fit", "best_fit"]:
        """The mode of `pack` that splits none."""
        return "next_fit" if self.keep_order else "best_fit"

    def cut_at(self, length: int | None) -> int | None:
        """For `tokenize` or `truncate`. `dropping` sees to the rows that are not to be cut."""
        return length if self.overlong == "cut" else None

    def dropping(self, pipe: DataPipe, limits: Mapping[str, int | None]) -> DataPipe:
        """Without the rows that are over a column's limit, if those are to be dropped."""
        for limit in dict.fromkeys(limits.values()):
            if limit is not None and self.overlong == "drop":
                columns = [name for name in limits if limits[name] == limit]
                pipe = pipe.filter_by_length(columns, max_length=limit)
        return pipe

    def shuffled(self, pipe: DataPipe) -> DataPipe:
        return (
            pipe.shuffle(self.seed, spill=self.spill)
            if self.shuffle and not self.keep_order
            else pipe
        )

    def batched(self, pipe: DataPipe, columns: Sequence[str]) -> DataPipe:
        """For padding: in the source's order, or else by length."""
        if not self.keep_order:
            return self.shuffled(pipe).bucket_by_length(
                columns, self.rows, max_tokens=self.max_tokens, lengths=self.lengths, balance=True
            )
        if self.lengths is not None:
            raise ValueError(
                "lengths sorts the rows by length. Leave it out to keep their order, or pass"
                " keep_order=False."
            )
        if self.max_tokens is None:
            return pipe.batch(self.batch_size or self.usual_rows)
        sizes = {"batch_size": self.batch_size, "max_tokens": self.max_tokens}
        return pipe._with(Call("batch_by_budget", {"columns": tuple(columns), **sizes}, bare=1))

    def packed_rows(self, length: int) -> int:
        """How many rows of this length make a batch."""
        if self.max_tokens is None:
            return self.batch_size or self.usual_rows
        if self.max_tokens < length:
            raise ValueError(
                f"max_tokens must be at least max_length, {length}, got {self.max_tokens}"
            )
        return min(self.batch_size or self.max_tokens, self.max_tokens // length)

    def unlabelling(self, pipe: DataPipe, column: str, pad_id: int | None = None) -> DataPipe:
        """After `pad`, so that the repeats that complete a fixed shape add nothing to the loss."""
        call = Call("unlabel_repeats", {"column": column, "pad_id": pad_id}, bare=1)
        return pipe if self.lengths is None else pipe._with(call)

    def delivered(self, pipe: DataPipe) -> DataPipe:
        return pipe if self.device is None or str(self.device) == "cpu" else pipe.to(self.device)
