"""Returns the container to how it was before a case ran, or finds that it cannot."""

from __future__ import annotations

import os
import stat

from supervisor import kept

_SHARED_TABLES = (
    "/proc/self/limits",
    "/proc/sysvipc/shm",
    "/proc/sysvipc/sem",
    "/proc/sysvipc/msg",
)


class Checkpoint:
    """A copy of every writable mount, in a file that only this process can open."""

    def __init__(self) -> None:
        self.fd = os.memfd_create("checkpoint")
        self._entries: list[tuple[int, str, os.stat_result, int | str]] = []
        """Each has its mount's descriptor, and its path from there."""
        self._size = 0
        self._mounts = [kept.descriptor(mount) for mount in kept.WRITABLE_MOUNTS]
        for mount in self._mounts:
            self._save(mount, ".")
        self._surroundings = _surroundings(self._mounts)

    def restore(self) -> bool:
        """Whether all is as it was. If not, the container must not run another case."""
        try:
            for mount in self._mounts:
                os.chmod(mount, 0o700)
                _empty(mount, ".")
            for entry in self._entries:
                self._put_back(*entry)
            for mount, path, info, _ in reversed(self._entries):  # A folder after what is in it.
                if not stat.S_ISLNK(info.st_mode):
                    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns), dir_fd=mount)
                    os.chmod(path, stat.S_IMODE(info.st_mode), dir_fd=mount)
            return _surroundings(self._mounts) == self._surroundings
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


def _surroundings(mounts: list[int]) -> list[object]:
    """What else a program can change, and its successor would meet or inherit."""
    looks = [
        lambda: os.getpriority(os.PRIO_PROCESS, 0),
        lambda: os.sched_getaffinity(0),
        lambda: os.sched_getscheduler(0),
        lambda: [os.listxattr(mount) for mount in mounts],
        lambda: _names(kept.descriptor("/dev/mqueue"), "."),
        lambda: os.fstat(kept.descriptor("/dev/mqueue")).st_mode,
        lambda: [_text_of(path) for path in _SHARED_TABLES],
        _lingering_sockets,
    ]
    seen: list[object] = []
    for look in looks:
        try:
            seen.append(look())
        except OSError as error:  # Not every kernel has all of these.
            seen.append(error.errno)
    return seen


def _lingering_sockets() -> list[bytes]:
    """A closed connection keeps its port for a minute."""
    words = (_text_of("/proc/self/net/sockstat") + _text_of("/proc/self/net/sockstat6")).split()
    return [after for word, after in zip(words, words[1:]) if word in (b"inuse", b"tw")]


def _text_of(path: str) -> bytes:
    try:
        return kept.text(path)
    except FileNotFoundError:
        return b""
