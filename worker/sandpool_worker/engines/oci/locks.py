"""File locks, by which the workers of a host share one folder. The kernel frees a dead worker's."""

import fcntl
import os
from pathlib import Path


class FileLock:
    """A held lock. It lasts until `release`, or until this object is collected."""

    def __init__(self, fd: int) -> None:
        self.file = open(fd, "r+b", buffering=0)  # noqa: SIM115

    def release(self, *_: object) -> None:
        self.file.close()

    def __enter__(self) -> "FileLock":
        return self

    __exit__ = __del__ = release


def lock(
    path: Path, *, shared: bool = False, wait: bool = False, create: bool = False
) -> FileLock | None:
    """Lock a file. Returns None if it is missing, or without `wait`, if another holds it."""
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        try:
            held = FileLock(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600))
        except FileNotFoundError:
            if create:
                raise
            return None
        try:
            fcntl.flock(held.file, operation)
            if os.path.samestat(os.fstat(held.file.fileno()), path.stat()):
                return held
        except BlockingIOError:
            return None
        except FileNotFoundError:
            pass
        held.release()  # Its last holder deleted or moved it, so it no longer excludes anyone.


def await_lock(path: Path) -> FileLock:
    """Create the file if need be, and wait until this process alone holds it."""
    held = lock(path, wait=True, create=True)
    assert held
    return held
