"""Files into the workspace, and produced files out of it.

No program runs meanwhile, so nothing changes under these functions. Their paths start from the
working directory, which is the workspace, since that is quicker than from the root.
"""

from __future__ import annotations

import os
import stat

from supervisor import channel as frames
from supervisor.channel import CHUNK_BYTES, Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Snapshot = dict[str, tuple[int, ...]]

WORKSPACE = "/workspace"
_TOO_DEEP = 33


def receive_file(channel: Channel, header: dict[str, Any]) -> None:
    """Write the file whose data frames come next."""
    path = f"./{header['path']}"
    if "/" in header["path"]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        written = 0
        while written < header["size"]:
            data = channel.receive()[1]
            if not written and data.startswith((b"#!", b"\x7fELF")):
                os.chmod(path, 0o755)
            written += file.write(data)


def snapshot() -> Snapshot:
    """Enough about each entry to tell later whether it has changed."""
    return {path: _identity(path, info) for path, info in _walk("", 1)}


def send_changes(channel: Channel, before: Snapshot, bounds: dict[str, int]) -> None:
    """Send each regular file that is new or changed, and name what is left out."""
    files_left, bytes_left = bounds["files"], bounds["bytes"]
    for path, info in _walk("", 1):
        if path in before and _is_unchanged(path, info, before[path]):
            continue
        if stat.S_ISDIR(info.st_mode):
            reason = "depth"
        elif not stat.S_ISREG(info.st_mode):
            reason = "link" if stat.S_ISLNK(info.st_mode) else "special"
        elif not files_left:
            reason = "count"
        elif info.st_size > bytes_left:  # The apparent size, so that holes count.
            reason = "size"
        else:
            files_left -= 1
            bytes_left -= info.st_size
            _send_file(channel, path, info)
            continue
        channel.send_json(frames.OMITTED, path=path, reason=reason)
        channel.flush()


def _send_file(channel: Channel, path: str, info: os.stat_result) -> None:
    channel.send_json(frames.FILE, path=path, size=info.st_size)
    for data in _chunks(path, info):
        channel.send(frames.DATA, data)
        channel.flush()


def _chunks(path: str, info: os.stat_result) -> Iterator[bytes]:
    full = f"./{path}"
    if not info.st_mode & stat.S_IRUSR:
        os.chmod(full, 0o600)
    with open(os.open(full, os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def _walk(folder: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    """Every entry but folders, a folder's own files first. Yields a folder that is too deep."""
    full = f"./{folder}"
    if not os.access(full, os.R_OK | os.X_OK):
        os.chmod(f"{WORKSPACE}/{folder}", 0o700)
    entries = [(f"{folder}{name}", os.lstat(full + name)) for name in sorted(os.listdir(full))]
    entries.sort(key=lambda entry: stat.S_ISDIR(entry[1].st_mode))
    for path, info in entries:
        # The second bound keeps every path within what the kernel accepts.
        if stat.S_ISDIR(info.st_mode) and depth + 1 < _TOO_DEEP and len(os.fsencode(path)) < 1024:
            yield from _walk(f"{path}/", depth + 1)
        else:
            yield path, info


def _is_unchanged(path: str, info: os.stat_result, before: tuple[int, ...]) -> bool:
    return info.st_size == before[0] and _identity(path, info) == before


def _identity(path: str, info: os.stat_result) -> tuple[int, ...]:
    """By content, since a tmpfs does not date a write through mmap."""
    content = map(hash, _chunks(path, info)) if stat.S_ISREG(info.st_mode) else ()
    return info.st_size, stat.S_IFMT(info.st_mode), *content
