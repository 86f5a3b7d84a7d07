"""`DataPipe`: the stages' methods, and the ways of delivering and iterating its result."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar

import torch
from torch.utils.data import IterDataPipe

from .._base.errors import at_least, one_of, quoted
from .._base.names import as_names
from .._base.pickling import ByValue
from .._recipe.compile import extended
from .._runtime import devices, direct
from .._runtime.passes import counting, token_shards, writers
from .._runtime.ranks.exchange import Ranks
from .._sources.storage.output import Output
from .._stages.call import Call
from .._stages.recipe import Recipe
from .._stages.rows.aligning import Labels
from .._stages.rows.words import is_tokenized
from .._text.words.counting import Ranking
from .._text.words.encoder import Encoder
from .labels import vocabulary_of
from .loader import DataLoader
from .methods.base import Names
from .methods.batches import BatchMethods
from .methods.duplicates import DuplicateMethods
from .methods.predicting import PredictMethod
from .methods.rows import RowMethods
from .preprocessor import Preprocessor, repeated_among
from .preview import Preview
from .vocab import Vocab

if TYPE_CHECKING:
    from torchdata.nodes import BaseNode

P = ParamSpec("P")
T = TypeVar("T")


class DataPipe(RowMethods, DuplicateMethods, BatchMethods, PredictMethod):
    """A lazy recipe, made by a reader such as `read_csv` and extended by its methods.

    It yields rows as dicts, or a `Batch` once it has a batching stage.

    >>> list(st.from_iterable(["Hi, you"]).tokenize("text", "basic_english"))
    [{'text': ['hi', ',', 'you']}]
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._link = direct.WorkerLink.of(recipe)

    def _with(self, call: Call) -> "DataPipe":
        return DataPipe(extended(self._recipe, call))

    def __copy__(self) -> "DataPipe":
        copy = DataPipe(self._recipe)
        copy.set_epoch(self._link.epoch)
        return copy

    def __iter__(self) -> Iterator[Any]:
        return direct.PipeIterator(self._recipe, self._link)

    def __getstate__(self) -> dict[str, Any]:
        return {"_recipe": ByValue(self._recipe), "_link": self._link}

    def __repr__(self) -> str:
        first, *rest = self._recipe.calls
        stages = "".join(f"\n  .{call}" for call in rest)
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

    def preprocessor(self) -> Preprocessor:
        """This pipe's row and batch stages as a function, from strings or dicts to one batch.

        Reading, filters, splits, window stages and random stages are left out. So is any stage
        whose columns an input lacks, such as those for labels. A pipe of chats gives what
        `prompt_pipeline` does, with the template and its options from training, and cuts nothing.

        >>> st.from_iterable(["One"]).shuffle().tokenize("text").preprocessor()(["Hi, you"])
        {'text': [['hi', ',', 'you']]}
        """
        return Preprocessor(repeated_among(self._recipe.calls))

    def pipe(
        self, fn: Callable[Concatenate["DataPipe", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `fn(self, ...)`, so that your own combinations of stages chain too.

        >>> words = lambda pipe, column: pipe.tokenize(column, "whitespace")
        >>> list(st.from_iterable(["a b"]).pipe(words, "text"))
        [{'text': ['a', 'b']}]
        """
        return fn(self, *args, **kwargs)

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
        order: Literal["frequency", "natural"] | None = None,
        distributed: bool = False,
        rank_timeout: float = 600,
    ) -> Vocab:
        """Read the whole corpus, and return its tokens by falling count, ties by code point.

        `max_tokens` includes the specials. Every rank gets the same vocabulary. A column of whole
        numbers is numbered as the builders number labels, and so is any with `order="natural"`.
        With `distributed`, every rank must call this, and each reads only its share of the corpus.

        >>> words = st.from_iterable(["b a b"]).tokenize("text")
        >>> words.build_vocab("text", specials=["<unk>"]).get_itos()
        ['<unk>', 'b', 'a']
        >>> st.from_iterable(["2", "0", "2"]).build_vocab("text").get_itos()
        ['0', '1', '2']
        """
        one_of(("frequency", "natural"), order=order or "natural")
        specials = list(Vocab(specials))
        at_least(len(specials) + 1, max_tokens=max_tokens)
        at_least(0, num_workers=num_workers)
        ranking = Ranking(min_freq, max_tokens, specials, special_first, order == "natural")
        how = counting.Counting(num_workers, progress, distributed, rank_timeout)
        names = as_names(columns)
        words = order == "frequency" or any(is_tokenized(self._recipe, name) for name in names)
        count = counting.vocabulary if words else counting.labels_or_words
        found = count(self._recipe, names, ranking, how)
        if isinstance(found, dict):
            return Vocab._of(vocabulary_of(self._recipe, names[0], found, how))
        return Vocab._of(Encoder.of_distinct(found))

    def count(
        self,
        column: str,
        *,
        num_workers: int = 0,
        progress: bool = True,
        distributed: bool = False,
        rank_timeout: float = 600,
    ) -> Counter[Any]:
        """Read the whole corpus, and count a column's values or, if they are lists, their items.

        The options are those of `build_vocab`.

        >>> st.from_iterable([{"label": 1}, {"label": 0}, {"label": 1}]).count("label")
        Counter({1: 2, 0: 1})
        """
        at_least(0, num_workers=num_workers)
        how = counting.Counting(num_workers, progress, distributed, rank_timeout)
        return counting.count_values(self._recipe, column, how)

    def vocab(self, column: str) -> Vocab:
        """A copy of the vocabulary that gave a column its ids, as in a builder's pipe.

        >>> st.classification_pipeline("data/topics.csv").vocab("text")["<pad>"]
        1
        """
        codec = self._recipe.columns[column].codec
        codec = codec.names if isinstance(codec, Labels) else codec
        if not isinstance(codec, Encoder):
            raise ValueError(f"vocab: {quoted(column)} has not been through to_ids")
        return Vocab._of(codec)

    # Writing

    def write_parquet(
        self,
        folder: str | os.PathLike[str],
        *,
        shard_size: int = 128 << 20,
        storage_options: Mapping[str, Any] | None = None,
        num_workers: int = 0,
        progress: bool = True,
        shard_ranks: bool = True,
        rank_timeout: float = 600,
    ) -> int:
        """Write the rows in order to a new or empty folder or URL, and return their number.

        A shard holds up to `shard_size` bytes before compression, and none appears until all are
        whole. Every rank must call this, unless `shard_ranks` is false, and they share the work.

        >>> st.from_iterable(["a b"]).tokenize("text").write_parquet("tokens")
        1
        >>> list(st.read_parquet("tokens"))
        [{'text': ['a', 'b']}]
        """
        output = Output(folder, storage_options or {})
        ranks = Ranks.of() if shard_ranks else Ranks()
        how = writers.Writing(
            writers.PARQUET, shard_size, num_workers, progress, ranks, rank_timeout
        )
        return writers.write(self._recipe, self._link.epoch, output, how)

    def write_jsonl(
        self,
        folder: str | os.PathLike[str],
        *,
        shard_size: int = 128 << 20,
        storage_options: Mapping[str, Any] | None = None,
        num_workers: int = 0,
        progress: bool = True,
        shard_ranks: bool = True,
        rank_timeout: float = 600,
    ) -> int:
        """Like `write_parquet`, with a line of JSON for each row.

        >>> st.from_iterable(["a", "b"]).write_jsonl("lines")
        2
        """
        output = Output(folder, storage_options or {})
        ranks = Ranks.of() if shard_ranks else Ranks()
        how = writers.Writing(writers.JSONL, shard_size, num_workers, progress, ranks, rank_timeout)
        return writers.write(self._recipe, self._link.epoch, output, how)

    def write_tokens(
        self,
        folder: str | os.PathLike[str],
        column: str,
        *,
        dtype: Any = None,
        shard_size: int = 128 << 20,
        storage_options: Mapping[str, Any] | None = None,
        num_workers: int = 0,
        progress: bool = True,
        shard_ranks: bool = True,
        rank_timeout: float = 600,
    ) -> int:
        """Like `write_parquet`, with each row's ids as a document of Megatron's `.bin` and `.idx`.

        No end token is added. `dtype` is by default uint16 if the column's vocabulary is known to
        fit in that, and otherwise int32.

        >>> st.from_iterable([{"ids": [5, 6]}, {"ids": [7]}]).write_tokens("corpus", "ids")
        2
        >>> list(st.read_tokens("corpus"))
        [{'input_ids': [5, 6]}, {'input_ids': [7]}]
        """
        recipe, format = token_shards.for_tokens(self._recipe, column, dtype)
        output = Output(folder, storage_options or {})
        ranks = Ranks.of() if shard_ranks else Ranks()
        how = writers.Writing(format, shard_size, num_workers, progress, ranks, rank_timeout)
        return writers.write(recipe, self._link.epoch, output, how)

    # Delivery

    def pin_memory(self) -> "DataPipe":
        """Put batches in page-locked memory, for a loop that moves them. `to` does not need it.

        Without an accelerator they pass through.

        >>> list(st.from_iterable([{"x": 1}]).batch(1).pin_memory())
        [{'x': tensor([1])}]
        """
        return self._then(self.pin_memory, locals())

    def to(self, device: torch.device | str | int) -> "DataPipe":
        """Move batches to a device while those before them train. "auto" picks the best.

        On CUDA, up to 2 MiB of batches share one pinned copy, and one that is kept holds it all.

        >>> next(iter(st.from_iterable([{"x": 1}]).batch(1).to("cpu")))["x"].device
        device(type='cpu')
        """
        device = str(devices.resolve(device))
        return self._then(self.to, locals())

    def take(self, n: int) -> "DataPipe":
        """Stop after `n` steps on each rank.

        >>> list(st.from_iterable(["a", "b"]).take(1))
        [{'text': 'a'}]
        """
        return self._then(self.take, locals())

    def repeat(self, times: int | None = None) -> "DataPipe":
        """Go on to the next epoch without a break: for ever, or for `times` epochs in all.

        >>> [row["text"] for row in st.from_iterable(["a", "b"]).repeat().take(3)]
        ['a', 'b', 'a']
        """
        return self._then(self.repeat, locals())

    # Adapters

    def as_node(self, **options: Any) -> "BaseNode[Any]":
        """A `torchdata.nodes` source with state. The options are those of `st.DataLoader`.

        >>> from torchdata.nodes import Loader
        >>> list(Loader(st.from_iterable(["a"]).as_node()))
        [{'text': 'a'}]
        """
        from .nodes import PipeNode  # torchdata is slow to import

        return PipeNode(DataLoader(self, **options))

    def as_iter_datapipe(self) -> IterDataPipe[Any]:
        """A torch `IterDataPipe`. It shards itself, so it needs no `sharding_filter`.

        >>> list(st.from_iterable(["a"]).as_iter_datapipe().map(len))
        [1]
        """
        return direct.AsIterDataPipe(self)
