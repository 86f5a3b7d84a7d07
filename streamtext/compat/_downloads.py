"""Finding a file where torchtext left it, or else fetching and unpacking it."""

import gzip
import hashlib
import lzma
import shutil
import tarfile
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from tqdm import tqdm

from .._base.errors import DataError, DataWarning, listed, quoted
from .._base.redaction import shown
from .._sources.archives import kind_by_name
from .._sources.text.streams import one_file, refuse_web_page

_READ_SIZE = 1 << 20
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
)


class Download(NamedTuple):
    url: str
    checksum: str | None = None  # MD5 or SHA-256, in hex
    saved_as: str | None = None  # where that is not how the address ends

    @property
    def name(self) -> str:
        return self.saved_as or self.url.partition("?")[0].rpartition("/")[2]


def obtain(download: Download, members: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """The members of a download, from the first folder that has them or it.

    If none has, it is fetched to the first. A download that is no archive is its own member.
    """
    for folder in folders:
        paths = [folder / member for member in members]
        if all(path.exists() for path in paths):
            if download.name in members:
                _check_copy(download, folder / download.name)
            return paths
    folder = next((each for each in folders if (each / download.name).is_file()), folders[0])
    file = folder / download.name
    if file.is_file():
        _check_copy(download, file)
    else:
        fetch(download, file, members)
    if download.name not in members:
        unpack(file, folder, members)
    return [folder / member for member in members]


def fetch(download: Download, path: Path, members: Sequence[str] = ()) -> None:
    """The file appears whole or not at all."""
    with _scratch(path.parent) as scratch:
        part = scratch / path.name
        try:
            _copy(download.url, part)
            if not matches(download.checksum, part):
                raise ConnectionError(
                    f"what {shown(download.url)} sent lacks the checksum {download.checksum}"
                )
        except (OSError, DataError) as error:
            inside = [str(path.parent / each) for each in members if each != path.name]
            raise OSError(
                f"{path.name} could not be downloaded ({str(error).rstrip('.')}). Get a copy"
                f" elsewhere, and put it at {path}"
                + (f", or unpacked at {' and '.join(inside)}" if inside else "")
            ) from error
        part.replace(path)


def _copy(url: str, path: Path) -> None:
    file = one_file(url)
    bar = tqdm(desc=path.name, total=file.size, unit="B", unit_scale=True)
    with bar, file.open() as source, path.open("wb") as target:
        source.expect([(0, file.size)])
        while data := source.read(_READ_SIZE):
            if not target.tell() and not path.suffix.endswith(("html", "htm", "xml")):
                refuse_web_page(file.name, data)
            bar.update(target.write(data))


def matches(checksum: str | None, path: Path) -> bool:
    if checksum is None:
        return True
    digest = hashlib.new("md5" if len(checksum) == 32 else "sha256", usedforsecurity=False)
    with path.open("rb") as file:
        while data := file.read(_READ_SIZE):
            digest.update(data)
    return digest.hexdigest() == checksum.lower()


def _check_copy(download: Download, path: Path) -> None:
    """Not an error, as a copy from a mirror may be packed anew and still hold the same rows."""
    if not matches(download.checksum, path):
        cause = "does not have the checksum that torchtext recorded, so it may be incomplete."
        remedy = "It is read as it is. Delete it to download the original."
        warnings.warn(DataWarning._about(str(path), cause, remedy), stacklevel=2)


def is_packed(name: str) -> bool:
    return bool(kind_by_name(name)) or name.endswith(".gz")


def unpack(
    archive: Path, folder: Path, members: Collection[str] | None = None, overwrite: bool = False
) -> list[Path]:
    """Put these files and folders, or all files, in `folder`. None appears unless all are whole."""
    with _scratch(folder) as scratch:
        names = []
        try:
            for name, opener in _entries(archive):
                path = PureWindowsPath(name)  # which knows both slashes, and drives
                plain = "/".join(path.parts)
                if members is None or any(f"{plain}/".startswith(f"{m}/") for m in members):
                    if opener is None or path.anchor or ".." in path.parts:
                        cause = f"{quoted(name, 200)} is a link, or leads out of the folder."
                        raise DataError._at(str(archive), None, cause, "Nothing was unpacked.")
                    (scratch / plain).parent.mkdir(parents=True, exist_ok=True)
                    with opener() as source, (scratch / plain).open("wb") as target:
                        shutil.copyfileobj(source, target, _READ_SIZE)
                    names.append(plain)
        except _DAMAGE as error:
            cause, remedy = (
                f"cannot be read as an archive ({error}).",
                "Delete it, and fetch it again.",
            )
            raise DataError._about(str(archive), cause, remedy) from None
        names = list(dict.fromkeys(names if members is None else members))
        if missing := [name for name in names if not (scratch / name).exists()]:
            remedy = "Delete it to download the original."
            raise DataError._about(str(archive), f"does not hold {listed(missing)}.", remedy)
        for name in names:
            _place(scratch / name, folder / name, overwrite)
    return [folder / name for name in names]


def _entries(archive: Path) -> Iterator[tuple[str, Callable[[], Any] | None]]:
    """Each name that is not a folder's, with a way to open it if it is a plain file."""
    kind = kind_by_name(archive.name)
    if kind == "zip":
        with zipfile.ZipFile(archive) as zipped:
            files = [info for info in zipped.infolist() if not info.is_dir()]
            yield from ((info.filename, partial(zipped.open, info)) for info in files)
    elif kind == "tar":
        with tarfile.open(archive) as tar:
            for entry in tar:
                if not entry.isdir():
                    yield entry.name, partial(tar.extractfile, entry) if entry.isreg() else None
            while tar.fileobj.read(_READ_SIZE):  # to the compression's checksum
                pass
    else:
        yield archive.stem, partial(gzip.open, archive)


def _place(source: Path, target: Path, overwrite: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if overwrite or not target.exists():
            source.replace(target)
    except OSError:
        if not (source.is_dir() and target.is_dir()):  # else another process was quicker
            raise


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, from which a rename is atomic."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield Path(name)
