"""Iterators: which examples share a batch, and in what order.

Old programs subclass `Iterator` and replace `create_batches`, so its parts keep their names.
"""

from collections import abc
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import at_least
from ..._stages.windows.bucket import _by_length
from .batch import Batch, EncodedColumn, encoded_columns
from .dataset import Dataset, generator
from .example import Example
from .field import Device, as_device, train_flag
from .utils import pair_key

__all__ = ["BPTTIterator", "BucketIterator", "Iterator", "batch", "pool"]

SortKey = Callable[[Example], Any]
SizeFunction = Callable[[Any, int, int], int]

_BATCHES_IN_POOL = 100


def batch(
    data: Iterable[Any], batch_size: int, batch_size_fn: SizeFunction | None = None
) -> abc.Iterator[list[Any]]:
    """Consecutive items, as many as fit. `batch_size_fn(new, count, size so far)` gives a size.

    >>> from streamtext.compat import data
    >>> list(data.batch(["aa", "b", "ccc"], 4, lambda new, count, size: size + len(new)))
    [['aa', 'b'], ['ccc']]
    """
    items = iter(data)
    if batch_size_fn is None:
        yield from iter(lambda: list(islice(items, batch_size)), [])
        return
    group: list[Any] = []
    size = 0
    for item in items:
        size = batch_size_fn(item, len(group) + 1, size)
        if size > batch_size and group:
            yield group
            group, size = [], batch_size_fn(item, 1, 0)
        group.append(item)
        if size >= batch_size:
            yield group
            group, size = [], 0
    if group:
        yield group


def pool(
    data: Iterable[Any],
    batch_size: int,
    key: Callable[[Any], Any],
    batch_size_fn: SizeFunction | None = None,
    random_shuffler: Callable[[Any], Iterable[Any]] | None = None,
    shuffle: bool = False,
    sort_within_batch: bool = False,
) -> abc.Iterator[list[Any]]:
    """Batches made from 100 batches' worth of items at a time, sorted if `sort_within_batch`.

    >>> from streamtext.compat import data
    >>> list(data.pool(["aaa", "b", "cc"], 2, len, sort_within_batch=True))
    [['b', 'cc'], ['aaa']]
    """
    shuffled = random_shuffler or _Shuffler()
    for items in batch(data, batch_size * _BATCHES_IN_POOL, batch_size_fn):
        ordered = sorted(items, key=key) if sort_within_batch else items
        batches = batch(ordered, batch_size, batch_size_fn)
        yield from shuffled(batches) if shuffle else batches


class _Shuffler:
    """Returns items in a new order at each call."""

    def __init__(self) -> None:
        self.seed, self.calls = generator().getrandbits(64), 0

    def __call__(self, data: Iterable[Any]) -> list[Any]:
        items = list(data)
        return [items[at] for at in self.order(len(items)).tolist()]

    def order(self, size: int) -> Array:
        self.calls += 1
        return np.random.default_rng([self.seed, self.calls]).permutation(size)


class Iterator:
    """Batches of a dataset: shuffled for training, and otherwise sorted by `sort_key`.

    `device` is a device, its name, -1 for the CPU or a GPU's number. With `repeat`, which can be
    set later, epochs follow each other for ever.

    >>> from streamtext.compat import data
    >>> fields = [("stars", data.LabelField(use_vocab=False))]
    >>> reviews = data.Dataset([data.Example.fromlist([n], fields) for n in "451"], fields)
    >>> [batch.stars.tolist() for batch in data.Iterator(reviews, 2, shuffle=False)]
    [[4, 5], [1]]
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        sort_key: SortKey | None = None,
        device: Device = None,
        batch_size_fn: SizeFunction | None = None,
        train: bool = True,
        repeat: bool | None = False,
        shuffle: bool | None = None,
        sort: bool | None = None,
        sort_within_batch: bool | None = None,
    ) -> None:
        at_least(1, batch_size=batch_size)
        self.dataset, self.batch_size, self.batch_size_fn = dataset, batch_size, batch_size_fn
        self.device, self.train, self.repeat = as_device(device), train, repeat
        self.shuffle = train if shuffle is None else shuffle
        self.sort = not train if sort is None else sort
        self.sort_within_batch = self.sort if sort_within_batch is None else sort_within_batch
        self.sort_key = sort_key or dataset.sort_key
        self.random_shuffler = _Shuffler()
        self.iterations = 0
        self.batches: Iterable[Any] = ()
        self._calls_before_epoch = self._given_in_epoch = 0
        self._resuming = False
        self._encoded: dict[str, EncodedColumn] = {}

    @classmethod
    def splits(
        cls, datasets: Sequence[Dataset], batch_sizes: Sequence[int] | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """An iterator for each dataset. The first is for training."""
        sizes = batch_sizes or [kwargs.pop("batch_size")] * len(datasets)
        return tuple(
            cls(dataset, batch_size=sizes[number], train=number == 0, **kwargs)
            for number, dataset in enumerate(datasets)
        )

    def data(self) -> list[Example]:
        """The examples in the order of a new epoch."""
        if self.sort:
            return sorted(self.dataset, key=self._key())
        return self.random_shuffler(self.dataset) if self.shuffle else list(self.dataset)

    def _key(self) -> SortKey:
        if self.sort_key is None and len(self.dataset) > 1:
            raise TypeError(
                "sorting, which train=False turns on, needs a key. Pass sort=False, or a key such"
                " as sort_key=lambda example: len(example.text)"
            )
        return self.sort_key or id

    def create_batches(self) -> None:
        """Set `self.batches` to a new epoch's lists of examples."""
        self.batches = batch(self.data(), self.batch_size, self.batch_size_fn)

    def init_epoch(self) -> None:
        if not self._resuming:
            self._calls_before_epoch, self._given_in_epoch = self.random_shuffler.calls, 0
            self.iterations = self.iterations if self.repeat else 0
        self.random_shuffler.calls = self._calls_before_epoch
        self.create_batches()

    @property
    def epoch(self) -> int:
        return self.iterations // len(self)

    def __len__(self) -> int:
        if self.batch_size_fn is not None:
            # list() and tqdm pass over a TypeError.
            raise TypeError("with batch_size_fn, the number of batches is not known in advance")
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> abc.Iterator[Batch]:
        while True:
            self.init_epoch()
            self._resuming = False
            if type(self) in (Iterator, BucketIterator):  # a subclass may edit examples as it goes
                self._encoded = encoded_columns(self.dataset, self._encoded)
            for group in islice(self.batches, self._given_in_epoch, None):
                self.iterations += 1
                self._given_in_epoch += 1
                yield self._make(group)
            if not self.repeat or not self._given_in_epoch:
                return

    def _make(self, group: Any) -> Batch:
        if self.sort_within_batch:
            group = group[::-1] if self.sort else sorted(group, key=self._key(), reverse=True)
        return Batch(group, self.dataset, as_device(self.device), self.train, self._encoded)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"batches": (), "_encoded": {}}  # a generator, and keyed by addresses

    def state_dict(self) -> dict[str, int]:
        return {
            "iterations": self.iterations,
            "iterations_this_epoch": self._given_in_epoch,
            "seed": self.random_shuffler.seed,
            "shuffles": self._calls_before_epoch,
        }

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        """The next iteration goes on from where the state was taken."""
        self.random_shuffler.seed = state_dict["seed"]
        self._calls_before_epoch = state_dict["shuffles"]
        self._given_in_epoch = state_dict["iterations_this_epoch"]
        self.iterations, self._resuming = state_dict["iterations"], True


class BucketIterator(Iterator):
    """An `Iterator` whose shuffled batches hold examples of similar length.

    >>> from streamtext.compat import data
    >>> fields = [("text", data.RawField())]
    >>> words = data.Dataset([data.Example.fromlist([w], fields) for w in ["a", "bb"] * 2], fields)
    >>> batches = data.BucketIterator(words, 2, sort_key=lambda example: len(example.text))
    >>> sorted(batch.text for batch in batches)
    [['a', 'a'], ['bb', 'bb']]
    """

    def create_batches(self) -> None:
        size, size_fn, shuffled = self.batch_size, self.batch_size_fn, self.random_shuffler
        # With neither shuffling nor sorting, programs count on the order of the file.
        if self.sort or not (self.shuffle or self.sort_within_batch):
            super().create_batches()
        elif self.shuffle and self.sort_key in (None, pair_key):
            self.batches = shuffled(batch(self._alike_together(), size, size_fn))
        else:
            key = self._key()
            self.batches = pool(self.data(), size, key, size_fn, shuffled, self.shuffle, True)

    def _alike_together(self) -> list[Example]:
        """Shuffle, then arrange as `bucket_by_length` does, by each field of varying width."""
        examples = list(self.dataset)
        order = self.random_shuffler.order(len(examples))
        lengths = [
            np.fromiter(map(len, map(attrgetter(name), examples)), np.int64)[order]
            for name, field in self.dataset.fields.items()
            if getattr(field, "sequential", False) and field.fix_length is None
        ]
        if lengths:
            rows, cells = (None, self.batch_size) if self.batch_size_fn else (self.batch_size, None)
            order = order[_by_length(np.stack(lengths), rows, cells)]
        return [examples[at] for at in order.tolist()]


class BPTTIterator(Iterator):
    """Cuts one long text into `batch_size` columns, and walks down them `bptt_len` at a time.

    >>> from streamtext.compat import data, datasets
    >>> field = data.Field()
    >>> corpus = datasets.LanguageModelingDataset("data/parallel/valid.en", field)
    >>> field.build_vocab(corpus)
    >>> next(iter(data.BPTTIterator(corpus, batch_size=4, bptt_len=10)))
    Batch(text=torch.int64[10, 4], target=torch.int64[10, 4])
    """

    def __init__(self, dataset: Dataset, batch_size: int, bptt_len: int, **kwargs: Any) -> None:
        at_least(1, bptt_len=bptt_len)
        super().__init__(dataset, batch_size, **kwargs)
        self.bptt_len = bptt_len

    def _height(self) -> int:
        if len(self.dataset) != 1:
            raise ValueError(
                f"BPTTIterator reads one example, but the dataset has {len(self.dataset):,}. Join"
                " their tokens into one, as LanguageModelingDataset does"
            )
        return -(-len(self.dataset[0].text) // self.batch_size)

    def __len__(self) -> int:
        return len(range(0, self._height() - 1, self.bptt_len))

    def create_batches(self) -> None:
        height, field, text = self._height(), self.dataset.fields["text"], self.dataset[0].text
        row = [*text, *[field.pad_token] * (height * self.batch_size - len(text))]
        padded = ([row], [len(row)]) if field.include_lengths else [row]
        ids = field.numericalize(padded, device=self.device, **train_flag(field, self.train))
        ids = ids[0] if field.include_lengths else ids
        columns = ids.view(self.batch_size, height).t()
        # Each stretch has one more row, as the targets are the text shifted by one.
        starts = range(0, height - 1, self.bptt_len)
        self.batches = [columns[start : start + self.bptt_len + 1] for start in starts]

    def _make(self, group: Any) -> Batch:
        text, target = group[:-1], group[1:]
        if self.dataset.fields["text"].batch_first:
            text, target = text.t(), target.t()
        tensors = {"text": text.contiguous(), "target": target.contiguous()}
        return Batch.fromvars(self.dataset, self.batch_size, self.train, **tensors)
