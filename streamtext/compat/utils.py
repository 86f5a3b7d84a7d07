"""Downloading and unpacking files, and reading CSV rows."""

import csv
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._base.errors import one_of
from ._downloads import Download, fetch, matches, unpack
from ._left_out import left_out

__all__ = ["download_from_url", "extract_archive", "unicode_csv_reader"]


def unicode_csv_reader(unicode_csv_data: Iterable[str], **kwargs: Any) -> Iterator[list[str]]:
    """`csv.reader`, after lifting the process's limit on the size of a cell.

    >>> from streamtext.compat.utils import unicode_csv_reader
    >>> list(unicode_csv_reader(['1,"a, b"']))
    [['1', 'a, b']]
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # a C long on every platform
    return csv.reader(unicode_csv_data, **kwargs)


def download_from_url(
    url: str,
    path: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] = ".data",
    overwrite: bool = False,
    hash_value: str | None = None,
    hash_type: str = "sha256",
) -> str:
    """Fetch a file to `path`, or under its own name to `root`, unless it is there. Return its path.

    >>> from streamtext.compat.utils import download_from_url
    >>> download_from_url("http://127.0.0.1/topics.csv", root="data")
    '...topics.csv'
    """
    one_of(("sha256", "md5"), hash_type=hash_type)
    download = Download(url, hash_value)
    if path is None and download.name in ("", ".", ".."):
        raise ValueError("the URL does not end with a file's name. Pass one as path=")
    file = Path(path or Path(root, download.name)).expanduser().absolute()
    if overwrite or not file.exists():
        fetch(download, file)
    elif not matches(hash_value, file):
        raise RuntimeError(f"{file} does not have the checksum {hash_value}. Pass overwrite=True")
    return str(file)


def extract_archive(
    from_path: str | os.PathLike[str],
    to_path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Unpack a tar, zip or gzip file, by default beside itself. Return its files' paths.

    >>> import shutil
    >>> from streamtext.compat.utils import extract_archive
    >>> len(extract_archive(shutil.make_archive("pairs", "zip", "data/parallel"), "unpacked"))
    6
    """
    archive = Path(from_path)
    folder = archive.parent if to_path is None else Path(to_path)
    return list(map(str, unpack(archive, folder, overwrite=overwrite)))


__getattr__ = left_out(__name__, {"get_asset_local_path reporthook": "Use download_from_url"})
