"""Compares large outputs without holding up the worker's other threads."""

import os
import threading
import time
from collections.abc import Callable
from typing import IO

from sandpool.compare import ByteSource, difference
from sandpool.formatting import KIB
from sandpool.models.case import Compare

_SMALL_BYTES = 64 * KIB
_turn = threading.Lock()
"""Comparing needs the GIL, so only one thread can do it at a time anyway. The others wait here,
or a lease renewal would queue for the GIL behind every one of them, at each of its system calls."""


class FileData:
    """A file that is read by slicing. A mapped one would hold the GIL through each page fault."""

    def __init__(self, file: IO[bytes]) -> None:
        self._fd = file.fileno()
        self._size_bytes = os.fstat(self._fd).st_size

    def __len__(self) -> int:
        return self._size_bytes

    def __getitem__(self, key: slice, /) -> bytes:
        start, end, _ = key.indices(self._size_bytes)
        data = b""
        while (at := start + len(data)) < end:
            if not (more := os.pread(self._fd, end - at, at)):
                raise OSError("A file shrank while it was being compared.")
            data += more
        return data


def difference_in_turns(
    output: ByteSource, expected: ByteSource, how: Compare, check_stop: Callable[[], None]
) -> str | None:
    """As `difference`. `check_stop` is called between windows, and raises to end the comparison."""
    if max(len(output), len(expected)) <= _SMALL_BYTES:
        return difference(output, expected, how)
    with _turn:
        return difference(_Pausing(output, check_stop), _Pausing(expected, check_stop), how)


class _Pausing:
    """Data that gives up the turn and the GIL at each read, so a slow disk holds up nobody else."""

    def __init__(self, data: ByteSource, check_stop: Callable[[], None]) -> None:
        self._data = data
        self._check_stop = check_stop

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, key: slice, /) -> bytes | bytearray:
        _turn.release()
        try:
            self._check_stop()
            time.sleep(0)
            return self._data[key]
        finally:
            _turn.acquire()
