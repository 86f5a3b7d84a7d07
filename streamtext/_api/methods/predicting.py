"""Running a model over a pipe's batches."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..._base.errors import at_least
from ..._runtime.direct import WorkerLink
from ..._runtime.passes.predicting import job
from ..._runtime.ranks.launch import own_ranks
from ..._sources.storage.output import Output
from ..._stages.batches.batch import Batch
from .base import BasePipe

Function = Callable[[Batch], Mapping[str, Any]]


class PredictMethod(BasePipe):
    _link: WorkerLink

    def predict(
        self,
        fn: Function,
        folder: str | os.PathLike[str] | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        check_model: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        num_workers: int = 0,
        progress: bool = True,
        rank_timeout: float = 600,
    ) -> Any:
        """Call `fn(batch)` without gradients, and give its results in the source's order.

        `fn` returns a dict of tensors, arrays or lists, with an item for each row. The result has
        those columns, and the batch's extras. A tensor of more than one dimension becomes lists of
        a fixed size, so for rows that differ in length, return a list of tensors.

        It is an Arrow table, or with `folder`, Parquet shards at that path or URL, and then the
        number of rows is returned. A job that is run again does only the windows that are missing,
        on any number of ranks. First it repeats one stored batch, marked `is_filler`, and refuses
        the folder if the results differ by more than rounding, unless `check_model` is false.

        The ranks of a process group all call this, and all get the same answer. Without a group,
        give each process its `rank` and `world_size`. One that ends before the others returns None.

        >>> texts = st.from_iterable([{"id": 7, "text": "a b c"}, {"id": 8, "text": "a"}])
        >>> ids = texts.tokenize("text", "data/tokenizer.json")
        >>> pipe = ids.bucket_by_length("text", 1).model_inputs("text")
        >>> count = lambda batch: {"tokens": batch["attention_mask"].sum(1)}
        >>> pipe.predict(count).to_pylist()
        [{'tokens': 3, 'id': 7}, {'tokens': 1, 'id': 8}]
        >>> pipe.predict(count, "counts")
        2
        """
        if not callable(fn):
            raise TypeError(f"predict takes a function of a batch, got {fn!r:.60}")
        at_least(0, num_workers=num_workers)
        ranks = own_ranks(self._recipe, rank, world_size)
        how = job.Predicting(fn, self._link.epoch, ranks, num_workers, progress, rank_timeout)
        if folder is None:
            return job.to_table(self._recipe, how)
        return job.to_folder(self._recipe, how, Output(folder, storage_options or {}), check_model)
