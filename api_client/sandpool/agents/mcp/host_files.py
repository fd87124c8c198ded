"""Confines a model's access to this host to the folder given as `--root`.

Paths are opened one component at a time without following symlinks, so none can escape, even if a
folder is swapped for a link meanwhile.
"""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sandpool import Entry
from sandpool.agents.arguments import ToolError
from sandpool.formatting import size_text
from sandpool.models.paths import MAX_DEPTH, local_path

MAX_FILES = 10_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LINK = "it is or passes through a symbolic link, and those are not followed"

RelPath = PurePosixPath
"""Relative to the root, without `..`."""


@dataclass
class CopyTally:
    """Counts the files that an upload copies, and enforces its limits."""

    max_bytes: int
    files: int = 0
    size_bytes: int = 0
    skipped: list[str] = field(default_factory=list)

    def count(self, size_bytes: int) -> None:
        self.files += 1
        self.size_bytes += size_bytes
        if self.files > MAX_FILES or self.size_bytes > self.max_bytes:
            raise ToolError(
                f"Nothing was copied, since that is over {MAX_FILES} files or the workspace's "
                f"{size_text(self.max_bytes)}; upload a smaller part."
            )


class SharedFolder:
    """The one host folder that a model may read and write."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.resolve(strict=True)
        self._names = self.path, folder.absolute()

    def relative(self, path: str) -> RelPath:
        """Validate a relative path, or an absolute one under the root. Raises `ToolError`."""
        relative = RelPath(path)
        for name in self._names:
            if relative.is_relative_to(name):
                relative = relative.relative_to(name)
        if relative.is_absolute() or ".." in relative.parts or relative.parts[:1] == ("~",):
            raise ToolError(
                f"{path[:200]!r} is refused, since only {self.path} is shared; give a path "
                "inside it, without '..'."
            )
        if "\0" in path or len(relative.parts) > MAX_DEPTH:
            raise ToolError(f"{path[:200]!r} holds a NUL or is too deep; give an ordinary path.")
        local_path(path, ToolError)
        return relative

    def entries(self, relative: RelPath) -> list[Entry]:
        with _as_tool_error(relative), self._folder(relative) as folder:
            return [_entry(folder, relative / name) for name in sorted(os.listdir(folder))]

    def is_folder(self, relative: RelPath) -> bool:
        with suppress(OSError), self._folder(relative):
            return True
        return False

    def copy_out(self, relative: RelPath, target: Path, max_bytes: int) -> CopyTally:
        """Copy a file or folder to the scratch path `target`. Links in a folder are skipped."""
        copied = CopyTally(max_bytes)
        with _as_tool_error(relative), self._folder(relative.parent) as parent:
            kind = _entry(parent, relative).kind
            if kind not in ("file", "folder"):
                raise OSError(errno.EINVAL, _LINK if kind == "link" else "it is no regular file")
            _copy(parent, relative, target, copied)
        return copied

    def copy_in(self, files: Mapping[RelPath, Path], *, overwrite: bool) -> None:
        """Write files under the root, after checking every destination."""
        for relative in files:
            with (
                _as_tool_error(relative),
                suppress(FileNotFoundError),
                self._folder(relative.parent) as fd,
            ):
                kind = _entry(fd, relative).kind
                if kind != "file":
                    raise OSError(errno.EINVAL, _LINK if kind == "link" else "it is no file")
                if not overwrite:
                    raise ToolError(
                        f"Nothing was copied, since {str(relative)!r} exists on the user's "
                        "computer; choose another host_path, or pass overwrite if it is meant to "
                        "be replaced."
                    )
        for relative, source in files.items():
            with _as_tool_error(relative), self._folder(relative.parent, make=True) as folder:
                _replace(folder, relative.name, source)

    @contextmanager
    def _folder(self, relative: RelPath, *, make: bool = False) -> Iterator[int]:
        fd = os.open(self.path, _FOLDER)
        try:
            for name in relative.parts:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                if _entry(fd, RelPath(name)).kind == "link":  # For a clearer error.
                    raise OSError(errno.ELOOP, _LINK)
                fd, outer = os.open(name, _FOLDER, dir_fd=fd), fd
                os.close(outer)
            yield fd
        finally:
            os.close(fd)


@contextmanager
def _as_tool_error(relative: RelPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(
            f"Cannot use {str(relative)[:200]!r} on the user's computer: {error.strerror}. See "
            "list_host_files for what is there."
        ) from None


def _entry(folder: int, relative: RelPath) -> Entry:
    info = os.stat(relative.name or ".", dir_fd=folder, follow_symlinks=False)
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return Entry.model_construct(
        path=str(relative),
        kind=kinds.get(stat.S_IFMT(info.st_mode), "other"),
        size_bytes=info.st_size,
    )


def _copy(parent: int, relative: RelPath, target: Path, copied: CopyTally) -> None:
    if _entry(parent, relative).kind in ("link", "other") or len(relative.parts) > MAX_DEPTH:
        copied.skipped.append(str(relative))
        return
    fd = os.open(relative.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        info = os.fstat(fd)
        if stat.S_ISDIR(info.st_mode):
            target.mkdir()
            for name in sorted(os.listdir(fd)):
                with _as_tool_error(relative / name):
                    _copy(fd, relative / name, target / name, copied)
        elif stat.S_ISREG(info.st_mode):
            copied.count(info.st_size)
            with open(fd, "rb", closefd=False) as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
    finally:
        os.close(fd)


def _replace(folder: int, name: str, source: Path) -> None:
    """Write by rename, so that no write is partial or goes through a hard or symbolic link."""
    partial = f".sandpool-{uuid.uuid4().hex}"
    fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(fd, "wb") as copy, source.open("rb") as content:
            with suppress(FileNotFoundError):  # A private file stays private.
                os.fchmod(fd, os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode & 0o666)
            shutil.copyfileobj(content, copy)
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)
