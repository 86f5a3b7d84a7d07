"""`DataPipe`: each method checks its arguments and returns a pipe with one more stage."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar

import torch
from torch.utils.data import IterableDataset, IterDataPipe

from .._base.errors import DataWarning, at_least, one_of, quoted
from .._base.names import as_names, call
from .._base.pickling import ByValue
from .._runtime import deliver as delivery
from .._runtime import direct as bare
from .._runtime import scans as passes
from .._runtime.preview import Preview
from .._stages import chaining as chaining
from .._stages.batches import batch as batches
from .._stages.batches import pad as layouts
from .._stages.chaining import shown
from .._stages.columns import Column, Columns
from .._stages.recipe import Phase, Recipe, Written
from .._stages.rows import functions as rows
from .._stages.rows import words as tokens
from .._stages.step import Step
from .._stages.windows.batch import Batching
from .._text.words.encoder import Encoder
from .vocab import Vocab

if TYPE_CHECKING:
    from torchdata.nodes import BaseNode

P = ParamSpec("P")
T = TypeVar("T")
Names = str | Iterable[str]
Side = Literal["left", "right"]


class DataPipe(IterableDataset[Any]):
    """A lazy recipe, made by a reader such as `read_csv` and extended by its methods.

    It yields rows as dicts, or a `Batch` once it has a batching stage.

    >>> list(st.from_iterable(["Hi, you"]).tokenize("text", "basic_english"))
    [{'text': ['hi', ',', 'you']}]
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._link = bare.WorkerLink()

    def __iter__(self) -> Iterator[Any]:
        return bare.PipeIterator(self._recipe, self._link)

    def __getstate__(self) -> dict[str, Any]:
        return {"_recipe": ByValue(self._recipe), "_link": self._link}

    def __repr__(self) -> str:
        first, *rest = (each.label for each in self._recipe.chain)
        stages = "".join(f"\n  .{label}" for label in rest)
        return f"{first}{stages}\ncolumns: {self._recipe.columns}"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch for a plain torch DataLoader, or for iterating the pipe itself."""
        at_least(0, epoch=epoch)
        self._link.epoch = epoch

    def preview(self) -> Preview:
        """One real row after each stage, with ids shown as text. Print it, or end a cell with it.

        >>> print(st.from_iterable(["Hi, you"]).tokenize("text").preview())
        from_iterable()
            text  "Hi, you"
        .tokenize("text", "basic_english")
            text  ["hi", ",", "you"]
        """
        return Preview.of(self._recipe)

    def pipe(
        self, fn: Callable[Concatenate["DataPipe", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `fn(self, ...)`, so that your own combinations of stages chain too.

        >>> words = lambda pipe, column: pipe.tokenize(column, "whitespace")
        >>> list(st.from_iterable(["a b"]).pipe(words, "text"))
        [{'text': ['a', 'b']}]
        """
        return fn(self, *args, **kwargs)

    # Row stages

    def map(
        self, fn: Callable[..., Any], batched: bool = False, *, random: bool = False, seed: int = 0
    ) -> "DataPipe":
        """Replace each row with `fn(row)`, or after batching, each batch with `fn(batch)`.

        With `batched`, `fn` takes many rows as a pyarrow RecordBatch and returns one, a Table or a
        dict of columns. With `random`, it also takes a NumPy generator, new in each epoch.

        >>> list(st.from_iterable(["ab"]).map(lambda row: {**row, "n": len(row["text"])}))
        [{'text': 'ab', 'n': 2}]
        """
        label = call("map", fn, batched=batched, random=random, seed=seed or None)
        user, columns = _user_function(fn, random, seed), self._recipe.columns.blurred()
        if self._recipe.batching is None:
            run = partial(rows.map_chunk if batched else rows.map_rows, user)
            step = Step(label, run, foreign=True, random=random, function=fn)
            return DataPipe(self._recipe.with_row_step(step, columns))
        if batched:
            self._recipe.allow(label, Phase.ROWS)
        step = Step(label, partial(batches.map_batch, user), foreign=True, random=random)
        return DataPipe(self._recipe.with_batch_step(step, columns))

    def filter(
        self, fn: Callable[..., Any], batched: bool = False, *, random: bool = False, seed: int = 0
    ) -> "DataPipe":
        """Keep the rows for which `fn(row)` is true. The options are those of `map`.

        >>> list(st.from_iterable(["a", ""]).filter(lambda row: row["text"]))
        [{'text': 'a'}]
        """
        label = call("filter", fn, batched=batched, random=random, seed=seed or None)
        user = _user_function(fn, random, seed)
        run = partial(rows.filter_chunk if batched else rows.filter_rows, user)
        step = Step(label, run, foreign=True, random=random, function=fn)
        return DataPipe(self._recipe.with_row_step(step, self._recipe.columns))

    def filter_by_length(
        self, columns: Names, min_length: int = 0, max_length: int | None = None
    ) -> "DataPipe":
        """Keep the rows whose columns all have a length in this range, in tokens or characters.

        >>> list(st.from_iterable(["a", "abc"]).filter_by_length("text", max_length=2))
        [{'text': 'a'}]
        """
        at_least(0, min_length=min_length)
        at_least(min_length, max_length=max_length)
        names = as_names(columns)
        label = call("filter_by_length", shown(names), min_length=min_length, max_length=max_length)
        known = self._recipe.require(label, names, "text", "tokens", "ids")
        return self._row(label, rows.FilterByLength(names, min_length, max_length), names, known)

    def select(self, columns: Names, *more: str) -> "DataPipe":
        """Keep these columns, in this order.

        >>> list(st.from_iterable([{"a": 1, "b": 2}]).select("b"))
        [{'b': 2}]
        """
        names = as_names([*as_names(columns), *more])
        label = call("select", shown(names))
        known = self._recipe.require(label, names)
        kept = Columns({name: known[name] for name in names}, True)
        return self._row(label, rows.Select(names), names, kept)

    def rename(self, mapping: Mapping[str, str] | None = None, /, **names: str) -> "DataPipe":
        """Rename columns, from old name to new.

        >>> list(st.from_iterable([{"a": 1}]).rename({"a": "b"}))
        [{'b': 1}]
        """
        return DataPipe(chaining.rename(self._recipe, {**(mapping or {}), **names}))

    def join_columns(
        self, columns: Names, into: str = "text", *, separator: str = " ", keep: bool = False
    ) -> "DataPipe":
        """Join text columns into one. They are dropped, unless `keep` is set.

        >>> list(st.from_iterable([{"a": "x", "b": "y"}]).join_columns(["a", "b"], into="text"))
        [{'text': 'x y'}]
        """
        if not isinstance(separator, str):
            raise TypeError(f"separator must be a string, got {separator!r}")
        names = as_names(columns)
        label = call("join_columns", names, into=into, separator=separator, keep=keep)
        known = self._recipe.require(label, names, "text", hint="Join before tokenizing.")
        known = known.without(() if keep else names).updated({into: Column("text")})
        return self._row(label, rows.JoinColumns(names, into, separator, keep), names, known)

    def tokenize(
        self,
        column: str,
        tokenizer: Any = "basic_english",
        *,
        lower: bool = False,
        ngrams: int = 1,
        pair: str | None = None,
        max_length: int | None = None,
        add_special_tokens: bool = True,
        parse_special_tokens: bool = False,
    ) -> "DataPipe":
        """Split text into tokens with "basic_english", "whitespace", "characters" or a function.

        `lower` lower-cases the text first. `ngrams=n` appends the 2-grams up to the n-grams.

        A subword tokenizer gives ids: a name on the model hub, a tokenizer.json, a library's
        object or a `SubwordTokenizer`. The other options are for these. `pair` names a second text
        to follow the first, and adds `<column>_type_ids`. `max_length` counts the special tokens.
        Text that spells a special token is ordinary text, unless `parse_special_tokens` is set.

        >>> list(st.from_iterable(["A b"]).tokenize("text", "whitespace", lower=True, ngrams=2))
        [{'text': ['a', 'b', 'a b']}]
        """
        words = chaining.WordOptions(lower, ngrams)
        ids = chaining.SubwordOptions(pair, max_length, add_special_tokens, parse_special_tokens)
        return DataPipe(chaining.tokenize(self._recipe, column, tokenizer, words, ids))

    def to_ids(self, column: str, vocab: Vocab) -> "DataPipe":
        """Look up each token. A column of plain strings, such as labels, gets one id for each row.

        >>> list(st.from_iterable(["b a"]).tokenize("text").to_ids("text", st.Vocab(["a", "b"])))
        [{'text': [1, 0]}]
        """
        if not isinstance(vocab, Vocab):
            raise TypeError(
                f"to_ids takes a Vocab, got a {type(vocab).__name__}. Use st.Vocab(tokens)."
            )
        encoder = vocab._frozen()
        label = call("to_ids", column, encoder)
        known = self._recipe.require(label, [column], "text", "tokens", hint="It has ids already.")
        kinds: Mapping[str, Any] = {"tokens": "ids", "text": "label", "unknown": "unknown"}
        ids = replace(known[column], kind=kinds[known[column].kind], codec=encoder)
        known = known.updated({column: ids})
        return self._row(label, tokens.ToIds(column, encoder), (column,), known)

    def add_tokens(
        self, column: str, bos: str | int | None = None, eos: str | int | None = None
    ) -> "DataPipe":
        """Put `bos` before each row's tokens and `eos` after them. Each is a token or an id.

        >>> list(st.from_iterable(["a"]).tokenize("text").add_tokens("text", "<s>", "</s>"))
        [{'text': ['<s>', 'a', '</s>']}]
        """
        label = call("add_tokens", column, bos=bos, eos=eos)
        known = self._recipe.require(label, [column], "tokens", "ids")
        if bos is None and eos is None:
            raise ValueError(f"{label}: give bos, eos or both")
        ends = (known[column].spell(label, token) for token in (bos, eos))
        sides = ("left",) * (bos is not None) + ("right",) * (eos is not None)
        marked = replace(known[column], special_ends=known[column].special_ends + sides)
        return self._row(
            label, tokens.AddTokens(column, *ends), (column,), known.updated({column: marked})
        )

    def truncate(self, columns: Names, length: int, *, side: Side = "right") -> "DataPipe":
        """Cut rows down to `length` tokens, dropping those on `side`.

        >>> list(st.from_iterable(["a b c"]).tokenize("text").truncate("text", 2))
        [{'text': ['a', 'b']}]
        """
        at_least(1, length=length)
        one_of(("left", "right"), side=side)
        names = as_names(columns)
        label = call("truncate", shown(names), length, side=side != "right" and side)
        known = self._recipe.require(label, names, "tokens", "ids")
        for name in names:
            if side in known[name].special_ends:
                warnings.warn(
                    f"{label} cuts the special token off the {side} end of each long row. Pass"
                    " max_length to tokenize instead, or truncate before add_tokens.",
                    DataWarning,
                    stacklevel=2,
                )
        return self._row(label, tokens.Truncate(names, length, side), names, known)

    def split(self, fractions: Sequence[float], seed: int = 0) -> tuple["DataPipe", ...]:
        """Divide the records among disjoint pipes, the same way in every epoch.

        >>> train, valid = st.from_iterable(["row"] * 1000).split([0.9, 0.1])
        >>> len(list(train)) + len(list(valid))
        1000
        """
        return tuple(map(DataPipe, chaining.split(self._recipe, fractions, seed)))

    def cache(
        self, dir: str | os.PathLike[str], *, key: str | None = None, max_size: int = 64 << 30
    ) -> "DataPipe":
        """Keep each block as it stands here on disk, so that later epochs start from here.

        Functions upstream need a `key`, which you change when they do. Once the folder holds
        `max_size` bytes, no more is added.

        >>> words = st.read_csv("data/topics.csv").tokenize("text").cache("cache")
        >>> list(words) == list(words)
        True
        """
        return DataPipe(chaining.cache(self._recipe, os.fspath(dir), key, max_size))

    def build_vocab(
        self,
        columns: Names,
        *,
        min_freq: int = 1,
        max_tokens: int | None = None,
        specials: Sequence[str] = (),
        special_first: bool = True,
        num_workers: int = 0,
        progress: bool = True,
    ) -> Vocab:
        """Read the whole corpus, and return its tokens by falling count, ties by code point.

        `max_tokens` includes the specials. Every rank gets the same vocabulary.

        >>> words = st.from_iterable(["b a b"]).tokenize("text")
        >>> words.build_vocab("text", specials=["<unk>"]).get_itos()
        ['<unk>', 'b', 'a']
        """
        specials = list(Vocab(specials))
        at_least(len(specials) + 1, max_tokens=max_tokens)
        at_least(0, num_workers=num_workers)
        counts = passes.count_tokens(self._recipe, as_names(columns), num_workers, progress)
        tokens = counts.ranked(min_freq, max_tokens, specials, special_first)
        return Vocab._of(Encoder.of_distinct(tokens))

    def vocab(self, column: str) -> Vocab:
        """A copy of the vocabulary that gave a column its ids, as in a builder's pipe.

        >>> st.classification_pipeline("data/topics.csv").vocab("text")["<pad>"]
        1
        """
        codec = self._recipe.columns[column].codec
        if not isinstance(codec, Encoder):
            raise ValueError(f"vocab: {quoted(column)} has not been through to_ids")
        return Vocab._of(codec)

    # Window stages

    def shuffle(self, seed: int = 0) -> "DataPipe":
        """Read blocks in a random order and shuffle each window's rows, anew in each epoch.

        >>> sorted(row["text"] for row in st.from_iterable(["b", "c", "a"]).shuffle(seed=1))
        ['a', 'b', 'c']
        """
        at_least(0, seed=seed)
        label, recipe = call("shuffle", seed=seed), self._recipe
        if recipe.seed is not None:
            raise ValueError(f"{label}: the pipe is shuffled already. Keep one shuffle.")
        recipe.allow(label, Phase.ROWS if recipe.phase != Phase.PACKING else Phase.BATCHING)
        chain = (*recipe.chain, Written(label, Phase.ROWS))
        return DataPipe(replace(recipe, chain=chain, previous=recipe, seed=int(seed)))

    def pack(
        self,
        column: str,
        length: int,
        *,
        mode: Literal["concat", "best_fit"] = "concat",
        value: int | None = None,
        companions: Names | Mapping[str, float] = (),
        max_documents: int | None = None,
        position_ids: bool = False,
        document_ids: bool = False,
        labels: bool = False,
        cu_seqlens: bool = False,
    ) -> "DataPipe":
        """Put documents in rows of `length` ids, padded with `value`, and add `<column>_lengths`.

        "concat" lays them end to end, and "best_fit" never splits one that fits in a row.
        `companions` have a value for each token and are packed in step; other columns are dropped.
        `max_documents` caps those in a row. Each flag adds the column of its name.

        >>> pipe = st.from_iterable([{"x": [5, 6]}, {"x": [7]}]).pack("x", 4, value=0, labels=True)
        >>> list(pipe)
        [{'x': [5, 6, 7, 0], 'labels': [-100, 6, -100, -100], 'x_lengths': 3}]
        """
        ids = {"position_ids": position_ids, "document_ids": document_ids, "labels": labels}
        extras = {**ids, "cu_seqlens": cu_seqlens}
        options = (mode, value, companions, max_documents)
        return DataPipe(chaining.pack(self._recipe, column, length, *options, extras))

    def batch(self, size: int, *, drop_last: bool = False, fill: bool = False) -> "DataPipe":
        """Group rows into batches of `size`. A window may end with a short one.

        `drop_last` drops and counts it. `fill` completes it with repeats, and adds a "row_mask".

        >>> list(st.from_iterable([{"x": 1}, {"x": 2}, {"x": 3}]).batch(2))
        [{'x': tensor([1, 2])}, {'x': tensor([3])}]
        """
        at_least(1, size=size)
        label = call("batch", size, drop_last=drop_last, fill=fill)
        step = Step(label, Batching(size, drop_last, fill))
        return DataPipe(chaining.batch(self._recipe, step, self._recipe.columns))

    def bucket_by_length(
        self,
        columns: Names,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        longest_first: bool = False,
        drop_last: bool = False,
        fill: bool = False,
    ) -> "DataPipe":
        """Batch rows of similar length, so that they need little padding.

        `max_tokens` caps the cells of each column's padded tensor. `longest_first` sorts each
        batch by the first column, for `pack_padded_sequence`. See `batch` for the other options.

        >>> list(st.from_iterable(["aaa", "b", "ccc", "d"]).bucket_by_length("text", 2))
        [{'text': ['b', 'd']}, {'text': ['aaa', 'ccc']}]
        """
        flags = {"longest_first": longest_first, "drop_last": drop_last, "fill": fill}
        names = as_names(columns)
        return DataPipe(
            chaining.bucket_by_length(self._recipe, names, batch_size, max_tokens, **flags)
        )

    # Batch stages

    def pad(
        self,
        columns: Names,
        *,
        value: float | None = None,
        side: Side = "right",
        length: int | None = None,
        multiple_of: int = 1,
        mask: bool = False,
    ) -> "DataPipe":
        """Pad each column into a [batch, length] tensor, and add `<column>_lengths`.

        `value` defaults to the pad id of the column's vocabulary or tokenizer. `mask` adds
        `<column>_mask`, true on real tokens.

        >>> list(st.from_iterable([{"x": [5]}, {"x": [6, 7]}]).batch(2).pad("x", value=0))
        [{'x': tensor([[5, 0], [6, 7]]), 'x_lengths': tensor([1, 2])}]
        """
        names = as_names(columns)
        return DataPipe(chaining.pad(self._recipe, names, value, side, length, multiple_of, mask))

    def flatten(self, column: str) -> "DataPipe":
        """Put a batch's ids end to end and add `<column>_offsets`, as `EmbeddingBag` takes them.

        >>> list(st.from_iterable([{"x": [5]}, {"x": [6, 7]}]).batch(2).flatten("x"))
        [{'x': tensor([5, 6, 7]), 'x_offsets': tensor([0, 1])}]
        """
        label = call("flatten", column)
        self._recipe.allow(label, Phase.LAYOUT)
        known = self._recipe.columns.require(label, [column], "ids")
        added = {
            column: Column("vector", known[column].codec),
            f"{column}_offsets": Column("vector"),
        }
        steps = {**self._recipe.layouts, column: Step(label, layouts.flatten, (column,))}
        return DataPipe(
            self._recipe.then(label, Phase.LAYOUT, layouts=steps, columns=known.updated(added))
        )

    def transpose(self, columns: Names) -> "DataPipe":
        """Turn [batch, length] tensors into contiguous [length, batch] ones.

        >>> pipe = st.from_iterable([{"x": [5, 6, 7]}]).batch(1).pad("x", value=0).transpose("x")
        >>> next(iter(pipe))["x"].shape
        torch.Size([3, 1])
        """
        names = as_names(columns)
        label = call("transpose", shown(names))
        self._recipe.allow(label, Phase.BATCHES)
        known = self._recipe.columns.require(label, names, "matrix", hint="Pad it first.")
        step = Step(label, partial(batches.transpose, names))
        return DataPipe(self._recipe.with_batch_step(step, known))

    # Delivery

    def pin_memory(self) -> "DataPipe":
        """Put batches in page-locked memory. Without a CUDA device they pass through.

        >>> list(st.from_iterable([{"x": 1}]).batch(1).pin_memory())
        [{'x': tensor([1])}]
        """
        return self._deliver("pin_memory()", pinned=True)

    def to(self, device: torch.device | str | int) -> "DataPipe":
        """Move each batch to a device while the one before it trains. "auto" picks the best.

        >>> next(iter(st.from_iterable([{"x": 1}]).batch(1).to("cpu")))["x"].device
        device(type='cpu')
        """
        return self._deliver(call("to", str(device)), device=delivery.resolve(device))

    def take(self, n: int) -> "DataPipe":
        """Stop after `n` steps on each rank.

        >>> list(st.from_iterable(["a", "b"]).take(1))
        [{'text': 'a'}]
        """
        at_least(0, n=n)
        limits = self._recipe.limits.taking(n)
        return DataPipe(self._recipe.then(call("take", n), Phase.DELIVERY, limits=limits))

    def repeat(self, times: int | None = None) -> "DataPipe":
        """Go on to the next epoch without a break: for ever, or for `times` epochs in all.

        >>> [row["text"] for row in st.from_iterable(["a", "b"]).repeat().take(3)]
        ['a', 'b', 'a']
        """
        at_least(1, times=times)
        if self._recipe.limits.repeated:
            raise ValueError("repeat: the pipe repeats already. Keep one repeat.")
        limits = self._recipe.limits._replace(epochs=times, repeated=True)
        label = call("repeat", times=times)
        return DataPipe(self._recipe.then(label, Phase.DELIVERY, limits=limits))

    # Adapters

    def as_node(self, **options: Any) -> "BaseNode[Any]":
        """A `torchdata.nodes` source with state. The options are those of `st.DataLoader`.

        >>> from torchdata.nodes import Loader
        >>> list(Loader(st.from_iterable(["a"]).as_node()))
        [{'text': 'a'}]
        """
        from .nodes import PipeNode  # torchdata is slow to import

        return PipeNode(self, options)

    def as_iter_datapipe(self) -> IterDataPipe[Any]:
        """A torch `IterDataPipe`. It shards itself, so it needs no `sharding_filter`.

        >>> list(st.from_iterable(["a"]).as_iter_datapipe().map(len))
        [1]
        """
        return bare.AsIterDataPipe(self)

    def _row(self, label: str, run: Any, needs: tuple[str, ...], columns: Columns) -> "DataPipe":
        return DataPipe(self._recipe.with_row_step(Step(label, run, needs), columns))

    def _deliver(self, label: str, **changes: Any) -> "DataPipe":
        if self._recipe.batching is None:
            self._recipe.allow(label, Phase.BATCHES)
        return DataPipe(self._recipe.then(label, Phase.DELIVERY, **changes))


def _user_function(fn: Callable[..., Any], random: bool, seed: int) -> rows.UserFunction:
    if not callable(fn):
        raise TypeError(f"expected a function, got {fn!r}")
    return rows.UserFunction(fn, seed if random else None)
