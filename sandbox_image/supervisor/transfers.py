"""Moves files in and out of a session's workspace while its processes go on running.

Every path is opened one folder at a time without following links, so none leads elsewhere.
"""

from __future__ import annotations

import errno
import json
import os
import stat

from supervisor import channel as frames
from supervisor.channel import CHUNK_BYTES, Channel
from supervisor.workspace import WORKSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    Entries = dict[str, os.stat_result]

_DEEPEST = 32
_HASHED_UP_TO_BYTES = 256 * 1024
_PARTIAL = ".sandpool-partial"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write(channel: Channel, path: str, size: int, unread: bytearray) -> None:
    """Save the next `size` bytes of standard input. A failure leaves the old file as it was.

    `unread` holds what a frame has brought beyond the last file.
    """
    folder, name = _open_parent(path, make=True)
    try:
        _discard_partial(folder)
        fd = os.open(_PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        with open(fd, "wb") as file:
            while file.tell() < size:
                while len(unread) < min(size - file.tell(), len(b"\x7fELF")):
                    unread += (piece := channel.receive()[1])
                    channel.send(frames.FED, b"%d" % len(piece))
                data = unread[: size - file.tell()]
                del unread[: len(data)]
                if file.tell() == 0 and data.startswith((b"#!", b"\x7fELF")):
                    os.fchmod(fd, 0o755)
                file.write(data)
        os.replace(_PARTIAL, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        _discard_partial(folder)
        os.close(folder)


def entries(path: str, recursive: bool = True) -> Entries:
    """What is in the folder at `path`, or that path alone if it is no folder."""
    parent, name = _open_parent(path or ".", make=False)
    try:
        info = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not stat.S_ISDIR(info.st_mode):
            return {path: info}
        depth = _DEEPEST - len(path.split("/") if path else ())
        return dict(_walk(parent, name, f"{path}/" if path else "", depth if recursive else 1))
    finally:
        os.close(parent)


def send_listing(channel: Channel, found: Entries) -> None:
    """As the step's output: one line of JSON for each entry."""
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    for path, info in found.items():
        kind = kinds.get(stat.S_IFMT(info.st_mode), "other")
        line = json.dumps([path, kind, info.st_size if kind == "file" else 0])
        channel.send(frames.STDOUT, line.encode() + b"\n")
        channel.flush()


def identities(found: Entries) -> dict[str, tuple[int, ...]]:
    """Dates are too coarse to show a quick rewrite, so small files go by their content."""
    known = {}
    for path, info in found.items():
        if stat.S_ISREG(info.st_mode) and info.st_size <= _HASHED_UP_TO_BYTES:
            known[path] = (info.st_size, *map(hash, _chunks(path, info.st_size)))
        else:
            known[path] = (info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns)
    return known


def send_files(channel: Channel, found: Entries, bounds: dict[str, int]) -> None:
    files_left, bytes_left = bounds["files"], bounds["bytes"]
    for path, info in found.items():
        if stat.S_ISDIR(info.st_mode):
            continue
        if not stat.S_ISREG(info.st_mode):
            reason = "link" if stat.S_ISLNK(info.st_mode) else "special"
            channel.send_json(frames.OMITTED, path=path, reason=reason)
        elif not files_left or info.st_size > bytes_left:
            channel.send_json(frames.OMITTED, path=path, reason="size" if files_left else "count")
        else:
            files_left, bytes_left = files_left - 1, bytes_left - info.st_size
            channel.send_json(frames.FILE, path=path, size=info.st_size)
            for data in _chunks(path, info.st_size):
                channel.send(frames.DATA, data)
                channel.flush()
        channel.flush()


def _chunks(path: str, size: int) -> Iterator[bytes]:
    """Exactly `size` bytes, as promised: zeros stand in for what a process has just taken away."""
    fd = _open_to_read(path)
    try:
        while size:
            wanted = min(size, CHUNK_BYTES)
            data = (os.read(fd, wanted) if fd is not None else b"") or bytes(wanted)
            size -= len(data)
            yield data
    finally:
        if fd is not None:
            os.close(fd)


def _open_to_read(path: str) -> int | None:
    try:
        folder, name = _open_parent(path, make=False)
    except OSError:
        return None
    try:
        fd = _open_as_owner(folder, name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    finally:
        os.close(folder)
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return fd
    os.close(fd)
    return None


def _open_as_owner(folder: int, name: str, flags: int) -> int:
    """A mode that shuts its owner out is lifted for the moment of opening."""
    try:
        return os.open(name, flags, dir_fd=folder)
    except PermissionError:
        mode = stat.S_IMODE(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
    os.chmod(name, mode | 0o400, dir_fd=folder)
    try:
        return os.open(name, flags, dir_fd=folder)
    finally:
        os.chmod(name, mode, dir_fd=folder)


def _walk(parent: int, name: str, prefix: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
    except OSError:  # Closed to its owner, or gone since it was listed.
        return
    try:
        for child in sorted(os.listdir(folder)):
            try:
                info = os.stat(child, dir_fd=folder, follow_symlinks=False)
            except OSError:
                continue
            yield prefix + child, info
            if stat.S_ISDIR(info.st_mode) and depth > 1 and len(os.fsencode(prefix)) < 1024:
                yield from _walk(folder, child, f"{prefix}{child}/", depth - 1)
    finally:
        os.close(folder)


def _open_parent(path: str, make: bool) -> tuple[int, str]:
    *folders, name = path.split("/")
    fd = os.open(WORKSPACE, _FOLDER)
    for folder in folders:
        try:
            if make and not os.access(folder, os.F_OK, dir_fd=fd, follow_symlinks=False):
                os.mkdir(folder, dir_fd=fd)
            if stat.S_ISLNK(os.stat(folder, dir_fd=fd, follow_symlinks=False).st_mode):
                raise OSError(errno.ELOOP, "It leads through a symbolic link")
            inner = os.open(folder, _FOLDER, dir_fd=fd)
        finally:
            os.close(fd)
        fd = inner
    return fd, name


def _discard_partial(folder: int) -> None:
    if os.access(_PARTIAL, os.F_OK, dir_fd=folder, follow_symlinks=False):
        os.unlink(_PARTIAL, dir_fd=folder)
