"""Finding a file where torchtext left it, or else fetching and unpacking it."""

import hashlib
import tempfile
import warnings
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from tqdm import tqdm

from .._base.errors import DataError, DataWarning, listed, quoted
from .._base.redaction import shown
from .._base.writing import write_whole
from .._sources import archives
from .._sources.decoded import opened
from .._sources.storage import File
from .._sources.text.streams import one_file, refuse_web_page
from .._sources.unpacking import codec_of, unreadable

_READ_SIZE = 1 << 20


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
    is_new = not path.exists()
    try:
        with closing(_checked_pieces(download, path)) as pieces:
            write_whole(path, pieces, keep=is_new)
    except (OSError, DataError) as error:
        inside = [str(path.parent / each) for each in members if each != path.name]
        raise OSError(
            f"{path.name} could not be downloaded ({str(error).rstrip('.')}). Get a copy"
            f" elsewhere, and put it at {path}"
            + (f", or unpacked at {' and '.join(inside)}" if inside else "")
        ) from error


def _checked_pieces(download: Download, path: Path) -> Generator[bytes, None, None]:
    file = one_file(download.url)
    digest = _digest_like(download.checksum or "")
    bar = tqdm(desc=path.name, total=file.size, unit="B", unit_scale=True)
    with bar, closing(file.pieces()) as pieces:
        for number, data in enumerate(pieces):
            if number == 0 and not path.suffix.endswith(("html", "htm", "xml")):
                refuse_web_page(file.name, data)
            digest.update(data)
            bar.update(len(data))
            yield data
    if download.checksum is not None and digest.hexdigest() != download.checksum.lower():
        raise ConnectionError(
            f"what {shown(download.url)} sent lacks the checksum {download.checksum}"
        )


def _digest_like(checksum: str) -> Any:
    return hashlib.new("md5" if len(checksum) == 32 else "sha256", usedforsecurity=False)


def matches(checksum: str | None, path: Path) -> bool:
    if checksum is None:
        return True
    digest = _digest_like(checksum)
    for data in one_file(path).pieces():
        digest.update(data)
    return digest.hexdigest() == checksum.lower()


def _check_copy(download: Download, path: Path) -> None:
    """Not an error, as a copy from a mirror may be packed anew and still hold the same rows."""
    if not matches(download.checksum, path):
        cause = "does not have the checksum that torchtext recorded, so it may be incomplete."
        remedy = "It is read as it is. Delete it to download the original."
        warnings.warn(DataWarning._about(str(path), cause, remedy), stacklevel=2)


def is_packed(name: str) -> bool:
    return bool(archives.kind_by_name(name)) or name.endswith(".gz")


def unpack(
    archive: Path, folder: Path, members: Collection[str] | None = None, overwrite: bool = False
) -> list[Path]:
    """Put these files and folders, or all files, in `folder`. None appears unless all are whole."""
    file = one_file(archive)
    kind = archives.kind_by_name(archive.name) or "gzip"
    folder.mkdir(parents=True, exist_ok=True)
    # On the same disk, so that renaming is atomic.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as hidden:
        scratch = Path(hidden)
        names = []
        with closing(_members(file, kind)) as found, archives.read_as(file, kind):
            for member in found:
                path = PureWindowsPath(member.name)  # which knows both slashes, and drives
                plain = "/".join(path.parts)
                if members is None or any(f"{plain}/".startswith(f"{m}/") for m in members):
                    # A zip's link is unpacked as a file that holds where it led.
                    is_link = kind == "tar" and not member.is_file
                    if is_link or path.anchor or ".." in path.parts:
                        cause = f"{quoted(member.name, 200)} is a link, or leads out of the folder."
                        raise DataError._at(str(archive), None, cause, "Nothing was unpacked.")
                    with member.open() as source:
                        write_whole(scratch / plain, iter(partial(source.read, _READ_SIZE), b""))
                    names.append(plain)
        names = list(dict.fromkeys(names if members is None else members))
        if missing := [name for name in names if not (scratch / name).exists()]:
            remedy = "Delete it to download the original."
            raise DataError._about(str(archive), f"does not hold {listed(missing)}.", remedy)
        for name in names:
            _place(scratch / name, folder / name, overwrite)
    return [folder / name for name in names]


def _members(file: File, kind: str) -> Generator[archives.Member, None, None]:
    if kind == "zip":
        yield from archives.zip_members(file, archives.zip_entries(file))
    elif kind == "tar":
        yield from archives.tar_members(file)
    elif codec_of(file.read(0, 16)):
        name = Path(file.name).stem
        opener = partial(opened, file, 0)
        yield archives.Member(0, name, file.size, True, opener, lambda: file.size)
    else:
        raise unreadable(file, "an archive", "it is not compressed")


def _place(source: Path, target: Path, overwrite: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if overwrite or not target.exists():
            source.replace(target)
    except OSError:
        if not (source.is_dir() and target.is_dir()):  # else another process was quicker
            raise
