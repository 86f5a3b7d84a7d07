"""Stream text from local or remote files into PyTorch.

The names in `__all__` are the public interface. They are imported on first use, so that the
command line does not pay for what it never touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _pickles

if TYPE_CHECKING:
    from ._builders.classification import classification_pipeline as classification_pipeline
    from ._builders.language_model import language_model_pipeline as language_model_pipeline
    from ._builders.translation import translation_pipeline as translation_pipeline
    from ._errors import DataError as DataError
    from ._errors import DataWarning as DataWarning
    from ._errors import StageError as StageError
    from ._loader import DataLoader as DataLoader
    from ._mixing import mix as mix
    from ._pipe import DataPipe as DataPipe
    from ._readers import from_iterable as from_iterable
    from ._readers import read_csv as read_csv
    from ._readers import read_jsonl as read_jsonl
    from ._readers import read_parallel as read_parallel
    from ._readers import read_parquet as read_parquet
    from ._readers import read_text as read_text
    from ._stages.batches import Batch as Batch
    from ._stages.packing import block_diagonal_mask as block_diagonal_mask
    from ._text.subword import SubwordTokenizer as SubwordTokenizer
    from ._text.vocab import Vocab as Vocab

__version__ = "0.1.0"

_HOMES = {
    "Batch": "_stages.batches",
    "DataError": "_errors",
    "DataLoader": "_loader",
    "DataPipe": "_pipe",
    "DataWarning": "_errors",
    "StageError": "_errors",
    "SubwordTokenizer": "_text.subword",
    "Vocab": "_text.vocab",
    "block_diagonal_mask": "_stages.packing",
    "classification_pipeline": "_builders.classification",
    "from_iterable": "_readers",
    "language_model_pipeline": "_builders.language_model",
    "mix": "_mixing",
    "read_csv": "_readers",
    "read_jsonl": "_readers",
    "read_parallel": "_readers",
    "read_parquet": "_readers",
    "read_text": "_readers",
    "translation_pipeline": "_builders.translation",
}
__all__ = list(_HOMES)

_pickles.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
