"""The stages that order a window's rows, and make batches of them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from typing_extensions import Self

from ..._base.names import as_names
from ..._stages.windows.bucket import ascending
from ..._stages.windows.pack.boundaries import Mask
from ..._stages.windows.pack.rows import padding_of
from ..._stages.windows.shuffle import Spill
from ..models.choosing import Attention, chosen
from .base import BasePipe, Names, Side


class BatchMethods(BasePipe):
    def shuffle(self, seed: int = 0, *, spill: Spill = True) -> Self:
        """Read blocks in a random order and shuffle each window's rows, anew in each epoch.

        A large file that can be read only from its start is first unpacked to a temporary folder,
        or to the folder `spill`. `spill=False` streams it, which suits rows in random order.

        >>> sorted(row["text"] for row in st.from_iterable(["b", "c", "a"]).shuffle(seed=1))
        ['a', 'b', 'c']
        """
        return self._then(self.shuffle, locals())

    def map_window(self, fn: Callable[..., Any], random: bool = False, *, seed: int = 0) -> Self:
        """Replace each window's rows, as a pyarrow Table, with the Table that `fn` returns.

        It comes after `shuffle` and the row stages. See `map` for `random`.

        >>> list(st.from_iterable(["b", "a"]).map_window(lambda table: table.sort_by("text")))
        [{'text': 'a'}, {'text': 'b'}]
        """
        return self._then(self.map_window, locals())

    def pack(
        self,
        column: str,
        length: int,
        *,
        mode: Literal["concat", "next_fit", "best_fit"] = "concat",
        value: int | None = None,
        companions: Names | Mapping[str, float] = (),
        max_documents: int | None = None,
        multiple_of: int = 1,
        position_ids: bool = False,
        document_ids: bool = False,
        labels: bool | str = False,
        cu_seqlens: bool = False,
    ) -> Self:
        """Put documents in rows of `length` ids, padded with `value`, and add `<column>_lengths`.

        "concat" lays them end to end, and "best_fit" never splits one that fits in a row. Nor does
        "next_fit", which keeps their order at the cost of more padding.
        `companions` have a value for each token and are packed in step; other columns are dropped.
        `max_documents` caps those in a row. Each flag adds the column of its name. `labels` are
        the ids, or the column that it names, with -100 on padding and each document's first token.
        If the rows have "labels" or `<column>_labels`, the tokens that those mask stay masked.

        `multiple_of` pads each document to a multiple of it, as context parallelism needs. That
        padding is within the document's positions and "cu_seqlens", and counts in the lengths.

        >>> pipe = st.from_iterable([{"x": [5, 6]}, {"x": [7]}]).pack("x", 4, value=0, labels=True)
        >>> list(pipe)
        [{'x': [5, 6, 7, 0], 'labels': [-100, 6, -100, -100], 'x_lengths': 3}]
        >>> list(st.from_iterable([{"x": [5]}, {"x": [6, 7]}]).pack("x", 4, value=0, multiple_of=2))
        [{'x': [5, 0, 6, 7], 'x_lengths': 4}]
        """
        companions = padding_of(self._recipe.columns, companions) if companions else ()
        return self._then(self.pack, locals())

    def batch(self, size: int, *, drop_last: bool = False, fill: bool = False) -> Self:
        """Group rows into batches of `size`. A window may end with a short one.

        `drop_last` drops and counts it. `fill` completes it with repeats, and adds a "row_mask".

        >>> list(st.from_iterable([{"x": 1}, {"x": 2}, {"x": 3}]).batch(2))
        [{'x': tensor([1, 2])}, {'x': tensor([3])}]
        """
        return self._then(self.batch, locals())

    def bucket_by_length(
        self,
        columns: Names,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        lengths: Iterable[int] | None = None,
        longest_first: bool = False,
        drop_last: bool = False,
        fill: bool = False,
        balance: bool = False,
    ) -> Self:
        """Batch rows of similar length, so that they need little padding.

        `max_tokens` caps the cells of each column's padded tensor. `longest_first` sorts each
        batch by the first column, for `pack_padded_sequence`. `balance` orders the batches so that
        all ranks get about the same work at each step. See `batch` for the other options.

        With `lengths`, each batch is padded to one of them, and has exactly `max_tokens // length`
        rows, or `batch_size`, or the lesser. Short batches are completed as by `fill`.

        >>> list(st.from_iterable(["aaa", "b", "ccc", "d"]).bucket_by_length("text", 2))
        [{'text': ['b', 'd']}, {'text': ['aaa', 'ccc']}]
        >>> rows = st.from_iterable([{"x": [5]}, {"x": [6, 7, 8]}])
        >>> pipe = rows.bucket_by_length("x", max_tokens=8, lengths=[2, 4]).pad("x", value=0)
        >>> [tuple(batch["x"].shape) for batch in pipe]
        [(4, 2), (2, 4)]
        """
        columns = as_names(columns)
        lengths = None if lengths is None else ascending(lengths)
        return self._then(self.bucket_by_length, locals())

    def batch_by(self, fn: Callable[..., Any], random: bool = False, *, seed: int = 0) -> Self:
        """Make a window's batches with `fn(table)`, which gives the row numbers of each.

        Rows that it leaves out are counted in `stats.rows_dropped`. See `map` for `random`.

        >>> list(st.from_iterable(["a", "b", "c"]).batch_by(lambda table: [[2, 0], [1]]))
        [{'text': ['c', 'a']}, {'text': ['b']}]
        """
        return self._then(self.batch_by, locals())

    def pad(
        self,
        columns: Names,
        *,
        value: float | Mapping[str, float] | None = None,
        side: Side = "right",
        length: int | None = None,
        multiple_of: int = 1,
        mask: bool = False,
    ) -> Self:
        """Pad each column into a [batch, length] tensor, and add `<column>_lengths`.

        `value` is one for all, or maps columns to theirs. It defaults to the pad id of the column's
        vocabulary or tokenizer. `mask` adds `<column>_mask`, true on real tokens.

        >>> list(st.from_iterable([{"x": [5]}, {"x": [6, 7]}]).batch(2).pad("x", value=0))
        [{'x': tensor([[5, 0], [6, 7]]), 'x_lengths': tensor([1, 2])}]
        """
        columns = as_names(columns)
        return self._then(self.pad, locals())

    def model_inputs(
        self,
        column: str,
        labels: str | None = None,
        *,
        side: Side | None = None,
        length: int | None = None,
        multiple_of: int = 1,
        shift: bool = False,
        model: Any = None,
        attention: Attention | None = None,
    ) -> Self:
        """In place of `pad`, give just a transformers model's arguments, for `model(**batch)`.

        They are "input_ids", "attention_mask", "token_type_ids" for pairs if the model takes them,
        and "labels". `labels` names a column of class ids, of floats or lists of floats (given as
        float32), or of lists of ids (padded with -100). All other columns are in the dict
        `batch.extras`. Packed rows give what `language_model_pipeline` does, and only they use
        `model` and `attention`.

        `side`, `length` and `multiple_of` are as in `pad`, but `side` defaults to the tokenizer's.
        Labels that are not one for each token, as a decoder's, are always padded on the right.

        `shift` makes each label the next token's, for a loop whose loss does not shift. The labels
        are then the ids by default. A document that is split between rows loses no target.

        >>> rows = st.from_iterable([{"x": [5], "y": 1, "n": "a"}, {"x": [6, 7], "y": 0, "n": "b"}])
        >>> [batch] = rows.batch(2).model_inputs("x", labels="y")
        >>> batch["attention_mask"], batch["labels"], batch.extras
        (tensor([[1, 0], [1, 1]]), tensor([1, 0]), {'n': ['a', 'b']})
        >>> [batch] = rows.batch(2).model_inputs("x", shift=True)
        >>> batch["labels"].tolist()
        [[-100, -100], [7, -100]]
        """
        return self._model_inputs(locals())

    def _model_inputs(
        self, given: Mapping[str, Any], mask: Mask | None = None, for_decoder: bool = False
    ) -> Self:
        """The call holds the form that was chosen, and never the model."""
        parameters = inspect.signature(self.model_inputs).parameters
        options = {name: given.get(name, each.default) for name, each in parameters.items()}
        model = options.pop("model")
        attention = options.pop("attention")
        if self._recipe.packing:
            form = chosen(self._recipe, options["column"], attention, model, mask, for_decoder)
            return self._then(self.model_inputs, options, boundaries=form)
        if attention is not None:
            raise ValueError("attention is for packed rows, and these are padded. Leave it out.")
        return self._then(self.model_inputs, options)

    def collate(self, fn: Callable[[list[dict[str, Any]]], Any], *, seed: int = 0) -> Self:
        """In place of `pad`, make each batch with `fn(list of rows)`: a transformers collator, say.

        `random`, NumPy's global generator and torch's on the CPU are seeded for each batch, and
        then restored. So `fn` runs on the thread that loops, and its draws resume exactly.

        >>> pipe = st.from_iterable(["a", "b", "c"]).batch(2)
        >>> list(pipe.collate(lambda rows: {"text": "+".join(row["text"] for row in rows)}))
        [{'text': 'a+b'}, {'text': 'c'}]
        """
        return self._then(self.collate, locals(), on_rows=True)

    def flatten(self, column: str) -> Self:
        """Put a batch's ids end to end and add `<column>_offsets`, as `EmbeddingBag` takes them.

        >>> list(st.from_iterable([{"x": [5]}, {"x": [6, 7]}]).batch(2).flatten("x"))
        [{'x': tensor([5, 6, 7]), 'x_offsets': tensor([0, 1])}]
        """
        return self._then(self.flatten, locals())

    def transpose(self, columns: Names) -> Self:
        """Turn [batch, length] tensors into contiguous [length, batch] ones.

        >>> pipe = st.from_iterable([{"x": [5, 6, 7]}]).batch(1).pad("x", value=0).transpose("x")
        >>> next(iter(pipe))["x"].shape
        torch.Size([3, 1])
        """
        columns = as_names(columns)
        return self._then(self.transpose, locals())
