"""The kernel's files and the mounts that every run consults, each opened only once.

A path from the root passes through the storage driver, which for FUSE means another process.
"""

from __future__ import annotations

import os

WRITABLE_MOUNTS = ("/workspace", "/tmp", "/dev/shm")

_descriptors: dict[str, int] = {}


def descriptor(path: str) -> int:
    if path not in _descriptors:
        _descriptors[path] = os.open(path, os.O_RDONLY)
    return _descriptors[path]


def text(path: str) -> bytes:
    """What one of the kernel's small files says now."""
    return os.pread(descriptor(path), 16384, 0)


def open_mounts() -> None:
    """Before a program can shut its owner out of them."""
    for mount in WRITABLE_MOUNTS:
        descriptor(mount)


def close_all() -> None:
    while _descriptors:
        os.close(_descriptors.popitem()[1])
