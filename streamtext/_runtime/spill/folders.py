"""The folders that hold spills: private to the user, shared by processes, and cleared after them.

Each process that uses a folder holds a shared lock on it, which the system drops if the process is
killed. A folder that nobody holds or keeps is removed by the next process to come or go.
"""

import os
import secrets
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ..._base.stopping import pause

_KEEPER = "keeper-"
_POLL = 0.02  # seconds
_PATIENCE = 5  # seconds


def root_for(option: bool | str) -> Path:
    """Where this user's spills go, given `shuffle`'s option."""
    parent = option if isinstance(option, str) else tempfile.gettempdir()
    return Path(parent, f"streamtext-spill-{os.getuid()}")


class Folder:
    """Holds one spill's folder for as long as this object lives."""

    def __init__(self, root: Path, name: str) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(root):
            raise PermissionError(
                f"shuffle cannot spill to {root}, as that is not a folder of yours alone. Remove"
                " it, or pass another folder as shuffle(spill=)."
            )
        self.path = root / name
        with locked(root):
            _clear(root)
            self.path.mkdir(0o700, exist_ok=True)
            held = os.open(self.path, os.O_RDONLY)
            _lock(held, "LOCK_SH")
        self.release = _when_gone(self, lambda: _release(held, root))

    def keep_for(self, keeper: str) -> None:
        """Let it outlive this process, until the keeper's own process lets go or ends."""
        (self.path / f"{_KEEPER}{keeper}").touch()


def new_keeper(owner: object, roots: Iterable[Path]) -> str:
    """A name under which other processes can leave their spills, for as long as `owner` lives.

    A plain DataLoader's workers end with each epoch, while the pipe in their parent stays.
    """
    keeper = f"{os.getpid()}-{secrets.token_hex(8)}"
    for root in roots:
        _when_gone(owner, partial(_let_go, root, keeper))
    return keeper


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait, however long, until no other process or thread has this file or folder locked."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while not _lock(descriptor, "LOCK_EX"):
            pause(_POLL)
        yield
    finally:
        _unlock(descriptor)


def _lock(descriptor: int, kind: str) -> bool:
    import fcntl  # not on every system

    try:
        fcntl.flock(descriptor, getattr(fcntl, kind) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock(descriptor: int) -> None:
    """Closing alone would leave the lock with any process that has been forked since."""
    _lock(descriptor, "LOCK_UN")
    os.close(descriptor)


def _when_gone(owner: object, action: Callable[[], None]) -> Callable[[], object]:
    """Also at exit, but never in a forked child."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: action() if os.getpid() == process else None)


def _is_private(root: Path) -> bool:
    status = root.lstat()
    own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return own and not status.st_mode & 0o077


def _release(held: int, root: Path) -> None:
    _unlock(held)
    _clear_soon(root)


def _let_go(root: Path, keeper: str) -> None:
    with suppress(OSError):
        if _is_private(root):
            for mark in root.glob(f"*/{_KEEPER}{keeper}"):
                mark.unlink()
            _clear_soon(root)


def _clear_soon(root: Path) -> None:
    """The garbage collector may call this in a thread that has the lock, so it cannot wait long."""
    with suppress(OSError):
        descriptor = os.open(root, os.O_RDONLY)
        try:
            deadline = time.monotonic() + _PATIENCE
            while not _lock(descriptor, "LOCK_EX"):
                if time.monotonic() > deadline:
                    return
                time.sleep(_POLL)
            _clear(root)
        finally:
            _unlock(descriptor)


def _clear(root: Path) -> None:
    """Remove the folders that have no user. The caller has locked the root."""
    for folder in root.iterdir():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if _lock(descriptor, "LOCK_EX") and not any(map(_lives, folder.glob(f"{_KEEPER}*"))):
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            _unlock(descriptor)


def _lives(mark: Path) -> bool:
    try:
        os.kill(int(mark.name.split("-")[1]), 0)
    except OSError:
        return False
    return True
