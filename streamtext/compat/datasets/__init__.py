"""torchtext's named datasets, and datasets over your own files.

A name serves each generation of torchtext, and its arguments say which is meant. It reads the copy
under `root`, and downloads one if there is none.

>>> from pathlib import Path
>>> from streamtext.compat import data, datasets
>>> Path("udpos/en-ud-v2").mkdir(parents=True)
>>> _ = Path("udpos/en-ud-v2/en-ud-tag.v2.test.txt").write_text("Dogs\\tNOUN\\nbark\\tVERB\\n")
>>> list(datasets.UDPOS(root=".", split="test"))
[[['Dogs', 'bark'], ['NOUN', 'VERB']]]
>>> fields = [("text", data.Field(lower=True)), ("tags", data.Field())]
>>> [test] = datasets.UDPOS.splits(fields, root=".", train=None, validation=None)
>>> test[0]
Example(text=['dogs', 'bark'], tags=['NOUN', 'VERB'])
"""

from typing import Any

from .._left_out import left_out
from . import _earlier, _later, text_classification
from ._catalog import CATALOG
from ._files import LanguageModelingDataset, SequenceTaggingDataset, TranslationDataset
from .text_classification import TextClassificationDataset


class _Named(type):
    """Calling the class with fields makes a `Dataset`, and without them, datapipes."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        name = vars(cls).get("_name")  # a subclass has none of its own
        if name is None or (name in _earlier.READERS and _has_field([*args, *kwargs.values()])):
            return super().__call__(*args, **kwargs)
        if CATALOG[name].rows is None:
            raise TypeError(f"{name} has only the earlier form. Call {name}.splits with two fields")
        counts = kwargs.keys() & {"ngrams", "vocab", "include_unk"} or int in map(type, args)
        if counts and name in text_classification.DATASETS:
            return text_classification.DATASETS[name](*args, **kwargs)
        return _later.datapipes(name, *args, **kwargs)


def _has_field(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_field, value))
    return hasattr(value, "preprocess")


def _named(name: str) -> Any:
    reader = _earlier.READERS.get(name)
    bases = [reader] if reader else []
    if reader and not issubclass(reader, _earlier.Splits):
        bases.insert(0, _earlier.Splits)
    about = f"The dataset {name}, with the splits {', '.join(CATALOG[name].splits)}."
    members = {"_name": name, "_reader": reader, "__module__": __name__, "__doc__": about}
    return _Named(name, tuple(bases), members)


DATASETS = {name: _named(name) for name in CATALOG}
globals().update(DATASETS)

__all__ = [
    "DATASETS",
    "LanguageModelingDataset",
    "SequenceTaggingDataset",
    "TextClassificationDataset",
    "TranslationDataset",
    "text_classification",
]
__all__ += DATASETS

_FETCH = "Fetch the files, then use"

__getattr__ = left_out(
    __name__,
    {
        "IWSLT IWSLT2016 IWSLT2017 WMT14": (
            f"{_FETCH} TranslationDataset.splits(path=...) or st.read_parallel"
        ),
        "CC100 EnWik9": f"{_FETCH} LanguageModelingDataset or st.read_text",
        "BABI20 CNNDM CoLA MNLI MRPC MultiNLI QNLI QQP RTE SNLI STSB WNLI XNLI": (
            f"{_FETCH} data.TabularDataset, st.read_csv, st.read_jsonl or st.read_parquet"
        ),
    },
)
