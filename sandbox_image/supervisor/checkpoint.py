"""Saves the container's state before the first case, and restores it after each one."""

from __future__ import annotations

import os
import stat
import sys

from supervisor import fd_cache
from supervisor.cgroup import Cgroup

_SHARED_TABLES = (
    "/proc/self/limits",
    "/proc/sysvipc/shm",
    "/proc/sysvipc/sem",
    "/proc/sysvipc/msg",
)


class Checkpoint:
    """A copy of every writable mount, in a file that only this process can open."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self.fd = os.memfd_create("checkpoint")
        self._entries: list[tuple[int, str, os.stat_result, int | str]] = []
        """Mount descriptor, relative path, stat, and a symlink's target or a file's offset."""
        self._size = 0
        self._mounts = [fd_cache.descriptor(mount) for mount in fd_cache.WRITABLE_MOUNTS]
        for mount in self._mounts:
            self._save(mount, ".")
        self._kernel_state = _kernel_state(self._mounts)

    def restore(self) -> bool:
        """Restore the files. Returns False if any difference remains: then no case may follow."""
        try:
            for mount in self._mounts:
                if _is_ours(os.fstat(mount)):
                    os.chmod(mount, 0o700)
                _empty(mount, ".")
            for entry in self._entries:
                self._put_back(*entry)
            for mount, path, info, _ in reversed(self._entries):  # Children before parents.
                if _is_ours(info) and not stat.S_ISLNK(info.st_mode):
                    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns), dir_fd=mount)
                    os.chmod(path, stat.S_IMODE(info.st_mode), dir_fd=mount)
            return _kernel_state(self._mounts) == self._kernel_state
        except (OSError, RecursionError):
            return False

    def _save(self, mount: int, path: str) -> None:
        info = os.lstat(path, dir_fd=mount)
        if stat.S_ISDIR(info.st_mode):
            self._entries.append((mount, path, info, 0))
            for name in _names(mount, path):
                self._save(mount, f"{path}/{name}")
        elif stat.S_ISLNK(info.st_mode):
            self._entries.append((mount, path, info, os.readlink(path, dir_fd=mount)))
        elif stat.S_ISREG(info.st_mode):
            if self._cgroup.memory_is_full(info.st_size):  # An OOM kill would look like the host's.
                sys.exit("The files are too large to copy, as a sparse one can be.")
            self._entries.append((mount, path, info, self._size))
            file = os.open(path, os.O_RDONLY, dir_fd=mount)
            _copy(file, 0, info.st_size, self.fd)
            os.close(file)
            self._size += info.st_size

    def _put_back(self, mount: int, path: str, info: os.stat_result, place: int | str) -> None:
        if isinstance(place, str):
            os.symlink(place, path, dir_fd=mount)
        elif stat.S_ISREG(info.st_mode):
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=mount)
            _copy(self.fd, place, info.st_size, file)
            os.close(file)
        elif path != ".":
            os.mkdir(path, dir_fd=mount)


def _is_ours(info: os.stat_result) -> bool:
    """A pod's mount may belong to root. No program can change its mode either."""
    return info.st_uid == os.getuid()


def _copy(source: int, start: int, size: int, target: int) -> None:
    end = start + size
    while start < end:
        start += os.write(target, os.pread(source, min(end - start, 256 * 1024), start))


def _names(mount: int, path: str) -> list[str]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=mount)
    try:
        return os.listdir(folder)
    finally:
        os.close(folder)


def _empty(mount: int, folder: str) -> None:
    for name in _names(mount, folder):
        path = f"{folder}/{name}"
        try:
            os.unlink(path, dir_fd=mount)
        except IsADirectoryError:
            os.chmod(path, 0o700, dir_fd=mount)
            _empty(mount, path)
            os.rmdir(path, dir_fd=mount)


def _kernel_state(mounts: list[int]) -> list[object]:
    """State other than files that one case could change and the next could observe."""
    probes = [
        lambda: os.getpriority(os.PRIO_PROCESS, 0),
        lambda: os.sched_getaffinity(0),
        lambda: os.sched_getscheduler(0),
        lambda: [os.listxattr(mount) for mount in mounts],
        lambda: _names(fd_cache.descriptor("/dev/mqueue"), "."),
        lambda: os.fstat(fd_cache.descriptor("/dev/mqueue")).st_mode,
        lambda: [_text_of(path) for path in _SHARED_TABLES],
        _lingering_sockets,
    ]
    seen: list[object] = []
    for probe in probes:
        try:
            seen.append(probe())
        except OSError as error:  # Not every kernel has all of these.
            seen.append(error.errno)
    return seen


def _lingering_sockets() -> list[bytes]:
    """Counts of open and TIME_WAIT sockets. A closed connection keeps its port for a minute."""
    words = (_text_of("/proc/self/net/sockstat") + _text_of("/proc/self/net/sockstat6")).split()
    return [after for word, after in zip(words, words[1:]) if word in (b"inuse", b"tw")]


def _text_of(path: str) -> bytes:
    try:
        return fd_cache.text(path)
    except FileNotFoundError:
        return b""
