"""Some wrappers are known only by private names. If a library renames one, this says which."""

import importlib
import inspect
import re

import pytest

from streamtext._runtime import trainers

FETCHERS = "lightning.pytorch.loops.fetchers"
CLASSES = [  # with the attribute that is read
    ("accelerate.data_loader", "IterableDatasetShard", "num_processes"),
    ("accelerate.data_loader", "DataLoaderDispatcher", "state"),
    ("accelerate.data_loader", "SkipDataLoader", "skip_batches"),
    ("datasets.iterable_dataset", "StepExamplesIterable", "step"),
    (FETCHERS, "_DataFetcher", "length"),
    (FETCHERS, "_PrefetchDataFetcher", "length"),
    ("lightning.pytorch.loops.fit_loop", "_FitLoop", "epoch_progress"),
    ("lightning.pytorch.loops.loop", "_Loop", "trainer"),
    ("streamtext._sources.iterable", "IterableSource", "sharded"),
    ("torch.utils.data._utils.fetch", "_IterableDatasetFetcher", "dataset_iter"),
    ("torch.utils.data.datapipes.iter.sharding", "ShardingFilterIterDataPipe", "num_of_instances"),
    ("transformers.trainer_pt_utils", "IterableDatasetShard", "num_processes"),
]


@pytest.mark.parametrize(("module", "name", "attribute"), CLASSES)
def test_the_class_is_where_it_is_looked_for(module, name, attribute):
    pytest.importorskip(module.partition(".")[0])
    kind = getattr(importlib.import_module(module), name)
    assert kind.__module__.startswith(trainers._MODULES)
    assert f"self.{attribute}" in inspect.getsource(kind)


def test_accelerate_asks_a_loader_whether_it_is_prepared():
    prepare = pytest.importorskip("accelerate").Accelerator.prepare_data_loader
    assert f'getattr(data_loader, "{trainers._PREPARED}"' in inspect.getsource(prepare)


def test_every_name_is_watched():
    named = {*trainers._DIVIDERS, *re.findall(r'"(_[A-Z]\w+)"', inspect.getsource(trainers))}
    assert named == {name for _, name, _ in CLASSES}
