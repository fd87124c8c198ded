"""Returns the container to how it was before a case ran, or finds that it cannot."""

from __future__ import annotations

import os
import stat

from supervisor.meters import WRITABLE_MOUNTS, short_text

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
        self._entries: list[tuple[str, os.stat_result, int | str]] = []
        self._size = 0
        for mount in WRITABLE_MOUNTS:
            self._save(mount)
        self._surroundings = _surroundings()

    def restore(self) -> bool:
        """Whether all is as it was. If not, the container must not run another case."""
        try:
            for mount in WRITABLE_MOUNTS:
                _empty(mount)
            for path, info, place in self._entries:
                self._put_back(path, info, place)
            for path, info, _ in reversed(self._entries):  # A folder after what is in it.
                if not stat.S_ISLNK(info.st_mode):
                    os.chmod(path, stat.S_IMODE(info.st_mode))
                    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
            return _surroundings() == self._surroundings
        except (OSError, RecursionError):
            return False

    def _save(self, path: str) -> None:
        info = os.lstat(path)
        if stat.S_ISDIR(info.st_mode):
            self._entries.append((path, info, 0))
            for name in os.listdir(path):
                self._save(f"{path}/{name}")
        elif stat.S_ISLNK(info.st_mode):
            self._entries.append((path, info, os.readlink(path)))
        elif stat.S_ISREG(info.st_mode):
            self._entries.append((path, info, self._size))
            with open(path, "rb", buffering=0) as file:
                _copy(file.fileno(), 0, info.st_size, self.fd)
            self._size += info.st_size

    def _put_back(self, path: str, info: os.stat_result, place: int | str) -> None:
        if isinstance(place, str):
            os.symlink(place, path)
        elif stat.S_ISREG(info.st_mode):
            with open(path, "xb", buffering=0) as file:
                _copy(self.fd, place, info.st_size, file.fileno())
        elif path not in WRITABLE_MOUNTS:
            os.mkdir(path)


def _copy(source: int, start: int, size: int, target: int) -> None:
    end = start + size
    while start < end:
        start += os.write(target, os.pread(source, min(end - start, 256 * 1024), start))


def _empty(folder: str) -> None:
    os.chmod(folder, 0o700)
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _empty(entry.path)
            os.rmdir(entry.path)
        else:
            os.unlink(entry.path)


def _surroundings() -> list[object]:
    """What else a program can change, and its successor would meet or inherit."""
    looks = [
        lambda: os.getpriority(os.PRIO_PROCESS, 0),
        lambda: os.sched_getaffinity(0),
        lambda: os.sched_getscheduler(0),
        lambda: [os.listxattr(mount) for mount in WRITABLE_MOUNTS],
        lambda: (os.listdir("/dev/mqueue"), os.stat("/dev/mqueue").st_mode),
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
        return short_text(path)
    except FileNotFoundError:
        return b""
