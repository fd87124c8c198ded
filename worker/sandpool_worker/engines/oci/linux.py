"""The system calls that this engine needs and Python 3.11 does not wrap."""

import ctypes
import os
import platform
from pathlib import Path

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT = 0x1, 0x2, 0x4, 0x20
MS_BIND, MS_MOVE, MS_REC, MS_SLAVE = 0x1000, 0x2000, 0x4000, 0x80000
_MNT_DETACH = 2
_PR_SET_CHILD_SUBREAPER = 36
_KEYCTL = {"x86_64": 250, "aarch64": 219}
_KEYCTL_JOIN_SESSION_KEYRING = 1

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    _call("unshare", flags)


def setns(fd: int, kind: int) -> None:
    _call("setns", fd, kind)


def mount(source: Path | str, target: Path, flags: int, kind: str = "", options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, kind.encode(), ctypes.c_ulong(flags), options.encode(), about=target)


def unmount(target: Path) -> None:
    """Detach it, with the mounts below it."""
    _call("umount2", os.fsencode(target), _MNT_DETACH, about=target)


def sync_filesystem(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        _call("syncfs", fd, about=path)
    finally:
        os.close(fd)


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent exits, and so learn how it ends."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def leave_session_keyring() -> None:
    """Give this thread and its children an empty keyring. A kernel without keyrings has none."""
    numbers = _KEYCTL[platform.machine()], _KEYCTL_JOIN_SESSION_KEYRING, 0
    _libc.syscall(*map(ctypes.c_long, numbers))


def _call(name: str, *args: object, about: Path | None = None) -> None:
    if getattr(_libc, name)(*args) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}", about and str(about))
