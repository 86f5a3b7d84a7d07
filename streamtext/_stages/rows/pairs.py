"""Rows for contrastive training: an anchor, a positive and some negatives, one text to a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import (
    Array,
    Lists,
    Spans,
    as_text,
    is_list,
    offsets_of,
    strings,
    to_arrow,
    to_numpy,
    with_column,
)
from ..._base.errors import Fault, listed, quoted
from ..._text.repeats import hashes
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step

KEYS = "<keys>"  # hashes, which two rows share if they share a text
SOURCE = "<source>"  # the number of the row's source


def column_at(place: int) -> str:
    """What a row's text is called while sources with other columns are mixed with it."""
    return f"<text {place + 1}>"


def add_spread_texts(
    recipe: Recipe, call: Call, columns: tuple[str, ...], prompts: Mapping[str, str]
) -> Recipe:
    """`prompts` has an entry for each column that is to be made."""
    known = recipe.require(call, columns, "text", hint="Pass the rows before tokenize.")
    known = known.without(columns).updated(dict.fromkeys(prompts, Column("text")))
    step = Step(call, SpreadTexts(columns, prompts), columns)
    return recipe.with_row_step(step, known.updated({KEYS: Column()}))


@dataclass(frozen=True)
class _Texts:
    """The texts of some columns, none empty, and in the order of their rows."""

    values: pa.Array
    rows: Array
    keys: Array

    @classmethod
    def of(cls, rows: pa.RecordBatch, columns: Sequence[str]) -> "_Texts":
        each = [_lists_in(name, rows[name]) for name in columns]
        values = pa.concat_arrays([lists.values for lists in each])
        owners = np.concatenate([np.repeat(np.arange(len(rows)), lists.lengths) for lists in each])
        data, starts, ends = Spans.of(values)
        every = cls(values, owners, hashes(data, np.append(starts[:1] if len(ends) else 0, ends)))
        order = np.argsort(owners, kind="stable")
        return every.take(order[(ends > starts)[order]])

    def take(self, places: Array) -> "_Texts":
        return _Texts(self.values.take(to_arrow(places)), self.rows[places], self.keys[places])


def _lists_in(name: str, column: pa.Array) -> Lists:
    """A lone text is a list of one."""
    alone = Lists(column, np.arange(len(column) + 1))
    values, offsets = Lists.of(column) if is_list(column.type) else alone
    if pa.types.is_struct(values.type):
        values = _passages(values)
    try:
        return Lists(as_text(values), offsets)
    except TypeError:
        raise TypeError(f"{quoted(name)} holds {column.type} values, not texts") from None


def _passages(objects: pa.Array) -> pa.Array:
    """Each one's "text", after its "title" if it has one."""
    fields = dict(zip(objects.type.names, objects.flatten(), strict=True))
    if "text" not in fields or "title" not in fields:
        return fields.get("text", objects)
    title = as_text(fields["title"]).fill_null("")
    text = as_text(fields["text"])
    titled = pc.binary_join_element_wise(title, text, strings([" "])[0])
    return pc.if_else(pc.binary_length(title).cast(pa.bool_()), titled, text)


@dataclass(frozen=True)
class SpreadTexts:
    """Gives a row for each positive, with the first negatives that are new to the row."""

    columns: Sequence[str]  # the anchor's, the positives', and then any of negatives
    prompts: Mapping[str, str]

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        if is_list(rows[self.columns[0]].type):
            raise TypeError(f"{quoted(self.columns[0])} holds lists, but an anchor is one text")
        anchors = _Texts.of(rows, self.columns[:1])
        positives = _Texts.of(rows, self.columns[1:2])
        wanted = len(self.prompts) - 2
        negatives = _Texts.of(rows, self.columns[2:]) if wanted else positives
        negatives = _unseen(negatives, [anchors, positives])
        good = self._good_rows(len(rows), [anchors, positives, negatives], context)
        positives = positives.take(np.flatnonzero(good[positives.rows]))
        origins = positives.rows
        first = negatives.rows.searchsorted(origins)
        made = [anchors.take(anchors.rows.searchsorted(origins)), positives]
        made += [negatives.take(first + number) for number in range(wanted)]

        keys = _as_lists(np.column_stack([each.keys for each in made]))
        others = rows.drop_columns(list(self.columns))
        columns = {name: others[name].take(to_arrow(origins)) for name in others.schema.names}
        for (name, prompt), texts in zip(self.prompts.items(), made, strict=True):
            start, nothing = strings([prompt, ""])
            columns[name] = pc.binary_join_element_wise(start, texts.values, nothing)
        context.lineage.take(origins)
        return pa.record_batch(columns | {KEYS: keys})

    def _good_rows(self, count: int, texts: Sequence[_Texts], context: Context) -> Array:
        """Whether each has enough texts. Any other is a bad record."""
        anchors, positives, negatives = (np.bincount(each.rows, minlength=count) for each in texts)
        wanted = len(self.prompts) - 2
        good = (anchors > 0) & (positives > 0) & (negatives >= wanted)
        for row in np.flatnonzero(~good).tolist():
            if not (anchors[row] and positives[row]):
                empty = self.columns[1] if anchors[row] else self.columns[0]
                context.bad_records[row] = Fault(f"{quoted(empty)} has no text.")
                continue
            cause = (
                f"expected {wanted} negatives in {listed(self.columns[2:])}, found {negatives[row]}"
                " that are neither empty nor a repeat of another text of the row."
            )
            remedy = f"If many rows have so few, pass negatives={negatives[row]} for all."
            context.bad_records[row] = Fault(cause, remedy, True)
        return good


def _unseen(texts: _Texts, earlier: Sequence[_Texts]) -> _Texts:
    """Those that their rows have not had already."""
    rows = np.concatenate([each.rows for each in (*earlier, texts)])
    keys = np.concatenate([each.keys for each in (*earlier, texts)])
    order = np.lexsort((keys, rows))
    new = np.ones(len(order), np.bool_)
    new[order[1:]] = (np.diff(rows[order]) != 0) | (np.diff(keys[order]) != 0)
    return texts.take(np.flatnonzero(new[len(new) - len(texts.rows) :]))


def _as_lists(matrix: Array) -> pa.Array:
    offsets = offsets_of(np.full(len(matrix), matrix.shape[1]))
    return Lists(to_arrow(matrix.ravel()), offsets).to_arrow()


def add_line_up_texts(
    recipe: Recipe, call: Call, columns: tuple[str, ...], width: int, source: int
) -> Recipe:
    """`width` is the most texts that a row of any source has."""
    known = recipe.require(call, columns, "ids")
    places = {column_at(place): Column("ids", known[columns[0]].codec) for place in range(width)}
    known = known.without(columns).updated(places | {SOURCE: Column()})
    return recipe.with_row_step(Step(call, LineUpTexts(columns, width, source), columns), known)


@dataclass(frozen=True)
class LineUpTexts:
    """Names the texts by their places. Their ids join the keys, as those are all a model sees."""

    columns: Sequence[str]
    width: int
    source: int

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        texts = [Lists.of(rows[name]) for name in self.columns]
        of_texts = to_numpy(Lists.of(rows[KEYS]).values).reshape(len(rows), -1)
        of_ids = [hashes(to_numpy(each.values), each.offsets) for each in texts]
        rows = with_column(rows, KEYS, _as_lists(np.column_stack([of_texts, *of_ids])))
        rows = rows.drop_columns(list(self.columns))
        absent = texts[0].between(0, 0)
        for place, each in enumerate(texts + [absent] * (self.width - len(texts))):
            rows = with_column(rows, column_at(place), each.to_arrow())
        return with_column(rows, SOURCE, to_arrow(np.full(len(rows), self.source, np.int32)))
