"""Stream text from local or remote files into PyTorch.

The names in `__all__` are the public interface. They are imported on first use, so that the
command line does not pay for what it never touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _pickles

if TYPE_CHECKING:
    from ._api.builders.chat import chat_pipeline as chat_pipeline
    from ._api.builders.chat import preference_pipeline as preference_pipeline
    from ._api.builders.classification import classification_pipeline as classification_pipeline
    from ._api.builders.contrastive import contrastive_pipeline as contrastive_pipeline
    from ._api.builders.language_model import language_model_pipeline as language_model_pipeline
    from ._api.builders.masked_lm import masked_lm_pipeline as masked_lm_pipeline
    from ._api.builders.prompts import prompt_pipeline as prompt_pipeline
    from ._api.builders.seq2seq import seq2seq_pipeline as seq2seq_pipeline
    from ._api.builders.tagging import tagging_pipeline as tagging_pipeline
    from ._api.builders.translation import translation_pipeline as translation_pipeline
    from ._api.loader import DataLoader as DataLoader
    from ._api.pipe import DataPipe as DataPipe
    from ._api.preprocessor import Preprocessor as Preprocessor
    from ._api.readers.columnar import read_arrow as read_arrow
    from ._api.readers.columnar import read_parquet as read_parquet
    from ._api.readers.documents import read_documents as read_documents
    from ._api.readers.json import read_json as read_json
    from ._api.readers.json import read_jsonl as read_jsonl
    from ._api.readers.python import from_iterable as from_iterable
    from ._api.readers.python import from_shards as from_shards
    from ._api.readers.python import mix as mix
    from ._api.readers.python import read_files as read_files
    from ._api.readers.tables import read_csv as read_csv
    from ._api.readers.tables import read_excel as read_excel
    from ._api.readers.texts import read_conll as read_conll
    from ._api.readers.texts import read_fasttext as read_fasttext
    from ._api.readers.texts import read_parallel as read_parallel
    from ._api.readers.texts import read_text as read_text
    from ._api.readers.tokens import read_mds as read_mds
    from ._api.readers.tokens import read_tokens as read_tokens
    from ._api.vocab import Vocab as Vocab
    from ._base.errors import DataError as DataError
    from ._base.errors import DataWarning as DataWarning
    from ._base.errors import StageError as StageError
    from ._stages.batches.batch import Batch as Batch
    from ._stages.windows.pack.masks import block_diagonal_mask as block_diagonal_mask
    from ._text.subword import SubwordTokenizer as SubwordTokenizer

__version__ = "0.3.0"

_EXPORTS = {
    "_api.builders.chat": "chat_pipeline preference_pipeline",
    "_api.builders.classification": "classification_pipeline",
    "_api.builders.contrastive": "contrastive_pipeline",
    "_api.builders.language_model": "language_model_pipeline",
    "_api.builders.masked_lm": "masked_lm_pipeline",
    "_api.builders.prompts": "prompt_pipeline",
    "_api.builders.seq2seq": "seq2seq_pipeline",
    "_api.builders.tagging": "tagging_pipeline",
    "_api.builders.translation": "translation_pipeline",
    "_api.loader": "DataLoader",
    "_api.pipe": "DataPipe",
    "_api.preprocessor": "Preprocessor",
    "_api.readers.columnar": "read_parquet read_arrow",
    "_api.readers.documents": "read_documents",
    "_api.readers.json": "read_json read_jsonl",
    "_api.readers.python": "read_files from_shards from_iterable mix",
    "_api.readers.tables": "read_csv read_excel",
    "_api.readers.texts": "read_text read_parallel read_conll read_fasttext",
    "_api.readers.tokens": "read_tokens read_mds",
    "_api.vocab": "Vocab",
    "_base.errors": "DataError DataWarning StageError",
    "_stages.batches.batch": "Batch",
    "_stages.windows.pack.masks": "block_diagonal_mask",
    "_text.subword": "SubwordTokenizer",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)

_pickles.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
