"""The state folders of local stacks."""

import fcntl
import os
import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

from sandpool.errors import ConfigError, StartupError

_UNCLAIMED_FOR_S = 60


class StateFolder:
    """A folder that is locked while this object lives, and then deleted if temporary."""

    def __init__(self, path: Path, *, temporary: bool) -> None:
        self.path = path
        lock = _lock(path)
        if lock is None:
            raise StartupError(
                "`sandpool up` is already running for this user; add workers to it with "
                "`sandpool worker`, or give this one its own SANDPOOL_HOME."
            )
        weakref.finalize(self, _release, path, lock, temporary, os.getpid())


def persistent_folder(home: Path) -> StateFolder:
    """The state of this user's `sandpool up`."""
    return StateFolder(_private(home, "up"), temporary=False)


def temporary_folder(home: Path) -> StateFolder:
    """Make a new folder, and remove those that killed processes left behind."""
    try:
        parent = _private(home, "run")
    except ConfigError:  # Service accounts often have no home, and this one is not kept anyway.
        return StateFolder(Path(tempfile.mkdtemp(prefix="sandpool-")), temporary=True)
    for path in parent.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _UNCLAIMED_FOR_S and (lock := _lock(path)):
                _release(path, lock, True, os.getpid())
    return StateFolder(Path(tempfile.mkdtemp(dir=parent, prefix="")), temporary=True)


def _private(home: Path, name: str) -> Path:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).mkdir(mode=0o700, exist_ok=True)
        (home / name).chmod(0o700)
    except OSError as error:
        raise ConfigError(
            f"Cannot keep state in {home} ({error.strerror}); set SANDPOOL_HOME to a writable "
            "folder."
        ) from None
    return home / name


def _lock(path: Path) -> int | None:
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def _release(path: Path, lock: int, temporary: bool, owner_pid: int) -> None:
    if temporary and os.getpid() == owner_pid:  # A forked child leaves it to its parent.
        shutil.rmtree(path, ignore_errors=True)
    os.close(lock)
