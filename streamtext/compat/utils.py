"""Reading CSV rows from an open file."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

from ._left_out import left_out

__all__ = ["unicode_csv_reader"]


def unicode_csv_reader(unicode_csv_data: Iterable[str], **kwargs: Any) -> Iterator[list[str]]:
    """`csv.reader`, after lifting the process's limit on the size of a cell.

    >>> from streamtext.compat.utils import unicode_csv_reader
    >>> list(unicode_csv_reader(['1,"a, b"']))
    [['1', 'a, b']]
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # a C long on every platform
    return csv.reader(unicode_csv_data, **kwargs)


__getattr__ = left_out(
    __name__,
    {
        "download_from_url get_asset_local_path reporthook": (
            "Give the URL to a reader such as st.read_csv, or use torch.hub.download_url_to_file"
        ),
        "extract_archive": "Use shutil.unpack_archive; readers open compressed files as they are",
    },
)
