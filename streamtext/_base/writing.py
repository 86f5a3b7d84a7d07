"""Writing a file so that it is replaced whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PARTIAL = ".partial"  # ends the name of what a killed writer leaves


def write_whole(path: str | os.PathLike[str], parts: Iterable[bytes], keep: bool = False) -> None:
    """Several processes may write one path at once. If `parts` raises, nothing changes.

    With `keep`, a file that another process has put there meanwhile stays, as it may be in use.
    """
    path = Path(os.path.realpath(path))  # a link stays, and its file is replaced
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            with suppress(OSError):  # there may be no earlier file, or no permissions on this disk
                shutil.copymode(path, partial)
            file.writelines(parts)
        if keep:
            with suppress(OSError):  # it is there, or else this disk has no links
                os.link(partial, path)
        if not (keep and path.exists()):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
