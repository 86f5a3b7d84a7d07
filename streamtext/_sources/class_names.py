"""The names that `datasets` keeps for a `ClassLabel`, in the metadata of an Arrow schema."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from .._base.names import spelling_of


def class_names_in(schema: pa.Schema, column: str) -> tuple[str, ...]:
    """Of a column of such labels, or of lists of them. There are none for any other."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # any program may write it
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        feature: Any = features[spelling_of(column, list(features))]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if feature["_type"] == "ClassLabel" and len(set(feature["names"])) == len(feature["names"]):
            return tuple(map(str, feature["names"]))
    return ()
