"""Keeps two threads or processes from building the same layer at once."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def build_lock(tag: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold the lock of one layer. The kernel releases it if this process dies.

    It does not exclude other users or hosts. They repeat the work, which is harmless.
    """
    name = tag.replace("/", "-").replace(":", "-")
    path = Path(tempfile.gettempdir(), f"{name}-{os.getuid()}.lock")
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink == 0:
                continue  # The last holder deleted it, so it no longer excludes anyone.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
