"""One real row, shown after each stage."""

import html
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from textwrap import dedent
from typing import Any

import numpy as np
import torch

from .._base.errors import escaped, quoted
from .._recipe.compile import compiled
from .._runtime.driver import Driver, Options
from .._runtime.plan import Sizes, default_sizes
from .._runtime.state import LanePosition, Position
from .._stages.call import Phase
from .._stages.columns import Column, Columns
from .._stages.recipe import Limits, Recipe
from .._stages.rows.aligning import IGNORED, Labels
from .._stages.windows.batch import keeping_short_batches
from .._text.subword import Engine

_WIDTH, _SHOWN_ITEMS, _SHOWN_STRETCHES = 88, 40, 4
_BLOCK_SIZE, _BLOCKS = 16 << 10, 4
# A notebook typesets text between dollar signs, unless it is in a <pre>.
_CELL = '<td style="text-align:left"><pre style="white-space:pre-wrap">{}</pre></td>'


class Preview(str):
    """Text that a notebook or prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """A table of the stages, each beside what it gives."""
        rows = []
        for stage in re.split(r"\n(?! )", self):
            label, _, values = stage.partition("\n")
            cells = (_CELL.format(html.escape(text)) for text in (label, dedent(values)))
            rows.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"

    @classmethod
    def of(cls, recipe: Recipe) -> "Preview":
        lines = []
        for number, call in enumerate(recipe.calls):
            lines.append(f".{call}" if number else str(call))
            if call.decisive and call.name != "shuffle":
                stage = compiled(recipe.calls[: number + 1])
                # After a batch stage, a tensor's first axis need not be its rows.
                columns = stage.columns if call.phase < Phase.BATCHES else Columns.named(None)
                lines += (f"    {line}" for line in _describe(_first(stage), columns))
        return cls("\n".join(map(escaped, lines)))


def _first(recipe: Recipe) -> Any:
    """The first item, unshuffled and from a small window, so that little is read."""
    # So small a window may hold no full batch, and then neither would any that follows.
    recipe = replace(keeping_short_batches(recipe).uncached(), seed=None, limits=Limits())
    blocks = [min(sizes.block, _BLOCK_SIZE) for sizes in default_sizes(recipe)]
    driver = Driver(recipe, Options())
    sizes = tuple(Sizes(block, block * _BLOCKS) for block in blocks)
    sizes = default_sizes(recipe) if recipe.has_window_function else sizes
    driver.start_at(Position(sizes=sizes, lanes=(LanePosition(),)))
    with closing(driver.iterate()) as items:
        return next(items, None)


def _describe(item: Any, columns: Columns) -> Iterator[str]:
    if not isinstance(item, Mapping):
        yield "(no rows)" if item is None else _short(ascii(item))
        return
    names = {name: quoted(name)[1:-1] for name in item}
    width = max(map(len, names.values()))
    for name, value in item.items():
        first, *more = _show(value, columns[name]).split("\n")
        yield f"{names[name]:{width}}  {_short(first)}"
        yield from (f"{'':{width}}    {_short(line)}" for line in more)


def _show(value: Any, column: Column) -> str:
    if isinstance(value, torch.Tensor):
        shape = f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
        if not (column.codec and value.numel()) or value.is_floating_point():
            return shape
        first = value[0] if value.ndim == 2 else value.flatten()
        return f"{shape}, starting {quoted(column.codec.decode(first[:_SHOWN_ITEMS].tolist()))}"
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return f"{len(value)} rows, the first {_show(value[0].tolist(), column)}"
    subword = column.codec.names if isinstance(column.codec, Labels) else None
    if isinstance(subword, Engine) and isinstance(value, list):
        return _trained(value, subword)
    ids = value[:_SHOWN_ITEMS] if isinstance(value, list) else [value]
    if column.codec and all(isinstance(each, int) for each in ids):
        count = f"{len(value)} ids" if isinstance(value, list) else f"id {value}"
        return f"{count}: {quoted(column.codec.decode(ids))}"
    if isinstance(value, list):
        return f"[{', '.join(_show(each, Column()) for each in ids)}]"
    return quoted(value) if isinstance(value, str) else ascii(value)


def _trained(labels: list[int], engine: Engine) -> str:
    """A line for each stretch of tokens that is trained on, with both its ends."""
    edges = np.flatnonzero(np.diff(np.not_equal(labels, IGNORED), prepend=False, append=False))
    stretches = edges.reshape(-1, 2).tolist()
    lines = [f"{len(labels) - labels.count(IGNORED)} of {len(labels)} ids are trained on"]
    for start, end in stretches[:_SHOWN_STRETCHES]:
        text = engine.decode(labels[start:end])
        text = text if len(text) <= 64 else f"{text[:36]} ... {text[-23:]}"
        lines.append(f"[{start}:{end}] {quoted(text)}")
    more = len(stretches) - _SHOWN_STRETCHES
    return "\n".join([*lines, f"and {more} more"] if more > 0 else lines)


def _short(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."
