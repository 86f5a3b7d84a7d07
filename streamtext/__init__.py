"""Stream text from local or remote files into PyTorch.

The names in `__all__` are the public interface. They are imported on first use, so that the
command line does not pay for what it never touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._builders.classification import classification_pipeline as classification_pipeline
    from ._errors import DataError as DataError
    from ._errors import DataWarning as DataWarning
    from ._errors import StageError as StageError
    from ._loader import DataLoader as DataLoader
    from ._mixing import mix as mix
    from ._pipe import DataPipe as DataPipe
    from ._readers import from_iterable as from_iterable
    from ._readers import read_csv as read_csv
    from ._readers import read_parquet as read_parquet
    from ._stages.batches import Batch as Batch
    from ._text.vocab import Vocab as Vocab

__version__ = "0.1.0"

_HOMES = {
    "Batch": "_stages.batches",
    "DataError": "_errors",
    "DataLoader": "_loader",
    "DataPipe": "_pipe",
    "DataWarning": "_errors",
    "StageError": "_errors",
    "Vocab": "_text.vocab",
    "classification_pipeline": "_builders.classification",
    "from_iterable": "_readers",
    "mix": "_mixing",
    "read_csv": "_readers",
    "read_parquet": "_readers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
