"""Keeps open the kernel files and mounts that every run reads.

Resolving an absolute path goes through the storage driver, which with FUSE is another process.
"""

from __future__ import annotations

import os

WRITABLE_MOUNTS = ("/workspace", "/tmp", "/dev/shm")

_descriptors: dict[str, int] = {}


def descriptor(path: str) -> int:
    if path not in _descriptors:
        _descriptors[path] = os.open(path, os.O_RDONLY)
    return _descriptors[path]


def memory_file(name: str) -> int:
    """An anonymous file, which is closed in a program like the others."""
    if name not in _descriptors:
        _descriptors[name] = os.memfd_create(name)
    return _descriptors[name]


def text(path: str) -> bytes:
    """The current content of a small /proc or /sys file."""
    return os.pread(descriptor(path), 16384, 0)


def open_mounts() -> None:
    """Open them now, before a program can remove their permissions."""
    for mount in WRITABLE_MOUNTS:
        descriptor(mount)


def close_all() -> None:
    while _descriptors:
        os.close(_descriptors.popitem()[1])
